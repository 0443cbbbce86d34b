"""Reads values from JSON of any shape. A value of the wrong type gives an empty one or None, never an error."""

from typing import Any

import msgspec

from proxy.prompt.parts import Json


def as_object(value: Any) -> Json:
    return value if type(value) is dict else {}


def as_list(value: Any) -> list[Any]:
    return value if type(value) is list else []


def as_text(value: Any) -> str:
    return value if type(value) is str else ""


def as_count(value: Any) -> int | None:
    return value if type(value) is int and 0 <= value < 2**53 else None


def is_number(value: Any) -> bool:
    return type(value) in (int, float)


def is_objects(value: Any) -> bool:
    """Whether it is a list that holds nothing but objects."""
    return type(value) is list and set(map(type, value)) <= {dict}


def decode_object(data: bytes) -> Json | None:
    try:
        value = msgspec.json.decode(data)
    except (ValueError, RecursionError):
        return None
    return value if type(value) is dict else None
