"""Tokenizes only the new part of a text. Known segments come from this process's recent texts, or from Redis.

Every prompt is rendered whole, because a template may change earlier text when a turn is added. The text is cut into
segments before special tokens, and only those after the longest known prefix are encoded.
"""

import asyncio
from bisect import bisect_right
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import accumulate, pairwise
from sys import getsizeof
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar
from zlib import crc32

from proxy.model.prefix_index import IndexedPrompt, PrefixIndex, PromptOwner
from proxy.prompt.parts import Scope
from proxy.store import records
from proxy.store.base import Purge, Store, digest, key_for
from proxy.telemetry.metrics import Metrics
from proxy.tokens.ids import ID_BYTES
from proxy.tokens.rendering import Rendered

if TYPE_CHECKING:
    from proxy.tokens.tokenizer import Tokenizer

KIND = "tokens"
TTL_SECONDS = 3600
MAX_CHARACTERS = 8 << 20
READ_FROM_CHARACTERS = 32 << 10  # shorter text is encoded faster than the store answers
WRITE_FROM_CHARACTERS = 1 << 10
MAX_READS = 1024
MAX_WRITES = 32  # per prompt, so that a long one does not fill the store's queue
CUT_BYTES = 80

T = TypeVar("T")


class Segment(records.Record, tag=1, frozen=True):
    ids: bytes
    """Four bytes each, little-endian."""
    checksum: int


class Encoded(NamedTuple):
    ids: memoryview
    cuts: list[int]
    """Where each segment starts in the text."""
    offsets: list[int]
    """Where each segment starts in `ids`."""


class Tokenized(NamedTuple):
    ids: bytes
    exact: bool

    @property
    def tokens(self) -> int:
        return len(self.ids) // ID_BYTES


@dataclass(slots=True)
class PartialEncoding:
    """A text whose start is already encoded, and the spans that are still to encode."""

    tokenizer: "Tokenizer"
    owner: PromptOwner
    rendered: Rendered
    known: Encoded
    """The encoded start. Its last cut is where the new segments begin."""
    spans: list[tuple[int, int]]
    superseded: IndexedPrompt[str, Encoded] | None

    def key(self, start: int, end: int) -> str:
        return key_for(KIND, self.owner.scope, f"{self.tokenizer.digest}:{digest(self.rendered.text[start:end])}")


