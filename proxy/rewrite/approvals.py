"""Holds the approvals and pins: those of the settings, and those given while serving, which no purge deletes."""

import asyncio
from collections.abc import Mapping
from hashlib import sha256

from cachetools import LRUCache
from msgspec import Struct

from proxy.config.rewrite import Approval, RewriteOptions
from proxy.dialects.ollama.fields import spellings
from proxy.model.errors import EndReason, Failure
from proxy.prompt.parts import Scope
from proxy.rewrite.records import ApprovalsRecord
from proxy.store.base import PREFIX, Store
from proxy.store.records import RecordDecoder, encode
from proxy.store.workers import Workers
from proxy.telemetry.metrics import Metrics
from proxy.tenants.auth import tenant_ids

KEY = f"{PREFIX}:approvals"
LIFETIME = 20 * 365 * 86400.0  # seconds: every key in the store has one
POLL_SECONDS = 1.0
ATTEMPTS = 8
MAX_APPROVALS = 4096
MAX_SCOPES = 4096


class Change(Struct, frozen=True):
    id: str
    setting: dict[str, object] | None
    """None revokes."""


def id_of(approval: Approval) -> str:
    return sha256(approval.model_dump_json().encode()).hexdigest()[:8]


def configured(options: RewriteOptions) -> dict[str, Approval]:
    pins = [Approval(move="fixed", text=(phrase,)) for phrase in options.fixed]
    pins += [Approval(move="volatile", text=(phrase,)) for phrase in options.volatile]
    return {id_of(approval): approval for approval in (*options.approved, *pins)}


def for_scope(approvals: Mapping[str, Approval], scope: Scope) -> dict[str, Approval]:
    return {
        id: own
        for id, own in approvals.items()
        if (own.tenant is None or scope.tenant in tenant_ids(own.tenant))
        and (own.model is None or scope.model in spellings(own.model))
    }


class Approvals:
    def __init__(
        self, options: RewriteOptions, store: Store, workers: Workers, metrics: Metrics, *, has_replicas: bool
    ) -> None:
        self._has_replicas = has_replicas
        self.configured = configured(options)
        self.live: dict[str, Approval] = {}
        self.revision = 0
        self._store, self._records = store, RecordDecoder(ApprovalsRecord, metrics)
        self._raw: bytes | None = None
        self._is_unwritten = False
        self._by_scope: LRUCache[Scope, dict[str, Approval]] = LRUCache(MAX_SCOPES)
        self._in_every_worker = workers.topic("approval", Change, bool, self._change_here)

    @property
    def are_stored(self) -> bool:
        """False if those that were given while serving last only until Warmfront stops."""
        return not self._is_unwritten

    def of(self, scope: Scope) -> dict[str, Approval]:
        if not (self.configured or self.live):
            return self.live
        if scope not in self._by_scope:
            self._by_scope[scope] = for_scope(self.configured | self.live, scope)
        return self._by_scope[scope]

    async def change(self, id: str, approval: Approval | None) -> None:
        """Give or revoke an approval, everywhere. Raises `Failure` if that cannot be done."""
        if approval and id not in self.live and len(self.live) >= MAX_APPROVALS:
            raise Failure(400, EndReason.INVALID_REQUEST, f"There are {MAX_APPROVALS:,} approvals. Revoke one first.")
        change = Change(id, approval.setting if approval else None)
        is_written = await self._store_change(change)
        if self._has_replicas:
            if not is_written:
                raise Failure(
                    503, EndReason.STORE_UNAVAILABLE, "Redis did not take the change, so nothing has changed."
                )
        elif (await self._in_every_worker.ask_all(change))[1] and not is_written:
            raise Failure(503, EndReason.STORE_UNAVAILABLE, "A worker did not answer, and may not have the change.")

    async def _store_change(self, change: Change) -> bool:
        for _ in range(ATTEMPTS):
            await self.refresh()
            if await self._write(_changed(self.live, change)):
                return True
            await asyncio.sleep(POLL_SECONDS / ATTEMPTS)
        return False

    async def refresh(self) -> None:
        """Take over other replicas' changes. A store that has lost the approvals, as by a flush, gets them back."""
        known, raw = self._raw, await self._store.get(KEY)
        if self._raw is not known or (raw is None and not self._store.healthy):
            return
        self._raw = raw
        if raw != known and (record := self._records.open(raw)):
            self._set(record.opened())
        elif self._is_unwritten or (raw is None and self.live):
            await self._write(self.live)

    async def run(self) -> None:
        while True:
            await self.refresh()
            await asyncio.sleep(POLL_SECONDS)

    async def _write(self, approvals: dict[str, Approval]) -> bool:
        raw = encode(ApprovalsRecord({id: own.setting for id, own in approvals.items()}))
        if is_written := await self._store.replace(KEY, self._raw, raw, LIFETIME):
            self._raw = raw
            self._set(approvals)
        return is_written

    async def _change_here(self, change: Change) -> bool:
        await self.refresh()
        if (changed := _changed(self.live, change)) != self.live:
            self._set(changed)
            self._is_unwritten = True
        return True

    def _set(self, approvals: dict[str, Approval]) -> None:
        self.live, self.revision, self._is_unwritten = approvals, self.revision + 1, False
        self._by_scope.clear()


def _changed(approvals: dict[str, Approval], change: Change) -> dict[str, Approval]:
    others = {id: own for id, own in approvals.items() if id != change.id}
    return others if change.setting is None else others | {change.id: Approval.model_validate(change.setting)}
