import asyncio
import json
import random
import re

import pytest
import yaml

from proxy.commands.verify.questions.scenes import SHAPES
from proxy.traits.questions import QUESTIONS
from testkit.commands import warmfront
from testkit.engine import DONE, chunk
from testkit.model_engine import ScriptedModel, attentive, forgetful, pose_as_llamacpp
from tests.rewrite.shapes import CLOCK, PROFILE
from tests.rewrite.traffic import RULES, TOOLS, Client
from tests.traits import templates

DESK = [request for _, request in Client([CLOCK, RULES], tools=[]).traffic(12, length=6, at_once=2)]
SHOP = [request for _, request in Client([PROFILE, "You run the shop. " * 40], tools=[]).traffic(6, length=1)]


def answering(engine, answer):
    """`answer` takes a request, and returns a text or a delta."""

    async def script(call):
        said = answer(call.json)
        delta = {"content": said} if isinstance(said, str) else said
        await call.write(chunk({"role": "assistant", **delta}), chunk(finish="stop"), DONE)

    engine.script = script


def is_wrapped(request):
    return "[Context]" in request["messages"][-1]["content"]


def tool_call(arguments):
    function = {"name": "reserve", "arguments": arguments}
    return {"tool_calls": [{"index": 0, "id": str(random.random()), "type": "function", "function": function}]}


@pytest.fixture
def verify(engine, tmp_path):
    def run(requests, *flags):
        (log := tmp_path / "log.json").write_text(json.dumps(requests))
        return warmfront("verify", *([log] if requests else []), "--upstream", engine.url, *flags)

    return run


@pytest.fixture
def report(verify):
    return lambda requests, *flags: json.loads(verify(requests, "--json", *flags).stdout)


@pytest.fixture
def _all_approved(monkeypatch):
    monkeypatch.setenv("WARMFRONT_REWRITE__MODE", "full")


def rates(rate):
    return tuple(rate[name]["value"] for name in ("rewritten", "noise", "beyond_noise"))


def test_a_logged_limit_of_one_token_is_not_sent(engine, report):
    answering(engine, lambda _: "Yes.")
    report([{**request, "max_tokens": 1} for request in SHOP])

    assert {call.json["max_tokens"] for call in engine.calls} == {2, 8}


@pytest.mark.usefixtures("_all_approved")
def test_an_answer_that_depends_on_the_place_is_reported_for_that_family_and_move(engine, verify, report):
    answering(engine, lambda request: "It is late.\x1b[2J" if is_wrapped(request) else "Yes, you may.")
    found = report(DESK + SHOP)
    moves = {(move["family"][:10], move["move"]): rates(move["changes"]["answers"]) for move in found["moves"]}
    assert moves == {
        ("You help m", "last-message"): (1, 0, 1),
        ("You help m", "system-end"): (0, 0, 0),
        ("<member>", "system-end"): (0, 0, 0),
    }
    assert {(pair["as_sent"], pair["rewritten"]) for pair in found["worst"]} == {
        ("Yes, you may.", "It is late.\x1b[2J")
    }
    result = verify(DESK + SHOP, "--max-changed", 0.1)
    assert (result.exit_code, "changed beyond the noise, over the 10.0% allowed" in result.stderr) == (1, True)
    assert re.search(r"Yes, you may\. +It is late\.\ufffd", result.stdout)


def test_an_answer_that_does_not_depend_on_the_place_passes(engine, verify):
    answering(engine, lambda request: f"You said {request['messages'][-1]['content'][-12:]}")
    result = verify(DESK, "--max-changed", 0)
    assert (result.exit_code, "12 requests, 11 would be rewritten, 11 compared" in result.stdout) == (0, True)


