"""`/v1/completions`. Its prompt is the model's raw input, so it is never rewritten."""

from collections.abc import Iterator

from msgspec import Raw

from proxy.dialects.base import WithoutHistory
from proxy.dialects.choices import Choices
from proxy.dialects.chunks import ChunkReader
from proxy.dialects.identity import identity
from proxy.model.dialect import Changes, StreamReader
from proxy.prompt.parts import Json, Prompt, Rewrite, TextEdit


class Completions(WithoutHistory, Choices):
    name = "completions"
    path = "/v1/completions"
    chunk_object = "text_completion"

    def prompt(self, request: Json) -> Prompt | None:
        return None

    def edit_text(self, request: Json, edit: TextEdit) -> Changes:
        return {}

    def apply(self, request: Json, rewrite: Rewrite) -> Changes:
        return {}

    def identity(self, request: Json) -> Json:
        return identity(request)

    def reader(self, *, assemble: bool) -> StreamReader:
        return ChunkReader("text_completion", assemble=assemble)

    def _is_replayable(self, choice: Json) -> bool:
        return type(choice.get("text")) is str

    def _has_output(self, choice: Json) -> bool:
        return bool(choice["text"].strip())

    def _chunks_of(self, choice: dict[str, Raw]) -> Iterator[Json]:
        ending: Json = {name: choice.pop(name) for name in ("finish_reason", "stop_reason") if name in choice}
        yield {"logprobs": None, **choice, "finish_reason": None}
        yield {"index": choice["index"], "text": "", "logprobs": None, **ending}
