"""Announces each suggestion once, in the log and in a metric, and keeps it where every replica can approve it."""

import logging

from cachetools import LRUCache

from proxy.config.rewrite import Approval
from proxy.prompt.parts import Scope
from proxy.rewrite.records import ApprovalsRecord
from proxy.rewrite.sharing import LIFETIME
from proxy.rewrite.suggestions import Suggestion
from proxy.store.base import PREFIX, Store, key_for
from proxy.store.records import RecordDecoder, encode
from proxy.store.workers import Workers
from proxy.telemetry.metrics import Metrics

logger = logging.getLogger("warmfront")

MAX_ANNOUNCED = 16_384


class Announcer:
    def __init__(self, store: Store, workers: Workers, metrics: Metrics) -> None:
        self._store, self._records = store, RecordDecoder(ApprovalsRecord, metrics)
        self._offered: LRUCache[str, bool] = LRUCache(MAX_ANNOUNCED)
        self._claimed: LRUCache[str, bool] = LRUCache(MAX_ANNOUNCED)
        self._claims = workers.topic("suggestion", str, bool, self._claim_here)
        self._count = metrics.counter("suggestions", "Moves that were suggested, since they need an approval.", "move")

    def is_new(self, suggestion: Suggestion) -> bool:
        """True only the first time that this process asks."""
        is_new, self._offered[suggestion.id] = suggestion.id not in self._offered, True
        return is_new

    async def announce(self, suggestion: Suggestion, *, no_store: bool) -> None:
        """The line has no text of the prompt. The record has."""
        id = suggestion.id
        if self._store.shared and self._store.healthy and not no_store:
            # The record is under its tenant and model, so that a purge reaches it. The id leads to it.
            key = key_for("layout", Scope(suggestion.tenant, suggestion.model), f"suggestion-{id}")
            self._store.put(key, encode(ApprovalsRecord({id: suggestion.setting})), LIFETIME)
            is_first = await self._store.replace(_pointer(id), None, key.encode(), LIFETIME)
        else:
            is_first = await self._claims.ask_oldest(id) is not False
        if is_first:
            self._count.labels(suggestion.move).inc()
            logger.warning(
                "suggestion %s: the move %s would have saved %d%% of the prefill of an application's recent requests."
                " See it with `warmfront suggestions`, and allow it with `warmfront approve %s`.",
                id,
                suggestion.move,
                100 * suggestion.saved / suggestion.prefill,
                id,
            )

    async def find(self, id: str) -> Approval | None:
        """The approval for a suggestion that any replica has announced."""
        key = await self._store.get(_pointer(id)) if self._store.shared else None
        record = self._records.open(await self._store.get(key.decode(errors="replace"))) if key else None
        return record.opened().get(id) if record else None

    async def _claim_here(self, id: str) -> bool:
        is_first, self._claimed[id] = id not in self._claimed, True
        return is_first


def _pointer(id: str) -> str:
    return f"{PREFIX}:suggestion:{id}"
