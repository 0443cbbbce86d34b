"""Answers a request for embeddings from the cache, and asks the engine for the rest."""

import time
import zlib
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial
from hashlib import sha256

import msgspec

from proxy.cache.embeddings.answers import Input, tokens_of
from proxy.cache.embeddings.api import EmbeddingApi
from proxy.cache.embeddings.batches import Batches, Fetched, Inputs
from proxy.cache.embeddings.openai import OpenAIEmbeddings
from proxy.cache.embeddings.vectors import Embedding
from proxy.cache.sharing import may_share
from proxy.config.embeddings import EmbeddingOptions
from proxy.dialects.identity import identity
from proxy.model.errors import EndReason, Failure
from proxy.model.outcome import Usage
from proxy.model.response import BufferedResponse
from proxy.model.yielding import yielding
from proxy.prompt.parts import Json, Scope
from proxy.store.base import Store, key_for
from proxy.store.records import RecordDecoder, encode
from proxy.telemetry.metrics import Metrics

KIND = "embedding"
OPENAI_EMBEDDINGS: EmbeddingApi = OpenAIEmbeddings()
READ_STEP = 128  # keys per Redis read, so that each read stays well within its deadline


@dataclass(frozen=True, slots=True)
class EmbeddingJob:
    scope: Scope
    request: Json
    body: bytes
    """The body as the client sent it."""
    variant: bytes
    """Everything outside the body that the answer depends on, with the revision that is expected."""
    caller: Hashable
    confirmed: Callable[[], Awaitable[bytes | None]]
    """The variant by what the engine says now. None if it refuses the caller, or does not say."""
    answered_by: Callable[[], Awaitable[bytes | None]]
    """The variant of what the engine has answered, if that is known."""
    may_read: bool
    may_write: bool
    max_age: float | None
    only_if_cached: bool
    ttl: float
    send: Callable[[bytes], Awaitable[BufferedResponse]]
    """Calls the engine with this client's headers, even after it has disconnected. Raises `Failure`."""
    api: EmbeddingApi = OPENAI_EMBEDDINGS


@dataclass(frozen=True, slots=True)
class Embedded:
    response: BufferedResponse
    known: int
    """The number of inputs that were answered from the cache."""
    total: int
    age: float | None
    """The age in seconds of the oldest cached input."""
    usage: Usage
    """`prompt` covers all inputs, as the response does."""
    saved_tokens: int = 0
    """The share of `usage.prompt` that belongs to the cached inputs."""


class Embedder:
    def __init__(self, options: EmbeddingOptions, store: Store, metrics: Metrics) -> None:
        self._store = store
        self._batches = Batches(options)
        self._records = RecordDecoder(Embedding, metrics)

    async def embed(self, job: EmbeddingJob) -> Embedded | None:
        """Answers the request from the cache and the engine. Returns None if the request is not understood."""
        inputs = await job.api.inputs_of(job.request)
        if inputs is None:
            return None
        parameters = identity({name: value for name, value in job.request.items() if name != job.api.input_field})
        setting = _setting(job, job.variant, parameters)
        keys = await _keys(job, setting, inputs)

        known = await self._look_up(list(dict.fromkeys(keys)), job.max_age) if job.may_read else {}
        if known and (variant := await job.confirmed()) != job.variant:
            return await self.embed(replace(job, variant=variant) if variant else replace(job, may_read=False))
        missing = {key: given for key, given in zip(keys, inputs, strict=True) if key not in known}
        if not missing:
            return _outcome(await job.api.put_together([known[key] for key in keys]), keys, known, {})
        if job.only_if_cached:
            raise Failure(504, EndReason.NOT_CACHED, f"{len(missing)} of the inputs are not in the cache.")

        is_whole = len(missing) == len(keys)
        group = (job.scope, job.caller, setting, msgspec.json.encode(parameters), type(inputs[0]))
        fetch = partial(_fetch, job, parameters, missing, is_whole)
        fetched = await (self._batches.fetch(group, missing, fetch) if job.api.takes_lists else fetch(None))
        if fetched.embeddings is None:
            # An unreadable answer to some inputs cannot be merged with the cached ones, so send the whole request.
            response = fetched.response if is_whole or fetched.response.status != 200 else await job.send(job.body)
            return Embedded(response, 0, len(keys), None, Usage())
        fresh = {key: fetched.embeddings[key] for key in missing}
        if job.may_write and (variant := await job.answered_by()):
            names = list(missing)
            if variant != job.variant:
                names = await _keys(job, _setting(job, variant, parameters), list(missing.values()))
            async for name, embedding in yielding(zip(names, fresh.values(), strict=True)):
                self._store.put(name, encode(embedding), job.ttl)
        if is_whole and not fetched.shared:
            return _outcome(fetched.response, keys, known, fresh)
        return _outcome(await job.api.put_together([fresh.get(key) or known[key] for key in keys]), keys, known, fresh)

    async def _look_up(self, keys: list[str], max_age: float | None) -> dict[str, Embedding]:
        now, known = time.time(), {}
        async for start in yielding(range(0, len(keys), READ_STEP)):
            some = keys[start : start + READ_STEP]
            for key, data in zip(some, await self._store.get_many(some), strict=True):
                if (embedding := self._records.open(data)) is None:
                    continue
                if zlib.crc32(embedding.vector) != embedding.checksum:
                    self._records.report_damage()
                elif max_age is None or now - embedding.stored_at <= max_age:
                    known[key] = embedding
        return known


def _setting(job: EmbeddingJob, variant: bytes, parameters: Json) -> bytes:
    return sha256(sha256(variant).digest() + msgspec.json.encode(job.api.identity(parameters))).digest()


async def _keys(job: EmbeddingJob, setting: bytes, inputs: list[Input]) -> list[str]:
    prefix = key_for(KIND, job.scope, "")
    return [prefix + sha256(setting + msgspec.json.encode(given)).hexdigest() async for given in yielding(inputs)]


async def _fetch(job: EmbeddingJob, parameters: Json, own: Inputs, is_whole: bool, batch: Inputs | None) -> Fetched:
    inputs = batch or own
    if batch is None and is_whole:
        body = job.body
    else:  # a shared call does not carry one client's `user`
        body = msgspec.json.encode(job.api.with_inputs(parameters if batch else job.request, list(inputs.values())))
    response = await job.send(body)
    is_common = may_share(response.headers.items())
    embeddings = await job.api.take_apart(response, list(inputs.values())) if is_common else None
    return Fetched(response, None if embeddings is None else dict(zip(inputs, embeddings, strict=True)))


def _outcome(
    response: BufferedResponse, keys: list[str], known: dict[str, Embedding], fresh: dict[str, Embedding]
) -> Embedded:
    hits = [known[key] for key in keys if key in known]
    age = max(0.0, time.time() - min(hit.stored_at for hit in hits)) if hits else None
    usage = Usage(prompt=tokens_of([fresh.get(key) or known[key] for key in keys]))
    return Embedded(response, len(hits), len(keys), age, usage, tokens_of(hits) or 0)
