"""Reads a stream of chat or text completion chunks, and merges it into the equivalent JSON answer."""

from collections.abc import Callable
from typing import Any

from proxy.dialects import sse
from proxy.dialects.choices import usage_of
from proxy.dialects.merging import (
    Fragments,
    NotMergeable,
    append_text,
    finished,
    in_index_order,
    set_constant,
    set_once,
    strict_object,
)
from proxy.dialects.shapes import as_list, as_object, decode_object
from proxy.model.dialect import EventKind
from proxy.model.outcome import Usage
from proxy.prompt.parts import Json

TEXT_FIELDS = frozenset(("content", "reasoning", "reasoning_content", "refusal"))
GENERATED_FIELDS = (*sorted(TEXT_FIELDS), "tool_calls", "function_call", "audio")
# Fields that are merged separately, or that describe the stream and not the answer.
NOT_MERGED = frozenset(("choices", "object", "usage", "timings", "obfuscation", "prompt_progress"))


class ChunkReader:
    response_id = None

    def __init__(self, answer_object: str, *, assemble: bool) -> None:
        self._merged = MergedChunks(answer_object) if assemble else None
        self._counts: Json = {}
        self._ended: dict[int, bool] = {}
        self._done = False
        self._failed = False

    @property
    def usage(self) -> Usage:
        return usage_of(self._counts)

    @property
    def concluded(self) -> bool:
        return self._done or self._failed or (bool(self._ended) and all(self._ended.values()))

    def feed(self, event: bytes) -> EventKind:
        name, data = sse.parse(event)
        if self._done or not (name or data):
            return EventKind.OTHER
        if data == b"[DONE]":
            self._done = True
            return EventKind.LAST
        chunk = decode_object(data)
        if name == b"error" or (chunk and (chunk.get("error") or chunk.get("object") == "error")):
            self._failed = True
            self._merged = None
            return EventKind.ERROR
        if chunk is None or name not in (b"", b"message"):
            self._merged = None
            return EventKind.OTHER
        if self._merged:
            try:
                self._merged.add(chunk)
            except NotMergeable:
                self._merged = None
        return self._follow(chunk)

    def _follow(self, chunk: Json) -> EventKind:
        usage = as_object(chunk.get("usage"))
        if usage and any(usage.values()):  # Ollama puts zeros on every chunk of a text completion
            self._counts["usage"] = usage
        if "timings" in chunk:
            self._counts["timings"] = chunk["timings"]
        choices = as_list(chunk.get("choices"))
        kind = EventKind.USAGE if usage and not choices else EventKind.OTHER
        for choice in map(as_object, choices):
            index = choice.get("index")
            if type(index) is int and not self._ended.get(index):
                self._ended[index] = bool(choice.get("finish_reason"))
            if choice.get("text") or any(map(as_object(choice.get("delta")).get, GENERATED_FIELDS)):
                kind = EventKind.TOKEN
        return kind

    def answer(self) -> Json | None:
        if not (self._merged and self._done and self._ended and all(self._ended.values())):
            return None
        try:
            return self._merged.whole() | self._counts
        except NotMergeable:
            return None


class MergedChunks:
    def __init__(self, answer_object: str) -> None:
        self._fields: Json = {"object": answer_object}
        self._choices: dict[int, Json] = {}

    def add(self, chunk: Json) -> None:
        fields = self._fields
        for name, value in chunk.items():
            if name in NOT_MERGED or (name in fields and fields[name] == value):
                continue
            if name in ("id", "created"):  # some engines give each chunk a new one
                fields[name] = fields.get(name) or value
            else:
                set_constant(fields, name, value)
        _add_indexed(self._choices, chunk.get("choices"), _add_choice)

    def whole(self) -> Json:
        choices = [finished(choice) for choice in in_index_order(self._choices)]
        for choice in choices:
            if "message" in choice:
                message = choice["message"] = {"role": "assistant", "content": None, **finished(choice["message"])}
                message["role"] = message["role"] or "assistant"
                if message.get("function_call"):
                    message["function_call"] = finished(message["function_call"])
                if "tool_calls" in message:
                    message["tool_calls"] = [_whole_call(call) for call in in_index_order(message["tool_calls"])]
        return {**self._fields, "choices": choices}


def _add_indexed(merged: dict[int, Json], pieces: Any, add: Callable[[Json, Json], None]) -> None:
    if pieces is None:
        return
    if type(pieces) is not list:
        raise NotMergeable
    for piece in pieces:
        if type(piece) is not dict or type(piece.get("index")) is not int:
            raise NotMergeable
        add(merged.setdefault(piece["index"], {}), piece)


def _add_choice(choice: Json, piece: Json) -> None:
    for name, value in piece.items():
        if name == "delta":
            _add_delta(choice.setdefault("message", {}), {} if value is None else strict_object(value))
        elif name == "message":
            raise NotMergeable
        elif value is None or name == "index":
            choice.setdefault(name, value)
        elif name == "text":
            append_text(choice, name, value)
        elif name == "token_ids":
            _extend(choice, name, value)
        elif name == "logprobs":
            logprobs = choice[name] = choice.get(name) or {}
            for column, entries in strict_object(value).items():
                _extend(logprobs, column, entries)
        elif type(value) is list:
            set_once(choice, name, value)
        else:
            set_constant(choice, name, value)


def _add_delta(message: Json, delta: Json) -> None:
    for name, value in delta.items():
        if name in TEXT_FIELDS:
            append_text(message, name, value)
        elif name == "role":
            set_constant(message, name, value)
        elif name == "tool_calls":
            if value:
                _add_indexed(message.setdefault(name, {}), value, _add_call)
        elif name == "function_call":
            _add_function(message, name, value)
        else:
            set_once(message, name, value)


def _add_call(call: Json, piece: Json) -> None:
    for name, value in piece.items():
        if name == "function":
            _add_function(call, name, value)
        elif name in ("id", "type"):
            set_constant(call, name, value)
        elif name != "index":
            set_once(call, name, value)


def _add_function(owner: Json, field: str, piece: Any) -> None:
    if piece is None:
        return
    function = owner.setdefault(field, {"arguments": Fragments()})
    for name, value in strict_object(piece).items():
        if name == "arguments":
            append_text(function, name, value)
        elif name == "name":
            set_constant(function, name, value)
        else:
            set_once(function, name, value)


def _whole_call(call: Json) -> Json:
    return {**call, "function": finished(call["function"])} if "function" in call else call


def _extend(owner: Json, name: str, entries: Any) -> None:
    if entries is not None and type(entries) is not list:
        raise NotMergeable
    if owner.get(name) is None:
        owner[name] = entries
    elif entries:
        owner[name] += entries
