"""An answer in terms that belong to no API, and how two answers differ."""

import json
from difflib import SequenceMatcher
from typing import Any

from msgspec import Struct

from proxy.dialects.shapes import as_list, as_object, as_text
from proxy.model.dialect import Dialect
from proxy.prompt.parts import Json

MAX_COMPARED_WORDS = 500
CALL_TYPES = ("function_call", "tool_use")


class ToolCall(Struct, frozen=True):
    name: str
    arguments: str
    """In one spelling, if they are JSON."""


class ModelAnswer(Struct, frozen=True):
    text: str
    """Without reasoning."""
    calls: tuple[ToolCall, ...] = ()
    cut: bool = False
    """True if it reached the limit on tokens."""

    def shown(self) -> str:
        return "\n".join(filter(None, [self.text, *(f"{call.name}({call.arguments})" for call in self.calls)]))


def read_answer(dialect: Dialect, body: Json, *, cut: bool) -> ModelAnswer:
    texts, calls = [as_text(body.get("response"))], []  # Ollama's /api/generate has no messages
    for message in dialect.answer_messages(body, reasoning=False):
        content = message.get("content")
        parts = [as_object(part) for part in as_list(content)]
        texts += [as_text(content), *(as_text(part.get("text")) for part in parts)]
        calls += [as_object(as_object(call).get("function")) for call in as_list(message.get("tool_calls"))]
        calls += [item for item in (message, *parts) if item.get("type") in CALL_TYPES]
    # An engine without a reasoning parser leaves the reasoning in the text.
    text = "".join(texts).rpartition("</think>")[2].partition("<think>")[0].strip()
    return ModelAnswer(text, tuple(map(_call, calls)), cut)


def differs(one: ModelAnswer, other: ModelAnswer) -> bool:
    """Whitespace does not count, nor does the order of keys in JSON."""
    return _normal(one.text) != _normal(other.text) or one.calls != other.calls


def has_json(answer: ModelAnswer) -> bool:
    return bool(answer.calls) or _decoded(answer.text) is not None


def breaks_json(before: ModelAnswer, after: ModelAnswer) -> bool:
    """True if a text or a call's arguments were JSON, and now are not. An answer that was cut off proves nothing."""
    in_text = _decoded(before.text) is not None and _decoded(after.text) is None and not after.calls
    return not after.cut and (in_text or _broken_calls(after) > _broken_calls(before))


def similarity(one: ModelAnswer, other: ModelAnswer) -> float:
    """The share of their words that they have in common, in order."""
    words, others = (answer.shown().split()[:MAX_COMPARED_WORDS] for answer in (one, other))
    return SequenceMatcher(None, words, others, autojunk=False).ratio()


def _broken_calls(answer: ModelAnswer) -> int:
    return sum(_decoded(call.arguments) is None for call in answer.calls)


def _call(function: Json) -> ToolCall:
    arguments = function.get("arguments", function.get("input")) or {}
    return ToolCall(
        as_text(function.get("name")), _normal(arguments if isinstance(arguments, str) else json.dumps(arguments))
    )


def _normal(text: str) -> str:
    value = _decoded(text)
    return " ".join(text.split()) if value is None else json.dumps(value, ensure_ascii=False, sort_keys=True)


def _decoded(text: str) -> Any:
    """An object or an array, and otherwise None."""
    try:
        return json.loads(text) if text.lstrip().startswith(("{", "[")) else None
    except (ValueError, RecursionError):
        return None
