"""Keeps layouts, and how each conversation was forwarded, in the store: for other replicas, and for after a restart.

The first to write a change of layout wins, and the others take it over.
"""

import asyncio
import time
from dataclasses import dataclass, field
from hashlib import sha256
from weakref import WeakKeyDictionary

import msgspec

from proxy.conversations.linking import LastRequest, request_ends, stored_key
from proxy.model.yielding import yield_to_loop
from proxy.prompt.parts import Prompt, Scope
from proxy.rewrite.hashed import StoredLayouts, hashed
from proxy.rewrite.knowledge import Knowledge
from proxy.rewrite.learn.applications import MAX_APPLICATIONS
from proxy.rewrite.ordering import Forwarding
from proxy.rewrite.records import (
    ConversationRecord,
    ConversationRecordV1,
    HashedLayoutEntry,
    LayoutEntry,
    LayoutEntryV1,
    LayoutEntryV2,
    LayoutEntryV3,
    LayoutIndex,
)
from proxy.rewrite.text.outline import Outline
from proxy.store.base import Store, key_for
from proxy.store.records import RecordDecoder, encode
from proxy.telemetry.metrics import Metrics

INDEXES = ("index-3", "index-2", "index")
"""The newest format first. Each has its own, so that replicas of several releases can run side by side."""
LIFETIME = 24 * 3600.0  # seconds without a request
CONVERSATION_LIFETIME = 3600.0  # an engine that many share seldom holds an idle conversation for so long
RENEW_AFTER = 600.0
POLL_AFTER = 1.0
EAGER_POLLS = 32  # a new scope asks on every request, because that is when layouts change
_decode_entry = msgspec.msgpack.Decoder(
    HashedLayoutEntry | LayoutEntry | LayoutEntryV1 | LayoutEntryV2 | LayoutEntryV3
).decode


