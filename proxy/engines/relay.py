"""Turns an engine's response into chunks as it arrives, without changing a byte, and reads its usage and answer."""

from contextlib import suppress

import msgspec
from msgspec.structs import replace

from proxy.config.upstream import Timeouts
from proxy.engines.exchange import EngineResponse
from proxy.engines.headers import to_client
from proxy.engines.silence import KEEP_ALIVE, SilenceTimer
from proxy.model.dialect import Dialect, EventKind, StreamReader
from proxy.model.errors import EndReason, Failure
from proxy.model.outcome import UpstreamTrace, Usage
from proxy.model.response import End, Head, Headers, ResponseChunk, ResponseChunks
from proxy.prompt.parts import Json

MAX_EVENT_BYTES = 64 << 20
MAX_STORED_BYTES = 8 << 20
MAX_ASSEMBLED_BYTES = 128 << 20  # of events, which repeat their envelope for each token
DRAIN_SECONDS = 1

_decode_object = msgspec.json.Decoder(dict).decode


def relay(
    response: EngineResponse,
    trace: UpstreamTrace,
    dialect: Dialect | None,
    request: Json,
    timeouts: Timeouts,
    *,
    keep: bool,
    added_headers: Headers = (),
) -> ResponseChunks:
    """Return the response's chunks. With `keep`, the last one carries the whole answer if that can be replayed."""
    headers = [*to_client(response.headers), *added_headers]
    is_answer = dialect is not None and response.status == 200
    streamed = dialect is not None and is_answer and response.content_type.startswith(dialect.stream_type)
    head = Head(response.status, headers, streamed, trace)
    if dialect is not None and head.streamed:
        return _events(response, head, dialect, request, timeouts, keep)
    if dialect is not None and is_answer and response.complete:
        return _document(response.body, head, dialect, request, keep)
    return _opaque(response, head, timeouts)


async def _opaque(response: EngineResponse, head: Head, timeouts: Timeouts) -> ResponseChunks:
    """Relay a response without reading it."""
    data, failed = response.body, head.status >= 400
    while not response.complete:
        yield ResponseChunk(head, data, failed=failed)
        data = await response.read(timeouts.first_byte)  # there is no telling whether prefill is over
    yield ResponseChunk(head, data, end=End(), failed=failed)


async def _document(body: bytes, head: Head, dialect: Dialect, request: Json, keep: bool) -> ResponseChunks:
    """Relay a JSON answer as one chunk."""
    usage, response_id, kept = Usage(), None, None
    with suppress(ValueError, RecursionError):  # a body that cannot be read here is still relayed
        answer = _decode_object(body)
        usage = dialect.usage(answer)
        response_id = dialect.response_id(answer)
        if keep and len(body) <= MAX_STORED_BYTES and dialect.is_storable(request, answer):
            kept = body
    yield ResponseChunk(head, body, tokens=1, end=End(usage, kept), response_id=response_id)


async def _events(
    response: EngineResponse, head: Head, dialect: Dialect, request: Json, timeouts: Timeouts, keep: bool
) -> ResponseChunks:
    """Relay a stream, event by event."""
    reader = dialect.reader(assemble=keep)
    splitter = dialect.splitter()
    timer = SilenceTimer(response, timeouts)
    data = response.body if response.body or response.complete else None
    failed = False
    size = 0
    while True:
        while data is None:
            yield ResponseChunk(head, KEEP_ALIVE, failed=failed)
            timer.relayed([KEEP_ALIVE], 0)
            data = await _read(timer, failed=failed)
        # Only whole events go on, so that an error event can always follow.
        events, kinds = _read_events(reader, splitter.feed(data) if data else [splitter.pending])
        tokens, without_usage = kinds.count(EventKind.TOKEN), None
        if EventKind.USAGE in kinds:
            without_usage = b"".join(e for e, k in zip(events, kinds, strict=True) if k is not EventKind.USAGE)
        failed = failed or EventKind.ERROR in kinds
        chunk = ResponseChunk(head, b"".join(events), tokens, None, without_usage, failed, reader.response_id)

        if EventKind.LAST in kinds or not data:
            if not reader.concluded:
                raise Failure(502, EndReason.ENGINE_DISCONNECTED, "The engine's stream ended before its answer did.")
            answer = reader.answer() if keep and not failed else None
            stored = _encoded(answer) if answer is not None and dialect.is_storable(request, answer) else None
            yield replace(chunk, end=End(reader.usage, stored))
            with suppress(Failure):  # a connection that is read to its end can be used again
                await response.read(DRAIN_SECONDS)
            return
        if splitter.pending_size > MAX_EVENT_BYTES:
            raise Failure(
                502, EndReason.ANSWER_TOO_LARGE, f"The engine sent an event of over {MAX_EVENT_BYTES >> 20} MiB."
            )
        if keep and (size := size + len(data)) > MAX_ASSEMBLED_BYTES:
            keep, reader = False, dialect.reader(assemble=False)
        if events:
            yield chunk
            timer.relayed(events, tokens)
        data = await _read(timer, failed=failed)


def _read_events(reader: StreamReader, events: list[bytes]) -> tuple[list[bytes], list[EventKind]]:
    """The events and their kinds. What follows the last event is dropped, even if it came in the same read."""
    kinds = []
    for event in events:
        kinds.append(kind := reader.feed(event))
        if kind is EventKind.LAST:
            return events[: len(kinds)], kinds
    return events, kinds


async def _read(timer: SilenceTimer, *, failed: bool) -> bytes | None:
    try:
        return await timer.read()
    except Failure:
        if not failed:
            raise
        return b""  # the engine's own error has gone out, so add no second one


def _encoded(answer: Json) -> bytes | None:
    data = msgspec.json.encode(answer)
    return data if len(data) <= MAX_STORED_BYTES else None
