"""Reads only the new messages of a long request. An agent repeats its whole conversation on every step.

The cache key still hashes the whole request, since stored keys must stay valid.
"""

import re
from bisect import bisect_right
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from secrets import token_hex
from typing import Any, NamedTuple

import msgspec

from proxy.dialects.conversation import Conversation, KnownTurns
from proxy.model import wire
from proxy.model.errors import Failure
from proxy.model.prefix_index import IndexedPrompt, PrefixIndex, PromptOwner
from proxy.prompt.parts import Json, Prompt, Scope
from proxy.store.base import Purge

MIN_BODY = 32 << 10
MAX_BODY = wire.MAX_VALUES  # a longer one must have all its values counted
MIN_MESSAGES = 4
MAX_BYTES = 96 << 20
BYTES_PER_BYTE, BYTES_PER_VALUE = 6, 80  # about what a body takes once it is decoded
CHANGING_MESSAGES = 4  # at the end of a request, which the next may change: clients move cache markers

_pack = msgspec.msgpack.Encoder().encode
_COMMA = re.compile(rb"\s*,?\s*")


class Reading(NamedTuple):
    """A request's decoded messages, with their places in its bytes."""

    scope: Scope
    fields: Json
    messages: list[Json]
    packed: list[msgspec.Raw]
    """Each message as the cache key hashes it."""
    prompt: Prompt
    start: int
    """The offset of the first message."""
    ends: list[int]
    """The offset of the end of each message."""
    values: int
    """At least as many as the JSON values in its messages."""
    other_values: int
    """The same for its other fields."""

    def turns(self, messages: int) -> KnownTurns:
        """The turns among so many of its first messages."""
        leading = len(self.messages) - len(self.prompt.turns)
        return KnownTurns(self.prompt, leading, max(messages - leading, 0), self.fields.get("tools"))


class Decoded(NamedTuple):
    fields: Json
    exact: bool
    """As `wire.parse` returns it."""
    earlier: IndexedPrompt[bytes, Reading] | None = None
    shared: int = 0
    """How many messages are those of the earlier request."""
    shortened: bytes = b""
    """The body with one placeholder for those messages, and without the other fields if they are shared too."""
    shares_fields: bool = False


