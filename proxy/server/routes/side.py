"""The API routes that generate nothing: the list of models, `/tokenize`, and whatever is only passed on."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from proxy.dialects.registry import DIALECTS
from proxy.engines.engine import Engine
from proxy.model.errors import EndReason, Failure
from proxy.model.outcome import CacheResult, Lookup
from proxy.model.request import ParsedRequest
from proxy.model.response import RelayedResponse
from proxy.pipeline.serve import Pipeline
from proxy.server.connection import ClientConnection
from proxy.server.routes.paths import check_allowed, safe_path
from proxy.server.routes.preflight import answer_preflight
from proxy.tokens.tokenize import TokenizeService


class _Listing(msgspec.Struct):
    data: list[dict[str, Any]] | None = None  # Ollama without a model says null


@dataclass(frozen=True)
class SideRoutes:
    pipeline: Pipeline
    tokenize_service: TokenizeService
    allowlist: Sequence[str] | None
    """The paths that may be passed on. None allows all, for engines that check the client's own credential."""

    async def pass_on(self, client: ClientConnection) -> None:
        path = safe_path(client.head.path)
        if await answer_preflight(client, self.pipeline.authenticator):
            return
        parsed = await self._parsed_request(client, path)
        is_preflight = client.head.method == "OPTIONS" and (
            path in DIALECTS or path in ("/v1/embeddings", "/v1/models")
        )
        if self.allowlist is not None and not is_preflight:
            check_allowed(path, self.allowlist)
            if path.startswith("/v1/models/") and client.head.method != "GET":
                raise Failure(404, EndReason.NOT_FOUND, "Models cannot be changed through Warmfront.")
        await self._relay(client, parsed)

    async def list_models(self, client: ClientConnection) -> None:
        parsed = await self._parsed_request(client, "/v1/models")
        engines = self.pipeline.fleet.engines
        if len(engines) == 1 and not engines[0].options.models and parsed.tenant.models is None:
            await self._relay(client, parsed)
            return
        asked = [engine for engine in engines if engine.up] or engines
        listings = await asyncio.gather(*(self._models_of(engine, parsed) for engine in asked))
        answered = [listing for listing in listings if not isinstance(listing, Failure)]
        if not answered and isinstance(listings[0], Failure):
            raise listings[0]
        models = {name: model for listing in answered for name, model in listing.items() if parsed.tenant.may_use(name)}
        body = msgspec.json.encode({"object": "list", "data": list(models.values())})
        await client.writer.write_json(body, client.writer.cors)

    async def tokenize(self, client: ClientConnection) -> None:
        tenant = await self.pipeline.authenticate(client.head, client.outcome)
        parsed = await self.pipeline.parse(client.head, tenant, await client.read_body(), client.outcome)
        client.outcome.cache = CacheResult(Lookup.OTHER_ROUTE)
        engine = (await self.pipeline.destination(parsed, client.outcome)).pool.serving(parsed.scope.model)[0]
        answer = await self.tokenize_service.tokenize(
            parsed.scope, parsed.body.fields, engine.info, no_store=parsed.head.no_store
        )
        await client.writer.write_json(msgspec.json.encode(answer))

    async def _parsed_request(self, client: ClientConnection, path: str) -> ParsedRequest:
        tenant = await self.pipeline.authenticate(client.head, client.outcome)
        parsed = self.pipeline.parser.parse_other(client.head, tenant, await client.read_body(), path)
        client.outcome.cache = CacheResult(Lookup.OTHER_ROUTE)
        return parsed

    async def _relay(self, client: ClientConnection, parsed: ParsedRequest) -> None:
        destination = await self.pipeline.destination(parsed, client.outcome)
        await client.relay(RelayedResponse(self.pipeline.forwarder.forward(parsed, destination, client.outcome)))

    async def _models_of(self, engine: Engine, parsed: ParsedRequest) -> dict[str, Any] | Failure:
        """List an engine's models with the client's credential, so that it sees only what it may."""
        headers = self.pipeline.forwarder.sender.headers_for(parsed)
        try:
            response = await engine.ask("/v1/models", headers=headers)
            if response.status != 200:
                message = f"The engine answered {response.status} when asked for its models."
                return Failure(response.status if response.status >= 400 else 502, EndReason.ENGINE_ERROR, message)
            listed = {str(m.get("id")): m for m in msgspec.json.decode(response.body, type=_Listing).data or ()}
        except Failure as failure:
            return failure
        except ValueError:
            return Failure(502, EndReason.ENGINE_ERROR, "The engine's list of models could not be read.")
        if engine.options.models:
            return {name: {**listed.get(name, {"object": "model"}), "id": name} for name in engine.options.models}
        return listed
