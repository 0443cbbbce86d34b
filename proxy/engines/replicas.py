"""Tells replicas of each other's use of an engine, through the store. Ollama itself shows little of that."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from proxy.store.base import PREFIX, Store, digest

BEAT_SECONDS = 0.1
MARK_SECONDS = 600
LEASE_SECONDS = 70  # longer than a call may take


class Replicas:
    """The values are only compared, never decoded. Without a shared store there are no others."""

    def __init__(self, store: Store | None, engine: str) -> None:
        self._store = store if store and store.shared else None
        self._mark, self._lease = (f"{PREFIX}:ahead:{digest(engine)}:{name}" for name in ("mark", "lease"))
        self._name = secrets.token_bytes(8)
        self._marked_at = 0.0

    @property
    def exist(self) -> bool:
        return self._store is not None

    @property
    def are_unseen(self) -> bool:
        return self._store is not None and not self._store.healthy

    def mark_busy(self) -> None:
        """Say that this process has a request on the engine. Call it again for as long as that is so."""
        if self._store and (now := time.monotonic()) - self._marked_at >= BEAT_SECONDS:
            self._marked_at = now
            self._store.put(self._mark, self._name + secrets.token_bytes(4), MARK_SECONDS)

    async def foreign_mark(self) -> bytes | None:
        """None if this process used the engine last. Otherwise a value that changes while another one uses it."""
        mark = await self._store.get(self._mark) if self._store else None
        return None if mark is None or mark.startswith(self._name) else mark

    async def lease(self) -> bool:
        """Take or extend the sole right to make calls. False while another has it, or the store is down."""
        if not self._store or await self._store.replace(self._lease, self._name, self._name, LEASE_SECONDS):
            return True
        return await self._store.replace(self._lease, None, self._name, LEASE_SECONDS)

    @asynccontextmanager
    async def leasing(self) -> AsyncIterator[None]:
        """Gives back a lease that was taken in the block."""
        try:
            yield
        finally:
            if self._store:
                await asyncio.shield(self._store.replace(self._lease, self._name, self._name, 0.001))
