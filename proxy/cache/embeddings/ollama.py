"""The requests and responses of Ollama's `/api/embed` and `/api/embeddings`."""

import re
import time
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from proxy.cache.completions import lasting_headers
from proxy.cache.embeddings.answers import Input, shares, tokens_of
from proxy.cache.embeddings.api import MAX_INPUTS
from proxy.cache.embeddings.vectors import Embedding, VectorFormat, pack, to_json
from proxy.dialects.ollama.fields import has_plain_names, may_unload, ollama_identity
from proxy.dialects.shapes import as_count, as_text, decode_object
from proxy.model.response import BufferedResponse, Head
from proxy.model.wire import joined
from proxy.model.yielding import yielding
from proxy.prompt.parts import Json

_VECTOR = re.compile(rb"\[(?=\s*-?\d)")


class OllamaEmbed:
    """`/api/embed`."""

    input_field = "input"
    takes_lists = True

    async def inputs_of(self, request: Json) -> list[Input] | None:
        given = request.get(self.input_field)
        inputs: list[Any] = given if type(given) is list and self.takes_lists else [given]
        # An empty input only loads the model. A request to load or unload it must reach the engine.
        if not has_plain_names(request) or may_unload(request) or not 0 < len(inputs) <= MAX_INPUTS:
            return None
        return inputs if all(type(text) is str and text for text in inputs) else None

    def identity(self, parameters: Json) -> Json:
        return ollama_identity(parameters)

    def with_inputs(self, request: Json, inputs: list[Input]) -> Json:
        return {**request, self.input_field: inputs if self.takes_lists else inputs[0]}

    async def take_apart(self, response: BufferedResponse, inputs: Sequence[Input]) -> list[Embedding] | None:
        if response.status != 200:
            return None
        vectors: list[tuple[VectorFormat, bytes]] = []
        body, rest, at = response.body, [], 0
        try:
            async for start, end in yielding(_vector_spans(body)):  # one at a time, so as not to stall the loop
                rest += [body[at:start], b"%d" % len(vectors)]
                vectors.append(pack(body[start:end]))
                at = end
        except ValueError:
            return None
        answer = decode_object(b"".join([*rest, body[at:]])) or {}
        places = answer.get("embeddings") if self.takes_lists else [answer.get("embedding")]
        if answer.get("error") or len(vectors) != len(inputs) or places != list(range(len(inputs))):
            return None
        now, model = time.time(), as_text(answer.get("model")) or None
        headers = lasting_headers(Head(200, list(response.headers.items())))
        counts = shares(as_count(answer.get("prompt_eval_count")), inputs)
        return [
            Embedding(now, form, vector, zlib.crc32(vector), tokens, model, b"{}", headers)
            async for (form, vector), tokens in yielding(zip(vectors, counts, strict=True))
        ]

    async def put_together(self, embeddings: Sequence[Embedding]) -> BufferedResponse:
        """The response has no durations, as no one call made it. Ollama's clients take them as optional."""
        newest = max(embeddings, key=lambda embedding: embedding.stored_at)
        parts = [b'{"model":%b,"embeddings":[' % msgspec.json.encode(newest.model or "")]
        async for index, embedding in yielding(enumerate(embeddings)):
            parts += (b"," if index else b"", to_json(embedding.form, embedding.vector))
        tokens = tokens_of(embeddings)
        parts.append(b"]}" if tokens is None else b'],"prompt_eval_count":%d}' % tokens)
        return _response(newest, await joined(parts))


class OllamaEmbeddings(OllamaEmbed):
    """`/api/embeddings`, the older route. It takes one text, and does not normalize its vector."""

    input_field = "prompt"
    takes_lists = False

    async def put_together(self, embeddings: Sequence[Embedding]) -> BufferedResponse:
        [embedding] = embeddings
        return _response(embedding, b'{"embedding":%b}' % to_json(embedding.form, embedding.vector))


def _vector_spans(body: bytes) -> Iterator[tuple[int, int]]:
    end = 0
    while found := _VECTOR.search(body, end):
        end = body.index(b"]", found.start()) + 1
        yield found.start(), end


def _response(newest: Embedding, body: bytes) -> BufferedResponse:
    return BufferedResponse(200, {"content-type": "application/json", **dict(newest.headers)}, body)
