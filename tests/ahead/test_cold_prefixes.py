"""Requests that share a cold prefix, through a running Warmfront."""

import pytest

from proxy.ahead import cold_prefixes
from testkit.engine import DONE, Latch, chunk
from tests.ahead.engine import SYSTEM, Model, until

RULES = SYSTEM * 12


class Burst:
    """The engine begins each answer when `reading` opens, and ends it when `writing` does."""

    def __init__(self, engine, start_proxy, threads, kind="llamacpp"):
        Model(engine, kind)
        self.engine, self.threads, self.reading, self.writing = engine, threads, Latch(), Latch()
        engine.script = self._answer
        self.proxy, self.answers = start_proxy(ahead="auto"), []

    async def _answer(self, call):
        await self.reading.wait()
        await call.write(chunk({"role": "assistant", "content": "Yes."}))
        await self.writing.wait()
        await call.write(chunk(finish="stop"), DONE)

    def send(self, system=RULES, key="a", **fields):
        messages = [{"role": "system", "content": system}, {"role": "user", "content": f"{len(self.answers)}?"}]
        fields = {"messages": messages, "stream": True, "max_tokens": 4, **fields}
        self.answers.append(self.threads.submit(self.proxy.chat, headers={"authorization": f"Bearer {key}"}, **fields))
        until(lambda: self.proxy.metric("upstream_requests_total") == len(self.answers))

    def sent(self):
        return sum(call.path == "/v1/chat/completions" for call in self.engine.calls)

    def finish(self):
        self.reading.open()
        self.writing.open()
        assert {answer.result().status_code for answer in self.answers} == {200}
        return self.proxy.metric("prefix_waits_total")


@pytest.fixture
def burst(engine, start_proxy, threads):
    return lambda **options: Burst(engine, start_proxy, threads, **options)


def test_the_first_goes_at_once_and_the_others_after_it(burst):
    burst = burst()
    for _ in range(3):
        burst.send()
    until(lambda: burst.sent() == 1)
    assert burst.finish() == 2


def test_an_answer_that_outlasts_the_reading_lets_the_others_go(burst):
    burst = burst()
    for _ in range(3):
        burst.send()
    burst.reading.open()
    until(lambda: burst.sent() == 3)
    assert burst.finish() == 2


def test_the_wait_is_bounded(burst, monkeypatch):
    monkeypatch.setattr(cold_prefixes, "MOST_WAIT_SECONDS", 0.05)
    burst = burst()
    burst.send()
    burst.send()
    until(lambda: burst.sent() == 2)
    burst.finish()


@pytest.mark.parametrize(
    ("kind", "first", "second"),
    [
        ("vllm", {}, {}),
        ("llamacpp", {}, {"key": "b"}),
        ("llamacpp", {}, {"system": RULES[::-1]}),
        ("llamacpp", {"system": SYSTEM}, {"system": SYSTEM}),
        ("llamacpp", {"stream": False, "max_tokens": 2000}, {}),
    ],
    ids=["an engine that shares", "another tenant", "another prefix", "a short prefix", "a long answer"],
)
def test_who_does_not_wait(burst, kind, first, second):
    burst = burst(kind=kind)
    burst.send(**first)
    burst.send(**second)
    until(lambda: burst.sent() == 2)
    assert burst.finish() == 0
