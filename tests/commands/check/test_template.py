"""What `warmfront check` says of a template and the probe."""

import pytest

from proxy.commands.check import template
from testkit.caching_engine import CachingScript
from testkit.commands import warmfront
from testkit.engine import Latch
from testkit.model_engine import ScriptedModel, pose_as_llamacpp
from tests.traits import templates


@pytest.fixture
def model(engine):
    pose_as_llamacpp(engine)
    engine.script = CachingScript()
    return ScriptedModel(engine, templates.IN_PLACE)


@pytest.fixture
def check(engine):
    def run(*flags):
        result = warmfront("check", "--upstream", engine.url, "--port", 0, *flags)
        assert result.exit_code == 0, result.output
        return result.output

    return run


def test_it_probes_once_and_then_shows_the_stored_verdict(check, model, start_redis):
    redis = start_redis()

    for output in (check("--redis", redis.url), check("--redis", redis.url)):
        assert "puts tools after the first system message, and leaves a later system message in place." in output
        assert "It passed the probe" in output
        assert "Right answers: 36 of 36 as sent, 36 of 36 with a second one, 36 of 36 with one before" in output
    assert len(model.questions) == 108


def test_a_template_without_the_place_is_not_probed(check, model):
    model.template = templates.RAISING

    assert "has no place for a later system message." in check()
    assert model.questions == []


@pytest.mark.parametrize(("place", "moves"), [("late-system", "text can move"), ("system-end", "no text moves")])
def test_a_list_of_places_overrides_the_probe(check, model, monkeypatch, place, moves):
    monkeypatch.setenv("WARMFRONT_REWRITE__PLACES", f'["{place}"]')

    assert f"overrides the probe, so {moves} into a later system message." in check()
    assert model.questions == []


def test_an_unknown_template_names_the_cause(check, engine):
    engine.script = CachingScript()

    assert "is unknown, so no text moves into a later system message: a server of an unknown kind" in check()


def test_a_busy_or_slow_engine_is_not_waited_for(check, engine, model, monkeypatch):
    monkeypatch.setattr(template, "START_SECONDS", 0.1)
    model.before_answer = Latch().wait
    assert "too busy or slow" in check()

    model.questions.clear()
    engine.pages["/slots"] = [{"is_processing": True}]
    assert "too busy or slow" in check()
    assert model.questions == []


def test_an_error_in_the_probe_is_a_warning(check, model):
    async def fail(call):
        await call.respond({"error": "out of memory"}, 500)
        return True

    model.before_answer = fail

    assert "warn  It could not be probed: /v1/chat/completions answered 500." in check()
