"""Merges the events of a `/v1/responses` stream into a response, and splits a response into events."""

from collections.abc import Iterator
from typing import Any

from proxy.dialects.events import EventReader
from proxy.dialects.merging import NotMergeable, strict_object
from proxy.dialects.shapes import as_count, as_list, as_object, as_text, is_objects
from proxy.model.dialect import EventKind
from proxy.model.outcome import Usage
from proxy.prompt.parts import Json

# For each type of part or call: the stem of its events, and the field that its deltas add up to.
PARTS = {
    "output_text": ("response.output_text", "text"),
    "refusal": ("response.refusal", "refusal"),
    "reasoning_text": ("response.reasoning_text", "text"),
    "summary_text": ("response.reasoning_summary_text", "text"),
}
CALLS = {
    "function_call": ("response.function_call_arguments", "arguments"),
    "custom_tool_call": ("response.custom_tool_call_input", "input"),
}
# The lists of parts in an item, with the stem of the events around each part.
PART_LISTS = {"summary": "response.reasoning_summary_part", "content": "response.content_part"}
ENDINGS = ("response.completed", "response.incomplete")
# Events whose content the final response repeats.
REDUNDANT = frozenset(
    ("response.created", "response.queued", "response.in_progress", "response.output_text.annotation.added")
).union(
    (f"{stem}.{step}" for stem, _ in (PARTS | CALLS).values() for step in ("delta", "done")),
    (
        f"{stem}.{step}"
        for stem in (*PART_LISTS.values(), "response.reasoning_part", "response.output_item")
        for step in ("added", "done")
    ),
)


def usage_of(response: Json) -> Usage:
    usage = as_object(response.get("usage"))
    cached = as_object(usage.get("input_tokens_details")).get("cached_tokens")
    return Usage(as_count(usage.get("input_tokens")), as_count(cached), as_count(usage.get("output_tokens")))


def ending_of(response: Json) -> str:
    # vLLM, recognised by `output_messages`, ends with `completed` whatever the status, and its clients wait for that.
    is_cut = response.get("status") == "incomplete" and "output_messages" not in response
    return "response.incomplete" if is_cut else "response.completed"


class ResponseReader(EventReader):
    def __init__(self, *, assemble: bool) -> None:
        super().__init__(assemble=assemble)
        self.usage = Usage()
        self._items_done = 0
        self._saw_delta = False
        self._response: Json = {}

    def _follow(self, kind: str, event: Json) -> EventKind:
        if kind.endswith(".delta"):
            return EventKind.TOKEN if event.get("delta") else EventKind.OTHER
        if kind == "response.output_item.added" and as_object(event.get("item")).get("name"):
            return EventKind.TOKEN
        response = as_object(event.get("response"))
        self.response_id = as_text(response.get("id")) or self.response_id
        if kind in ENDINGS or kind == "response.failed":
            self.usage = usage_of(response)
            return EventKind.LAST if kind in ENDINGS else EventKind.ERROR
        return EventKind.OTHER

    def _merge(self, kind: str, event: Json) -> None:
        if kind in REDUNDANT:
            self._items_done += kind == "response.output_item.done"
            self._saw_delta = self._saw_delta or bool(event.get("delta"))
            return
        self._response = strict_object(event.get("response"))
        if kind != ending_of(self._response):
            raise NotMergeable

    def _whole(self) -> Json:
        # Some servers leave out of the last event what they have already sent.
        if len(as_list(self._response.get("output"))) < max(self._items_done, self._saw_delta):
            raise NotMergeable
        return self._response


def is_replayable(item: Json) -> bool:
    """True if this item may be replayed from the cache. Tools that run in the engine have effects, and go stale."""
    kind = as_text(item.get("type"))
    if kind in CALLS:
        return type(item.get(CALLS[kind][1])) is str
    lists = [item.get(name) or [] for name in PART_LISTS]
    return kind in ("message", "reasoning") and all(is_objects(parts) and all(map(_is_known, parts)) for parts in lists)


def _is_known(part: Json) -> bool:
    kind = as_text(part.get("type"))
    return kind in PARTS and type(part.get(PARTS[kind][1])) is str


def events_of(response: Json) -> Iterator[Json]:
    """Yields the events that stream this response, without sequence numbers."""
    unknown_yet: Json = {name: None for name in ("usage", "completed_at", "incomplete_details") if name in response}
    opening = {**response, "status": "in_progress", "output": [], **unknown_yet}
    yield {"type": "response.created", "response": opening}
    yield {"type": "response.in_progress", "response": opening}
    for index, item in enumerate(response["output"]):
        yield {"type": "response.output_item.added", "output_index": index, "item": _unfilled(item)}
        # llama.cpp gives a call no other id than its `call_id`.
        yield from _filling(item, {"item_id": item.get("id") or item.get("call_id"), "output_index": index})
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": ending_of(response), "response": response}


def _unfilled(item: Json) -> Json:
    blank: Json = {name: [] for name in PART_LISTS if item.get(name)}
    if item["type"] in CALLS:
        blank[CALLS[item["type"]][1]] = ""
    if item.get("status"):
        blank["status"] = "in_progress"
    return item | blank


def _filling(item: Json, place: Json) -> Iterator[Json]:
    if item["type"] in CALLS:
        stem, field = CALLS[item["type"]]
        yield {"type": f"{stem}.delta", **place, "delta": item[field]}
        yield {"type": f"{stem}.done", **place, "name": item.get("name"), field: item[field]}
        return
    for name, stem in PART_LISTS.items():
        for index, part in enumerate(item.get(name) or ()):
            yield from _part_events(part, stem, {**place, f"{name}_index": index})


def _part_events(part: Json, around: str, place: Json) -> Iterator[Json]:
    stem, field = PARTS[part["type"]]
    blank: dict[str, Any] = {name: [] for name in ("annotations", "logprobs") if part.get(name)}
    scores = {"logprobs": part.get("logprobs") or []} if part["type"] == "output_text" else {}
    yield {"type": f"{around}.added", **place, "part": {**part, **blank, field: ""}}
    yield {"type": f"{stem}.delta", **place, "delta": part[field], **scores}
    for index, note in enumerate(as_list(part.get("annotations"))):
        yield {"type": f"{stem}.annotation.added", **place, "annotation_index": index, "annotation": note}
    yield {"type": f"{stem}.done", **place, field: part[field], **scores}
    yield {"type": f"{around}.done", **place, "part": part}
