"""Prompts past the context of an engine that poses as Ollama."""

import openai
import pytest

from testkit.engine import completion
from testkit.serving import eventually
from tests.tokens import models

LIMIT = 500
LONG, SHORT = "hello" + " hello" * 600, "hello" + " hello" * 300
HEADER = "x-warmfront-overflow"


@pytest.fixture
def start(start_proxy, engine, folder):
    def start(overflow="refuse", context=LIMIT, tokenizer=folder, **settings):
        models.pose_as_ollama(engine, context)
        return start_proxy(tokenizer=tokenizer, cache="off", tokens={"overflow": overflow}, **settings)

    engine.script = lambda call: call.respond(completion("yes"))
    return start


def count(proxy, text):
    request = {"model": "m", "messages": [{"role": "user", "content": text}]}
    return proxy.http.post("/tokenize", json=request).json()["count"]


def report(engine, tokens):
    engine.script = lambda call: call.respond(completion("yes", usage={"prompt_tokens": tokens}))


def test_a_long_prompt_is_counted_however_early_the_engine_answers(start):
    proxy = start("flag")
    assert HEADER not in proxy.chat(SHORT).headers
    assert proxy.chat(LONG).status_code == 200
    eventually(lambda: proxy.metric("overflows_total", action="flagged") == 1)


def test_the_header_tells_the_count_and_the_limit(start, engine, threads):
    proxy = start("flag")
    latch = engine.hold()
    response = threads.submit(proxy.chat, LONG)
    tokens = eventually(lambda: proxy.metric("tokenized_tokens_total"))
    count(proxy, "")  # the single tokenizer thread has then finished the earlier prompt
    latch.open()
    assert response.result().headers[HEADER] == f"tokens={tokens:.0f}, limit={LIMIT}"


def test_a_long_prompt_is_refused(start, engine):
    proxy = start()
    with pytest.raises(openai.BadRequestError, match=f"{LIMIT} tokens.* {count(proxy, LONG)} tokens") as refusal:
        proxy.sdk.chat.completions.create(model="m", messages=[{"role": "user", "content": LONG}])
    assert refusal.value.code == "context_length_exceeded"
    assert not engine.calls
    assert proxy.metric("overflows_total", action="refused") == 1
    assert proxy.chat(SHORT).status_code == 200


def test_a_prompt_that_only_its_rewrite_makes_too_long_goes_as_it_came(start, engine):
    proxy = start(rewrite={"volatile": ["Time:"]})

    def ask(words):
        system = {"role": "system", "content": "Time: 10:00\nBe brief."}
        return proxy.chat(messages=[system, {"role": "user", "content": "hello" + " hello" * words}])

    eventually(lambda: ask(1).headers["x-warmfront-rewrite"] == "last-message")
    responses = [ask(words) for words in range(LIMIT - 60, LIMIT)]
    outcomes = [response.headers["x-warmfront-rewrite"] if response.is_success else 400 for response in responses]
    assert list(dict.fromkeys(outcomes)) == ["last-message", "none", 400]
    assert proxy.metric("overflows_total", action="refused") == outcomes.count(400)


def test_the_limit_may_come_from_the_settings(start):
    assert start(context=None, models={"m": {"context_length": 200}}).chat(SHORT).status_code == 400


def test_an_estimate_flags_and_never_refuses(start):
    response = start(tokenizer=None).chat(LONG * 2)
    assert response.status_code == 200
    assert response.headers[HEADER].endswith(f"limit={LIMIT}, estimated")


def test_a_prompt_with_an_image_is_never_refused(start):
    parts = [{"type": "text", "text": LONG * 2}, {"type": "image_url", "image_url": {"url": "data:,"}}]
    assert start().chat(parts).headers[HEADER].endswith("estimated")


def test_markup_counts_only_once_the_engine_has_counted_the_same(start, engine):
    proxy = start()
    fitting = "hello" + " hello" * (LIMIT - count(proxy, "hello"))
    assert count(proxy, fitting) == LIMIT
    assert proxy.chat(fitting + " hello").status_code == 200
    report(engine, LIMIT)
    assert HEADER not in proxy.chat(fitting).headers
    assert proxy.chat(fitting + " hello").status_code == 400


def test_a_tokenizer_that_the_engine_contradicts_refuses_nothing(start, engine):
    proxy = start()
    report(engine, 150)
    proxy.chat(SHORT)
    assert proxy.chat(LONG).status_code == 200
    assert proxy.metric("degraded_total", mode="token_count") == 1


def test_the_limit_of_a_model_that_was_loaded_since_the_last_probe(start, engine):
    proxy = start(context=None)
    proxy.chat()
    models.pose_as_ollama(engine, LIMIT)
    assert proxy.chat(LONG).status_code == 400


def test_the_request_that_loads_the_model_is_flagged(start, engine):
    async def load_and_read(call):
        models.pose_as_ollama(engine, LIMIT)
        await call.reply()

    proxy = start("flag", context=None)
    engine.script = load_and_read
    assert f"limit={LIMIT}" in proxy.chat(LONG * 2).headers[HEADER]
