"""JSON lines: cut a stream into lines, write one, and merge the lines of an answer as Ollama does."""

from collections import defaultdict
from typing import Any

import msgspec

from proxy.dialects.shapes import as_count, as_object, decode_object
from proxy.model.dialect import EventKind
from proxy.model.outcome import Usage
from proxy.prompt.parts import Json

ON_EVERY_LINE = ("model", "remote_model", "remote_host", "created_at")
PIECES = {"thinking": str, "content": str, "response": str, "tool_calls": list, "logprobs": list}
"""The fields that come in pieces, at the top of a line or in its `message`."""
_BEFORE_THE_END = frozenset((*ON_EVERY_LINE, *PIECES, "message", "role", "done"))


class LineSplitter:
    def __init__(self) -> None:
        self._rest = bytearray()

    @property
    def pending(self) -> bytes:
        return bytes(self._rest)

    @property
    def pending_size(self) -> int:
        return len(self._rest)

    def feed(self, chunk: bytes) -> list[bytes]:
        *ended, unfinished = chunk.split(b"\n")
        if ended and self._rest:
            ended[0] = bytes(self._rest) + ended[0]
            self._rest.clear()
        self._rest += unfinished
        return [text + b"\n" for text in ended]


def line(fields: Json) -> bytes:
    data = msgspec.json.encode(fields)
    if not data.isascii():
        for end in "\x85\u2028\u2029":  # the Python client takes these for the end of a line
            data = data.replace(end.encode(), b"\\u%04x" % ord(end))
    return data + b"\n"


def usage_of(answer: Json) -> Usage:
    counts = ("prompt_eval_count", "prompt_eval_cached_count", "eval_count")
    return Usage(*(as_count(answer.get(name)) for name in counts))


def says_something(fields: Json) -> bool:
    """Whether a line, or a message, has text, thinking or a tool call."""
    return any(map(fields.get, ("content", "response", "thinking", "tool_calls")))


class LineReader:
    """The answer is the last line, with the pieces of all lines in it."""

    response_id = None

    def __init__(self, *, assemble: bool) -> None:
        self.usage = Usage()
        self.concluded = False
        self._mergeable = assemble
        self._last: Json = {}
        self._pieces: defaultdict[str, list[Any]] = defaultdict(list)
        self._message_pieces: defaultdict[str, list[Any]] = defaultdict(list)

    def feed(self, event: bytes) -> EventKind:
        if self.concluded or not event.strip():
            return EventKind.OTHER
        fields = decode_object(event) or {}
        if fields.get("error"):
            self.concluded, self._mergeable = True, False
            return EventKind.ERROR
        message = as_object(fields.get("message"))
        self.concluded = fields.get("done") is True
        self._mergeable = (
            self._mergeable
            and bool(fields)
            and self._gather(fields, self._pieces)
            and self._gather(message, self._message_pieces)
        )
        if self.concluded:
            self.usage, self._last = usage_of(fields), fields
            return EventKind.LAST
        return EventKind.TOKEN if says_something(message or fields) else EventKind.OTHER

    def answer(self) -> Json | None:
        if not (self._mergeable and self.concluded):
            return None
        answer = self._last | _joined(self._pieces)
        if self._message_pieces:
            answer["message"] = as_object(answer.get("message")) | _joined(self._message_pieces)
        return answer

    def _gather(self, fields: Json, pieces: defaultdict[str, list[Any]]) -> bool:
        """Keep the pieces. False if there is something that the merged answer would lose."""
        for name, value in fields.items():
            if name in PIECES and value is not None:
                if type(value) is not PIECES[name]:
                    return False
                pieces[name].append(value)
            elif not self.concluded and name not in _BEFORE_THE_END:
                return False
        return True


def _joined(pieces: dict[str, list[Any]]) -> Json:
    return {
        name: "".join(values) if PIECES[name] is str else [entry for value in values for entry in value]
        for name, values in pieces.items()
    }
