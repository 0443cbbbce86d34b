"""`/`, `/api/version`, `/api/tags` and `/api/ps`: what the Ollama engines say of themselves, as if they were one."""

import asyncio
import re
from dataclasses import dataclass

import msgspec

from proxy.cache.completions import lasting_headers
from proxy.dialects.shapes import as_list, as_object, as_text, decode_object
from proxy.engines.engine import Engine
from proxy.model.errors import EndReason, Failure
from proxy.model.outcome import CacheResult, Lookup
from proxy.model.request import ParsedRequest
from proxy.model.response import JSON_TYPE, End, Head, Headers, RelayedResponse, ResponseChunk
from proxy.pipeline.serve import Pipeline
from proxy.prompt.parts import Json
from proxy.server.connection import ClientConnection
from proxy.server.routes.paths import no_such_path
from proxy.server.routes.preflight import answer_preflight


class _Page(msgspec.Struct):
    engine: Engine
    fields: Json
    headers: Headers


@dataclass(frozen=True)
class Listings:
    pipeline: Pipeline

    async def root(self, client: ClientConnection) -> None:
        """Whoever asks another engine for `/` is not looking for Ollama."""
        try:
            await self.pass_on(client)
        except Failure as failure:
            raise no_such_path() if failure.end_reason is EndReason.NOT_FOUND else failure from None

    async def pass_on(self, client: ClientConnection) -> None:
        """For `/` and a browser's preflight, which every engine answers alike."""
        if await answer_preflight(client, self.pipeline.authenticator):
            return
        parsed = await self._parsed(client)
        destination = await self.pipeline.destination(parsed, client.outcome)
        await client.relay(RelayedResponse(self.pipeline.forwarder.forward(parsed, destination, client.outcome)))

    async def version(self, client: ClientConnection) -> None:
        """The oldest in the pool, since clients choose features by it."""
        pages = await self._pages(client, await self._parsed(client))
        oldest = min(pages, key=lambda page: _release(as_text(page.fields.get("version"))))
        await _write(client, oldest.fields, oldest.headers)

    async def models(self, client: ClientConnection) -> None:
        """Each model once, if the tenant may use it and its requests can go to the engine that lists it."""
        parsed = await self._parsed(client)
        pages, models = await self._pages(client, parsed), dict[str, Json]()
        for page in pages:
            for model in map(as_object, as_list(page.fields.get("models"))):
                name = as_text(model.get("name"))
                if parsed.tenant.may_use(name) and page.engine in self.pipeline.fleet.for_ollama_name(name):
                    models.setdefault(name, model)
        await _write(client, {"models": list(models.values())}, pages[0].headers)

    async def _parsed(self, client: ClientConnection) -> ParsedRequest:
        tenant = await self.pipeline.authenticate(client.head, client.outcome)
        client.outcome.cache = CacheResult(Lookup.OTHER_ROUTE)
        return self.pipeline.parser.parse_other(client.head, tenant, b"", client.head.path)

    async def _pages(self, client: ClientConnection, parsed: ParsedRequest) -> list[_Page]:
        """The pages of the engines that answer. Raises `Failure` if none does."""
        engines = (await self.pipeline.destination(parsed, client.outcome)).pool.engines
        asked = [engine for engine in engines if engine.up] or engines
        results = await asyncio.gather(*(self._page(engine, parsed) for engine in asked))
        pages = [result for result in results if isinstance(result, _Page)]
        if not pages and isinstance(results[0], Failure):
            raise results[0]
        return pages

    async def _page(self, engine: Engine, parsed: ParsedRequest) -> _Page | Failure:
        path = parsed.head.path
        try:
            response = await engine.ask(path, headers=self.pipeline.forwarder.sender.headers_for(parsed))
        except Failure as failure:
            return failure
        if response.status != 200 or (fields := decode_object(response.body)) is None:
            message = f"The engine gave no answer to {path}: its status was {response.status}."
            return Failure(response.status if response.status >= 400 else 502, EndReason.ENGINE_ERROR, message)
        return _Page(engine, fields, lasting_headers(Head(200, list(response.headers.items()))))


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d{1,9}", version)[:3]]


async def _write(client: ClientConnection, fields: Json, headers: Headers) -> None:
    await client.writer.write(ResponseChunk(Head(200, [JSON_TYPE, *headers]), msgspec.json.encode(fields), end=End()))
