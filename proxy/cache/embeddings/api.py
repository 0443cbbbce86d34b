"""What the cache of single inputs needs to know of an API."""

from collections.abc import Sequence
from typing import Protocol

from proxy.cache.embeddings.answers import Input
from proxy.cache.embeddings.vectors import Embedding
from proxy.model.response import BufferedResponse
from proxy.prompt.parts import Json

MAX_INPUTS = 4096  # twice what OpenAI takes


class EmbeddingApi(Protocol):
    input_field: str
    takes_lists: bool
    """Whether a call can have several inputs, so that requests can share one."""

    async def inputs_of(self, request: Json) -> list[Input] | None:
        """The request's inputs, or None if it cannot be cached per input."""

    def identity(self, parameters: Json) -> Json:
        """The fields beside the inputs in a normal form, without those that cannot change a vector."""

    def with_inputs(self, request: Json, inputs: list[Input]) -> Json: ...

    async def take_apart(self, response: BufferedResponse, inputs: Sequence[Input]) -> list[Embedding] | None:
        """One embedding per input, or None unless the response holds exactly one vector for each."""

    async def put_together(self, embeddings: Sequence[Embedding]) -> BufferedResponse: ...