@pytest.mark.parametrize(("usual", "own", "moved"), [("full", "off", "other"), ("off", "full", "own")])
def test_a_tenant_of_a_recording_gets_its_own_mode(engine, report, tmp_path, usual, own, moved):
    answering(engine, lambda _: "Yes.")
    settings = {"rewrite": {"mode": usual}, "tenants": {"own": {"keys": ["k"], "rewrite": own}}}
    (config := tmp_path / "warmfront.yaml").write_text(yaml.safe_dump(settings))
    record = {"warmfront_record": 1, "path": "/v1/chat/completions"}
    log = [record | {"tenant": tenant, "body": body} for tenant in ("own", "other") for body in DESK]
    found = report(log, "--config", config)
    assert (found["rewritten"], {move["tenant"] for move in found["moves"]}) == (11, {moved})
    assert [(model["tenant"], model["mode"]) for model in found["models"]] == [("", usual), ("own", own)]


def test_an_engine_that_never_repeats_itself_passes_too(engine, verify, report):
    answering(engine, lambda _: f"Answer {len(engine.calls)}")
    assert rates(report(DESK)["changes"]["answers"]) == (1, 1, 0)
    assert verify(DESK, "--max-changed", 0).exit_code == 0


@pytest.mark.usefixtures("finished_reviews")
def test_it_sends_what_serving_would_and_without_sampling(engine, verify, start_proxy):
    requests = [request | {"temperature": 0.9, "n": 3, "max_completion_tokens": 40} for request in DESK]
    proxy = start_proxy()
    for request in requests:
        proxy.http.post("/v1/chat/completions", json=request)
    served = {json.dumps(call.json["messages"]) for call in engine.calls}
    engine.calls.clear()
    verify(requests, "--concurrency", 3)
    bodies = [call.json for call in engine.calls[1:]]
    as_sent = {json.dumps(request["messages"]) for request in requests}
    assert {json.dumps(body["messages"]) for body in bodies} - as_sent == served - as_sent
    assert {(body["temperature"], body.get("n"), body["max_tokens"]) for body in bodies} == {(0, None, 40)}
    assert len(bodies) == 3 * 11


@pytest.mark.parametrize(
    ("as_sent", "rewritten", "expected"),
    [
        (tool_call('{"a": 1, "b": 2}'), tool_call('{"b":2,"a":1}'), (0, 0, 0)),
        (tool_call('{"a": 1}'), tool_call('{"a": 2}'), (1, 1, 0)),
        (tool_call('{"a": 1}'), tool_call('{"a": 1'), (1, 1, 1)),
        ("No.", tool_call("{}"), (1, 1, None)),
        ('{"a": 1}', 'Sure: {"a": 1}', (1, None, 1)),
        ("<think>Hm.</think>Yes.", "<think>Well.</think>\nYes.", (0, None, None)),
    ],
)
def test_calls_and_broken_json_are_counted_apart(engine, report, as_sent, rewritten, expected):
    answering(engine, lambda request: as_sent if request["messages"][0]["content"][0] == "C" else rewritten)
    changes = report(DESK[:2])["changes"]
    shares = [changes[name] and rates(changes[name])[0] for name in ("answers", "tool_calls", "broken_json")]
    assert tuple(shares) == expected


@pytest.mark.usefixtures("_all_approved")
def test_each_suggested_setting_switches_its_move_off(report, tmp_path):
    shuffled = [DESK[0] | {"tools": random.Random(seed).sample(TOOLS, 11), "model": "m"} for seed in range(5)]
    billed = [{"model": "m", "messages": [{"role": "system", "content": "x-anthropic-billing-header: 1\nBe kind."}]}]
    log = DESK + shuffled + billed
    switches = {move["move"]: move["switch_off"] for move in report(log, "--requests", 1)["moves"]}
    assert switches.keys() == {"system-end", "last-message", "tool-order", "nonce"}
    for move, switch in switches.items():
        (config := tmp_path / "warmfront.yaml").write_text(yaml.safe_dump(yaml.safe_load(switch)))
        assert move not in {other["move"] for other in report(log, "--requests", 1, "--config", config)["moves"]}


