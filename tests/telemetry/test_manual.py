"""Checks that docs/reference/metrics.md agrees with the code."""

import ast
import re
from pathlib import Path

import pytest

from proxy.model.errors import EndReason
from proxy.model.outcome import Lookup, Outcome, UpstreamTrace
from proxy.rewrite.causes import Cause
from proxy.telemetry.reporter import log_fields

CHECKOUT = Path(__file__).parents[2]
SOURCES = [path.read_text() for path in (CHECKOUT / "proxy").rglob("*.py")]
CALLS = [node for source in SOURCES for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)]


def documented(heading):
    """The first table under a heading: from the name in each row to the names in its second cell."""
    section = re.split(rf"(?m)^#+ {heading}\n", (CHECKOUT / "docs/reference/metrics.md").read_text())[1].split("\n#")[0]
    return {name: re.findall(r"`(.*?)`", second) for name, second in re.findall(r"(?m)^\| `(.*?)` \|(.*?)\|", section)}


def declared(method):
    """The literal arguments of each call of a method of `Metrics`, which are read from the source because many parts
    declare theirs only when a setting turns them on."""
    calls = [call for call in CALLS if re.fullmatch(rf"(self|.*metrics)\.{method}", ast.unparse(call.func))]
    return [[argument.value for argument in call.args if isinstance(argument, ast.Constant)] for call in calls]


def test_every_metric_is_listed_with_its_labels():
    suffixes = {"counter": "_total", "histogram": "", "level": "", "flag": ""}
    metrics = {
        f"warmfront_{name}{suffix}": labels
        for method, suffix in suffixes.items()
        for name, _, *labels in filter(None, declared(method))
    }
    assert documented("Metrics") == metrics


def test_every_degraded_mode_is_listed():
    assert set(documented("Degraded modes")) == {mode for mode, *_ in declared("degradation")}


@pytest.mark.parametrize(("heading", "values"), [("Outcomes", EndReason), ("Causes", Cause)])
def test_every_label_value_is_listed(heading, values):
    assert set(documented(heading)) == set(values)


def test_every_cache_detail_is_listed_with_its_result():
    assert documented("Cache details") == {lookup.detail: [lookup.status] for lookup in Lookup}


def test_every_log_field_is_listed():
    fields = log_fields(Outcome("id", "chat", trace=UpstreamTrace(observed=("trim",))))
    assert {"time", "level", "event", *documented("Request fields")} == set(fields)


def test_every_header_is_listed(proxy):
    sent = {name for _ in range(2) for name in proxy.chat().headers} - {
        "content-type",
        "content-length",
        "date",
        "server",
    }
    own = {name for source in SOURCES for name in re.findall(r'"(x-warmfront-[\w-]+)"', source)} - {"x-warmfront-cache"}
    assert {name.lower() for name in documented("Response headers")} == sent | own


def test_every_alert_is_listed():
    alerts = re.findall(r"alert: (\w+)", (CHECKOUT / "config/prometheus/rules.yml").read_text())
    assert set(documented("Alerts")) == set(alerts)
