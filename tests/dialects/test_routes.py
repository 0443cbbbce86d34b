"""Responses, Messages and text completions, through Warmfront and the real SDKs."""

import json
from concurrent.futures import ThreadPoolExecutor
from itertools import permutations

import anthropic
import openai
import pytest

from proxy.dialects.registry import DIALECTS
from proxy.dialects.sse import EventSplitter
from testkit.engine import Latch
from testkit.recordings import recording
from testkit.serving import eventually
from tests.dialects.answers import MESSAGE, RESPONSE
from tests.dialects.clients import COMPLETIONS, MESSAGES, RESPONSES, Clients
from tests.dialects.streams import DONE, event, payloads, replayed, unmarked, without_nulls

BASE = {"model": "m", "temperature": 0}
BODIES = {
    RESPONSES: BASE | {"instructions": "Be brief.", "input": "Hello"},
    MESSAGES: BASE | {"system": "Be brief.", "messages": [{"role": "user", "content": "Hello"}], "max_tokens": 9},
    COMPLETIONS: BASE | {"prompt": "Hello"},
}
COMPLETION = {"id": "c", "object": "text_completion", "choices": [{"index": 0, "text": "Hi", "finish_reason": "stop"}]}
ANSWERS = {RESPONSES: RESPONSE, MESSAGES: MESSAGE, COMPLETIONS: COMPLETION}
each_route = pytest.mark.parametrize("path", BODIES)


def recorded_events(path):
    return EventSplitter().feed(recording(f"vllm/{DIALECTS[path].name}_stream").body)


def answering(answer):
    async def script(call):
        if not call.json.get("stream"):
            return await call.respond(answer)
        stream = replayed(DIALECTS[call.path], answer)
        return await call.write(stream)

    return script


@pytest.fixture
def clients(proxy):
    with Clients(proxy.url) as clients:
        yield clients


@each_route
@pytest.mark.parametrize("first_streamed", [False, True])
def test_reasoning_and_tool_calls_come_back_whole_in_both_forms(engine, proxy, clients, path, first_streamed):
    engine.script = answering(ANSWERS[path])
    results = [clients.ask(path, BODIES[path], stream=form) for form in (first_streamed, False, True)]
    assert [result.cache for result in results] == ["MISS", "HIT", "HIT"]
    for result in results:
        assert result.answer | {"id": ""} == without_nulls(ANSWERS[path]) | {"id": ""}
    eventually(lambda: proxy.metric("requests_total", route=DIALECTS[path].name, cache="hit") == 2)
    assert proxy.metric("ttft_seconds_count", route=DIALECTS[path].name, cache="hit") == 2


@pytest.mark.parametrize(
    ("path", "change"),
    [
        (RESPONSES, {"instructions": "Be long."}),
        (RESPONSES, {"reasoning": {"effort": "low"}}),
        (MESSAGES, {"system": "Be long."}),
        (MESSAGES, {"max_tokens": 10}),
        (COMPLETIONS, {"prompt": "Hello "}),
        (COMPLETIONS, {"prompt": ["Hello"]}),
        (COMPLETIONS, {"prompt": [[1, 2], [3]]}),
    ],
)
def test_another_request_is_a_miss(engine, proxy, path, change):
    engine.script = answering(ANSWERS[path])
    bodies = [BODIES[path], BODIES[path] | change, BODIES[path] | change]
    assert [proxy.http.post(path, json=body).headers["x-cache"] for body in bodies] == ["MISS", "MISS", "HIT"]
    assert engine.calls[1].json == bodies[1]


def test_x_api_key_names_the_tenant(engine, proxy):
    engine.script = answering(MESSAGE)
    responses = [proxy.http.post(MESSAGES, json=BODIES[MESSAGES], headers={"x-api-key": key}) for key in "aba"]
    assert [response.headers["x-cache"] for response in responses] == ["MISS", "MISS", "HIT"]


