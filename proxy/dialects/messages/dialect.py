"""Anthropic's `/v1/messages`."""

from typing import Any

import msgspec

from proxy.dialects import content, sse
from proxy.dialects.base import OpenAIStyle, WithoutIds
from proxy.dialects.caps import fewest_tokens
from proxy.dialects.conversation import Conversation, has_only_client_tools, is_content, role_of
from proxy.dialects.errors import anthropic_error
from proxy.dialects.ids import with_own_id
from proxy.dialects.messages.stream import MessageReader, events_of, is_replayable, usage_of
from proxy.dialects.sampling import reached_limit
from proxy.dialects.shapes import as_list, as_object, as_text, is_objects
from proxy.model.dialect import Changes, StreamReader
from proxy.model.errors import Failure
from proxy.model.outcome import Usage
from proxy.prompt.parts import Json, Tail, Turn

NATURAL_ENDS = ("end_turn", "stop_sequence", "tool_use")


class Messages(Conversation, OpenAIStyle, WithoutIds):
    name = "messages"
    path = "/v1/messages"
    system_field = "system"
    takes_system_messages = False

    def _turn(self, message: Json) -> Turn:
        role, blocks = role_of(message), message.get("content")
        if type(blocks) is not list:
            return Turn(role, content.flattened(blocks))
        return Turn("tool" if _after_results(blocks) else role, "\n".join(map(_block_text, blocks)))

    def _tail(self, request: Json, last: Json) -> Tail:
        if last.get("role") != "user" or not is_content(last.get("content")):
            return Tail.CLOSED
        # A signature may cover all that came before it, and the client sends that back without the moved text.
        thinks = as_object(request.get("thinking")).get("type", "disabled") != "disabled"
        if thinks or self._is_signed(request["messages"]):
            return Tail.CLOSED
        blocks = as_list(last["content"])
        after = _after_results(blocks)
        if not after or any(map(content.is_text, blocks[after:])):
            return Tail.USER
        return Tail.TOOL if is_content(blocks[after - 1].get("content") or "") else Tail.CLOSED

    def _is_signed(self, messages: list[Json]) -> bool:
        firsts = (as_object(blocks[0]) for m in messages if type(blocks := m.get("content")) is list and blocks)
        return any(block.get("signature") or block.get("type") == "redacted_thinking" for block in firsts)

    def _with_context(self, last: Json, context: str, tail: Tail) -> Json:
        blocks = last["content"]
        after = _after_results(as_list(blocks))
        if tail is Tail.USER:  # the results stay first
            return {**last, "content": blocks[:after] + content.with_text_first(blocks[after:], context, "text")}
        # Inside the result: engines would make a text block after it into one more user message.
        result = blocks[after - 1]
        result = {**result, "content": content.with_text_last(result.get("content") or "", context, "text")}
        return {**last, "content": [*blocks[: after - 1], result, *blocks[after:]]}

    def answer_messages(self, answer: Json, *, reasoning: bool) -> list[Json]:
        left_out = () if reasoning else ("thinking", "redacted_thinking")
        blocks = [block for block in as_list(answer.get("content")) if as_object(block).get("type") not in left_out]
        return [{"role": "assistant", "content": blocks}] if blocks else []

    def call_results(self, messages: list[Json], text: str) -> list[Json]:
        blocks = [as_object(block) for message in messages for block in as_list(message.get("content"))]
        calls = [block.get("id") for block in blocks if block.get("type") == "tool_use"]
        results = [{"type": "tool_result", "tool_use_id": call, "content": text} for call in calls]
        return [{"role": "user", "content": results}] if results else []

    def prefill_only(self, request: Json) -> Changes | None:
        is_harmless = not self.is_stateful(request) and has_only_client_tools(request)
        return {**fewest_tokens(request, "max_tokens"), "stream": False} if is_harmless else None

    def is_stateful(self, request: Json) -> bool:
        return bool(request.get("container") or request.get("mcp_servers") or request.get("kv_transfer_params"))

    def reader(self, *, assemble: bool) -> StreamReader:
        return MessageReader(assemble=assemble)

    def usage(self, answer: Json) -> Usage:
        return usage_of(as_object(answer.get("usage")))

    def is_storable(self, request: Json, answer: Json) -> bool:
        reason = answer.get("stop_reason")
        cut_as_asked = reason == "max_tokens" and reached_limit(request, self.usage(answer).output, "max_tokens")
        return (
            (reason in NATURAL_ENDS or cut_as_asked)
            and not (answer.get("error") or answer.get("container"))
            and is_objects(answer.get("content"))
            and all(map(is_replayable, answer["content"]))
            and any(block["type"] == "tool_use" or as_text(block.get("text")).strip() for block in answer["content"])
        )

    def replay_stream(self, request: Json, answer: bytes) -> list[bytes]:
        return [sse.named(event) for event in events_of(msgspec.json.decode(with_own_id(answer)))]

    def error_body(self, failure: Failure) -> bytes:
        return msgspec.json.encode(anthropic_error(failure))

    def error_event(self, failure: Failure) -> bytes:
        return sse.named(anthropic_error(failure))


def _after_results(blocks: list[Any]) -> int:
    """The position after the last tool result. 0 if there is none."""
    for at in range(len(blocks), 0, -1):
        if as_object(blocks[at - 1]).get("type") == "tool_result":
            return at
    return 0


def _block_text(block: Any) -> str:
    kind = as_object(block).get("type")
    if kind in ("text", "thinking"):
        return as_text(block.get(kind))
    if kind == "tool_use":
        return content.call_text(block.get("name"), block.get("input"))
    if kind == "tool_result":
        return content.flattened(block.get("content"))
    return content.stand_in(block)
