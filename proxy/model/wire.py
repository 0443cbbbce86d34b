"""JSON bodies as bytes: reading them within limits, and changing fields while the rest stays as it came."""

import asyncio
import gc
import json
from collections.abc import Mapping
from typing import Any, NoReturn

import msgspec

from proxy.model.errors import EndReason, Failure
from proxy.prompt.parts import Json

MAX_DEPTH = 200
MAX_VALUES = 4_000_000  # each costs some 70 bytes once decoded, however few it took to send
THREAD_BYTES = 2 << 20  # joining this much releases the GIL, and is worth a thread

_decode = msgspec.json.Decoder().decode
_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_items = msgspec.json.Decoder(list[msgspec.Raw]).decode
_encode = msgspec.json.Encoder().encode


def parse(body: bytes) -> tuple[Json, bool]:
    """Decode a body. The flag is False if encoding it again could change it, as with half a surrogate pair."""
    if len(body) > MAX_VALUES and count_values(body) > MAX_VALUES:
        raise Failure(413, EndReason.REQUEST_TOO_LARGE, f"The body has more than {MAX_VALUES:,} commas and brackets.")
    try:
        value, exact = _load(body)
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
    try:
        fields = _decode_fields(body)
        changed = {name: _with_bytes(value, decoded.get(name), fields.get(name)) for name, value in changes.items()}
        return _encode(overlay(fields, changed))
    except ValueError:  # msgspec cannot read it. Such a body is never rewritten, but may get a salt
        return json.dumps(overlay(json.loads(body), changes)).encode()


def _with_bytes(value: Any, before: Any, raw: msgspec.Raw | None) -> Any:
    """If a list replaces a list, put the bytes that came in the place of each item that is still the same object."""
    if raw is None or type(value) is not list or type(before) is not list:
        return value
    sent = dict(zip(map(id, before), _decode_items(raw), strict=True))
    return list(map(sent.get, map(id, value), value))


async def joined(parts: list[bytes]) -> bytes:
    """Join bytes, in a thread if there are many."""
    return b"".join(parts) if sum(map(len, parts)) < THREAD_BYTES else await asyncio.to_thread(b"".join, parts)
