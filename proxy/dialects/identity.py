"""Normalizes a request, so that requests which must get the same answer have the same cache key."""

from typing import Any

from proxy.prompt.parts import Json

CANNOT_CHANGE_THE_ANSWER = frozenset(
    ("stream", "stream_options", "user", "safety_identifier", "metadata", "prompt_cache_key")
)


def identity(request: Json, messages_field: str | None = None) -> Json:
    """Returns the request with sorted keys, and without the fields that cannot change the answer.

    Only the top level and the messages are sorted. Deeper down, a template may print JSON as it was written.
    """
    normalized = {name: _plain(request[name]) for name in _in_order(request) if name not in CANNOT_CHANGE_THE_ANSWER}
    if messages_field and type(messages := normalized.get(messages_field)) is list:
        normalized[messages_field] = list(map(_message, messages))
    return normalized


def _message(message: Any) -> Any:
    if type(message) is not dict:
        return message
    if len(message) == 2 and "role" in message and "content" in message:  # the common case
        return {"content": message["content"], "role": message["role"]}
    return {name: message[name] for name in _in_order(message)}


def _in_order(fields: Json) -> list[str]:
    names = "".join(fields)
    # Ollama reads names without regard to case and the last one wins, so between `seed` and `Seed` order counts.
    if (names.isascii() and names.islower()) or len({name.casefold() for name in fields}) == len(fields):
        return sorted(fields)
    return list(fields)


def _plain(value: Any) -> Any:
    # From 2**53 on, a float stands for several integers.
    return int(value) if type(value) is float and value.is_integer() and abs(value) < 2**53 else value
