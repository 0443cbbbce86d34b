"""Whatever Redis does, no request fails, no answer is wrong, and caching comes back by itself."""

import asyncio
import itertools
import threading
import uuid
from contextlib import contextmanager

import pytest

from proxy.store.batcher import MAX_BYTES, RedisBatcher
from proxy.telemetry.metrics import Metrics
from scripts.testbed.servers import free_port
from testkit.engine import completion
from testkit.proxy import content_of
from testkit.serving import eventually
from testkit.topologies import sentinel


@pytest.fixture(autouse=True)
def _engine_echoes(engine):
    engine.script = lambda call: call.respond(completion(call.json["messages"][0]["content"]))


def caches_in(proxy, server):
    text, before = str(uuid.uuid4()), set(server.keys("completion"))
    proxy.chat(text)
    proxy.chat(text)  # writes go out beside the requests; a caller that comes too early tries again
    return holds(server, text, set(server.keys("completion")) - before) and proxy.chat(text).headers["x-cache"] == "HIT"


def holds(server, text, keys):
    """True if one of these keys holds the echo of `text`."""
    return bool(keys) and any(text.encode() in value for value in server.client.mget(keys) if value)


@contextmanager
def under_load(proxy, threads):
    stop = threading.Event()

    def client(name):
        for number in itertools.islice(itertools.count(), 5000):
            text = f"{name} {number if number % 2 else number % 10}"
            assert content_of(proxy.chat(text)) == text
            if stop.wait(0.01):
                break
        return number

    clients = [threads.submit(client, name) for name in "abcd"]
    try:
        yield
    finally:
        stop.set()
    assert all(client.result() > 0 for client in clients)


def degraded(proxy, mode):
    before = proxy.metric("degraded_total", mode=mode)
    eventually(lambda: proxy.metric("degraded_total", mode=mode) > before + 10)


def test_redis_is_frozen_killed_flushed_and_filled_under_load(start_proxy, redis_server, threads):
    proxy = start_proxy(redis=redis_server.url)
    with under_load(proxy, threads):
        eventually(lambda: caches_in(proxy, redis_server))

        redis_server.freeze()
        degraded(proxy, "redis_read")
        assert proxy.http.get("/readyz").status_code == 200
        redis_server.thaw()
        eventually(lambda: caches_in(proxy, redis_server))

        redis_server.stop()
        degraded(proxy, "redis_read")
        redis_server.start()
        eventually(lambda: caches_in(proxy, redis_server))

        redis_server.client.flushall()
        eventually(lambda: caches_in(proxy, redis_server))

        eventually(lambda: proxy.chat("kept").headers["x-cache"] == "HIT")
        eventually(lambda: holds(redis_server, "kept", redis_server.keys("completion")))
        redis_server.client.config_set("maxmemory", 1)
        degraded(proxy, "redis_write")
        eventually(lambda: proxy.chat("kept").headers["x-cache"] == "HIT")
        redis_server.client.config_set("maxmemory", 0)
        eventually(lambda: caches_in(proxy, redis_server))


def test_a_sentinel_primary_fails_over_under_load(start_proxy, threads):
    with sentinel() as (url, primary, replica):
        proxy = start_proxy(redis=url)
        with under_load(proxy, threads):
            eventually(lambda: caches_in(proxy, primary))
            primary.stop()
            eventually(lambda: replica.client.info("replication")["role"] == "master", 40)
            eventually(lambda: caches_in(proxy, replica), 40)


def test_warmfront_starts_and_serves_without_its_redis(start_proxy, caplog):
    proxy = start_proxy(redis=f"redis://:hunter2@127.0.0.1:{free_port()}")
    assert [content_of(proxy.chat(text)) for text in "aab"] == ["a", "a", "b"]
    assert caplog.text.count("redis_read") == 1
    assert "hunter2" not in caplog.text


@pytest.mark.parametrize("earlier", [["MISS"], ["MISS", "HIT"]], ids=["never served", "served before"])
@pytest.mark.parametrize("damage", ["garbage", "a changed answer", "another type"])
def test_a_damaged_entry_is_a_miss_and_is_overwritten(start_proxy, redis_server, damage, earlier):
    proxy = start_proxy(redis=redis_server.url, timeouts={"redis": 10})
    assert [proxy.chat("Paris").headers["x-cache"] for _ in earlier] == earlier
    [key] = eventually(lambda: redis_server.keys("completion"))
    if damage == "another type":
        redis_server.client.pipeline().delete(key).lpush(key, "x").execute()
    else:
        redis_server.client.set(
            key, b"\xc1" if damage == "garbage" else redis_server.client.get(key).replace(b"Par", b"Bor")
        )
    eventually(
        lambda: (response := proxy.chat("Paris")).headers["x-cache"] == "MISS" and content_of(response) == "Paris"
    )
    assert proxy.metric("degraded_total", mode="damaged_record") == (damage != "another type")
    assert proxy.chat("Paris").headers["x-cache"] == "HIT"


class Backend:
    def __init__(self):
        self.batches = []
        self.fault = None
        self.answering = asyncio.Event()

    async def execute(self, commands):
        self.batches.append(commands)
        await self.answering.wait()
        if self.fault:
            raise self.fault
        return commands


@pytest.fixture
async def batcher_and_backend():
    backend = Backend()
    batcher = RedisBatcher(backend.execute, 0.2, Metrics().degradation("redis_write", "storing nothing"))
    worker = asyncio.create_task(batcher.run())
    yield batcher, backend
    worker.cancel()


async def test_after_one_deadline_nobody_waits(batcher_and_backend):
    batcher, _ = batcher_and_backend
    assert await batcher.ask([("GET",)]) is None
    with pytest.raises(StopIteration):
        batcher.ask([("GET",)]).send(None)  # it ends without a single turn of the event loop


@pytest.mark.parametrize("fault", [OSError(), KeyError("a prompt"), MemoryError(), UnicodeError()])
async def test_any_exception_opens_the_breaker_with_one_line_for_each_change(batcher_and_backend, caplog, fault):
    caplog.set_level("INFO", "warmfront")
    batcher, backend = batcher_and_backend
    backend.fault = fault
    backend.answering.set()
    while len(backend.batches) < 3:
        assert await batcher.ask([("SET",)]) is None
        await asyncio.sleep(0.005)
    assert batcher.open
    backend.fault = None
    while await batcher.ask([("SET",)]) is None:  # noqa: ASYNC110
        await asyncio.sleep(0.005)
    assert caplog.messages == [f"redis_write: {type(fault).__name__}; storing nothing", "redis_write: over"]


async def test_commands_that_wait_go_in_one_batch_and_are_bounded(batcher_and_backend):
    batcher, backend = batcher_and_backend
    replies = [batcher.submit([(number,), (-number,)]) for number in range(50)]
    assert batcher.submit([("large",)], MAX_BYTES) is not None
    assert batcher.submit([("one too many",)]) is None
    backend.answering.set()
    assert await asyncio.gather(*replies) == [[(number,), (-number,)] for number in range(50)]
    assert len(backend.batches) == 1
