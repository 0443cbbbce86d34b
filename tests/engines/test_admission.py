import asyncio

import pytest

from proxy.engines.admission import ConcurrencyLimiter
from proxy.model.errors import Failure
from testkit.proxy import content_of
from testkit.serving import eventually


async def waiting(limiter, tenants, served):
    async def enter(tenant):
        await limiter.enter(tenant)
        served.append(tenant)
        limiter.leave()

    tasks = [asyncio.create_task(enter(tenant)) for tenant in tenants]
    await asyncio.sleep(0)
    return tasks


async def test_tenants_take_turns():
    limiter, served = ConcurrencyLimiter(1, 10, 60), []
    await limiter.enter("a")
    tasks = await waiting(limiter, "aaaabbc", served)
    limiter.leave()
    await asyncio.gather(*tasks)
    assert "".join(served) == "abcabaa"
    assert limiter.load == 0


async def test_a_full_queue_makes_room_for_a_quiet_tenant():
    limiter, served = ConcurrencyLimiter(1, 3, 60), []
    await limiter.enter("a")
    tasks = await waiting(limiter, "aaaab", served)
    limiter.leave()
    results = await asyncio.gather(*tasks, return_exceptions=True)
    assert [isinstance(result, Failure) for result in results] == [False, False, True, True, False]


async def test_a_wait_has_a_deadline():
    limiter = ConcurrencyLimiter(1, 3, 0.01)
    await limiter.enter("a")
    with pytest.raises(Failure, match="stayed busy"):
        await limiter.enter("a")
    assert limiter.load == 1


@pytest.mark.parametrize("granted_first", [False, True])
async def test_a_waiter_that_leaves_takes_no_place_with_it(granted_first):
    limiter, served = ConcurrencyLimiter(1, 3, 60), []
    await limiter.enter("a")
    leaver, stayer = await waiting(limiter, "bc", served)
    for step in (limiter.leave, leaver.cancel) if granted_first else (leaver.cancel, limiter.leave):
        step()
    await stayer
    assert (served, limiter.load) == (["c"], 0)


def test_in_an_overload_hits_are_served_and_the_admitted_finish(start_proxy, engine, threads):
    proxy = start_proxy(limits={"in_flight": 2, "queue": 2})
    proxy.chat("known")
    latch = engine.hold()
    admitted = [threads.submit(proxy.chat, str(number)) for number in range(4)]
    eventually(lambda: proxy.metric("upstream_queued") == 2 and len(engine.calls) == 3)
    refused = proxy.chat("one too many")
    assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
    assert proxy.chat("known").headers["x-cache"] == "HIT"
    latch.open()
    assert len({content_of(answer.result()) for answer in admitted}) == 4


def test_bodies_held_at_once_are_bounded(start_proxy, engine):
    proxy = start_proxy(limits={"request_bytes": "10kB", "held_bytes": "10kB"})
    proxy.chat("known")
    latch = engine.hold()
    held = proxy.open_stream("x" * 7000)
    assert [proxy.chat("y" * size).status_code for size in (1000, 4000)] == [503, 503]
    assert proxy.chat("known").headers["x-cache"] == "HIT"
    latch.open()
    held.read()
    eventually(lambda: proxy.chat("y" * 9000).status_code == 200)
