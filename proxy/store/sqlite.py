"""The store of what Warmfront has learned, when there is no Redis. It outlives a restart, and workers share it.

One thread does all the work on the file, in the order in which it was asked for. So a read sees every earlier write.
"""

import asyncio
import re
import sqlite3
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, Self, TypeVar

from proxy.config.settings import Settings
from proxy.model.errors import EndReason, Failure
from proxy.store.base import Purge
from proxy.store.database import Database, Row
from proxy.store.folder import state_folder
from proxy.telemetry.metrics import Metrics

FILE = "state.sqlite"
READ_SECONDS = 1.0  # a request may be waiting
WRITE_SECONDS = 2.0
PURGE_SECONDS = 30.0
BATCH_SECONDS = 0.02  # between two batches of writes; the first after a pause goes at once
TIDY_SECONDS = 2.0
MAX_UNWRITTEN = 8 << 20  # bytes
_LOOPBACK = re.compile(r"//(?:localhost|\[::1\])(?![^:/])", re.IGNORECASE)

T = TypeVar("T")


class SqliteStore:
    shared = True

    def __init__(self, database: Database, metrics: Metrics) -> None:
        self._database = database
        self._thread = ThreadPoolExecutor(1, "state")
        self._unwritten: dict[str, Row] = {}
        self._unwritten_bytes = 0
        self._has_unwritten = asyncio.Event()
        self._overdue: asyncio.Future[Any] | None = None
        self._fault = metrics.degradation("state", "what is learned meanwhile lasts only until Warmfront stops")

    @classmethod
    def of(cls, settings: Settings, metrics: Metrics) -> Self:
        """The records are kept under the first engine's URL, so Warmfronts before other engines have their own."""
        space = _LOOPBACK.sub("//127.0.0.1", settings.upstream[0].url, count=1)
        return cls(Database(state_folder(settings) / FILE, space), metrics)

    @property
    def healthy(self) -> bool:
        return not self._fault.active

    async def get(self, key: str) -> bytes | None:
        return (await self.get_many((key,)))[0]

    async def get_many(self, keys: Sequence[str]) -> list[bytes | None]:
        own = {key: self._unwritten[key][0] for key in keys if key in self._unwritten}
        stored = await self._ask(partial(self._database.read, keys), READ_SECONDS) if len(own) < len(keys) else None
        return list(map(((stored or {}) | own).get, keys))

    def put(self, key: str, value: bytes, ttl: float) -> None:
        if self._unwritten_bytes > MAX_UNWRITTEN:
            self._report("too many writes are waiting")
            return
        self._unwritten[key] = value, time.time() + ttl
        self._unwritten_bytes += len(key) + len(value)
        self._has_unwritten.set()

    async def replace(self, key: str, expected: bytes | None, value: bytes, ttl: float) -> bool:
        self._start_writing()
        return bool(await self._ask(partial(self._database.replace, key, expected, (value, time.time() + ttl))))

    async def add(self, key: str, amount: int, ttl: float) -> int | None:
        self._start_writing()
        return await self._ask(partial(self._database.add, key, amount, time.time() + ttl))

    async def purge(self, purge: Purge, kinds: Sequence[str]) -> int:
        self._start_writing()
        deleted = await self._ask(partial(self._database.delete, list(map(purge.pattern, kinds))), PURGE_SECONDS)
        if deleted is None:
            raise Failure(503, EndReason.STORE_UNAVAILABLE, f"{self._database.path} could not be purged. Delete it.")
        return deleted

    async def run(self) -> None:
        tidied = float("-inf")
        try:
            while True:
                if time.monotonic() - tidied >= TIDY_SECONDS:
                    tidied = time.monotonic()
                    await self._start(self._database.tidy)
                with suppress(TimeoutError):
                    async with asyncio.timeout(TIDY_SECONDS):
                        await self._has_unwritten.wait()
                if writing := self._start_writing():
                    await asyncio.shield(writing)
                await asyncio.sleep(BATCH_SECONDS if self.healthy else TIDY_SECONDS)
        finally:
            self._start_writing()
            await self._ask(self._database.close)

    def _start_writing(self) -> asyncio.Future[None] | None:
        self._has_unwritten.clear()
        rows, self._unwritten, self._unwritten_bytes = self._unwritten, {}, 0
        if not rows or self._is_stalled:
            return None
        return self._start(partial(self._database.write, rows), ends_fault=True)

    @property
    def _is_stalled(self) -> bool:
        return self._overdue is not None and not self._overdue.done()

    async def _ask(self, work: Callable[[], T], seconds: float = WRITE_SECONDS) -> T | None:
        """None if it fails or takes too long. While the disk hangs, nothing more is asked of it."""
        if self._is_stalled:
            self._report("the disk does not answer")
            return None
        result = self._start(work)
        if not (await asyncio.wait([result], timeout=seconds))[0]:
            self._overdue = result
            return None
        return result.result()

    def _start(self, work: Callable[[], T], *, ends_fault: bool = False) -> asyncio.Future[T | None]:
        loop = asyncio.get_running_loop()

        def attempt() -> T | None:
            try:
                result = work()
            except (OSError, sqlite3.Error) as error:
                loop.call_soon_threadsafe(self._report, getattr(error, "strerror", None) or str(error))
                return None
            if ends_fault and self._fault.active:
                loop.call_soon_threadsafe(self._fault.recover)
            return result

        return loop.run_in_executor(self._thread, attempt)

    def _report(self, cause: str) -> None:
        self._fault.report(f"{self._database.path}: {cause}")
