"""What `bench` and `check` say of an engine that fails in the middle of a request."""

import pytest

from proxy import Settings
from proxy.commands.bench.errors import CommandError
from proxy.commands.bench.exchange import ApiRequest, calling, chat
from proxy.dialects.registry import CHAT, MESSAGES, OLLAMA_CHAT
from testkit.engine import Latch, chunk, event


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        (lambda call: call.end(), "stream ended before its answer did"),
        (lambda call: call.drop(), "The connection to the engine broke"),
        (lambda call: call.write(event({"error": {"message": "out of memory"}})), "answered an error: out of memory"),
        (Latch().wait, r"silent for 0\.5 seconds"),
    ],
)
async def test_a_stream_that_fails_after_its_first_token(engine, ending, message):
    async def script(call):
        await call.write(chunk({"content": "a"}))
        await ending(call)

    engine.script = script
    settings = Settings(upstream=engine.url, timeouts={"idle": 0.5})
    async with calling(settings.upstream[0], settings) as caller:
        with pytest.raises(CommandError, match=message):
            await caller.send(chat("Be brief.", "Hi"), "m")


@pytest.mark.parametrize(
    ("dialect", "logged", "sent"),
    [
        (CHAT, {"max_completion_tokens": 1, "n_predict": 1}, {"max_tokens": 2}),
        (OLLAMA_CHAT, {"options": {"num_ctx": 64, "num_predict": 1}}, {"options": {"num_ctx": 64, "num_predict": 2}}),
        (
            MESSAGES,
            {"max_tokens": 4096, "thinking": {"type": "enabled", "budget_tokens": 2048}},
            {"max_tokens": 2, "thinking": {"type": "adaptive"}},
        ),
    ],
)
async def test_a_short_answer_is_asked_for_in_a_way_that_engines_take(engine, dialect, logged, sent):
    engine.script = lambda call: call.respond({}, 400)
    settings, messages = Settings(upstream=engine.url), [{"role": "user", "content": "Hi"}]
    async with calling(settings.upstream[0], settings) as caller:
        with pytest.raises(CommandError):
            await caller.send(ApiRequest(dialect, {"messages": messages, **logged}), "m", answer_tokens=1)

    request = engine.calls[0].json
    assert {name: request[name] for name in request.keys() - {"model", "messages", "stream", "stream_options"}} == sent


async def test_an_engine_that_never_answers(engine):
    engine.script = Latch().wait
    settings = Settings(upstream=engine.url, timeouts={"first_byte": 0.1})
    async with calling(settings.upstream[0], settings) as caller:
        with pytest.raises(CommandError, match=r"silent for 0\.1 seconds"):
            await caller.send(chat("Be brief.", "Hi"), "m")


async def test_requests_share_a_connection_and_ignore_proxy_variables(engine, start_engine, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", start_engine().url)
    monkeypatch.delenv("NO_PROXY", raising=False)
    monkeypatch.delenv("no_proxy", raising=False)
    settings = Settings(upstream=engine.url)
    async with calling(settings.upstream[0], settings) as caller:
        for _ in range(2):
            assert (await caller.send(chat("Be brief.", "Hi"), "m")).usage.prompt == 10
    assert engine.calls[0].connection == engine.calls[1].connection


async def test_a_request_goes_again_if_the_engine_closes_its_connection_unanswered(engine):
    engine.script = lambda call: call.drop() if call.number == 2 else call.reply()
    settings = Settings(upstream=engine.url)
    async with calling(settings.upstream[0], settings) as caller:
        for _ in range(2):
            assert (await caller.send(chat("Be brief.", "Hi"), "m")).usage.prompt == 10
    assert len(engine.calls) == 3
