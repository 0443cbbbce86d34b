"""Interleaved conversations through Warmfront to four engines, beside one large engine and round robin."""

import argparse
import asyncio
import itertools
import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

import uvloop

from loadtests.gateway import processes
from loadtests.gateway.client import chat, exchange, get_json, is_right
from loadtests.gateway.engine import Script
from loadtests.overhead.subjects import redis
from scripts.testbed.servers import Server
from testkit.simulation import CACHED_SHARE, ENGINES, MAX_IMBALANCE, MAX_POINTS_LOST, Result
from testkit.workloads import WORKLOADS, Traffic, Workload

SECONDS_PER_ANSWER = 0.03
DEADLINE_SECONDS = 300


async def converse(
    traffic: Traffic, engines: Sequence[Server], next_port: Callable[[], int], clients: int, *, ordered: bool, key: str
) -> Result:
    requests = traffic.in_fixed_order(clients, ordered=ordered)
    speaking: defaultdict[int, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def client() -> None:
        for conversation, messages, answer in requests:
            script = Script(answer, prefill=SECONDS_PER_ANSWER if clients > 1 else 0)
            async with speaking[id(conversation)]:  # its turn before may still be open
                reply = await exchange(next_port(), chat(messages, script, key))
            if not is_right(reply, script):
                raise SystemExit(f"A request failed: {reply.status} {reply.body[:200]!r}")

    for engine in engines:
        await get_json(engine.port, f"/reset?{int(traffic.characters * CACHED_SHARE / len(engines))}")
    async with asyncio.timeout(DEADLINE_SECONDS):
        await asyncio.gather(*(client() for _ in range(clients)))
    counts = [await get_json(engine.port, "/counts") for engine in engines]
    reuse = sum(count["cached_characters"] for count in counts) / sum(count["prompt_characters"] for count in counts)
    return Result(100 * reuse, [count["calls"] for count in counts])


@contextmanager
def gateway(mode: str) -> Iterator[tuple[list[Server], list[Server], Server]]:
    """The engines, two replicas, and a Warmfront that has only the first engine."""
    with ExitStack() as stack:
        store = stack.enter_context(redis())
        engines = [stack.enter_context(processes.engine()) for _ in range(ENGINES)]
        # The engines would count reading ahead as reuse.
        warmfront = partial(processes.warmfront, redis=store, ahead="off", rewrite={"mode": mode})
        replicas = [stack.enter_context(warmfront(engines)) for _ in range(2)]
        yield engines, replicas, stack.enter_context(warmfront(engines[:1]))


async def measure(workloads: Sequence[Workload], clients: int, mode: str) -> list[tuple[Result, Result]]:
    """Prints a row for each workload. Returns each routed result after that of the one large engine."""
    routed: list[tuple[Result, Result]] = []
    with gateway(mode) as (engines, replicas, lone):
        in_turn = itertools.cycle(engine.port for engine in engines).__next__
        either = partial(random.Random(0).choice, [replica.port for replica in replicas])
        for number, workload in enumerate(workloads):
            # Round robin gets its prompts in the best order. Warmfront has to find it, anew for each key.
            run = partial(converse, clients=clients, ordered=False)
            single = await run(Traffic(workload), engines[:1], lambda: lone.port, key=f"lone-{number}")
            round_robin = await run(Traffic(workload), engines, in_turn, ordered=True, key="key")
            one = await run(Traffic(workload), engines, lambda: replicas[0].port, key=f"one-{number}")
            two = await run(Traffic(workload), engines, either, key=f"two-{number}")
            routed += [(single, one), (single, two)]
            cells = [f"{single.reuse:.1f}", f"{round_robin.reuse:.1f}"]
            cells += [f"{result.reuse:.1f} | {result.imbalance:.2f}" for result in (one, two)]
            print(f"| {workload.name} | {' | '.join(cells)} |", flush=True)
    return routed


async def compare(workloads: Sequence[Workload], clients: int) -> dict[str, bool]:
    print("| workload | one large engine | round robin | one replica | busiest | two replicas | busiest |")
    routed = []
    for mode, clock in (("system-only", False), ("full", True)):  # a clock leaves the system role only with approval
        if own := [workload for workload in workloads if workload.clock == clock]:
            routed += await measure(own, clients, mode)
    return {
        f"within {MAX_POINTS_LOST} points": all(best.reuse - ours.reuse <= MAX_POINTS_LOST for best, ours in routed),
        f"at most {MAX_IMBALANCE} times the mean load": all(ours.imbalance <= MAX_IMBALANCE for _, ours in routed),
    }


if __name__ == "__main__":
    by_name = {workload.name: workload for workload in WORKLOADS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workload", action="append", choices=by_name, help="default: all")
    parser.add_argument("--clients", type=int, default=32, help="requests at once")
    options = parser.parse_args()
    processes.conclude(uvloop.run(compare([by_name[name] for name in options.workload or by_name], options.clients)))
