import subprocess
import sys

import pytest

from proxy.commands.bench.exchange import ApiRequest
from proxy.commands.bench.figures import Measurement, WorkloadResult, summed
from proxy.commands.bench.marks import marked
from proxy.commands.bench.plan import BenchOptions, fit
from proxy.commands.bench.prefill_speed import MeasuredSpeed
from proxy.commands.bench.table import verdict
from proxy.commands.bench.workloads import RECIPES, USUAL
from proxy.dialects.registry import CHAT, MESSAGES, RESPONSES
from testkit.commands import warmfront

USER = [{"role": "user", "content": "Hi"}]


@pytest.mark.parametrize(
    ("dialect", "sent", "expected"),
    [
        (CHAT, {"messages": USER * 2}, {"messages": [{"role": "user", "content": "Mark.\n\nHi"}, *USER]}),
        (RESPONSES, {"instructions": "Be", "input": "Hi"}, {"instructions": "Mark.\n\nBe", "input": "Hi"}),
        (
            MESSAGES,
            {"system": "nonce: 1\nBe", "messages": USER, "tools": [{"name": "f"}]},
            {"system": "nonce: 1\nMark.\n\nBe", "messages": USER, "tools": [{"name": "f", "description": "Mark. "}]},
        ),
    ],
)
def test_the_mark_opens_the_prompt_in_each_api(dialect, sent, expected):
    assert marked(ApiRequest(dialect, sent), "Mark.", ["nonce:"]).request == expected


@pytest.mark.parametrize("reuse", [{"cached_tokens": 90}, {"predicted_reuse": 0.9}])
def test_what_was_read_in_a_pause_counts_as_prefill(reuse):
    side = summed([Measurement(1, prompt_tokens=100, ahead_tokens=70, ahead_used_tokens=60, **reuse)])
    assert (side.prefill_tokens, side.prefix_reuse) == (70, 0.3)


def test_hits_count_towards_ttft_and_not_towards_reuse():
    served = [Measurement(seconds, prompt_tokens=100, cached_tokens=cached) for seconds, cached in ((9, 0), (3, 80))]

    side = summed([*served, *[Measurement(1, hit=True)] * 3])

    assert (side.ttft_median_seconds, side.ttft_p95_seconds, side.engine_ttft_median_seconds) == (1, 9, 6)
    assert (side.prefill_tokens, side.prefix_reuse, side.hits, side.predicted) == (120, 0.4, 3, False)


@pytest.mark.parametrize(("direct", "through", "steady"), [(2.1, 0.5, False), (0.5, 0.6, True), (0.01, 0.04, True)])
def test_an_engine_that_changed_its_speed_is_noticed(direct, through, steady):
    assert (
        WorkloadResult("clock", "", 1, [], summed([Measurement(direct)]), summed([Measurement(through)])).steady
        is steady
    )


def test_one_unknown_count_makes_the_sum_unknown():
    side = summed([Measurement(1, prompt_tokens=100, cached_tokens=0), Measurement(1, prompt_tokens=100)])

    assert (side.prefill_tokens, side.prefix_reuse) == (None, None)


@pytest.mark.parametrize(
    ("direct", "through", "words"),
    [(4, 0.1, "40× faster"), (0.1, 0.2, "2.0× slower"), (1, 0.9, "about the same"), (0.001, 0.003, "about the same")],
)
def test_the_verdict_tells_losses_too(direct, through, words):
    assert verdict(direct, through).plain == words


@pytest.mark.parametrize(
    ("tokens_per_second", "context", "expected"),
    [(10, None, (12, 300)), (150, 4096, (13, 350)), (20_000, None, (100, 2000)), (20_000, 2048, (100, 1548))],
)
def test_the_size_of_a_run_follows_the_engine(tokens_per_second, context, expected):
    recipes = [RECIPES[name] for name in USUAL]

    assert (
        fit(recipes, MeasuredSpeed(tokens_per_second, 4), BenchOptions(None, (), None, None, None), context) == expected
    )


@pytest.mark.parametrize("name", RECIPES)
def test_each_workload_has_its_length_and_is_named_in_the_help(name):
    assert len(list(RECIPES[name].queries(25, 1000))) == 25
    assert name in warmfront("bench", "--help", env={"COLUMNS": "200"}).stdout


def test_the_command_line_starts_without_the_code_of_its_commands():
    script = "import sys, proxy.cli; print(*sys.modules); sys.argv[1:] = ['--version']; proxy.cli.main()"

    modules, version = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()

    assert not {"proxy.commands.bench", "proxy.commands.check", "proxy.app", "rich.progress", "tokenizers"} & set(
        modules.split()
    )
    assert version.startswith("warmfront 0.")
