"""The pages outside `/v1/` by which clients recognise llama.cpp and vLLM. They can only be read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from urllib.parse import parse_qsl, urlencode

import msgspec
from msgspec.structs import replace

from proxy.dialects.shapes import decode_object
from proxy.engines.engine import Engine
from proxy.engines.fleet import Pool
from proxy.model.errors import EndReason, Failure
from proxy.model.outcome import CacheResult, Lookup
from proxy.model.request import ParsedRequest, Tenant
from proxy.model.response import End, Head, ResponseChunk
from proxy.pipeline.forward import Destination
from proxy.prompt.parts import Scope
from proxy.server.connection import ClientConnection
from proxy.server.endpoint import Handler
from proxy.server.routes.paths import no_such_path
from proxy.server.routes.preflight import answer_preflight
from proxy.server.routes.side import SideRoutes

KINDS = {"/health": ("llamacpp", "vllm"), "/models": ("llamacpp",), "/props": ("llamacpp",), "/version": ("vllm",)}
"""The engines that have each page. SGLang's `/health` is left out, since it generates a token."""
CLIENT_PROPS = frozenset(
    (
        "bos_token",
        "build_info",
        "chat_template",
        "chat_template_caps",
        "chat_template_tool_use",
        "default_generation_settings",
        "eos_token",
        "is_sleeping",
        "modalities",
        "model_alias",
        "role",
        "total_slots",
    )
)
"""What a client needs of `/props`. The rest is the operator's, such as paths of files and the web page's settings."""


@dataclass(frozen=True)
class DiscoveryRoutes:
    side: SideRoutes
    guarded: bool
    """True if the engines cannot tell one client from another."""

    def routes(self) -> Iterator[tuple[str, str, Handler, str]]:
        """Yield the path, the name in the metrics, the handler and the method of each."""
        for path in KINDS:
            yield (path, "models", self.models, "GET") if path == "/models" else (path, "other", self.page, "GET")
            yield path, "other", self.page, "OPTIONS"

    async def models(self, client: ClientConnection) -> None:
        self.side.pipeline.authenticator.authenticate(client.head.headers)
        await self._having(client.head.path)
        await self.side.list_models(client)

    async def page(self, client: ClientConnection) -> None:
        pipeline, path = self.side.pipeline, client.head.path
        if await answer_preflight(client, pipeline.authenticator):
            return
        tenant = await pipeline.authenticate(client.head, client.outcome)
        client.outcome.cache = CacheResult(Lookup.OTHER_ROUTE)
        engines = await self._having(path)
        parsed = pipeline.parser.parse_other(replace(client.head, query=""), tenant, b"", path)
        if path == "/props":
            parsed = _naming_a_model(parsed, client.head.query)
            engines = self._serving(engines, parsed.scope.model, tenant)
        client.watch_for_disconnect()
        response = await pipeline.forwarder.fetch(parsed, Destination(Pool(engines), "other"), client.outcome)
        body = response.body
        if self.guarded and path == "/props" and response.status == 200 and body:
            props = decode_object(body) or {}
            body = msgspec.json.encode({name: value for name, value in props.items() if name in CLIENT_PROPS})
        head = Head(response.status, list(response.headers.items()))
        await client.writer.write(ResponseChunk(head, body, end=End(), failed=response.status >= 400))

    async def _having(self, path: str) -> list[Engine]:
        """Return the engines that have the page. Raises `Failure` if none is known to."""
        fleet = self.side.pipeline.fleet
        await fleet.everything.wait_for_first_probe()
        if engines := [engine for engine in fleet.engines if engine.info.profile.kind in KINDS.get(path, ())]:
            return engines
        for engine in fleet.engines:
            if engine.fault and not engine.probed:  # its kind is not known while it loads
                raise Failure(503, EndReason.ENGINE_UNREACHABLE, engine.fault.message)
        raise no_such_path()

    def _serving(self, engines: Sequence[Engine], model: str, tenant: Tenant) -> list[Engine]:
        """Keep the engines that could get the model's requests, or without a model, any of the tenant's."""
        if not model and tenant.models is None:
            return list(engines)
        fleet = self.side.pipeline.fleet
        names = [name for name in ([model] if model else tenant.models or ()) if tenant.may_use(name)]
        reached = {engine for name in names for engine in Pool(fleet.for_ollama_name(name)).serving(name)}
        if serving := [engine for engine in engines if engine in reached]:
            return serving
        raise Failure(404, EndReason.MODEL_NOT_FOUND, "No llama.cpp serves this model to you. See /v1/models.")


def _naming_a_model(parsed: ParsedRequest, query: str) -> ParsedRequest:
    """Spell the query anew, so that the engine reads the same model from it as Warmfront."""
    asked = {name: value for name, value in parse_qsl(query) if name in ("model", "autoload")}
    head = replace(parsed.head, query=urlencode(asked))
    return replace(parsed, head=head, scope=Scope(parsed.tenant.id, asked.get("model", "")))
