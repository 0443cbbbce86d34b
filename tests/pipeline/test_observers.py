"""An observer is told of each exchange that an engine finished."""

import json

import pytest

from testkit.proxy import chat_body, content_of


class Recorder:
    def __init__(self):
        self.wants = True
        self.exchanges = []

    def wants_answer(self, parsed):
        return self.wants

    def observe(self, exchange):
        self.exchanges.append(exchange)


@pytest.fixture
def recorder(monkeypatch):
    recorder = Recorder()
    monkeypatch.setattr("proxy.app.UsageObserver", lambda _: recorder)
    return recorder


@pytest.mark.parametrize("stream", [False, True])
def test_it_gets_the_request_as_parsed_and_as_sent_and_the_answer(recorder, start_proxy, engine, stream):
    proxy = start_proxy(salt_secret="s" * 32)
    response = proxy.chat(stream=stream, temperature=1, headers={"x-team": "a", "x-warmfront-rewrite": "off"})
    (exchange,) = recorder.exchanges
    assert exchange.parsed.body.fields == chat_body(stream=stream, temperature=1)
    assert "cache_salt" in exchange.body.fields
    assert exchange.body.encode() == engine.calls[0].body
    assert exchange.engine.name == engine.url
    assert (exchange.headers["x-team"], exchange.headers.get("x-warmfront-rewrite")) == ("a", None)
    assert json.loads(exchange.answer)["choices"][0]["message"]["content"] == content_of(response)
    assert "stored" not in response.headers["cache-status"]


def test_an_answer_that_nobody_wants_is_not_assembled(recorder, start_proxy):
    recorder.wants = False
    start_proxy().chat(stream=True, temperature=1)
    assert [exchange.answer for exchange in recorder.exchanges] == [None]


def test_it_is_not_told_of_hits_or_errors(recorder, start_proxy, engine):
    proxy = start_proxy()
    assert [proxy.chat().headers["x-cache"] for _ in range(2)] == ["MISS", "HIT"]
    engine.script = lambda call: call.respond({"error": {"message": "no"}}, 400)
    assert proxy.chat("Another").status_code == 400
    assert len(recorder.exchanges) == 1
