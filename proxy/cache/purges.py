"""Deletes stored data when an operator asks, and tells the other replicas."""

import asyncio
import secrets
from collections.abc import Sequence

from proxy.model.errors import EndReason, Failure
from proxy.prompt.parts import Scope
from proxy.store.base import PREFIX, Forget, Purge, Store, key_for
from proxy.store.records import Record, RecordDecoder, encode
from proxy.telemetry.metrics import Metrics

KINDS = ("completion", "embedding", "layout", "form", "tokens", "route")

LOG_KEY = f"{PREFIX}:purges:log"
LOG_LENGTH = 64
LOG_TTL = 3600
POLL_SECONDS = 1
ANNOUNCE_ATTEMPTS = 8

TICKET_KIND = "ticket"
EVERY_KIND = "*"  # the key of the approvals has no kind


class PurgeLog(Record, tag=1, frozen=True):
    purges: dict[str, Purge]
    """The latest purges, each under a random id."""


class Purges:
    def __init__(self, store: Store, state: Store, holders: Sequence[Forget], metrics: Metrics) -> None:
        self._store, self._state = store, state
        self._holders = holders
        self._logs = RecordDecoder(PurgeLog, metrics)
        self._seen: set[str] | None = None

    async def purge(self, purge: Purge) -> int:
        """Deletes what `purge` covers, on every replica. Returns the number of stored records that were deleted."""
        # These two come first, or answers that are under way could be written behind the scan.
        self._forget(purge)
        await self._store.purge(purge, [TICKET_KIND])
        deleted = await self._store.purge(purge, KINDS)
        self._forget(purge)
        if self._store.shared:
            await self._announce(purge)
        else:
            await self._state.purge(purge, [EVERY_KIND])
        return deleted

    def ticket(self, scope: Scope, ttl: float) -> str:
        """Stands in the store for an answer that is to be written later, so that any replica's purge reaches it."""
        key = key_for(TICKET_KIND, scope, secrets.token_hex(8))
        self._store.put(key, b"1", ttl)
        return key

    async def spared(self, tickets: Sequence[str]) -> list[bool]:
        """For each ticket, whether it is certain that no purge has covered it."""
        return [value is not None for value in await self._store.get_many(tickets)]

    def _forget(self, purge: Purge) -> None:
        for forget in self._holders:
            forget(purge)

    async def _announce(self, purge: Purge) -> None:
        name = secrets.token_hex(8)
        if self._seen is not None:
            self._seen.add(name)
        for _ in range(ANNOUNCE_ATTEMPTS):
            data = await self._store.get(LOG_KEY)
            log = self._logs.open(data)
            latest = [*(log.purges.items() if log else ()), (name, purge)][-LOG_LENGTH:]
            if await self._store.replace(LOG_KEY, data, encode(PurgeLog(dict(latest))), LOG_TTL):
                return
            await asyncio.sleep(POLL_SECONDS / ANNOUNCE_ATTEMPTS)
        raise Failure(503, EndReason.STORE_UNAVAILABLE, "Redis was purged, but the other replicas could not be told.")

    async def run(self) -> None:
        """Polls Redis for other replicas' purges. Unlike a subscription, this also works after a lost connection."""
        while self._store.shared:
            log = self._logs.open(await self._store.get(LOG_KEY))
            if self._seen is None:  # ignore purges from before this process started
                self._seen = set(log.purges if log else ())
            elif log is not None:
                for name in log.purges.keys() - self._seen:
                    self._forget(log.purges[name])
                self._seen = set(log.purges)
            await asyncio.sleep(POLL_SECONDS)
