"""A request's body. Every edit of a body goes through `RequestBody.edited`."""

from msgspec import Struct

from proxy.model.dialect import Changes
from proxy.model.wire import overlay, splice
from proxy.prompt.parts import Json


class RequestBody(Struct, frozen=True):
    raw: bytes
    """The bytes that the client sent."""
    fields: Json = {}
    """The decoded body with `changes` applied. Empty if the body is not a JSON object. Never change it in place."""
    changes: Changes = {}
    """How `fields` differs from `raw`."""
    decoded: Json | None = None
    """The fields before any change. None while there is none."""

    def edited(self, changes: Changes) -> "RequestBody":
        """Return a body with new values for some top-level fields."""
        if not changes:
            return self
        decoded = self.fields if self.decoded is None else self.decoded
        return RequestBody(self.raw, overlay(self.fields, changes), {**self.changes, **changes}, decoded)

    def encode(self) -> bytes:
        """Return the bytes to send. Unchanged fields and messages keep the client's bytes."""
        return splice(self.raw, self.decoded or {}, self.changes)