@pytest.mark.usefixtures("_all_approved")
def test_what_is_not_compared_is_counted_with_its_reason(engine, verify):
    async def refuse(call):
        await (call.respond({"error": {"message": "too long"}}, 400) if is_wrapped(call.json) else call.reply())

    engine.script = refuse
    searching = [DESK[-1] | {"web_search_options": {}}]
    printed = verify(DESK + searching).stdout
    assert "no answer rewritten: The engine answered 400: too long." in printed
    assert "Left out 1: they need state in the engine, or have it run a tool." in printed
    assert not any("web_search_options" in call.json for call in engine.calls)


def test_a_run_that_compares_nothing_in_its_time_does_not_pass(engine, verify):
    engine.script = lambda call: call.reply() if call.json["max_tokens"] < 16 else asyncio.Event().wait()
    result = verify(DESK, "--seconds", 1, "--max-changed", 1)
    assert (result.exit_code, "Left out 11: the time ran out" in result.stdout) == (2, True)


def test_answers_that_are_all_reasoning_do_not_pass(engine, verify):
    usage = {"prompt_tokens": 9, "completion_tokens": 256}
    thought = chunk({"role": "assistant", "reasoning": "Hm"}), chunk(finish="length", usage=usage), DONE
    engine.script = lambda call: call.write(*thought)
    result = verify(DESK[:3])
    assert (result.exit_code, "Left out 2: the model was still reasoning" in result.stdout) == (2, True)


def test_a_bad_log_and_a_warmfront_in_place_of_the_engine_are_named(verify, proxy):
    assert "line 1: not a request" in verify([{"hello": 1}]).stderr
    result = verify(DESK, "--upstream", proxy.url)
    assert (result.exit_code, "Give the engine's own URL." in result.stderr) == (2, True)


def reader(engine, *, reads_user_context):
    """Makes the engine a model that answers by repeating the text that it pays attention to."""

    def answer(request):
        if request["messages"][-1]["content"] in {question.text for question in QUESTIONS}:
            return (attentive if reads_user_context else forgetful)(request["messages"])
        text = " ".join(message["content"] for message in request["messages"])
        return re.sub(r"\[[\w ]+]|</?\w+>" if reads_user_context else r"(?s)\[Context].*context]|</?\w+>", "", text)

    pose_as_llamacpp(engine)
    ScriptedModel(engine, templates.IN_PLACE)
    answering(engine, answer)


@pytest.mark.usefixtures("_all_approved")
def test_the_built_in_questions_find_the_place_that_a_model_ignores(engine, verify):
    reader(engine, reads_user_context=False)
    flags = "--place", "system-end", "--requests", 54, "--max-changed", 0.02
    result = verify(None, *flags, "--json")
    found = json.loads(result.stdout)
    default, system_end = found["places"]
    assert (result.exit_code, found["default_places"]["clock"], system_end["score"]["lost"]) == (1, "last-message", 0)
    assert {topic for topic, score in default["topics"].items() if score["lost"]} == {"moved"}
    assert (default["shapes"]["table"]["lost"], default["shapes"]["profile"]["lost"]) == (2, 0)
    assert default["score"]["difference"]["high"] < 0


def test_a_model_that_passes_the_probe_is_asked_with_later_system_messages(engine, verify):
    reader(engine, reads_user_context=True)
    result = verify(None, "--place", "default", "--requests", 1, "--max-changed", 0)
    assert (result.exit_code, bool(re.search(r"clock +late-system +6/6 +6/6 +\+0\.0", result.stdout))) == (0, True)


@pytest.mark.parametrize("shape", SHAPES, ids=lambda shape: shape.name)
def test_every_built_in_question_has_its_answer_where_its_topic_says(shape):
    scenes = [shape.scene(number) for number in range(10)]
    for scene in scenes:
        for question in scene.questions:
            texts = {"moved": scene.block, "static": scene.static, "conversation": json.dumps(question.turns)}
            assert [topic for topic, text in texts.items() if question.is_in(text)] == [question.topic]
    asked = [(json.dumps(question.turns), question.answer) for scene in scenes for question in scene.questions]
    assert (len(asked), len(set(asked)) > 50) == (60, True)
