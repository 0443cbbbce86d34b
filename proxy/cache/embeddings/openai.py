"""The requests of `/v1/embeddings`. `answers.py` has its responses."""

from typing import Any

from proxy.cache.embeddings.answers import Input, put_together, take_apart
from proxy.cache.embeddings.api import MAX_INPUTS
from proxy.dialects.identity import identity
from proxy.model.yielding import yielding
from proxy.prompt.parts import Json


class OpenAIEmbeddings:
    input_field = "input"
    takes_lists = True
    take_apart = staticmethod(take_apart)
    put_together = staticmethod(put_together)

    async def inputs_of(self, request: Json) -> list[Input] | None:
        """Returns the request's inputs, or None if it cannot be cached per input.

        An empty input gives None, because engines treat it differently alone and in a list.
        """
        given: Any = request.get("input")
        if request.get("encoding_format") not in (None, "float", "base64") or request.get("stream") or not given:
            return None
        if request.get("late_chunking"):  # Jina reads the inputs as one text, so each vector depends on the others
            return None
        if any(type(value) is list for name, value in request.items() if name != "input"):
            return None  # it may hold a value for each input, as SGLang's `lora_path` and `embed_overrides` do
        inputs = given if type(given) is list and type(given[0]) is not int else [given]
        if len(inputs) > MAX_INPUTS or not all(inputs) or set(map(type, inputs)) not in ({str}, {list}):
            return None
        if type(inputs[0]) is list:
            async for ids in yielding(inputs):
                if set(map(type, ids)) != {int}:
                    return None
        return inputs

    def identity(self, parameters: Json) -> Json:
        return identity(parameters)

    def with_inputs(self, request: Json, inputs: list[Input]) -> Json:
        return {**request, "input": inputs}
