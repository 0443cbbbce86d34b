"""Warmfront's routing over modelled engines, without sockets."""

import itertools
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from proxy.engines.admission import ConcurrencyLimiter
from proxy.engines.routing import Router
from proxy.prompt.parts import Prompt, Scope, Tail, Turn
from proxy.store.memory import MemoryStore
from proxy.telemetry.metrics import Metrics
from testkit.cache import BLOCK, FakeCache, render
from testkit.workloads import Conversation, Traffic

ENGINES = 4
CACHED_SHARE = 0.75  # of the conversations' text, which all caches together can hold
MAX_POINTS_LOST = 3
MAX_IMBALANCE = 1.25


class Result(NamedTuple):
    reuse: float
    """Percent of all prompts' text."""
    calls: Sequence[int]

    @property
    def imbalance(self) -> float:
        return max(self.calls) * len(self.calls) / sum(self.calls)


@dataclass
class ModelledEngine:
    name: str
    cache: FakeCache
    limiter: ConcurrencyLimiter = field(default_factory=lambda: ConcurrencyLimiter(512, 1024, 30))
    up: bool = True
    conversations: list[Conversation] = field(default_factory=list)
    """One for each call."""


class SharedStore(MemoryStore):
    shared = True


def fleet(traffic: Traffic, count: int = ENGINES, share: float = CACHED_SHARE) -> list[ModelledEngine]:
    return [
        ModelledEngine(f"engine-{n}", FakeCache(BLOCK, characters=traffic.characters * share / count))
        for n in range(count)
    ]


def replicas(count: int) -> list[Router]:
    store = SharedStore(1 << 30)
    return [Router(store, Metrics()) for _ in range(count)]


async def simulate(
    traffic: Traffic,
    engines: Sequence[ModelledEngine],
    *,
    routers: Sequence[Router],
    concurrency: int = 1,
    before_request: Callable[[int], None] = lambda number: None,
) -> Result:
    """With no routers, it is round robin."""
    rng, in_turn = random.Random(0), itertools.cycle(engines)
    balancer = random.Random(1)  # apart from `rng`, so that every setup gets the same requests in the same order
    open_calls: list[tuple[Conversation, ModelledEngine]] = []
    read = reused = 0
    for number in range(traffic.requests):
        while len(open_calls) >= concurrency or not (conversation := traffic.take()):
            finished, engine = open_calls.pop(rng.randrange(len(open_calls)))
            traffic.answered(finished)
            engine.limiter.active -= 1
        before_request(number)
        messages = traffic.messages(conversation, ordered=True)
        if routers:
            system = tuple(text for role, text in messages if role == "system")
            prompt = Prompt(system, (), [Turn(*message) for message in messages[len(system) :]], Tail.USER)
            router = balancer.choice(routers)
            engine = router.pick(await router.look_up(Scope("tenant", "model"), prompt), engines)
        else:
            engine = next(in_turn)
        engine.limiter.active += 1
        engine.conversations.append(conversation)
        open_calls.append((conversation, engine))
        text = render(messages)
        read += len(text)
        reused += engine.cache.read(text, f"<assistant>{conversation.answer}")
    return Result(100 * reused / read, [len(engine.conversations) for engine in engines])
