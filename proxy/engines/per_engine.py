"""What a service keeps and does for each engine, while engines join and leave."""

import asyncio
from collections.abc import Callable, Collection, Coroutine, Iterator, Mapping
from typing import Any, TypeVar, cast

from proxy.engines.engine import Engine

FOLLOW_SECONDS = 0.25

State = TypeVar("State")


class PerEngine(Mapping[Engine, State]):
    """One value for each engine, made at first use. Iterating gives those of the present engines.

    The value is stored on its engine. So a request that outlasts its engine still finds it, and it is freed with it.
    """

    def __init__(self, engines: Collection[Engine], make: Callable[[Engine], State]) -> None:
        """`engines` may change. It is the `Fleet`, or another `PerEngine`."""
        self._engines, self._make, self._key = engines, make, object()

    def __getitem__(self, engine: Engine) -> State:
        if self._key not in engine.attached:
            engine.attached[self._key] = self._make(engine)
        return cast(State, engine.attached[self._key])

    def __contains__(self, engine: object) -> bool:
        return engine in self._engines

    def __iter__(self) -> Iterator[Engine]:
        return iter(self._engines)

    def __len__(self) -> int:
        return len(self._engines)


async def run_for_each(engines: Collection[Engine], job: Callable[[Engine], Coroutine[Any, Any, None]]) -> None:
    """Runs a job for each engine, from when it joins until it has left and its last request has ended."""
    tasks: dict[Engine, asyncio.Task[None]] = {}
    async with asyncio.TaskGroup() as group:
        while True:
            tasks |= {engine: group.create_task(job(engine)) for engine in engines if engine not in tasks}
            while gone := next((e for e in tasks if e not in engines and not e.limiter.load), None):
                tasks.pop(gone).cancel()
            await asyncio.sleep(FOLLOW_SECONDS)