def test_the_billing_line_is_dropped_and_the_marker_stays_on_its_text(engine, proxy):
    engine.script = answering(MESSAGE)
    rules = {"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}
    for nonce, cache in (("1a2b3", "MISS"), ("4c5d6", "HIT")):
        line = {"type": "text", "text": f"x-anthropic-billing-header: cc_version=2.1; cc_entrypoint=cli; cch={nonce};"}
        assert proxy.http.post(MESSAGES, json=BODIES[MESSAGES] | {"system": [line, rules]}).headers["x-cache"] == cache
    assert engine.calls[0].json["system"] == [rules]


def test_responses_that_would_echo_other_metadata_share_no_stream(engine, proxy):
    async def script(call):
        await call.write(*recorded_events(RESPONSES)[:2])
        await Latch().wait()

    engine.script = script
    first, second = (BODIES[RESPONSES] | {"stream": True, "metadata": {"job": job}} for job in "12")
    with proxy.http.stream("POST", RESPONSES, json=first), proxy.http.stream("POST", RESPONSES, json=second):
        assert [call.json["metadata"]["job"] for call in engine.calls] == ["1", "2"]


@each_route
def test_identical_requests_share_a_call_in_either_form(engine, proxy, path):
    latch, (*events, last) = Latch(), recorded_events(path)

    async def script(call):
        await call.write(*events[:2])
        await latch.wait()
        await call.write(*events[2:], last)

    engine.script = script
    body = BODIES[path] | {"max_tokens": 4}
    with ThreadPoolExecutor() as pool, proxy.http.stream("POST", path, json=body | {"stream": True}) as leader:
        as_json = pool.submit(proxy.http.post, path, json=body)
        with proxy.http.stream("POST", path, json=body | {"stream": True}) as follower:
            latch.open()
            assert unmarked(follower.read()) == leader.read()
        assert "Paris" in as_json.result().text
    assert len(engine.calls) == 1


@each_route
@pytest.mark.parametrize("ending", ["cleanly", "abruptly", "with an error"])
def test_a_stream_that_breaks_raises_in_the_sdk_and_is_not_stored(engine, proxy, clients, path, ending):
    events = recorded_events(path)

    async def script(call):
        await call.write(*events[: 1 if path == COMPLETIONS else 5])
        if ending == "abruptly":
            await call.drop()
        if ending == "with an error":
            await call.write(event({"type": "error", "error": {"message": "out of memory"}}), *events[-4:], DONE)

    engine.script = script
    for done in range(2):
        eventually(lambda done=done: proxy.metric("requests_total") == done)
        with pytest.raises((openai.APIError, anthropic.APIStatusError)) as raised:
            clients.ask(path, BODIES[path] | {"max_tokens": 9}, stream=True)
        assert ("out of memory" if ending == "with an error" else "engine") in str(raised.value)
    assert len(engine.calls) == 2


@pytest.mark.parametrize("path", [RESPONSES, MESSAGES])
def test_an_unknown_event_is_relayed_and_its_answer_is_not_stored(engine, proxy, path):
    *events, last = recorded_events(path)
    stream = b"".join([*events, event({"type": "weather", "sky": "blue"}), last])
    engine.script = lambda call: call.write(stream)
    for _ in range(2):
        response = proxy.http.post(path, json=BODIES[path] | {"stream": True})
        assert (response.content, response.headers["x-cache"]) == (stream, "MISS")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("path", "cut"),
    [
        (RESPONSES, {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}),
        (MESSAGES, {"stop_reason": "model_context_window_exceeded"}),
        (COMPLETIONS, {"choices": [{"index": 0, "text": "Hi", "finish_reason": "length"}]}),
    ],
)
def test_an_answer_cut_by_a_limit_that_the_caller_did_not_set_is_not_stored(engine, proxy, path, cut, stream):
    engine.script = answering(ANSWERS[path] | cut)
    for _ in range(2):
        response = proxy.http.post(path, json=BODIES[path] | {"stream": stream})
        assert (response.status_code, response.headers["x-cache"]) == (200, "MISS")
        assert not (stream and any(one.get("error") for one in payloads(response.content)))


