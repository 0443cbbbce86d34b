"""Reads a stream of typed events, as Responses and Messages send them."""

from abc import ABC, abstractmethod

from proxy.dialects import sse
from proxy.dialects.merging import NotMergeable
from proxy.dialects.shapes import as_text, decode_object
from proxy.model.dialect import EventKind
from proxy.prompt.parts import Json

HEARTBEATS = ("ping", "keepalive")


def is_ping(event: bytes) -> bool:
    """True for a comment, a blank line or a heartbeat. An engine sends those even when it is stuck."""
    if event.startswith(b"{"):  # a JSON line
        return False
    name, data = sse.parse(event)
    return not (name or data) or ((decode_object(data) or {}).get("type") or name.decode("latin-1")) in HEARTBEATS


class EventReader(ABC):
    def __init__(self, *, assemble: bool) -> None:
        self.concluded = False
        self.response_id: str | None = None
        self._mergeable = assemble

    @abstractmethod
    def _follow(self, kind: str, event: Json) -> EventKind: ...

    @abstractmethod
    def _merge(self, kind: str, event: Json) -> None:
        """Adds an event to the merged answer. Raises `NotMergeable` if a replay could not reproduce the event."""

    @abstractmethod
    def _whole(self) -> Json: ...

    def feed(self, event: bytes) -> EventKind:
        name, data = sse.parse(event)
        if self.concluded or not (name or data):
            return EventKind.OTHER
        fields = decode_object(data) or {}
        kind = as_text(fields.get("type")) or name.decode(errors="replace")
        if kind in HEARTBEATS:
            return EventKind.OTHER
        seen = EventKind.ERROR if kind == "error" or fields.get("error") else self._follow(kind, fields)
        self.concluded = seen in (EventKind.LAST, EventKind.ERROR)
        if seen is EventKind.ERROR or not fields:
            self._mergeable = False
        if self._mergeable:
            try:
                self._merge(kind, fields)
            except NotMergeable:
                self._mergeable = False
        return seen

    def answer(self) -> Json | None:
        try:
            return self._whole() if self._mergeable and self.concluded else None
        except NotMergeable:
            return None