class RecentRequests:
    """The latest request of each long conversation. A request is compared only with those of its tenant and API."""

    def __init__(self, max_bytes: int = MAX_BYTES) -> None:
        self._max_bytes = max_bytes
        self._index: PrefixIndex[bytes, Reading] = PrefixIndex()
        self._placeholder = token_hex(16)  # no client can write it

    def decode(self, tenant: str, body: bytes, dialect: Conversation) -> Decoded:
        """Give what `wire.parse` gives. Messages that an earlier body has, with all bytes before them, are shared."""
        earlier, common = self._index.closest(_owner(tenant, dialect), body) if _is_long(body) else (None, 0)
        if earlier and (shared := bisect_right(earlier.value.ends, common)):
            with suppress(Failure):  # its message would have the wrong offsets
                if decoded := self._decode_after(earlier, shared, body, dialect.messages_field):
                    return decoded
        return Decoded(*wire.parse(body, stand_ins=True))

    def read(self, scope: Scope, body: bytes, decoded: Decoded, dialect: Conversation) -> Reading | None:
        """Read the new messages of an exactly decoded body, and remember it. None if it is not one to remember."""
        field, shared = dialect.messages_field, decoded.shared
        known, messages = decoded.earlier.value if decoded.earlier else None, decoded.fields.get(field)
        if not _is_long(body) or type(messages) is not list or len(messages) < MIN_MESSAGES:
            return None
        try:
            identity = dialect.identity({**decoded.fields, field: messages[shared:]})
            packed = (known.packed[:shared] if known else []) + [msgspec.Raw(_pack(new)) for new in identity.pop(field)]
            _pack(identity)
        except OverflowError:  # with an integer of more than 64 bits in any field, the key is a hash of JSON
            return None
        places = _places(body, decoded, field)
        prompt = dialect.prompt(decoded.fields, known.turns(shared) if known else None) if places else None
        if places is None or prompt is None:
            return None
        start, ends, values = places
        if known is None and not self._holds_the_messages(body, start, ends[-1], field):
            return None
        others = (
            known.other_values
            if known and decoded.shares_fields
            else wire.count_values(body[:start] + body[ends[-1] :])
        )
        reading = Reading(scope, decoded.fields, messages, packed, prompt, start, ends, values, others)
        self._add(_owner(scope.tenant, dialect), body, reading, decoded)
        return reading

    def forget(self, purge: Purge) -> None:
        self._index.remove_all([entry for entry in self._index if purge.covers(entry.value.scope)])

    def _holds_the_messages(self, body: bytes, start: int, end: int, field: str) -> bool:
        """False if these bytes are only a copy of them, as in another field."""
        marker = b'"%b"' % self._placeholder.encode()
        return list(map(bytes, _messages_decoder(field)(body[:start] + marker + body[end:]).messages)) == [marker]

    def _decode_after(
        self, earlier: IndexedPrompt[bytes, Reading], shared: int, body: bytes, field: str
    ) -> Decoded | None:
        """Decode what follows the shared messages. If both bodies end alike, that is only the new messages."""
        known, placeholder = earlier.value, self._placeholder.encode()
        position, rest = known.ends[shared - 1], earlier.data[known.ends[-1] :]
        if shares_fields := body.endswith(rest, position):
            shortened = b'{"%b":["%b"%b]}' % (field.encode(), placeholder, body[position : -len(rest)])
        else:
            shortened = b'%b"%b"%b' % (body[: known.start], placeholder, body[position:])
        fields, exact = wire.parse(shortened, stand_ins=True)
        new = fields.get(field)
        # The field may be there twice, and then the last one counts. Or others may stand between the two ends.
        if not exact or type(new) is not list or new[:1] != [self._placeholder] or (shares_fields and len(fields) > 1):
            return None
        fields = {**(known.fields if shares_fields else fields), field: known.messages[:shared] + new[1:]}
        return Decoded(fields, exact, earlier, shared, shortened, shares_fields)

    def _add(self, owner: PromptOwner, body: bytes, reading: Reading, decoded: Decoded) -> None:
        earlier = decoded.earlier
        size = BYTES_PER_BYTE * len(body) + BYTES_PER_VALUE * (reading.values + reading.other_values)
        if earlier and decoded.shared >= max(len(earlier.value.ends) - CHANGING_MESSAGES, MIN_MESSAGES):
            self._index.remove(earlier)
        if size <= self._max_bytes // 2:
            self._index.insert(IndexedPrompt(owner, body, reading, size))
        self._index.shrink(self._max_bytes)


def _is_long(body: bytes) -> bool:
    return MIN_BODY <= len(body) <= MAX_BODY


def _owner(tenant: str, dialect: Conversation) -> PromptOwner:
    return PromptOwner(Scope(tenant, ""), type(dialect).__name__)  # the model is not known until the body is decoded


def _places(body: bytes, decoded: Decoded, field: str) -> tuple[int, list[int], int] | None:
    """The `start`, `ends` and `values` of a `Reading`. None if the first list of that name is not the messages."""
    start, ends, values, new = 0, list[int](), 0, []
    with suppress(msgspec.DecodeError):  # half a surrogate pair, or the field is there twice and one is no list
        if decoded.earlier:
            known = decoded.earlier.value
            start, ends = known.start, known.ends[: decoded.shared]
            values = known.values - wire.count_values(decoded.earlier.data[ends[-1] : known.ends[-1]])
            new = _messages_decoder(field)(decoded.shortened).messages[1:]
        elif opening := re.search(rf'"{field}"\s*:\s*\[\s*'.encode(), body):
            start, new = opening.end(), _messages_decoder(field)(body).messages
    first = position = ends[-1] if ends else start
    for message in new:
        comma = _COMMA.match(body, position)
        if comma is None or not body.startswith(message, comma.end()):
            return None
        ends.append(position := comma.end() + len(message))
    return (start, ends, values + wire.count_values(body[first:position])) if ends else None


@cache
def _messages_decoder(field: str) -> Callable[[bytes], Any]:
    """Finds the bytes of each message, and decodes nothing."""
    shape = msgspec.defstruct("Body", [("messages", list[msgspec.Raw])], rename={"messages": field})
    return msgspec.json.Decoder(shape).decode
