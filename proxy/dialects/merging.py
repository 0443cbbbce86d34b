"""Merges the deltas of a stream into the fields of a JSON answer."""

from typing import Any

from proxy.prompt.parts import Json

EMPTY: tuple[Any, ...] = (None, "", [], {})


class NotMergeable(Exception):
    """The stream cannot be merged into a JSON answer that is certain to be equivalent."""


class Fragments(list[str]):
    """The fragments of a string, which `finished` joins."""


def strict_object(value: Any) -> Json:
    if type(value) is not dict:
        raise NotMergeable
    return value


def append_text(owner: Json, name: str, fragment: Any) -> None:
    held = owner.setdefault(name, None)
    if fragment is None:
        return
    if type(fragment) is not str:
        raise NotMergeable
    if type(held) is Fragments:
        held.append(fragment)
    elif held is None or type(held) is str:
        owner[name] = Fragments((held or "", fragment))
    else:
        raise NotMergeable


def set_constant(owner: Json, name: str, value: Any) -> None:
    """Sets a field that may be sent repeatedly with the same value. Raises `NotMergeable` if the value changes."""
    if owner.get(name) != value or name not in owner:
        set_once(owner, name, value)


def set_once(owner: Json, name: str, value: Any) -> None:
    """Sets an unknown field. Raises `NotMergeable` on a second non-empty value, which might replace or extend it."""
    held = owner.get(name)
    if held is None or (held in EMPTY and value is not None):
        owner[name] = value
    elif value not in EMPTY:
        raise NotMergeable


def finished(fields: Json) -> Json:
    return {name: "".join(value) if type(value) is Fragments else value for name, value in fields.items()}


def in_index_order(entries: dict[int, Json]) -> list[Json]:
    if entries.keys() != set(range(len(entries))):
        raise NotMergeable
    return [entries[index] for index in range(len(entries))]
