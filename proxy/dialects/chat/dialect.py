"""`/v1/chat/completions`."""

from collections.abc import Iterator

import msgspec

from proxy.dialects import content
from proxy.dialects.caps import fewest_tokens
from proxy.dialects.choices import Choices
from proxy.dialects.chunks import TEXT_FIELDS, ChunkReader
from proxy.dialects.conversation import (
    TAILS,
    Conversation,
    has_only_client_tools,
    is_content,
    role_of,
    sent_back,
    without,
)
from proxy.dialects.shapes import as_list, as_object, as_text, is_objects
from proxy.model.dialect import Changes, StreamReader
from proxy.prompt.parts import Json, Tail, Turn

REASONING_FIELDS = ("reasoning", "reasoning_content")
# With one of these the engine searches the web, or reads something other than the messages and a new turn.
NOT_FOR_PREFILL = ("web_search_options", "input_ids", "kv_transfer_params", "continue_final_message")
OUTPUT_FIELDS = ("stream_options", "n", "best_of", "min_tokens", "logprobs", "top_logprobs", "prompt_logprobs")


class Chat(Conversation, Choices):
    name = "chat"
    path = "/v1/chat/completions"
    chunk_object = "chat.completion.chunk"

    def _turn(self, message: Json) -> Turn:
        role, text = message.get("role"), message.get("content")
        if type(text) is str and len(message) == 2 and role in ("user", "assistant"):  # nearly every one
            return Turn(role, text)
        role, text = role_of(message), content.flattened(text)
        if role != "assistant":
            return Turn(role, text)
        functions = [as_object(call).get("function", call) for call in as_list(message.get("tool_calls"))]
        calls = [as_object(function) for function in (*functions, message.get("function_call")) if function]
        texts = [as_text(message.get("reasoning") or message.get("reasoning_content")), text]
        texts += [content.call_text(call.get("name"), call.get("arguments", call)) for call in calls]
        return Turn(role, "\n".join(filter(None, texts)))

    def _tail(self, request: Json, last: Json) -> Tail:
        if request.get("continue_final_message") or not is_content(last.get("content")):
            return Tail.CLOSED
        return TAILS.get(role_of(last), Tail.CLOSED)

    def answer_messages(self, answer: Json, *, reasoning: bool) -> list[Json]:
        choices = as_list(answer.get("choices"))
        message = as_object(as_object(choices[0]).get("message")) if len(choices) == 1 else {}
        return sent_back(message, REASONING_FIELDS if reasoning else ())

    def call_results(self, messages: list[Json], text: str) -> list[Json]:
        calls = [as_object(call) for message in messages for call in as_list(message.get("tool_calls"))]
        return [{"role": "tool", "tool_call_id": call.get("id"), "content": text} for call in calls]

    def prefill_only(self, request: Json) -> Changes | None:
        if self.is_stateful(request) or any(request.get(name) not in (None, False) for name in NOT_FOR_PREFILL):
            return None
        limits = fewest_tokens(request, "max_tokens")
        changes = {**without(request, *OUTPUT_FIELDS, "request_id", "rid"), **limits, "stream": False}
        return changes if has_only_client_tools(request) else None

    def reader(self, *, assemble: bool) -> StreamReader:
        return ChunkReader("chat.completion", assemble=assemble)

    def _is_replayable(self, choice: Json) -> bool:
        message = choice.get("message")
        return (
            type(message) is dict
            and not message.get("audio")  # it has an id that expires in the engine
            and not message.get("annotations")  # they cite a web search, whose results do not keep
            and all(isinstance(message.get(name), str | None) for name in TEXT_FIELDS)
            and is_objects(message.get("tool_calls") or [])
        )

    def _has_output(self, choice: Json) -> bool:
        message = choice["message"]
        text = message.get("content") or message.get("refusal") or ""
        return bool(text.strip() or message.get("tool_calls") or message.get("function_call"))

    def _chunks_of(self, choice: dict[str, msgspec.Raw]) -> Iterator[Json]:
        message = msgspec.json.decode(choice.pop("message"))
        said = {name: value for name, value in message.items() if value is not None}
        base = {"index": choice["index"], "finish_reason": None}
        opening = {"role": said.pop("role", "assistant"), "content": "" if "content" in said else None}
        reasoning = {name: said.pop(name) for name in REASONING_FIELDS if name in said}
        calls = said.pop("tool_calls", None) or ()
        # These go with the text. On the first chunk, OpenAI's SDK would count logprobs twice.
        per_token: Json = {name: choice.pop(name) for name in ("logprobs", "token_ids") if name in choice}

        yield {**base, "delta": opening}
        if reasoning:
            yield {**base, "delta": reasoning}
        if said or per_token:
            yield {**base, "delta": said, **per_token}
        for index, call in enumerate(calls):
            yield {**base, "delta": {"tool_calls": [{**call, "index": index}]}}
        yield {**choice, "delta": {}}
