"""Server-sent events: cut a stream into events, read one, write one."""

import re
from codecs import BOM_UTF8
from typing import Any

import msgspec

from proxy.prompt.parts import Json

DONE = b"data: [DONE]\n\n"

# The last byte of one line ending, then a whole second one.
BLANK_LINE = re.compile(rb"[\r\n](?:\r\n?|(?<=\n)\n)")


class EventSplitter:
    def __init__(self) -> None:
        self._rest = bytearray()
        self._ended_in_cr = False  # the last chunk ended an event with a CR, which may be half of a CRLF

    @property
    def pending(self) -> bytes:
        """A copy of the event that has not ended yet."""
        return bytes(self._rest)

    @property
    def pending_size(self) -> int:
        return len(self._rest)

    def feed(self, chunk: bytes) -> list[bytes]:
        """Returns the events that this chunk completes, byte for byte."""
        if self._ended_in_cr and chunk:
            self._ended_in_cr = False
            if chunk.startswith(b"\n"):
                return [b"\n", *self.feed(chunk[1:])]

        rest = self._rest
        if not rest and b"\r" not in chunk:
            *bodies, unfinished = chunk.split(b"\n\n")
            rest += unfinished
            return [body + b"\n\n" for body in bodies]

        unsearched = max(len(rest) - 2, 0)
        rest += chunk
        # A stream that ends its lines in CRLF is about to send the LF.
        limit = len(rest) - rest.endswith(b"\r\n\r")
        events, start = [], 0
        for end in [blank.end() for blank in BLANK_LINE.finditer(rest, unsearched, limit)]:
            events.append(bytes(rest[start:end]))
            start = end
        del rest[:start]
        self._ended_in_cr = not rest and chunk.endswith(b"\r")
        return events


def parse(event: bytes) -> tuple[bytes, bytes]:
    """The name and the data of an event. A comment has neither."""
    name, data = b"", []
    for line in event.removeprefix(BOM_UTF8).splitlines():  # a stream may start with the mark
        field, _, value = line.partition(b":")
        if field == b"data":
            data.append(value)
        elif field == b"event":
            name = value.strip()
        elif field == b"error":  # how older llama.cpp reports a failure
            name = field
    return name, b"\n".join(data).strip()


def unnamed(data: Any) -> bytes:
    return b"data: %b\n\n" % msgspec.json.encode(data)


def named(data: Json) -> bytes:
    """An event that is named after the `type` of its data."""
    return b"event: %b\ndata: %b\n\n" % (data["type"].encode(), msgspec.json.encode(data))
