"""Did it help? The page and `warmfront status` give one answer, which outlives a restart."""

import asyncio
import json
import re
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from proxy import Settings, create_app
from proxy.prompt.parts import Scope
from proxy.savings.totals import ApplicationSavings
from proxy.server.status.ledger import KEY, MAX_APPLICATIONS, Ledger, Line, Totals
from proxy.server.status.summary import summary_of
from proxy.store.base import digest
from proxy.store.memory import MemoryStore
from proxy.store.workers import Workers
from proxy.telemetry.metrics import Metrics
from testkit.caching_engine import CachingScript
from testkit.commands import warmfront
from testkit.proxy import Proxy
from testkit.serving import eventually, served
from tests.server.status.traffic import ADMIN, TENANTS, TITLE, ask, clocked, converse, key, messages


def status(proxy, *flags):
    return warmfront("status", "--url", proxy.url, *flags, env={"WARMFRONT_ADMIN_TOKEN": "token", "COLUMNS": "100"})


def test_the_page_and_the_command_give_one_answer_that_outlives_a_restart(page, engine, tmp_path, finished_reviews):
    settings = Settings(upstream=engine.url, admin_token="token", tenants=TENANTS, state_dir=tmp_path, ahead="off")
    engine.script = CachingScript(on_cold=lambda: asyncio.sleep(0.1))

    @contextmanager
    def started(port=0):
        with served(create_app(settings), port, lifespan="on") as port, (proxy := Proxy(port)).http:
            yield proxy

    def saved(proxy):
        return proxy.http.get("/admin/savings", headers=ADMIN).json()

    def is_timed():
        """Sends a cold and a warm prompt, from which the engine's speed is measured."""
        ask(proxy, messages(f"{len(engine.calls)} " * 1000, "Hello"), headers=key("desk"))
        ask(proxy, clocked(len(engine.calls) % 60, "Hi " * len(engine.calls)), headers=key("desk"))
        eventually(lambda: proxy.metric("comparisons_total") == len(engine.calls))
        return not saved(proxy)["is_partial"]

    with started() as proxy:
        assert status(proxy).stdout.startswith("No request has been answered yet.")
        converse(proxy, range(5), headers=key("shop"))
        eventually(is_timed, 60)
        page.open(proxy)
        page.click("#recent-label")
        printed, before = status(proxy).stdout, json.loads(status(proxy, "--json").stdout)
        assert printed.startswith(f"Waiting: {page.text('#saved')}, in {len(engine.calls)} requests since")
        [shop] = [own for own in before["applications"] if own["tenant"] == "shop"]
        [offer] = shop["suggestions"]
        assert (shop["title"], shop["requests"], shop["seconds"] > 0) == (TITLE, 5, True)
        assert shop["tokens"] == pytest.approx(sum(engine.script.reused[:5]), rel=0.05)
        [row] = [text for text in page.texts("#summary tr") if "tenant shop" in text]
        gain = row.partition("Open suggestion: ")[2].partition(")")[0]
        assert f"less for each request ({offer['share']:.0%} less prefill" in gain
        assert f'{offer["id"]}  last-message for "{TITLE}": {gain})' in printed
        ask(proxy, messages("Be brief.", "It is entered at the stop."), headers=key("desk"))
    assert TITLE.encode() not in b"".join(file.read_bytes() for file in tmp_path.iterdir())

    page.wait("#verdict", "No answer since")
    with started(proxy.port) as proxy:
        page.wait("#summary", "No request since the last start")
        after = saved(proxy)
        assert (after["since"], after["requests"]) == (before["since"], before["requests"] + 1)
        assert "No request since the last start" in status(proxy).stdout
        converse(proxy, [5], headers=key("shop"))
        eventually(lambda: proxy.metric("comparisons_total") == 1)
        [again] = [own for own in saved(proxy)["applications"] if own["tenant"] == "shop"]
        assert (again["title"], again["seconds"]) == (TITLE, shop["seconds"])
        page.wait("#first-token + .note", "median of 1 answer")
        assert not re.search(r"(?<!\w)-\d", page.visible_text()), "the totals of two runs were subtracted"


def ledger_of(store, application):
    metrics, savings = Metrics(), SimpleNamespace(by_application=lambda: [application])
    return Ledger(savings, store, Workers(None, metrics), metrics)


async def test_replicas_add_up_and_nothing_is_entered_twice_or_lost_while_the_store_refuses():
    class Refusing(MemoryStore):
        async def replace(self, *arguments):
            return self.healthy and await super().replace(*arguments)

    async def line_of(ledger):
        [line] = (await ledger.read())[0].lines
        return line.requests, line.tokens, line.seconds

    store, scope = Refusing(1 << 20), Scope("t", "m")
    here, there = (ApplicationSavings(scope, name, TITLE, calls=2, tokens=100) for name in ("one name", "another"))
    first, second = ledger_of(store, here), ledger_of(store, there)
    assert await line_of(first) == await line_of(first) == (2, 100, 0)
    here.seconds = there.seconds = 1.0
    assert (await line_of(first), await line_of(second)) == ((2, 100, 1), (4, 200, 2))
    store.healthy, stored = False, await store.get(KEY)
    here.calls, here.tokens, here.seconds = 3, 150, 3.0  # only the new tokens are timed at the new speed
    assert await line_of(first) == await line_of(first) == (5, 250, 3)
    assert await store.get(KEY) == stored
    store.healthy = True
    here.calls, here.tokens, here.seconds = 1, -50, -0.5  # after a purge
    assert await line_of(first) == await line_of(second) == (6, 200, 2.5)


def test_the_totals_keep_the_applications_that_gained_or_lost_most():
    lines = [Line("t", "m", str(number), 1, -number, 0) for number in range(MAX_APPLICATIONS + 9)]
    assert Totals(0).plus(Totals(1, {}, lines)).lines == lines[:8:-1]


@pytest.mark.parametrize(
    ("figures", "lines", "expected"),
    [
        ({}, [], (-0.5, False, 0)),
        ({"tokens": 900}, [(900, 0)], (None, True, 0)),
        ({"hits": 3}, [], (None, True, 0)),
        ({"tokens": 900, "rewrite_seconds": 3, "hits": 3}, [(900, 3.125)], (2.625, True, 0)),
        ({"tokens": 900, "rewrite_seconds": 3}, [(900, 2)], (1.5, False, 0)),
        ({"tokens": 900, "rewrite_seconds": 3, "ahead_seconds": 2, "cache_seconds": 1}, [(500, 4)], (5.5, False, 1)),
    ],
)
def test_an_unknown_saving_is_not_none_and_the_rows_add_up(figures, lines, expected):
    totals = Totals(0, figures | {"proxy_seconds": -0.5}, [Line("t", "m", digest(TITLE), 1, *own) for own in lines])
    summary = summary_of(totals, [], [], [], {})
    assert (summary.seconds, summary.is_partial, summary.other_seconds) == expected
