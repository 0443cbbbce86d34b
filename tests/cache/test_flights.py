"""Identical requests in flight."""

import asyncio
from unittest.mock import patch

import pytest

from proxy.cache.flights import Flights
from proxy.model.errors import Failure
from proxy.model.response import End, Head, ResponseChunk
from testkit.engine import DONE, Latch, chunk, event
from testkit.proxy import content_of, events_of
from testkit.serving import eventually


def joined(proxy, threads, **fields):
    """Starts a request in a thread, and returns its future once it has joined a flight."""
    join, followers = Flights.join, []

    def counting_join(self, key):
        if chunks := join(self, key):
            followers.append(key)
        return chunks

    with patch.object(Flights, "join", counting_join):
        answer = threads.submit(proxy.chat, **fields)
        eventually(lambda: followers)
    return answer


@pytest.mark.parametrize("leader_streams", [False, True])
def test_streamed_and_json_requests_share_one_call(proxy, engine, threads, leader_streams):
    latch = engine.hold()
    leader = threads.submit(proxy.chat, stream=leader_streams)
    eventually(lambda: engine.calls)
    followers = [joined(proxy, threads, stream=number % 2 == 0) for number in range(10)]
    latch.open()
    assert {content_of(answer.result()) for answer in [leader, *followers]} == {"reply 1"}
    assert len(engine.calls) == 1
    assert all("collapsed" in answer.result().headers["cache-status"] for answer in followers)
    assert "collapsed" not in leader.result().headers["cache-status"]


def test_a_late_stream_gets_all_and_outlives_the_first_client(proxy, engine):
    latch = engine.hold()
    leader, follower = proxy.open_stream(), proxy.open_stream()
    leader.close()
    eventually(lambda: proxy.metric("requests_total", outcome="client_left") == 1)
    latch.open()
    follower.read()
    assert content_of(follower) == "reply 1"
    assert proxy.chat().headers["x-cache"] == "HIT"


def test_the_engine_stops_when_the_last_client_has_left(proxy, engine):
    latch = engine.hold()
    for stream in [proxy.open_stream(), proxy.open_stream()]:
        stream.close()
    eventually(lambda: engine.calls[0].abandoned)
    latch.open()
    assert content_of(proxy.chat()) == "reply 2"


def test_other_tenants_and_sampled_requests_fly_alone(proxy, engine):
    engine.hold()
    streams = [proxy.open_stream(headers={"authorization": f"Bearer {key}"}) for key in "AB"]
    streams += [proxy.open_stream(temperature=1) for _ in range(2)]
    assert len(engine.calls) == 4


def test_each_stream_gets_usage_only_if_it_asked(start_proxy, engine):
    proxy = start_proxy(upstream={"url": engine.url, "engine": "vllm"})
    latch = engine.hold()
    streams = [proxy.open_stream(), proxy.open_stream(stream_options={"include_usage": True})]
    latch.open()
    assert [stream.read() and "usage" in events_of(stream)[-1] for stream in streams] == [False, True]
    assert proxy.metric("prompt_tokens_total") == 10


def test_a_break_reaches_the_streams_and_spares_a_client_that_has_had_nothing(proxy, engine, threads):
    latch = Latch()

    async def script(call):
        if call.number > 1:
            return await call.reply()
        await call.write(chunk({"content": "a"}))
        return await latch.wait()

    engine.script = script
    streams, whole = [proxy.open_stream(), proxy.open_stream()], joined(proxy, threads)
    latch.open()
    assert [stream.read() and events_of(stream)[-1]["error"]["code"] for stream in streams] == [
        "engine_disconnected"
    ] * 2
    assert content_of(whole.result()) == "reply 2"


@pytest.mark.parametrize("first_answer", ["an error", "a stream that cannot be stored"])
def test_a_follower_that_cannot_use_the_answer_asks_by_itself(proxy, engine, threads, first_answer):
    latch = Latch()

    async def script(call):
        if call.number > 1:
            return await call.reply()
        await latch.wait()
        if first_answer == "an error":
            return await call.respond({"error": {"message": "bad stream_options"}}, 400)
        return await call.write(chunk({"content": "a"}), chunk(finish="length"), DONE)

    engine.script = script
    threads.submit(proxy.chat, stream=True)
    eventually(lambda: engine.calls)
    follower = joined(proxy, threads)
    latch.open()
    assert content_of(follower.result()) == "reply 2"


def test_a_retry_does_not_join_a_stream_that_has_failed(proxy, engine):
    async def script(call):
        if call.number > 1:
            return await call.reply()
        await call.write(event({"error": {"message": "out of memory"}}))
        return await Latch().wait()

    engine.script = script
    failed = proxy.open_stream()
    assert content_of(proxy.chat(stream=True)) == "reply 2"
    failed.close()


async def kilobytes(count, produced):
    for number in range(count):
        produced.append(number)
        yield ResponseChunk(Head(200, []), b"x" * 1000, end=End() if number == count - 1 else None)
        await asyncio.sleep(0)


async def test_a_slow_reader_neither_slows_a_fast_one_nor_piles_up_memory():
    flights = Flights(max_backlog=10_000)
    slow = flights.lead("key", kilobytes(100, []))
    await anext(slow)
    assert len([part async for part in flights.join("key")]) == 100
    with pytest.raises(Failure, match="too far behind"):
        await anext(slow)


async def test_a_lone_slow_reader_holds_the_engine_back_and_loses_nothing():
    flights, produced = Flights(max_backlog=10_000), []
    slow = flights.lead("key", kilobytes(100, produced))
    await anext(slow)
    for _ in range(500):
        await asyncio.sleep(0)
    assert len(produced) == 11
    assert flights.join("key") is None
    assert len([part async for part in slow]) == 99
