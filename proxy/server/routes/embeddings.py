"""Embeddings: the pipeline's steps, with a cache of single inputs in place of whole answers."""

from collections.abc import Awaitable
from dataclasses import dataclass

from msgspec.structs import replace

from proxy.cache.embeddings.api import EmbeddingApi
from proxy.cache.embeddings.embedder import OPENAI_EMBEDDINGS, Embedder, EmbeddingJob
from proxy.cache.keys import variant
from proxy.cache.policy import CachePlan
from proxy.cache.revalidation import Revalidation
from proxy.model.outcome import CacheResult, Lookup, Usage
from proxy.model.request import ParsedRequest
from proxy.model.response import BufferedResponse, End, Head, ResponseChunk
from proxy.pipeline.forward import Destination
from proxy.pipeline.serve import Pipeline, not_cached
from proxy.server.connection import ClientConnection
from proxy.telemetry.reporter import Reporter


@dataclass(frozen=True)
class EmbeddingsRoute:
    pipeline: Pipeline
    embedder: Embedder
    reporter: Reporter
    ttl: float
    api: EmbeddingApi = OPENAI_EMBEDDINGS

    async def serve(self, client: ClientConnection) -> None:
        pipeline, outcome = self.pipeline, client.outcome
        tenant = await pipeline.authenticate(client.head, outcome)
        parsed = await pipeline.parse(client.head, tenant, await client.read_body(), outcome)
        destination = await pipeline.destination(parsed, outcome)
        plan = pipeline.plan(parsed, None if parsed.understood else Lookup.NOT_UNDERSTOOD, outcome)
        client.watch_for_disconnect()
        embedded = None
        if parsed.understood:
            embedded = await self.embedder.embed(await self._job(client, parsed, destination, plan))
        if embedded is None:
            outcome.cache = CacheResult(Lookup.NOT_UNDERSTOOD)
            if plan.only_if_cached:
                raise not_cached()
            response, usage = await self._fetch(client, parsed, destination), Usage()
        else:
            response, usage = embedded.response, embedded.usage
            if embedded.known == embedded.total:
                outcome.cache = CacheResult(Lookup.HIT, embedded.age)
            elif embedded.known:
                outcome.cache = CacheResult(Lookup.PARTIAL, saved=Usage(embedded.saved_tokens))
            if usage.prompt is not None:
                self.reporter.engine_usage(destination.model_label, Usage(usage.prompt - embedded.saved_tokens))
        head = Head(response.status, list(response.headers.items()))
        await client.writer.write(ResponseChunk(head, response.body, end=End(usage), failed=response.status >= 400))

    async def _job(
        self, client: ClientConnection, parsed: ParsedRequest, destination: Destination, plan: CachePlan
    ) -> EmbeddingJob:
        revalidator = self.pipeline.revalidator
        subject = revalidator.subject(parsed, destination.pool)
        revalidation = await revalidator.begin(subject) if plan.writes else Revalidation(revalidator, subject)

        async def send(body: bytes) -> BufferedResponse:
            """Send the inputs that the cache lacks, in place of the client's body."""
            return await self._fetch(client, replace(parsed, body=replace(parsed.body, raw=body)), destination)

        async def variant_of(pending: Awaitable[str | None]) -> bytes | None:
            revision = await pending
            return None if revision is None else variant(parsed, subject, revision)

        return EmbeddingJob(
            scope=parsed.scope,
            request=parsed.body.fields,
            body=parsed.body.raw,
            variant=variant(parsed, subject, revalidation.expected),
            caller=subject.caller.id,
            confirmed=lambda: variant_of(revalidation.confirmed()),
            answered_by=lambda: variant_of(revalidation.answered_by()),
            may_read=plan.reads,
            may_write=plan.writes,
            max_age=plan.max_age,
            only_if_cached=plan.only_if_cached,
            ttl=self.ttl,
            send=send,
            api=self.api,
        )

    async def _fetch(
        self, client: ClientConnection, parsed: ParsedRequest, destination: Destination
    ) -> BufferedResponse:
        client.check_room_to_wait()
        return await self.pipeline.forwarder.fetch(parsed, destination, client.outcome)
