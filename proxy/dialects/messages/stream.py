"""Merges the events of a `/v1/messages` stream into a message, and splits a message into events."""

from collections.abc import Iterator
from typing import Any

import msgspec

from proxy.dialects.events import EventReader
from proxy.dialects.merging import NotMergeable, append_text, finished, in_index_order, strict_object
from proxy.dialects.shapes import as_count, as_list, as_object, decode_object
from proxy.model.dialect import EventKind
from proxy.model.outcome import Usage
from proxy.prompt.parts import Json

# For each type of delta that carries text: the type of its block, and its field.
FRAGMENTS = {
    "text_delta": ("text", "text"),
    "thinking_delta": ("thinking", "thinking"),
    "input_json_delta": ("tool_use", "partial_json"),
}
KNOWN_AT_THE_END = ("stop_reason", "stop_sequence", "stop_details")


def usage_of(usage: Json) -> Usage:
    """Reads the token counts. `input_tokens` leaves out cache reads and writes, so they are added to the prompt's."""
    fresh, cached = as_count(usage.get("input_tokens")), as_count(usage.get("cache_read_input_tokens"))
    written = as_count(usage.get("cache_creation_input_tokens"))
    prompt = None if fresh is None else fresh + (cached or 0) + (written or 0)
    return Usage(prompt, cached, as_count(usage.get("output_tokens")))


class MessageReader(EventReader):
    def __init__(self, *, assemble: bool) -> None:
        super().__init__(assemble=assemble)
        self._usage: Json = {}
        self._message: Json = {}
        self._blocks: dict[int, Json] = {}

    @property
    def usage(self) -> Usage:
        return usage_of(self._usage)

    def _follow(self, kind: str, event: Json) -> EventKind:
        if kind == "content_block_delta":
            delta = as_object(event.get("delta"))
            if delta.get("text") or delta.get("thinking") or delta.get("partial_json"):
                return EventKind.TOKEN
        elif kind == "content_block_start":
            block = as_object(event.get("content_block"))
            if block.get("name") or block.get("text") or block.get("thinking"):
                return EventKind.TOKEN
        elif kind == "message_start":
            self._usage = dict(as_object(as_object(event.get("message")).get("usage")))
        elif kind == "message_delta":  # its counts are totals; a count that it omits keeps its value
            self._usage |= {name: count for name, count in as_object(event.get("usage")).items() if count is not None}
        elif kind == "message_stop":
            return EventKind.LAST
        return EventKind.OTHER

    def _merge(self, kind: str, event: Json) -> None:
        index = as_count(event.get("index"))
        if kind == "message_start" and not self._message:
            self._message = strict_object(event.get("message"))
            if self._message.get("content"):
                raise NotMergeable
        elif not self._message:
            raise NotMergeable
        elif kind == "content_block_delta" and index in self._blocks:
            _add_delta(self._blocks[index], strict_object(event.get("delta")))
        elif kind == "content_block_start" and index is not None and index not in self._blocks:
            self._blocks[index] = strict_object(event.get("content_block"))
        elif kind == "message_delta":
            self._message |= strict_object(event.get("delta"))
            self._message |= {name: event[name] for name in event if name not in ("type", "delta", "usage")}
        elif kind not in ("content_block_stop", "message_stop"):
            raise NotMergeable

    def _whole(self) -> Json:
        if not self._message.get("stop_reason"):
            raise NotMergeable
        blocks = [finished(block) for block in in_index_order(self._blocks)]
        for block in blocks:
            if arguments := block.pop("partial_json", None):
                block["input"] = strict_object(decode_object(str(arguments).encode()))
        return {**self._message, "content": blocks} | ({"usage": self._usage} if self._usage else {})


def _add_delta(block: Json, delta: Json) -> None:
    kind = str(delta.get("type"))
    if sum(value is not None for value in delta.values()) > 2:
        raise NotMergeable  # an unknown field, which has no place in the block
    if kind in FRAGMENTS and block.get("type") == FRAGMENTS[kind][0]:
        field = FRAGMENTS[kind][1]
        append_text(block, field, delta.get(field))
    elif kind == "signature_delta":
        block["signature"] = delta.get("signature")
    elif kind == "citations_delta":
        block["citations"] = [*as_list(block.get("citations")), delta.get("citation")]
    else:
        raise NotMergeable


def is_replayable(block: Json) -> bool:
    """True if this block may be replayed from the cache. Results of tools that run in the engine go stale."""
    kind = block.get("type")
    if kind in ("text", "thinking"):
        return type(block.get(kind)) is str
    return kind == "redacted_thinking" or (kind == "tool_use" and type(block.get("input")) is dict)


def events_of(message: Json) -> Iterator[Json]:
    ending = {name: message[name] for name in KNOWN_AT_THE_END if name in message}
    opening = {**message, "content": [], **dict.fromkeys(ending)}
    counts: Json = {}
    if usage := as_object(message.get("usage")):
        opening["usage"] = {**usage, "output_tokens": 0}
        counts["usage"] = usage
    yield {"type": "message_start", "message": opening}
    for index, block in enumerate(message["content"]):
        start, deltas = _taken_apart(block)
        yield {"type": "content_block_start", "index": index, "content_block": start}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": ending, **counts}
    yield {"type": "message_stop"}


def _taken_apart(block: Json) -> tuple[Json, list[Any]]:
    """Returns the block for its start event, and the deltas that complete it."""
    kind = block["type"]
    if kind == "tool_use":
        arguments = msgspec.json.encode(block["input"]).decode()
        return {**block, "input": {}}, [{"type": "input_json_delta", "partial_json": arguments}]
    if kind == "redacted_thinking":
        return block, []
    start, deltas = {**block, kind: ""}, [{"type": f"{kind}_delta", kind: block[kind]}]
    if block.get("signature"):
        start["signature"] = ""
        deltas.append({"type": "signature_delta", "signature": block["signature"]})
    if citations := as_list(block.get("citations")):
        start["citations"] = []
        deltas += [{"type": "citations_delta", "citation": citation} for citation in citations]
    return start, deltas
