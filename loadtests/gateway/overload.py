"""One tenant sends five times what two engines can take, while a quiet one goes on as usual."""

import argparse
import asyncio
import itertools
import random
import time
from dataclasses import dataclass, field

import uvloop

from loadtests.gateway import processes
from loadtests.gateway.client import chat, exchange, get_json, is_right
from loadtests.gateway.engine import Script
from loadtests.overhead.subjects import redis
from loadtests.overhead.usage import Usage
from testkit import prose

ENGINES = 2
IN_FLIGHT = 16
QUEUE = 32
EVENTS, PACE = 4, 0.2
CAPACITY = ENGINES * IN_FLIGHT / (EVENTS * PACE)  # requests a second
QUIET_RATE = 2
QUICK_SECONDS = 0.1
FLAT_MEGABYTES = 1


@dataclass
class Tally:
    seconds: dict[str, list[float]] = field(
        default_factory=lambda: {"answered": [], "refused": [], "displaced": [], "failed": []}
    )

    def count(self, ending: str) -> int:
        return len(self.seconds[ending])

    def quantile(self, ending: str, share: float) -> float:
        return sorted(self.seconds[ending])[int(share * self.count(ending))]

    def __str__(self) -> str:
        times = {
            e: f"{1e3 * self.quantile(e, 0.5):.1f} and {1e3 * self.quantile(e, 0.99):.1f}"
            for e in self.seconds
            if self.count(e)
        }
        return "; ".join(f"{self.count(ending):,} {ending} (p50 and p99: {ms} ms)" for ending, ms in times.items())


async def send(port: int, key: str, rate: float, seconds: float, *, repeats: bool = False) -> Tally:
    """Requests arrive at this rate, whatever becomes of the earlier ones."""
    tally, rng = Tally(), random.Random(key)
    policy = prose.system_prompt(rng, 8000)

    async def one(number: int) -> None:
        script = Script(f" {0 if repeats else number}", EVENTS, pace=PACE)
        messages = [("system", policy), ("user", f"Count to{script.answer}.")]
        request = chat(messages, script, key, stream=number % 2 == 0, temperature=0)
        started = time.perf_counter()
        reply = await exchange(port, request)
        refused = reply.status in (429, 503) and b"retry-after" in reply.headers
        ending = "answered" if is_right(reply, script) else "refused" if refused else "failed"
        if refused and b"had the most requests" in reply.body:  # it was in the queue, and made room for the quiet one
            ending = "displaced"
        tally.seconds[ending].append(time.perf_counter() - started)

    start = due = time.monotonic()
    async with asyncio.timeout(seconds + 60), asyncio.TaskGroup() as requests:
        for number in itertools.count():
            if (due := due + rng.expovariate(rate)) > start + seconds:
                break
            await asyncio.sleep(due - time.monotonic())
            requests.create_task(one(number))
    return tally


async def watch(usage: Usage, seconds: float, looks: int = 6) -> list[float]:
    megabytes = []
    for _ in range(looks):
        await asyncio.sleep(seconds / looks)
        megabytes.append(round(usage.megabytes(), 1))
    return megabytes


async def overload(seconds: float) -> dict[str, bool]:
    settings = {
        "limits": {"in_flight": IN_FLIGHT, "queue": QUEUE},
        "tenants": {name: {"keys": [name]} for name in ("loud", "quiet", "repeating")},
        "tokens": {"memory_bytes": "1MiB"},
    }
    with (
        redis() as store,
        processes.engine() as first,
        processes.engine() as second,
        processes.warmfront([first, second], store, [*processes.WATCHED, "--small"], **settings) as proxy,
    ):
        await send(proxy.port, "repeating", 10, 1, repeats=True)
        loud, quiet, repeating, memory = await asyncio.gather(
            send(proxy.port, "loud", 5 * CAPACITY, seconds),
            send(proxy.port, "quiet", QUIET_RATE, seconds),
            send(proxy.port, "repeating", QUIET_RATE, seconds, repeats=True),
            watch(Usage(proxy.process.pid), seconds),
        )
        most_open = [(await get_json(engine.port, "/counts"))["most_open"] for engine in (first, second)]
    answered = loud.count("answered") + quiet.count("answered")
    print(
        f"capacity: {CAPACITY:g} requests a second", f"loud: {loud}", f"quiet: {quiet}", f"hits: {repeating}", sep="\n"
    )
    print(f"most calls open on an engine: {most_open}", f"resident MB: {memory}", sep="\n")
    return {
        "every request is answered whole, or refused with Retry-After": not loud.count("failed"),
        "the engines stay full, and within their limit": answered > 0.9 * CAPACITY * seconds
        and max(most_open) <= IN_FLIGHT,
        f"99% of refusals on arrival come within {QUICK_SECONDS} s": loud.quantile("refused", 0.99) < QUICK_SECONDS,
        "the quiet tenant and hits are always served": not any(
            t.count("refused") + t.count("displaced") + t.count("failed") for t in (quiet, repeating)
        ),
        "memory is flat in the second half": memory[-1] - memory[len(memory) // 2 - 1] < FLAT_MEGABYTES,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    processes.conclude(uvloop.run(overload(parser.parse_args().seconds)))
