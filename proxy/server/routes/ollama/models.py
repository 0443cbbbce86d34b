"""The routes about one model: `/api/show`, and those that change an engine, which are closed unless opened."""

import asyncio
import re
from collections.abc import Collection
from contextlib import aclosing
from dataclasses import dataclass

import msgspec

from proxy.config.models import ModelOptions
from proxy.dialects.ollama.fields import has_plain_names
from proxy.dialects.shapes import as_text
from proxy.engines.engine import ASK_SECONDS, Engine
from proxy.model import wire
from proxy.model.body import RequestBody
from proxy.model.errors import EndReason, Failure
from proxy.model.outcome import CacheResult, Lookup
from proxy.model.request import ParsedRequest, Tenant
from proxy.model.response import RelayedResponse, ResponseChunks
from proxy.pipeline.serve import Pipeline
from proxy.prompt.parts import Json, Scope
from proxy.server.connection import ClientConnection

CHANGES = {"pull": "POST", "push": "POST", "create": "POST", "copy": "POST", "delete": "DELETE"}
NAMING_FIELDS = ("model", "name", "source", "destination")  # `name` is the older form of `model`
_BLOB = re.compile(r"/api/blobs/sha256[:-][0-9a-fA-F]{64}")


@dataclass(frozen=True)
class ModelRoutes:
    pipeline: Pipeline
    opened: Collection[str]

    async def show(self, client: ClientConnection) -> None:
        parsed = await self._naming_models(client, await self._tenant(client))
        destination = await self.pipeline.destination(parsed, client.outcome)
        await client.relay(RelayedResponse(self.pipeline.forwarder.forward(parsed, destination, client.outcome)))

    async def change(self, client: ClientConnection) -> None:
        tenant = await self._tenant(client)
        self._check_open(client.head.path.removeprefix("/api/"), tenant)
        await self._change(client, await self._naming_models(client, tenant))

    async def blob(self, client: ClientConnection) -> None:
        """The files that `ollama create` uploads."""
        tenant = await self._tenant(client)
        self._check_open("create", tenant)
        if client.head.method not in ("HEAD", "POST") or not _BLOB.fullmatch(client.head.path):
            raise Failure(404, EndReason.NOT_FOUND, "A blob takes HEAD or POST, at /api/blobs/sha256:DIGEST.")
        await self._change(client, _passed_on(client, tenant, await client.read_body(), ""))

    async def _tenant(self, client: ClientConnection) -> Tenant:
        tenant = await self.pipeline.authenticate(client.head, client.outcome)
        client.outcome.cache = CacheResult(Lookup.OTHER_ROUTE)
        return tenant

    def _check_open(self, change: str, tenant: Tenant) -> None:
        if change not in self.opened:
            message = f"Warmfront keeps this route closed, as it changes an engine. Add `{change}` to `manage_models`."
            raise Failure(403, EndReason.FORBIDDEN, message)
        if change == "create" and tenant.models is not None:  # it can build on any model, by name or by digest
            raise Failure(403, EndReason.FORBIDDEN, "A tenant with a list of `models` cannot create one.")

    async def _naming_models(self, client: ClientConnection, tenant: Tenant) -> ParsedRequest:
        """Read the request, and check every model that it names against the tenant's."""
        raw = await client.read_body()
        fields = wire.parse(raw)[0]
        names = [name for name in (as_text(fields.get(field)) for field in NAMING_FIELDS) if name]
        if tenant.models is not None:
            if not (names and has_plain_names(fields) and all(map(tenant.may_use, names))):
                raise Failure(404, EndReason.MODEL_NOT_FOUND, "This API key has no such model. /api/tags has its own.")
            raw = _encoded(fields)  # of a field that is there twice, Ollama could read the one that was not checked
        return _passed_on(client, tenant, raw, names[0] if names else "")

    async def _change(self, client: ClientConnection, parsed: ParsedRequest) -> None:
        destination = await self.pipeline.destination(parsed, client.outcome)
        engine, *others = destination.pool.engines
        if others:
            message = "Several engines could take this change, and would then differ. Send it to each of them."
            raise Failure(403, EndReason.FORBIDDEN, message)
        chunks = self.pipeline.forwarder.forward(parsed, destination, client.outcome)
        await client.relay(RelayedResponse(_then_probed(chunks, engine)))


def _passed_on(client: ClientConnection, tenant: Tenant, raw: bytes, model: str) -> ParsedRequest:
    """A request whose body no later step reads or edits."""
    return ParsedRequest(client.head, RequestBody(raw), tenant, Scope(tenant.id, model), ModelOptions())


def _encoded(fields: Json) -> bytes:
    try:
        return msgspec.json.encode(fields)
    except ValueError:
        raise Failure(400, EndReason.INVALID_REQUEST, "The body holds half a surrogate pair.") from None


async def _then_probed(chunks: ResponseChunks, engine: Engine) -> ResponseChunks:
    """Read the engine's models again before the response ends, so that no answer of replaced weights follows it."""
    async with aclosing(chunks):
        async for chunk in chunks:
            if chunk.end is not None:
                for _ in range(2):  # the first may be a probe that began before the change
                    await asyncio.wait([engine.check()], timeout=ASK_SECONDS)
            yield chunk
