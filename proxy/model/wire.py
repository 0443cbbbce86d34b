"""JSON bodies as bytes: reading them within limits, and changing fields while the rest stays as it came.

Half a surrogate pair, as in text that was cut inside an emoji, has no UTF-8. In a conversation it is decoded to a
stand-in, a character for private use from U+10F800 on, and encoded to its escape again.
"""

import asyncio
import gc
import json
import re
from collections.abc import Mapping
from typing import Any, NoReturn

import msgspec

from proxy.model.errors import EndReason, Failure
from proxy.prompt.parts import Json

MAX_DEPTH = 200
MAX_VALUES = 4_000_000  # each costs some 70 bytes once decoded, however few it took to send
THREAD_BYTES = 2 << 20  # joining this much releases the GIL, and is worth a thread
MAX_HALVES = 1000
STAND_IN_OFFSET = 0x10F800 - 0xD800

_HALF = re.compile(rb"\\u[dD](?:[89abAB]\w\w(?!\\u[dD][c-fC-F])|(?<!\\u[dD][89abAB]..\\u.)[c-fC-F]\w\w)")
_STAND_IN = re.compile(rb"\xf4\x8f[\xa0-\xbf][\x80-\xbf]")
_ESCAPED_STAND_IN = re.compile(rb"\\u[dD][bB][fF][efEF]")

_decode = msgspec.json.Decoder().decode
decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_items = msgspec.json.Decoder(list[msgspec.Raw]).decode
_encode = msgspec.json.Encoder().encode


def parse(body: bytes, *, stand_ins: bool = False) -> tuple[Json, bool]:
    """Decode a body. The flag is False if encoding it again could change it."""
    if len(body) > MAX_VALUES and count_values(body) > MAX_VALUES:
        raise Failure(413, EndReason.REQUEST_TOO_LARGE, f"The body has more than {MAX_VALUES:,} commas and brackets.")
    try:
        value, exact = _load_with_stand_ins(body) if stand_ins else _load(body)
    except RecursionError:
        raise _too_deep() from None
    except ValueError as error:
        raise Failure(400, EndReason.INVALID_REQUEST, f"The body is not valid JSON: {error}.") from None
    if not isinstance(value, dict):
        raise Failure(400, EndReason.INVALID_REQUEST, "The body must be a JSON object.")
    level: list[Any] = [value]
    for _ in range(MAX_DEPTH + 1):
        level = gc.get_referents(*level)  # the members of a whole level, in one call into C
        if not level:
            return value, exact
    raise _too_deep()


def count_values(data: bytes) -> int:
    """At least as many as the JSON values in it."""
    return sum(map(data.count, (b",", b"[", b"{")))


def _load(body: bytes) -> tuple[Any, bool]:
    try:
        return _decode(body), True
    except ValueError:  # msgspec also refuses some JSON that is valid, and that engines take
        return json.loads(body.decode("utf-8-sig"), parse_constant=_refuse_constant), False


def _load_with_stand_ins(body: bytes) -> tuple[Any, bool]:
    if uses_stand_ins(body):
        return _load(body)[0], False
    try:
        return _decode(body), True
    except ValueError:
        pass
    try:
        return _decode(_with_stand_ins(body)), True
    except ValueError:
        return _load(body)


def uses_stand_ins(body: bytes) -> bool:
    """True if it may have such a character, as UTF-8 or as an escape."""
    return _has_stand_in(body) or bool(_ESCAPED_STAND_IN.search(body))


def _has_stand_in(utf8: bytes) -> bool:
    return b"\xf4" in utf8 and bool(_STAND_IN.search(utf8))


def _with_stand_ins(body: bytes) -> bytes:
    def stand_in(found: re.Match[bytes]) -> bytes:
        before = body[max(found.start() - 64, 0) : found.start()]
        other = before.rstrip(b"\\")
        is_escape = other and (len(before) - len(other)) % 2 == 0
        return chr(int(found[0][2:], 16) + STAND_IN_OFFSET).encode() if is_escape else found[0]

    return _HALF.sub(stand_in, body, MAX_HALVES)


def encode(value: object) -> bytes:
    """Encode a body that holds text of a conversation."""
    data = _encode(value)
    if b"\xf4" not in data:
        return data
    return _STAND_IN.sub(lambda found: b"\\u%04x" % (ord(found[0].decode()) - STAND_IN_OFFSET), data)


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON value")


def _too_deep() -> Failure:
    return Failure(400, EndReason.INVALID_REQUEST, f"The body is nested more than {MAX_DEPTH} levels deep.")


def overlay(fields: Mapping[str, Any], changes: Mapping[str, Any]) -> Json:
    """Return a copy of `fields` with the changes applied. `msgspec.UNSET` removes a field."""
    merged = {**fields, **changes}
    for name, value in changes.items():
        if value is msgspec.UNSET:
            del merged[name]
    return merged


def splice(body: bytes, decoded: Json, changes: Mapping[str, Any]) -> bytes:
    """Set some top-level fields of a JSON object. Other values and untouched items of lists keep their bytes."""
    if not changes:
        return body
    is_literal = _has_stand_in(body)
    try:
        fields = decode_fields(body) if is_literal else _fields_of(body)
        changed = {name: _with_bytes(value, decoded.get(name), fields.get(name)) for name, value in changes.items()}
        return (_encode if is_literal else encode)(overlay(fields, changed))
    except ValueError:  # msgspec cannot read it. Such a body is never rewritten, but may get a salt
        return json.dumps(overlay(json.loads(body), changes)).encode()


def _fields_of(body: bytes) -> dict[str, msgspec.Raw]:
    try:
        return decode_fields(body)
    except ValueError:
        return decode_fields(_with_stand_ins(body))


def _with_bytes(value: Any, before: Any, raw: msgspec.Raw | None) -> Any:
    """If a list replaces a list, put the bytes that came in the place of each item that is still the same object."""
    if raw is None or type(value) is not list or type(before) is not list:
        return value
    sent = dict(zip(map(id, before), _decode_items(raw), strict=True))
    return list(map(sent.get, map(id, value), value))


async def joined(parts: list[bytes]) -> bytes:
    """Join bytes, in a thread if there are many."""
    return b"".join(parts) if sum(map(len, parts)) < THREAD_BYTES else await asyncio.to_thread(b"".join, parts)
