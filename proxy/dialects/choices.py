"""What chat and text completions share: an answer is a list of choices, and a stream is chunks of them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Raw

from proxy.dialects import sse
from proxy.dialects.base import OpenAIStyle, WithoutIds
from proxy.dialects.errors import openai_error
from proxy.dialects.ids import with_own_id
from proxy.dialects.sampling import is_greedy, is_seeded, reached_limit
from proxy.dialects.shapes import as_count, as_object, is_objects
from proxy.model.dialect import Changes
from proxy.model.errors import Failure
from proxy.model.outcome import Usage
from proxy.model.wire import decode_fields
from proxy.prompt.parts import Json

NATURAL_ENDS = ("stop", "tool_calls", "function_call")
LIMITS = ("max_tokens", "max_completion_tokens", "n_predict")
ON_EVERY_CHUNK = ("id", "created", "model", "system_fingerprint", "service_tier")
NULL = Raw(b"null")

# Logprobs can take megabytes, so a replay leaves undecoded the fields that it need not read.
CHOICES = msgspec.json.Decoder(list[dict[str, Raw]])


def usage_of(answer: Json) -> Usage:
    usage = as_object(answer.get("usage"))
    prompt = as_count(usage.get("prompt_tokens"))
    cached = as_count(as_object(usage.get("prompt_tokens_details")).get("cached_tokens"))
    output = as_count(usage.get("completion_tokens"))
    timings = as_object(answer.get("timings"))  # llama.cpp sends these unasked
    reused, read = as_count(timings.get("cache_n")), as_count(timings.get("prompt_n"))
    if prompt is None and reused is not None and read is not None:
        return Usage(reused + read, reused, as_count(timings.get("predicted_n")))
    return Usage(prompt, reused if cached is None else cached, output)


class Choices(OpenAIStyle, WithoutIds, ABC):
    chunk_object: str

    @abstractmethod
    def _is_replayable(self, choice: Json) -> bool: ...

    @abstractmethod
    def _has_output(self, choice: Json) -> bool:
        """Whether a replayable choice has text or a tool call. Without either, a client tries again."""

    @abstractmethod
    def _chunks_of(self, choice: dict[str, Raw]) -> Iterator[Json]:
        """Splits a stored choice into the choices of successive chunks. Its null fields are already removed."""

    def is_repeatable(self, request: Json) -> bool:
        return is_greedy(request) or is_seeded(request)

    def is_stateful(self, request: Json) -> bool:
        transfer = as_object(request.get("kv_transfer_params"))  # vLLM hands KV blocks from one engine to another
        return bool(
            request.get("store")
            or request.get("session_params")  # SGLang
            or request.get("ec_transfer_params")
            or transfer.keys() - {"prompt_token_ids"}
        )

    def wants_usage(self, request: Json) -> bool:
        return bool(as_object(request.get("stream_options")).get("include_usage"))

    def ask_for_usage(self, request: Json) -> Changes:
        options = request.get("stream_options")
        if options is None:
            options = {}
        if request.get("stream") is not True or type(options) is not dict:
            return {}
        # With `continuous_usage_stats`, asking would put usage on every chunk that the client gets.
        if options.get("include_usage") or options.get("continuous_usage_stats"):
            return {}
        return {"stream_options": {**options, "include_usage": True}}

    def usage(self, answer: Json) -> Usage:
        return usage_of(answer)

    def is_storable(self, request: Json, answer: Json) -> bool:
        choices: Any = answer.get("choices")
        if answer.get("error") or not choices or not is_objects(choices):
            return False
        ends = (*NATURAL_ENDS, "length") if reached_limit(request, usage_of(answer).output, *LIMITS) else NATURAL_ENDS
        return {as_count(choice.get("index")) for choice in choices} == set(range(len(choices))) and all(
            choice.get("finish_reason") in ends and self._is_replayable(choice) and self._has_output(choice)
            for choice in choices
        )

    def replay_stream(self, request: Json, answer: bytes) -> list[bytes]:
        # Valid JSON has line breaks only between its tokens, and there they would cut an event.
        fields = _without_nulls(decode_fields(with_own_id(answer).replace(b"\n", b"").replace(b"\r", b"")))
        head: Json = {name: fields.pop(name) for name in ON_EVERY_CHUNK if name in fields}
        head["object"] = self.chunk_object
        fields.pop("object", None)
        usage = fields.pop("usage", None)
        chunks = [
            {**head, "choices": [piece]}
            for choice in CHOICES.decode(fields.pop("choices"))
            for piece in self._chunks_of(_without_nulls(choice))
        ]
        if usage is not None and self.wants_usage(request):
            chunks.append({**head, "choices": [], "usage": usage})
        # Engines put fields about the prompt in the first chunk, and the other extra fields in the last.
        for name, value in fields.items():
            chunks[0 if name.startswith("prompt_") else -1][name] = value
        return [*map(sse.unnamed, chunks), sse.DONE]

    def error_event(self, failure: Failure) -> bytes:
        return sse.unnamed(openai_error(failure))


def _without_nulls(fields: dict[str, Raw]) -> dict[str, Raw]:
    return {name: value for name, value in fields.items() if value != NULL}
