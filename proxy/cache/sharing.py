"""Reads from an engine's response headers whether its answer may go to another request with the same key."""

from collections.abc import Iterable

from proxy.cache.callers import is_neutral

# An answer may vary by these, though they are not in the key: they never reach the engine, or belong to a preflight.
HARMLESS_HEADERS = ("accept-encoding", "access-control-request-")
FORBIDDING_DIRECTIVES = frozenset(("no-store", "private"))  # not `no-cache`, which nearly every stream has


def may_share(headers: Iterable[tuple[str, str]]) -> bool:
    for name, value in headers:
        if name == "cache-control" and not FORBIDDING_DIRECTIVES.isdisjoint(_names(value)):
            return False
        if name == "vary" and not all(map(_is_covered, _names(value))):
            return False
    return True


def _is_covered(name: str) -> bool:
    return name.startswith(HARMLESS_HEADERS) or not (name == "*" or is_neutral(name))


def _names(value: str) -> list[str]:
    return [name for member in value.lower().split(",") if (name := member.partition("=")[0].strip())]
