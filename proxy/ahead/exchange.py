"""A request with its answer, and the forms in which that answer may come back."""

from collections.abc import Sequence
from itertools import compress, count
from operator import is_not
from typing import Any, NamedTuple

from msgspec import Struct

from proxy.cache.policy import CACHE_CONTROL
from proxy.conversations.linking import Link
from proxy.dialects.conversation import Conversation, KnownTurns
from proxy.dialects.shapes import as_object
from proxy.model.dialect import Dialect
from proxy.model.outcome import Usage
from proxy.model.request import ParsedRequest
from proxy.prompt.parts import Json, Prompt, Scope, Turn

MAX_BODY = 2 << 20
REASONING_FIELDS = ("reasoning", "reasoning_content", "thinking")
REASONING_TYPES = ("reasoning", "thinking", "redacted_thinking")  # of an item, or of a block in a message


class Answer(NamedTuple):
    """An answer as messages of the API, and as their turns."""

    messages: list[Json]
    turns: Sequence[Turn]


class Exchange(Struct, frozen=True):
    scope: Scope
    dialect: Dialect
    request: Json
    prompt: Prompt
    """As the client sent it."""
    forwarded_request: Json
    forwarded: Prompt
    """As the engine read it."""
    link: Link[Any]
    answers: dict[str, Answer]
    """The result of `answer_forms`."""
    usage: Usage = Usage()
    client: str = ""
    """Its `User-Agent`."""
    size: int = 0
    """Of its body, in bytes."""

    def prompt_of(self, request: Json) -> Prompt | None:
        """Of a request that was made from this one. The turns that both start with are not read again."""
        dialect = self.dialect
        if not isinstance(dialect, Conversation):
            return dialect.prompt(request)
        sent, other = dialect.history(self.request), dialect.history(request)
        shared = next(compress(count(), map(is_not, sent, other)), min(len(sent), len(other)))
        leading = len(request.get(dialect.messages_field) or ()) - len(other)
        return dialect.prompt(request, KnownTurns(self.prompt, leading, shared, self.request.get("tools")))

    @property
    def has_reasoning(self) -> bool:
        return self.answers["whole"].turns != self.answers["plain"].turns

    @property
    def calls_tools(self) -> bool:
        """Whether results follow the answer, and not a message of the user."""
        return bool(self.dialect.call_results(self.answers["plain"].messages, ""))


def is_harmless(parsed: ParsedRequest) -> bool:
    """Whether the request may be held in memory, and a call like it would have no effects."""
    if parsed.dialect is None or "no-store" in parsed.head.headers.get(CACHE_CONTROL, "").lower():
        return False
    return len(parsed.body.raw) <= MAX_BODY and parsed.dialect.prefill_only(parsed.body.fields) is not None


def answer_forms(dialect: Dialect, request: Json, answer: Json) -> dict[str, Answer]:
    """Each form by its name, the most usual first. Empty if the answer cannot join a history."""
    whole, plain = (dialect.answer_messages(answer, reasoning=reasoning) for reasoning in (True, False))
    return forms_of_messages(dialect, request, whole, plain)


def forms_of_messages(dialect: Dialect, request: Json, whole: list[Json], plain: list[Json]) -> dict[str, Answer]:
    """The same, given the answer's messages with and without their fields for reasoning."""
    forms, plain = {}, [_edited(message, thought=True) for message in plain]
    for name, messages in (("plain", plain), ("whole", whole), ("stripped", list(map(_edited, plain)))):
        prompt = dialect.prompt({**request, **dialect.with_history(request, messages)}) if messages else None
        if prompt is None or not prompt.turns:
            return {}
        forms[name] = Answer(messages, prompt.turns)
    return forms


def without_reasoning(messages: list[Json]) -> list[Json]:
    """A history of any API as a client sends it that drops the assistant's reasoning."""
    kept = [message for message in messages if message.get("type") not in REASONING_TYPES]
    return [_without_reasoning(message) if message.get("role") == "assistant" else message for message in kept]


def _without_reasoning(message: Json) -> Json:
    text = message.get("content")
    if message.keys().isdisjoint(REASONING_FIELDS) and (text is None or (type(text) is str and "</think>" not in text)):
        return message
    message = {name: value for name, value in message.items() if name not in REASONING_FIELDS}
    if isinstance(blocks := message.get("content"), list):
        message["content"] = [block for block in blocks if as_object(block).get("type") not in REASONING_TYPES]
    return _edited(message, thought=True)


def _edited(message: Json, *, thought: bool = False) -> Json:
    """The message without the reasoning in its text, or else without the whitespace around that."""
    text = message.get("content")
    if not isinstance(text, str):
        return message
    return {**message, "content": _without_thought(text) if thought else text.strip()}


def _without_thought(text: str) -> str:
    _, end, rest = text.partition("</think>")
    return rest.lstrip() if end else text