class Encoder:
    """Encodes prompts in one worker thread, during which the tokenizer releases the interpreter lock.

    The index is used by that thread, or by the event loop while the thread is idle, never by both at once.
    """

    def __init__(self, max_bytes: int, store: Store, metrics: Metrics) -> None:
        self._max_bytes = max_bytes
        self._store = store
        self._records = records.RecordDecoder(Segment, metrics)
        self._index: PrefixIndex[str, Encoded] = PrefixIndex()
        self._thread = ThreadPoolExecutor(1, "tokenizer")
        self._last_work: Future[Any] | None = None
        by_source = metrics.counter("tokenized_tokens", "Tokens of prompts, by where their ids came from.", "source")
        self._recalled, self._read, self._encoded = map(by_source.labels, ("memory", "redis", "encoded"))

    async def in_thread(self, work: Callable[[], T]) -> T:
        self._last_work = future = self._thread.submit(work)
        return await asyncio.wrap_future(future)

    @property
    def _thread_is_idle(self) -> bool:
        return self._last_work is None or (self._last_work.done() and not self._last_work.cancelled())

    async def encode(
        self,
        scope: Scope,
        tokenizer: "Tokenizer",
        render: Callable[[], Rendered],
        *,
        small: bool = False,
        no_store: bool = False,
    ) -> Tokenized:
        """Renders and encodes a prompt. A `small` one is done on the event loop, which is faster than a handover."""

        def begin() -> tuple[PartialEncoding, list[str], tuple[Tokenized, dict[str, bytes]] | None]:
            partial = self._partial(scope, tokenizer, render())
            if self._store.shared and len(partial.rendered.text) - partial.known.cuts[-1] >= READ_FROM_CHARACTERS:
                return partial, [partial.key(*span) for span in partial.spans[:MAX_READS]], None
            return partial, [], self._finish(partial, [])

        partial, keys, finished = begin() if small and self._thread_is_idle else await self.in_thread(begin)
        if finished is None:
            stored = await self._store.get_many(keys) if keys else []
            finished = await self.in_thread(lambda: self._finish(partial, stored))
        tokenized, writes = finished
        for key, record in () if no_store else writes.items():
            self._store.put(key, record, TTL_SECONDS)
        return tokenized

    def forget(self, purge: Purge) -> None:
        def drop() -> None:
            self._index.remove_all([entry for entry in self._index if purge.covers(entry.owner.scope)])

        self._last_work = self._thread.submit(drop)

    def _partial(self, scope: Scope, tokenizer: "Tokenizer", rendered: Rendered) -> PartialEncoding:
        text, owner = rendered.text, PromptOwner(scope, tokenizer.digest)
        if len(text) > MAX_CHARACTERS:
            raise OverflowError(f"the prompt has more than {MAX_CHARACTERS:,} characters")
        closest, common = self._index.closest(owner, text)
        known, superseded = Encoded(memoryview(b""), [0], [0]), None
        if closest:
            ids, cuts, offsets = closest.value
            if common == len(text) == len(closest.data):
                return PartialEncoding(tokenizer, owner, rendered, closest.value, [], closest)
            # A cut can be reused only if both texts contain the whole special token after it.
            kept = max(bisect_right(cuts, common - tokenizer.longest_token), 1)
            known = Encoded(ids[: offsets[kept - 1]], cuts[:kept], offsets[:kept])
            if len(closest.data) - common <= tokenizer.longest_token:
                superseded = closest  # this text is the next turn of that conversation, and replaces it
        start = known.cuts[-1]
        return PartialEncoding(
            tokenizer, owner, rendered, known, list(pairwise([start, *tokenizer.cuts(text, start)])), superseded
        )

    def _finish(self, partial: PartialEncoding, stored: Sequence[bytes | None]) -> tuple[Tokenized, dict[str, bytes]]:
        """Encodes the spans that `stored` lacks. Returns the ids of the whole text, and the records to write."""
        text, known = partial.rendered.text, partial.known
        writes: dict[str, bytes] = {}
        parts, read = [], 0
        for at, (start, end) in enumerate(partial.spans):
            if at < len(stored) and (ids := self._open(stored[at])):
                read += len(ids)
            else:
                ids = partial.tokenizer.encode(text[start:end])
                worth_sharing = start == 0 or end - start >= WRITE_FROM_CHARACTERS
                if self._store.shared and worth_sharing and len(writes) < MAX_WRITES:
                    writes[partial.key(start, end)] = records.encode(Segment(ids, crc32(ids)))
            parts.append(ids)
        offsets = list(accumulate(map(len, parts[:-1]), initial=len(known.ids)))[1:]
        cuts = [start for start, _ in partial.spans[1:]]
        whole = b"".join([known.ids, *parts])
        encoded = Encoded(memoryview(whole), known.cuts + cuts, known.offsets + offsets)

        self._recalled.inc(len(known.ids) // ID_BYTES)
        self._read.inc(read // ID_BYTES)
        self._encoded.inc((len(encoded.ids) - len(known.ids) - read) // ID_BYTES)
        self._keep(partial, encoded)
        return Tokenized(_wrapped(whole, partial.tokenizer, partial.rendered), partial.rendered.exact), writes

    def _open(self, record: bytes | None) -> bytes | None:
        segment = self._records.open(record)
        if segment and (len(segment.ids) % ID_BYTES or crc32(segment.ids) != segment.checksum):
            self._records.report_damage()
            return None
        return segment.ids if segment else None

    def _keep(self, partial: PartialEncoding, encoded: Encoded) -> None:
        if partial.superseded and partial.superseded in self._index:
            self._index.remove(partial.superseded)
        text = partial.rendered.text
        entry = IndexedPrompt(
            partial.owner, text, encoded, getsizeof(text) + len(encoded.ids) + CUT_BYTES * len(encoded.cuts)
        )
        if entry.size <= self._max_bytes:
            self._index.insert(entry)
        self._index.shrink(self._max_bytes)


def _wrapped(ids: bytes, tokenizer: "Tokenizer", rendered: Rendered) -> bytes:
    """Adds the tokenizer's opening and closing tokens. This comes last, so that cached ids do not depend on it."""
    if rendered.wrapped:
        return tokenizer.opening + ids + tokenizer.closing
    if rendered.started and not ids.startswith(tokenizer.opening):
        return tokenizer.opening + ids
    return ids
