"""`/api/chat` and `/api/generate`: the pipeline, but a request that only loads or unloads goes to the whole pool."""

import asyncio
from dataclasses import dataclass

from proxy.dialects.ollama.chat import OllamaChat
from proxy.dialects.ollama.generate import OllamaGenerate
from proxy.dialects.shapes import decode_object
from proxy.engines.fleet import Pool
from proxy.model.outcome import Lookup
from proxy.model.request import Tenant
from proxy.model.response import End, Head, ResponseChunk
from proxy.pipeline.serve import Pipeline, not_cached
from proxy.server.connection import ClientConnection

MAX_EMPTY_BYTES = 4096


@dataclass(frozen=True)
class GenerationRoute:
    pipeline: Pipeline
    dialect: OllamaChat | OllamaGenerate

    async def serve(self, client: ClientConnection) -> None:
        tenant = await self.pipeline.authenticate(client.head, client.outcome)
        body = await client.read_body()
        if len(self.pipeline.fleet.engines) > 1 and self._only_loads(body):
            await self._tell_every_engine(client, tenant, body)
            return
        response = await self.pipeline.serve(client.head, tenant, body, self.dialect, client.outcome)
        if isinstance(response, ResponseChunk):
            await client.writer.write(response)
        else:
            await client.relay(response)

    def _only_loads(self, body: bytes) -> bool:
        request = decode_object(body) if len(body) <= MAX_EMPTY_BYTES else None
        return request is not None and self.dialect.understands(request) and self.dialect.only_loads(request)

    async def _tell_every_engine(self, client: ClientConnection, tenant: Tenant, body: bytes) -> None:
        """Any engine may get the next prompt, or hold the model. If one refuses, the client is told."""
        pipeline, outcome = self.pipeline, client.outcome
        parsed = await pipeline.parse(client.head, tenant, body, outcome)
        destination = await pipeline.destination(parsed, outcome)
        if pipeline.plan(parsed, Lookup.STATEFUL, outcome).only_if_cached:
            raise not_cached()
        serving = destination.pool.serving(parsed.scope.model)
        each = [destination._replace(pool=Pool([engine])) for engine in [e for e in serving if e.up] or serving]
        client.watch_for_disconnect()
        calls = [pipeline.forwarder.fetch(parsed, one, outcome) for one in each]
        responses = []
        for result in await asyncio.gather(*calls, return_exceptions=True):
            if isinstance(result, BaseException):
                raise result
            responses.append(result)
        response = max(responses, key=lambda response: response.status)
        head = Head(response.status, list(response.headers.items()))
        await client.writer.write(ResponseChunk(head, response.body, end=End(), failed=response.status >= 400))
