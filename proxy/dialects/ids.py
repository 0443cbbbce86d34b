"""Gives each hit, and each request that shares another's engine call, an id of its own. Loggers drop repeated ids."""

import re
from random import randbytes

import msgspec

from proxy.dialects import sse
from proxy.dialects.shapes import as_object, as_text, decode_object
from proxy.model.wire import decode_fields

# The engine's id gets this at its end. With it, no client can read, cancel or delete the response that another was
# given. It can go on from there, which is right: the same request and answer are the same history.
HIT_MARK = re.compile(r"_hit[0-9a-f]{16}\Z")

_LEADING_ID = re.compile(rb'\s*\{\s*"id"\s*:\s*"[^"\\]*(?=")')


def new_mark() -> str:
    return f"_hit{randbytes(8).hex()}"


def with_own_id(answer: bytes) -> bytes:
    """Return a JSON object with its `id` marked. Without one, it is unchanged."""
    if leading := _LEADING_ID.match(answer):  # most engines put it first
        return b"".join((leading[0], new_mark().encode(), memoryview(answer)[leading.end() :]))
    fields = decode_fields(answer)
    if not (given := bytes(fields.get("id", b""))).startswith(b'"'):
        return answer
    return msgspec.json.encode({**fields, "id": msgspec.Raw(b'%b%b"' % (given[:-1], new_mark().encode()))})


class IdMarker:
    """Marks the answer's id in each chunk of one response, and changes no other byte."""

    def __init__(self) -> None:
        self._mark = new_mark().encode()
        self._id: re.Pattern[bytes] | None = None
        self._searching = True

    def marked(self, data: bytes) -> bytes:
        """`data` is a JSON answer, or whole events."""
        if self._searching:
            self._find_id(data)
        return self._id.sub(lambda found: found[0] + self._mark, data) if self._id else data

    def _find_id(self, data: bytes) -> None:
        is_json = data.lstrip().startswith(b"{")
        self._searching = not is_json
        for text in [data] if is_json else (sse.parse(event)[1] for event in sse.EventSplitter().feed(data)):
            event = decode_object(text) or {}
            answer = as_object(event.get("message")) or as_object(event.get("response")) or event
            if given := as_text(answer.get("id")):
                # Inside a string, quotes are escaped, so this matches no generated text.
                self._id = re.compile(rb'"id"\s*:\s*%b(?=")' % re.escape(msgspec.json.encode(given)[:-1]))
                self._searching = False
                return
