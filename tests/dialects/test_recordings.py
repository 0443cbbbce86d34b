"""Every recording of a real engine, through Warmfront over sockets."""

import json
import re

import pytest

from testkit.engine import ScriptedEngine
from testkit.proxy import in_thread
from testkit.recordings import RECORDINGS, recording
from tests.dialects.clients import CHAT, COMPLETIONS, MESSAGES, RESPONSES, Clients, without
from tests.dialects.streams import without_nulls

POSTS = [name for name in RECORDINGS if recording(name).method == "POST"]
ANSWERS = [name for name in POSTS if recording(name).status == 200]
NOT_STORED = ("ollama/error_context_overflow", "vllm/reasoning_stream")  # a cut prompt, and reasoning without text
GENERATED = [name for name in ANSWERS if recording(name).path in (CHAT, COMPLETIONS, RESPONSES, MESSAGES)]
SECOND_CHOICE_FIRST = "llamacpp/chat_n2_stream"  # the SDK's helper fails on the engine's own stream


@pytest.fixture(scope="module")
def running():
    engine = ScriptedEngine(models=("smol", "smol-tools", "minilm")).start()
    with in_thread(upstream=engine.url) as proxy:
        yield engine, proxy
    engine.stop()


@pytest.fixture
def play(running, request):
    """Makes the engine answer with a recording. Each test is a tenant of its own."""
    engine, proxy = running

    def play(name):
        recorded = recording(name)

        async def script(call):
            await call.start(recorded.status, recorded.content_type)
            await call.write(*(recorded.body[at : at + 700] for at in range(0, len(recorded.body), 700)))

        engine.script = script
        engine.calls.clear()
        proxy.http.headers["authorization"] = f"Bearer {request.node.name}"
        return recorded

    return play


@pytest.mark.parametrize("name", POSTS)
def test_it_is_relayed_unchanged(running, play, name):
    engine, proxy = running
    recorded = play(name)
    sent = json.dumps(recorded.request, indent=1).encode()
    response = proxy.http.post(recorded.path, content=sent, headers={"content-type": "application/json"})
    assert (response.status_code, response.content) == (recorded.status, recorded.body)
    assert response.headers["content-type"] == recorded.content_type
    assert [call.body for call in engine.calls] == [sent]
    again = proxy.http.post(recorded.path, json=recorded.request)
    assert (again.headers["x-cache"] == "HIT") is (recorded.status == 200 and name not in NOT_STORED)


@pytest.mark.parametrize("name", [name for name in RECORDINGS if name not in POSTS])
def test_a_list_of_models_is_relayed(start_engine, start_proxy, name):
    engine, listed = start_engine(), json.loads(recording(name).body)
    engine.pages["/v1/models"] = listed
    assert start_proxy(upstream=engine.url).http.get("/v1/models").json() == listed


def comparable(answer):
    """Removes the fields that differ between JSON and a stream on any engine, or that only a hit has."""
    answer = without(answer, "object") | {"id": re.sub("_hit.*", "", answer["id"])}
    for choice in answer.get("choices", ()):
        for call in choice.get("message", {}).get("tool_calls", ()):
            call.pop("index", None)
        if "message" in choice:  # Ollama names the role in every chunk, and the SDK's helper joins them
            choice["message"]["role"] = re.sub("(assistant)+", "assistant", choice["message"]["role"])
    return answer


@pytest.mark.parametrize("name", [name for name in GENERATED if name not in (SECOND_CHOICE_FIRST, *NOT_STORED)])
def test_the_sdks_read_a_hit_in_either_form_as_they_read_the_engine(running, play, name):
    engine, proxy = running
    recorded = play(name)
    with Clients(proxy.url, key=name) as clients:
        miss = clients.ask(recorded.path, recorded.request, stream=recorded.streamed and "plain")
        as_json, streamed = (clients.ask(recorded.path, recorded.request, stream=form) for form in (False, True))
    assert (miss.cache, as_json.cache, streamed.cache, len(engine.calls)) == ("MISS", "HIT", "HIT", 1)
    miss, as_json, streamed = (comparable(result.answer) for result in (miss, as_json, streamed))
    # The chat helper leaves out llama.cpp's `timings`, which come on the last chunk.
    assert without(miss, "timings") == without(as_json, "timings") == without(streamed, "timings")
    assert recorded.streamed or miss == as_json


def test_choices_that_came_out_of_order_replay_in_order(running, play):
    _, proxy = running
    recorded = play(SECOND_CHOICE_FIRST)
    proxy.http.post(CHAT, json=recorded.request, headers={"authorization": "Bearer n2"})
    with Clients(proxy.url, key="n2") as clients:
        for form in (False, True):
            answer, cache = clients.ask(CHAT, recorded.request, stream=form)
            texts = [(choice["index"], choice["message"]["content"]) for choice in answer["choices"]]
            assert (cache, texts) == ("HIT", [(0, "The capital of France"), (1, "The capital of France")])


@pytest.mark.parametrize("name", [name for name in ANSWERS if name not in GENERATED])
def test_a_hit_has_exactly_the_engines_vectors(running, play, name):
    _, proxy = running
    recorded = play(name)
    miss, hit = (proxy.http.post(recorded.path, json=recorded.request).json() for _ in range(2))
    assert hit == without(without_nulls(miss), "id", "created", "completion_tokens")
