"""Prompts and answers that an engine cuts without saying so."""

import pytest

from testkit import wire
from testkit.engine import DONE, chunk, completion
from testkit.wire import CHAT, MESSAGES, RESPONSES
from tests.tokens.models import pose_as_ollama

HEADER = "x-warmfront-overflow"
NUMBERS, CHINESE, ENGLISH = "1 2 " * 1000, "数据显示" * 340, "It is a fine day. " * 220


def turns(old):
    texts = {"user": old, "assistant": "Noted."}
    return [*({"role": role, "content": text} for role, text in texts.items()), {"role": "user", "content": "And?"}]


def answering(engine, prompt=10, output=3, **shown):
    """Answers with these counts on every route, and with `shown` on /api/show."""

    async def script(call):
        if call.path == "/api/show":
            return await call.respond({"modelfile": "FROM m", **shown})
        names = ("prompt_tokens", "completion_tokens") if call.path == CHAT else ("input_tokens", "output_tokens")
        usage = dict(zip(names, (prompt, output), strict=True))
        if call.json.get("stream"):
            return await call.write(chunk({"content": "Hi"}, "stop"), chunk(choices=[], usage=usage), DONE)
        return await call.respond(wire.document(call.path, "c", "Hi", wire.normal_ending(call.path)) | {"usage": usage})

    engine.script = script


def twice(proxy, path, **fields):
    responses = [proxy.http.post(path, json={"model": "m", "temperature": 0, **fields}) for _ in range(2)]
    return [(response.headers["x-cache"], HEADER in response.headers) for response in responses]


@pytest.fixture
def proxy(start_proxy, engine):
    pose_as_ollama(engine, context=2048)
    return start_proxy()


@pytest.mark.parametrize("old", [NUMBERS, CHINESE], ids=["numbers", "chinese"])
@pytest.mark.parametrize("path", [CHAT, MESSAGES, RESPONSES])
def test_a_dropped_turn_is_flagged_and_not_stored(proxy, engine, path, old):
    answering(engine, prompt=24)
    fields = {"input": turns(old), "max_output_tokens": 9} if path == RESPONSES else {"messages": turns(old)}
    assert twice(proxy, path, **fields) == [("MISS", True)] * 2
    assert proxy.metric("overflows_total", action="flagged") == 2


def test_a_stream_is_flagged_by_its_digits_or_by_the_count_of_an_earlier_turn(proxy, engine):
    answering(engine, prompt=24)
    assert twice(proxy, CHAT, messages=turns(NUMBERS), stream=True) == [("MISS", True)] * 2
    assert twice(proxy, CHAT, messages=turns(CHINESE), stream=True) == [("MISS", False), ("MISS", True)]
    assert HEADER in proxy.chat(messages=turns(CHINESE) + turns("More")[1:], stream=True).headers


def test_a_cut_that_a_streams_headers_miss_is_logged_once(proxy, engine, caplog):
    answering(engine, prompt=24)
    for _ in range(2):
        proxy.chat(messages=turns(CHINESE), stream=True)
        assert caplog.text.count("Ollama seems to have cut a prompt for m:latest to 2048 tokens.") == 1


def test_the_context_is_the_one_that_the_request_loaded(start_proxy, engine):
    pose_as_ollama(engine, context=8192)
    answering(engine, prompt=24)
    proxy, answer = start_proxy(), engine.script
    engine.script = lambda call: pose_as_ollama(engine, context=2048) or answer(call)
    assert twice(proxy, CHAT, messages=turns(CHINESE)) == [("MISS", True)] * 2


def test_an_ollama_that_only_the_caller_can_see_is_checked_too(start_proxy, engine):
    pose_as_ollama(engine, context=2048)
    answering(engine, prompt=24)
    engine.guard = lambda call: None if "authorization" in call.headers else 401
    proxy = start_proxy()
    proxy.http.headers["authorization"] = "Bearer a"
    for old, second in ((CHINESE, "MISS"), ("Hi", "HIT")):
        assert [status for status, _ in twice(proxy, CHAT, messages=turns(old))] == ["MISS", second]


def test_a_long_turn_that_was_read_is_stored(proxy, engine):
    answering(engine, prompt=900)
    assert twice(proxy, CHAT, messages=turns(ENGLISH)) == [("MISS", False), ("HIT", False)]


def test_the_modelfiles_system_text_does_not_pass_for_the_dropped_turn(proxy, engine):
    answering(engine, prompt=900, system=ENGLISH)
    assert [status for status, _ in twice(proxy, CHAT, messages=turns(CHINESE))] == ["MISS", "MISS"]


@pytest.mark.parametrize("reported", [2048, 1026], ids=["to the context", "to half of it"])
def test_a_shortened_last_message_is_not_stored(proxy, engine, reported):
    answering(engine, prompt=reported)
    assert [status for status, _ in twice(proxy, CHAT, messages=turns(CHINESE)[:1])] == ["MISS", "MISS"]


@pytest.mark.parametrize(
    ("output", "fields", "second"), [(8, {}, "MISS"), (7, {}, "HIT"), (20, {"max_output_tokens": 20}, "HIT")]
)
def test_a_response_that_reached_the_modelfiles_limit_is_not_stored(proxy, engine, output, fields, second):
    answering(engine, output=output, parameters="num_ctx        2048\nnum_predict    8")
    assert [status for status, _ in twice(proxy, RESPONSES, input="Hi", **fields)] == ["MISS", second]


def test_nor_are_its_tool_calls(proxy, engine):
    answer = completion("", "tool_calls", usage={"prompt_tokens": 10, "completion_tokens": 8})
    call = {"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    answer["choices"][0]["message"]["tool_calls"] = [call]
    shown = {"modelfile": "FROM m", "parameters": "num_predict 8"}
    engine.script = lambda call: call.respond(shown if call.path == "/api/show" else answer)
    assert [proxy.chat().headers["x-cache"] for _ in range(2)] == ["MISS", "MISS"]
    assert [proxy.chat(max_tokens=50).headers["x-cache"] for _ in range(2)] == ["MISS", "HIT"]


@pytest.mark.parametrize(
    ("limit", "generated", "second"), [(8, 8, "MISS"), (9, 8, "HIT"), (-1, 8, "HIT"), (-1, 5, "MISS")]
)
def test_llamacpps_limit_is_read_from_the_slot_that_answered(start_proxy, engine, limit, generated, second):
    engine.pages["/v1/models"] = {"data": [{"id": "m", "owned_by": "llamacpp"}]}
    engine.pages["/slots"] = [{"id": 0}, {"params": {"n_predict": limit}, "next_token": [{"n_decoded": generated}]}]
    answering(engine, output=8)
    assert [status for status, _ in twice(start_proxy(), RESPONSES, input="Hi")] == ["MISS", second]
