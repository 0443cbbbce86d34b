"""What Warmfront added. The tests in tests/server/status compare it with a scripted engine's true counts."""

import random
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from proxy.engines.info import EngineInfo, Retention
from proxy.engines.prefix_cache import Sender
from proxy.model.outcome import Usage
from proxy.prompt.parts import Scope
from proxy.savings import service
from proxy.savings.comparison import ComparedCall, Comparison
from proxy.savings.speed import PrefillSpeed, Timing
from proxy.savings.totals import MAX_APPLICATIONS, SavingsTotals
from proxy.store.base import Purge
from proxy.telemetry.metrics import Metrics
from proxy.telemetry.statistics import summarize
from testkit.serving import eventually

SENDER = Sender(Scope("t", "m"))
RULES = b"r" * 3996


def call(minute, cached, *, read_ahead=0, wait=None):
    """A prompt of 1,000 tokens whose clock was moved from its start to its end."""
    clock = str(minute).encode() * 4
    return ComparedCall(
        "e", SENDER, "m", (clock + RULES,), (RULES + clock,), Usage(1000, cached, 0), read_ahead, wait, True
    )


@pytest.mark.parametrize(
    ("second", "saved", "read_ahead"),
    [
        pytest.param(call(2, 990), 990, 0, id="the engine's own count holds"),
        pytest.param(call(2, None), 999, 0, id="without one, the model's"),
        pytest.param(call(2, 0), 0, 0, id="the engine had lost the prefix"),
        pytest.param(call(2, 400), 400, 0, id="it had lost a part"),
        pytest.param(call(1, 999), 0, 0, id="the prompt as sent was warm too"),
        pytest.param(call(2, 990, read_ahead=990), 0, 990, id="reading ahead is not saved work"),
    ],
)
def test_only_reuse_that_the_rewrite_caused_is_saved(second, saved, read_ahead):
    comparison = Comparison()
    assert comparison.effect(call(1, 0), EngineInfo()).saved == 0
    effect = comparison.effect(second, EngineInfo())
    assert (effect.saved, effect.read_ahead) == (pytest.approx(saved), read_ahead)


def test_reuse_of_a_prompt_that_another_replica_sent_is_not_claimed():
    assert Comparison().effect(call(1, 990), EngineInfo()).saved is None


@pytest.mark.parametrize("streamed", [True, False])
def test_the_speed_leaves_out_a_fixed_delay_and_generating(streamed):
    chance, speed = random.Random(1), PrefillSpeed()
    for read in [2000, 1800, *(chance.randrange(10, 40) for _ in range(500))]:
        generated = 0 if streamed else chance.randrange(20, 300)
        speed.add(Timing(read, generated, 0.2 + 0.001 * read + 0.02 * generated + chance.uniform(0, 0.05)))
    assert speed.seconds_per_token == pytest.approx(0.001, rel=0.05)


def test_waits_that_do_not_depend_on_the_prompt_give_no_speed():
    chance, speed = random.Random(1), PrefillSpeed()
    for _ in range(100):
        speed.add(Timing(chance.randrange(10, 2000), 0, chance.uniform(0.5, 1.5)))
    assert speed.seconds_per_token is None


def test_tokens_become_seconds_once_the_speed_is_known():
    metrics = Metrics()
    totals = SavingsTotals([SimpleNamespace(name="e", info=EngineInfo())], metrics)
    totals.enter(call(1, 0, wait=2.1))
    totals.enter(call(2, 990, wait=0.12))
    summary = summarize(metrics.registry)
    assert (summary["effect_tokens"], summary["effect_seconds"]["saved"]) == ({"saved": 990}, {})
    totals.enter(call(3, 990, wait=0.12))
    totals.enter(call(4, 990, wait=0.12, read_ahead=990))
    assert summarize(metrics.registry)["effect_seconds"]["saved"] == pytest.approx({"rewrite": 3.96, "ahead": 1.98})


def test_a_checkpoint_that_warmfront_placed_saves_tokens_without_a_rewrite():
    def question(letter, cached, expected):
        prompt, retention = (RULES + letter * 4004,), Retention(slots=1, checkpoints=(4,))
        return ComparedCall("e", SENDER, "m", prompt, None, Usage(2000, cached, 0), 0, None, True, retention, expected)

    comparison = Comparison()
    calls = question(b"a", 0, 0), question(b"b", 0, 0), question(b"c", 999, len(RULES))
    assert [comparison.effect(one, EngineInfo()).saved for one in calls] == [0, 0, 999]


def test_savings_are_kept_for_a_bounded_number_of_applications_until_a_purge():
    totals = SavingsTotals([SimpleNamespace(name="e", info=EngineInfo())], Metrics())
    for one, name in zip((call(1, 0, wait=2.1), *(call(n, 990, wait=0.12) for n in (2, 3, 4))), "aabb", strict=True):
        totals.enter(replace(one, application=name))
    found = [(own.application, own.calls, own.tokens, round(own.seconds, 2)) for own in totals.by_application()]
    assert found == [("b", 2, 1980, 3.96), ("a", 2, 990, 1.98)]
    for number in range(MAX_APPLICATIONS):
        totals.enter(replace(call(1, 990), application=str(number)))
    totals.forget(Purge(tenant="other"))
    assert len(totals.by_application()) == MAX_APPLICATIONS
    totals.forget(Purge(tenant="t"))
    assert totals.by_application() == []


def test_under_load_only_a_sample_is_compared(monkeypatch, start_proxy):
    monkeypatch.setattr(service, "CALLS_PER_WINDOW", 3)
    monkeypatch.setattr(service, "WINDOW_SECONDS", 3600)
    proxy = start_proxy()
    for number in range(5):
        proxy.chat(str(number))
    eventually(lambda: proxy.metric("comparisons_total") == 5)
    assert proxy.metric("comparisons_total", result="skipped") == 2


def test_a_comparison_that_fails_costs_no_request(monkeypatch, proxy, caplog):
    monkeypatch.setattr(Comparison, "effect", None)
    assert [proxy.chat(text).status_code for text in "ab"] == [200, 200]
    eventually(lambda: proxy.metric("degraded_total", mode="comparison") == 2)
    assert caplog.text.count("comparison: TypeError") == 1
