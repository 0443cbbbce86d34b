"""Whole answers: stored once in their JSON form, and replayed in the form that is asked for."""

import time
import zlib

from msgspec import Struct

from proxy.model.dialect import Dialect
from proxy.model.outcome import CacheResult, Lookup, UpstreamTrace, Usage
from proxy.model.response import JSON_TYPE, End, Head, Headers, ResponseChunk
from proxy.prompt.parts import Json
from proxy.store.base import Store
from proxy.store.records import Record, RecordDecoder, encode
from proxy.telemetry.metrics import Metrics


class Completion(Record, tag=1, frozen=True):
    stored_at: float
    expires_at: float
    answer: bytes
    checksum: int
    """CRC-32 of `answer`, to detect damage, since a hit is sent without being parsed."""
    usage: Usage
    headers: list[tuple[str, str]]


class Hit(Struct, frozen=True):
    key: str
    response: ResponseChunk
    """The whole response, in the form that the request asked for."""
    age: float
    ttl: float

    @property
    def result(self) -> CacheResult:
        return CacheResult(Lookup.HIT, self.age, self.ttl)


class Miss(Struct, frozen=True):
    reason: Lookup

    @property
    def result(self) -> CacheResult:
        return CacheResult(self.reason)


def replay(
    request: Json, dialect: Dialect, answer: bytes, usage: Usage, headers: Headers, trace: UpstreamTrace | None = None
) -> ResponseChunk:
    """Turn a whole answer into a response: events if the request asked for a stream, and JSON otherwise."""
    if dialect.streams(request):
        stream_type = "content-type", dialect.stream_type + "; charset=utf-8" * dialect.stream_type.startswith("text/")
        head, data = Head(200, [stream_type, *headers], True, trace), b"".join(dialect.replay_stream(request, answer))
    else:
        head, data = Head(200, [JSON_TYPE, *headers], False, trace), dialect.replay_json(request, answer)
    return ResponseChunk(head, data, tokens=1, end=End(usage))


def lasting_headers(head: Head) -> list[tuple[str, str]]:
    """Return the engine's CORS headers. A replay must repeat them, or a browser hides the answer."""
    return [header for header in head.headers if header[0].startswith("access-control-") or header[0] == "vary"]


class CompletionCache:
    def __init__(self, store: Store, ttl: float, metrics: Metrics) -> None:
        self._store = store
        self._ttl = ttl
        self._records = RecordDecoder(Completion, metrics)

    async def look_up(self, key: str, max_age: float | None, request: Json, dialect: Dialect) -> Hit | Miss:
        data = await self._store.get(key)
        entry = self._records.open(data)
        if entry is not None and zlib.crc32(entry.answer) != entry.checksum:
            self._records.report_damage()
            entry = None
        if entry is None:
            return Miss(Lookup.ABSENT if data is None else Lookup.CORRUPT)
        now = time.time()
        age = max(0.0, now - entry.stored_at)
        if max_age is not None and age > max_age:
            return Miss(Lookup.TOO_OLD)
        return Hit(key, replay(request, dialect, entry.answer, entry.usage, entry.headers), age, entry.expires_at - now)

    def store(self, key: str, head: Head, answer: bytes, usage: Usage) -> None:
        """Store an answer, without waiting for the write."""
        now = time.time()
        entry = Completion(now, now + self._ttl, answer, zlib.crc32(answer), usage, lasting_headers(head))
        self._store.put(key, encode(entry), self._ttl)