@each_route
def test_an_entry_that_no_longer_decodes_is_a_miss_and_is_overwritten(engine, start_proxy, redis_server, path):
    engine.script = answering(ANSWERS[path])
    proxy = start_proxy(redis=redis_server.url, timeouts={"redis": 10})
    proxy.http.post(path, json=BODIES[path])
    [key] = eventually(lambda: redis_server.client.keys("warmfront:v1:completion:*"))
    redis_server.client.set(key, b"rubbish", keepttl=True)
    other = start_proxy(redis=redis_server.url, timeouts={"redis": 10})
    assert [other.http.post(path, json=BODIES[path]).headers["x-cache"] for _ in range(2)] == ["MISS", "HIT"]
    assert other.metric("degraded_total", mode="damaged_record") == 1


@each_route
def test_bad_input_gets_the_routes_own_error(engine, proxy, path):
    response = proxy.http.post(path, content=b"{not json")
    assert (response.status_code, response.json()["error"]["type"]) == (400, "invalid_request_error")
    assert response.json().get("type") == ("error" if path == MESSAGES else None)
    assert not engine.calls


def test_a_client_can_go_on_from_a_hit_on_an_engine_that_stores_without_saying_so(engine, clients):
    engine.script = answering(RESPONSE)
    miss, hit = (clients.ask(RESPONSES, BODIES[RESPONSES]) for _ in range(2))
    assert (hit.cache, miss.answer["id"]) == ("HIT", "resp_1")
    assert hit.answer["id"] != "resp_1"
    for _ in range(2):
        assert clients.ask(RESPONSES, BODIES[RESPONSES] | {"previous_response_id": hit.answer["id"]}).cache == "BYPASS"
    assert [call.json.get("previous_response_id") for call in engine.calls] == [None, "resp_1", "resp_1"]


@pytest.mark.parametrize(("asked", "said"), [({"store": True}, {}), ({}, {"store": True}), ({"background": True}, {})])
def test_a_response_that_the_engine_keeps_is_never_shared(engine, clients, asked, said):
    engine.script = lambda call: call.respond(RESPONSE | said | {"id": f"resp_{call.number}"})
    assert [clients.ask(RESPONSES, BODIES[RESPONSES] | asked).answer["id"] for _ in range(2)] == ["resp_1", "resp_2"]


@pytest.mark.parametrize("path", [RESPONSES, MESSAGES])
def test_a_clock_goes_behind_the_static_text(engine, proxy, path):
    engine.script = answering(ANSWERS[path])
    rules = "".join(f"Rule {number}: keep each answer short, and name your sources.\n" for number in range(40))
    field = "instructions" if path == RESPONSES else "system"

    def moved():
        clock = f"Current time: 2026-03-01T10:{len(engine.calls) // 60:02}:{len(engine.calls) % 60:02}Z"
        body = json.loads(json.dumps(BODIES[path]).replace("Hello", f"Question {len(engine.calls)}"))
        response = proxy.http.post(path, json=body | {field: f"{clock}\n\n{rules}"})
        sent = engine.calls[-1].json
        return not sent[field].startswith(clock) and (clock, sent, response)

    clock, sent, response = eventually(moved)
    assert sent[field] == f"{rules}\n{clock}"
    assert response.headers["x-warmfront-rewrite"] != "none"


@pytest.mark.parametrize("path", [RESPONSES, MESSAGES])
def test_tools_that_keep_changing_places_reach_the_engine_in_one_order(engine, proxy, path):
    engine.script = answering(ANSWERS[path])
    schema = {"type": "object", "properties": {}}
    shape = {"type": "function", "parameters": schema} if path == RESPONSES else {"input_schema": schema}
    for names in permutations("abcd"):
        tools = [{"name": name, **shape} for name in names]
        if path == MESSAGES:
            tools[-1]["cache_control"] = {"type": "ephemeral"}
        number = len(engine.calls)
        proxy.http.post(
            path, json=json.loads(json.dumps(BODIES[path]).replace("Hello", str(number))) | {"tools": tools}
        )
    assert {tuple(tool["name"] for tool in call.json["tools"]) for call in engine.calls[-5:]} == {tuple("abcd")}