@dataclass
class Copy:
    """What this process knows of a scope's records."""

    raw: bytes | None = None
    entries: dict[str, str] = field(default_factory=dict)
    held: dict[str, str] = field(default_factory=dict)
    """The entries that were read or written here."""
    stored: StoredLayouts = field(default_factory=StoredLayouts)
    withheld: set[str] = field(default_factory=set)
    """The applications whose latest request said `no-store`."""
    polls: int = 0
    polled: float = 0.0
    renewed: float = field(default_factory=time.monotonic)
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Sharing:
    def __init__(self, store: Store, metrics: Metrics, conversation_lifetime: float = CONVERSATION_LIFETIME) -> None:
        self._store, self._conversation_lifetime = store, conversation_lifetime
        self._copies: WeakKeyDictionary[Knowledge, Copy] = WeakKeyDictionary()
        self._indexes = RecordDecoder(LayoutIndex, metrics)
        self._entries = RecordDecoder(LayoutEntry, metrics)
        self._conversations = RecordDecoder(ConversationRecord, metrics)
        self._older_conversations = RecordDecoder(ConversationRecordV1, metrics)

    async def last_request(self, scope: Scope, prompt: Prompt) -> LastRequest[Forwarding] | None:
        """The request before this one, as another replica stored it."""
        if (end := next(request_ends(prompt), None)) is None:
            return None
        raw, older = await self._store.get_many(
            [_request_key(scope, prompt, end, name) for name in ("request", "turn")]
        )
        if record := self._conversations.open(raw):
            return record.request
        old = self._older_conversations.open(older)
        return old.upgraded().request if old and old.visit.systems else None

    def store_request(self, scope: Scope, prompt: Prompt, request: LastRequest[Forwarding]) -> None:
        if prompt.turns:
            key = _request_key(scope, prompt, request.turns - 1, "request")
            self._store.put(key, encode(ConversationRecord(request)), self._conversation_lifetime)

    def lacks_text(self, known: Knowledge) -> bool:
        """True if a stored layout waits for a request that has its text."""
        return (copy := self._copies.get(known)) is not None and bool(copy.stored)

    def complete(self, known: Knowledge, outline: Outline) -> None:
        """Take over the stored layouts whose text this is."""
        for name, entry in self._copy(known).stored.completed_by(outline):
            _take_over(known, name, entry)

    def withhold(self, known: Knowledge, name: str, *, no_store: bool) -> None:
        """A layout is not written while the latest request of its application says `no-store`."""
        copy = self._copy(known)
        if no_store and name not in copy.withheld:
            copy.withheld = {name} | copy.withheld.intersection(own.name for own in known)
        elif not no_store:
            copy.withheld.discard(name)

    def has_news(self, known: Knowledge) -> bool:
        return bool(known.news) and self._store.healthy and not known.news <= self._copy(known).withheld

    def is_stale(self, known: Knowledge) -> bool:
        """True if a sync is due, and none is running."""
        copy = self._copies.get(known)
        if copy is None:
            return True
        return not copy.lock.locked() and (copy.polls < EAGER_POLLS or time.monotonic() - copy.polled > POLL_AFTER)

    async def sync(self, scope: Scope, known: Knowledge) -> None:
        """Take over what other replicas have learned, and tell them what is new here."""
        copy = self._copy(known)
        async with copy.lock:
            copy.polls += 1
            copy.polled = time.monotonic()
            await self._pull(scope, known, copy)
            if copy.polled - copy.renewed > RENEW_AFTER:
                copy.renewed = copy.polled
                known.news.update(own.name for own in known if own.samples and own.layout.acts)
            if known.accepted and self.has_news(known):
                await self._push(scope, known, copy)

    def _copy(self, known: Knowledge) -> Copy:
        return self._copies.get(known) or self._copies.setdefault(known, Copy())

    async def _pull(self, scope: Scope, known: Knowledge, copy: Copy) -> None:
        raw, *older = await self._store.get_many([key_for("layout", scope, name) for name in INDEXES])
        if raw is None or raw != copy.raw:
            index = self._indexes.open(next(filter(None, (raw, *older)), None))
            copy.raw, copy.entries = raw, index.entries if index else {}
            copy.stored.keep(copy.entries.__contains__)
        wanted = {name: digest for name, digest in copy.entries.items() if copy.held.get(name) != digest}
        keys = [key_for("layout", scope, digest) for digest in wanted.values()]
        for (name, digest), entry in zip(wanted.items(), await self._store.get_many(keys) if keys else [], strict=True):
            if entry is not None:  # or else it has expired, or is still on its way
                copy.held[name] = digest
                self._adopt(known, name, entry)
                await yield_to_loop()

    def _adopt(self, known: Knowledge, name: str, raw: bytes) -> None:
        try:
            stored = _decode_entry(raw)
        except (ValueError, RecursionError):
            self._entries.report_damage()
            return
        if isinstance(stored, HashedLayoutEntry):
            known.news.discard(name)
            self._copy(known).stored.add(name, stored)
        elif entry := stored.upgraded() if isinstance(stored, LayoutEntryV1) else stored:
            _take_over(known, name, entry)

    async def _push(self, scope: Scope, known: Knowledge, copy: Copy) -> None:
        news, known.news = known.news - copy.withheld, known.news & copy.withheld
        written = {}
        for application in [own for own in known if own.name in news]:
            raw = encode(hashed(application.layout, application.signature))
            written[application.name] = sha256(raw).hexdigest()[:32]
            self._store.put(key_for("layout", scope, written[application.name]), raw, LIFETIME)
            await yield_to_loop()
        entries = {name: digest for name, digest in copy.entries.items() if name not in news} | written
        entries = dict(list(entries.items())[-2 * MAX_APPLICATIONS :])
        raw = encode(LayoutIndex(entries))
        if await self._store.replace(key_for("layout", scope, INDEXES[0]), copy.raw, raw, LIFETIME):
            copy.raw, copy.entries = raw, entries
            copy.stored.keep(lambda name: name in entries and name not in written)
            copy.held = {name: digest for name, digest in (copy.held | written).items() if name in entries}
        else:
            known.news |= news
            copy.polled = 0.0


def _take_over(known: Knowledge, name: str, entry: LayoutEntry) -> None:
    known.news.discard(name)
    known.revision += 1
    (known.templates if entry.layout.in_message else known.systems).adopt(name, entry.layout, entry.signature)


def _request_key(scope: Scope, prompt: Prompt, end: int, name: str) -> str:
    return key_for("form", scope, f"{name}-{stored_key(prompt, end):016x}")
