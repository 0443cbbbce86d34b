"""`/v1/responses`.

A hit repeats the `metadata`, `user`, `safety_identifier` and `prompt_cache_key` of its own request.
"""

from typing import Any

import msgspec

from proxy.dialects import content, sse
from proxy.dialects.base import OpenAIStyle
from proxy.dialects.caps import fewest_tokens
from proxy.dialects.conversation import Conversation, has_only_client_tools, is_content, role_of, without
from proxy.dialects.errors import openai_error
from proxy.dialects.ids import HIT_MARK, new_mark
from proxy.dialects.responses.stream import CALLS, ResponseReader, events_of, is_replayable, usage_of
from proxy.dialects.sampling import reached_limit
from proxy.dialects.shapes import as_list, as_object, as_text, is_objects
from proxy.model.dialect import Changes, StreamReader
from proxy.model.errors import Failure
from proxy.model.outcome import Usage
from proxy.prompt.parts import Json, Tail, Turn

RESULTS = ("function_call_output", "custom_tool_call_output")
# `prompt` names a template that the engine holds, and with `request_id` a client of vLLM chooses the response's id.
NEED_STATE = ("previous_response_id", "conversation", "background", "store", "prompt", "request_id")
# A response repeats these, and they are not in the cache key.
ECHOED = ("metadata", "user", "safety_identifier", "prompt_cache_key")


class Responses(Conversation, OpenAIStyle):
    name = "responses"
    path = "/v1/responses"
    limit_field = "max_output_tokens"
    messages_field = "input"
    system_field = "instructions"
    echoed = ECHOED

    def _messages(self, request: Json) -> list[Json] | None:
        given = request.get("input")
        return [{"role": "user", "content": given}] if type(given) is str else super()._messages(request)

    def _as_sent(self, request: Json, messages: list[Json]) -> Any:
        return messages[0]["content"] if type(request["input"]) is str and len(messages) == 1 else messages

    def _system_message(self, role: str, text: str) -> Json:
        return {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}

    def _is_stored(self, request: Json) -> bool | None:
        if _continues(request) or request.get("store") or request.get("background"):
            return True
        return False if request.get("store") is False else None

    def _leading(self, request: Json, messages: list[Json]) -> int:
        return 0 if _continues(request) else super()._leading(request, messages)

    def _turn(self, message: Json) -> Turn:
        kind = as_text(message.get("type"))
        if "role" in message:
            return Turn(role_of(message), content.flattened(message.get("content")))
        if kind in CALLS:
            return Turn("assistant", content.call_text(message.get("name"), message.get(CALLS[kind][1])))
        if kind in RESULTS:
            return Turn("tool", content.flattened(message.get("output")))
        if kind == "reasoning" and (parts := as_list(message.get("content")) or as_list(message.get("summary"))):
            return Turn("assistant", "\n".join(as_text(as_object(part).get("text")) for part in parts))
        return Turn("tool" if kind.endswith("_output") else "assistant", content.stand_in(message))

    def _tail(self, request: Json, last: Json) -> Tail:
        # The engine would keep moved text in the history, where `instructions` are gone by the next turn.
        if self._is_stored(request):
            return Tail.CLOSED
        if last.get("role") == "user" and is_content(last.get("content")):
            return Tail.USER
        return Tail.TOOL if last.get("type") in RESULTS and is_content(last.get("output")) else Tail.CLOSED

    def _with_context(self, last: Json, context: str, tail: Tail) -> Json:
        if tail is Tail.USER:
            return {**last, "content": content.with_text_first(last["content"], context, "input_text")}
        return {**last, "output": content.with_text_last(last["output"], context, "input_text")}

    def answer_messages(self, answer: Json, *, reasoning: bool) -> list[Json]:
        items = [as_object(item) for item in as_list(answer.get("output"))]
        return [item for item in items if item and (reasoning or item.get("type") != "reasoning")]

    def call_results(self, messages: list[Json], text: str) -> list[Json]:
        calls = [item for item in messages if as_text(item.get("type")) in CALLS]
        return [{"type": f"{call['type']}_output", "call_id": call.get("call_id"), "output": text} for call in calls]

    def prefill_only(self, request: Json) -> Changes | None:
        if self.is_stateful(request) or not has_only_client_tools(request):
            return None
        limits = fewest_tokens(request, "max_output_tokens")
        return {**without(request, "stream_options"), **limits, "stream": False, "store": False}

    def is_stateful(self, request: Json) -> bool:
        return any(map(request.get, (*NEED_STATE, "kv_transfer_params"))) or bool(self.state_ids(request))

    def state_ids(self, request: Json) -> list[str]:
        conversation = request.get("conversation")
        ids = [
            HIT_MARK.sub("", as_text(request.get("previous_response_id"))),
            as_text(as_object(conversation).get("id", conversation)),
            as_text(request.get("request_id")),  # it would replace the stored response of that id
        ]
        ids += [as_text(item["id"]) for item in as_list(request.get("input")) if _is_reference(item)]
        return list(filter(None, ids))

    def restore_ids(self, request: Json) -> Changes:
        original, marked = HIT_MARK.subn("", as_text(request.get("previous_response_id")))
        return {"previous_response_id": original} if marked else {}

    def response_id(self, answer: Json) -> str | None:
        return as_text(answer.get("id")) or None

    def reader(self, *, assemble: bool) -> StreamReader:
        return ResponseReader(assemble=assemble)

    def usage(self, answer: Json) -> Usage:
        return usage_of(answer)

    def is_storable(self, request: Json, answer: Json) -> bool:
        status, reason = answer.get("status"), as_object(answer.get("incomplete_details")).get("reason")
        cut_as_asked = reason == "max_output_tokens" and reached_limit(request, usage_of(answer).output, reason)
        return (
            (status == "completed" or (status == "incomplete" and cut_as_asked))
            and not answer.get("error")
            and type(answer.get("id")) is str
            and is_objects(answer.get("output"))
            and all(map(is_replayable, answer["output"]))
            and any(map(_is_output, answer["output"]))
        )

    def replay_json(self, request: Json, answer: bytes) -> bytes:
        return msgspec.json.encode(_as_hit(request, answer))

    def replay_stream(self, request: Json, answer: bytes) -> list[bytes]:
        events = events_of(_as_hit(request, answer))
        return [sse.named({**event, "sequence_number": number}) for number, event in enumerate(events)]

    def error_event(self, failure: Failure) -> bytes:
        # The API defines the flat fields, and OpenAI's SDK raises only on the nested ones.
        nested = openai_error(failure)
        return sse.named({**nested["error"], "type": "error", **nested})


def _continues(request: Json) -> bool:
    return bool(request.get("previous_response_id") or request.get("conversation"))


def _is_reference(item: Any) -> bool:
    return type(item) is dict and "id" in item and "role" not in item and item.get("type") in (None, "item_reference")


def _is_output(item: Json) -> bool:
    """Whether a replayable item is a tool call or a message with text."""
    if item["type"] != "message":
        return item["type"] in CALLS
    return any(as_text(part.get("text") or part.get("refusal")).strip() for part in item.get("content") or ())


def _as_hit(request: Json, answer: bytes) -> Json:
    response: Json = msgspec.json.decode(answer)
    response["id"] += new_mark()
    for name in ECHOED:
        if name in response and (response[name] or request.get(name)):
            response[name] = request.get(name, {} if name == "metadata" else None)
    return response
