"""One Warmfront process holds many streams at once, and all of them end with their own whole answer."""

import argparse
import asyncio
import random
from contextlib import ExitStack, closing

import uvloop

from loadtests.gateway import processes
from loadtests.gateway.client import Caller, chat, get_json, is_right
from loadtests.gateway.engine import Script
from loadtests.overhead.subjects import redis
from testkit import prose

ENGINES = 4  # so that the default limit on each, 512, holds them all
OPENING_AT_ONCE = 50
REST_SECONDS = 9  # for idle connections to the engines to expire


async def hold(count: int, seconds: int) -> dict[str, bool]:
    policy = prose.system_prompt(random.Random(0), 8000)
    opening, begun = asyncio.Semaphore(OPENING_AT_ONCE), asyncio.Barrier(count + 1)

    async def stream(port: int, number: int) -> bool:
        script = Script(f" {number}", repeats=seconds, pace=1)
        request = chat([("system", policy), ("user", f"Say {number}.")], script, stream=True, temperature=number % 2)
        async with opening:
            caller = await Caller.open(port)
            reply = asyncio.create_task(caller.send([request]))
            await caller.begun.wait()
        with closing(caller):
            await begun.wait()
            return is_right(await reply, script)

    with ExitStack() as stack:
        engines = [stack.enter_context(processes.engine()) for _ in range(ENGINES)]
        proxy = stack.enter_context(processes.warmfront(engines, stack.enter_context(redis()), processes.WATCHED))
        before = await get_json(proxy.port, "/vitals")
        async with asyncio.timeout(seconds + 120):
            streams = asyncio.gather(*(stream(proxy.port, number) for number in range(count)))
            await begun.wait()
            held = sum([(await get_json(engine.port, "/counts"))["open"] for engine in engines])
            during = await get_json(proxy.port, "/vitals")
            whole = sum(await streams)
        await asyncio.sleep(REST_SECONDS)
        after = await get_json(proxy.port, "/vitals")
    print(f"before: {before}", f"with {held:,} streams: {during}", f"after: {after}", sep="\n")
    return {
        f"{count:,} streams are open at once": held == count,
        "each ends with its own whole answer": whole == count,
        "their tasks and descriptors are given back": all(after[n] < before[n] + 10 for n in ("tasks", "descriptors")),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, default=2000)
    parser.add_argument("--seconds", type=int, default=30, help="of each stream, with one event a second")
    options = parser.parse_args()
    processes.allow_many_sockets()
    processes.conclude(uvloop.run(hold(options.streams, options.seconds)))
