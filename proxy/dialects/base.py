"""Defaults that several dialects share."""

import msgspec

from proxy.dialects.caps import capped_fields
from proxy.dialects.errors import openai_error
from proxy.dialects.ids import with_own_id
from proxy.dialects.sampling import is_greedy
from proxy.dialects.sse import EventSplitter
from proxy.model.dialect import Changes, Splitter
from proxy.model.errors import Failure
from proxy.prompt.parts import Json


class OpenAIStyle:
    """For a dialect that streams server-sent events when asked, and whose requests have no say in the context."""

    stream_type = "text/event-stream"
    limit_field = "max_tokens"

    def understands(self, request: Json) -> bool:
        return True

    def streams(self, request: Json) -> bool:
        return request.get("stream") is True

    def splitter(self) -> Splitter:
        return EventSplitter()

    def context_length(self, request: Json) -> int | None:
        return None

    def forbid_cutting(self, request: Json) -> Changes:
        return {}

    def cap_output(self, request: Json, cap: int, least: int = 0) -> Changes:
        return capped_fields(request, cap, self.limit_field, least)

    def is_repeatable(self, request: Json) -> bool:
        return is_greedy(request)

    def wants_usage(self, request: Json) -> bool:
        return True

    def ask_for_usage(self, request: Json) -> Changes:
        return {}

    def replay_json(self, request: Json, answer: bytes) -> bytes:
        return with_own_id(answer)

    def error_body(self, failure: Failure) -> bytes:
        return msgspec.json.encode(openai_error(failure))


class WithoutIds:
    """For a dialect whose requests cannot name an earlier answer."""

    echoed: tuple[str, ...] = ()

    def state_ids(self, request: Json) -> list[str]:
        return []

    def restore_ids(self, request: Json) -> Changes:
        return {}

    def response_id(self, answer: Json) -> str | None:
        return None


class WithoutHistory:
    """For an API that takes one prompt, so that there is no next turn to read ahead."""

    def history(self, request: Json) -> list[Json]:
        return []

    def with_history(self, request: Json, messages: list[Json]) -> Changes:
        return {}

    def answer_messages(self, answer: Json, *, reasoning: bool) -> list[Json]:
        return []

    def call_results(self, messages: list[Json], text: str) -> list[Json]:
        return []

    def prefill_only(self, request: Json) -> Changes | None:
        return None
