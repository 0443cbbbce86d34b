"""`/api/chat` and `/api/generate` in front of a scripted Ollama."""

import ollama
import pytest

from testkit.engine import Latch
from testkit.ollama import chat_body, content_of, lines_of, piece, reply, stream

RULES = "\n".join(f"Rule {number}: be brief about topic {number}, and say where it is written." for number in range(60))
TOO_LONG = {"error": "the input length exceeds the context length"}


def chat(proxy, text="Hello", **fields):
    return proxy.http.post("/api/chat", json=chat_body(text, **fields))


def clock_at(minute):
    return f"The time is 2026-03-04 10:{minute:02}:07."


def test_it_streams_unless_told_not_to_and_replays_in_both_forms(proxy, engine):
    miss, streamed, whole = chat(proxy), chat(proxy, stream=True, keep_alive="10m"), chat(proxy, stream=False)
    again = chat(proxy, stream=False)

    assert [r.headers["x-cache"] for r in (miss, streamed, whole, again)] == ["MISS", "HIT", "HIT", "HIT"]
    assert miss.headers["content-type"] == streamed.headers["content-type"] == "application/x-ndjson"
    assert lines_of(streamed) == [piece("reply 1"), piece(done="stop")]
    assert whole.json() == again.json() == piece("reply 1", done="stop")
    assert proxy.metric("requests_total", route="ollama_chat", cache="hit") == 3


def test_what_loads_or_unloads_a_model_or_is_not_repeatable_reaches_the_engine(proxy, engine):
    bodies = [chat_body(messages=[]), chat_body(keep_alive=0), chat_body(options={}), chat_body(Stream=False)]
    for body in bodies * 2:
        assert proxy.http.post("/api/chat", json=body).headers["x-cache"] == "BYPASS"
    assert [call.json for call in engine.calls] == bodies * 2


def test_an_empty_chat_reaches_every_engine_that_has_the_model(start_proxy, start_ollama):
    engines = [start_ollama(), start_ollama(), start_ollama(["other"])]
    proxy = start_proxy(upstream=[engine.url for engine in engines])
    for engine in engines:
        engine.script = lambda call: call.respond(piece(done="unload"))

    assert ollama.Client(proxy.url).chat("m", keep_alive=0).done_reason == "unload"
    assert [len(engine.calls) for engine in engines] == [1, 1, 0]


def test_equal_requests_share_one_call_in_either_form(proxy, engine, threads):
    latch = Latch()
    engine.script = lambda call: reply(call, latch.wait)
    with proxy.http.stream("POST", "/api/chat", json=chat_body()) as first:
        whole = threads.submit(chat, proxy, stream=False)
        with proxy.http.stream("POST", "/api/chat", json=chat_body()) as second:
            latch.open()
            first.read(), second.read()

    assert content_of(first) == content_of(second) == content_of(whole.result()) == "reply 1"
    assert len(engine.calls) == 1


@pytest.mark.parametrize(
    ("ending", "message"), [([{"error": "runner stopped"}], "runner stopped"), ([], "ended before its answer")]
)
def test_a_stream_that_fails_raises_in_the_client_and_is_not_stored(proxy, engine, ending, message):
    engine.script = lambda call: stream(call, piece("half"), *ending)
    with pytest.raises(ollama.ResponseError, match=message):
        list(ollama.Client(proxy.url).chat(**chat_body(), stream=True))

    engine.script = reply
    assert content_of(chat(proxy)) == "reply 2"


async def cutting(call):
    await (call.respond(TOO_LONG, 400) if call.json.get("truncate") is False else reply(call))


def test_a_prompt_that_ollama_cuts_is_answered_and_flagged_but_not_stored(proxy, engine):
    engine.script = cutting
    responses = [chat(proxy, options={"temperature": 0, "num_ctx": 512}) for _ in range(2)]

    first, second = map(content_of, responses)
    assert first == "reply 2"
    assert int(second.removeprefix("reply ")) >= 4  # an own call may come between the two
    assert responses[0].headers["x-warmfront-overflow"] == "tokens=513, limit=512, estimated"
    assert "truncate" not in engine.calls[1].json


def test_the_setting_to_refuse_long_prompts_needs_no_tokenizer(start_proxy, engine):
    engine.script = cutting
    response = chat(start_proxy(tokens={"overflow": "refuse"}), options={})
    assert (response.status_code, response.json(), len(engine.calls)) == (400, TOO_LONG, 1)


def test_overflow_goes_by_the_requests_own_context_length(proxy):
    def overflow(**options):
        return chat(proxy, "word " * 10_000, options=options).headers.get("x-warmfront-overflow", "")

    assert "limit=4096" in overflow()
    assert "limit=8192" in overflow(num_ctx=8192.0)
    assert not overflow(num_ctx=32768)


def test_a_clock_is_moved_out_of_a_chats_way(proxy, engine):
    for minute in range(6):
        system = {"role": "system", "content": f"{clock_at(minute)}\n\n{RULES}"}
        question = {"role": "user", "content": f"Question {minute}?", "images": ["aGk="]}
        chat(proxy, messages=[system, question], options={"num_ctx": 8192})

    sent = engine.calls[-1].json
    assert sent["messages"][0]["content"].startswith(RULES)
    assert str(sent).count(clock_at(5)) == 1
    assert (sent["messages"][-1]["images"], sent["options"]) == (["aGk="], {"num_ctx": 8192})


def test_generate_has_its_system_repaired_unless_it_is_raw(proxy, engine):
    def sent(minute, **fields):
        body = {"model": "m", "system": f"{clock_at(minute)}\n\n{RULES}", "prompt": f"Question {minute}?", **fields}
        proxy.http.post("/api/generate", json=body)
        return engine.calls[-1].json

    *_, last = map(sent, range(6))
    assert last["system"].startswith(RULES) and clock_at(5) in last["system"]
    assert last["prompt"] == "Question 5?"
    assert sent(6, raw=True)["system"].startswith(clock_at(6))
    assert sent(7, context=[1])["system"].startswith(clock_at(7))


def test_generate_with_a_context_is_not_cached(proxy):
    client = ollama.Client(proxy.url)
    first, hit = (client.generate("m", "Hello", options={"seed": 1}) for _ in range(2))
    assert first == hit
    later = [client.generate("m", "More", context=hit.context, options={"seed": 1}).response for _ in range(2)]
    assert later == ["reply 2", "reply 3"]


def test_warmfronts_own_errors_have_ollamas_shape(proxy):
    response = proxy.http.post("/api/chat", content=b"[]")
    assert (response.status_code, response.json()) == (400, {"error": "The body must be a JSON object."})
