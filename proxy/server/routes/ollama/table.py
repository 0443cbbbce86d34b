"""Each route of Ollama's own API, with its handler."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

from proxy.cache.embeddings.ollama import OllamaEmbed, OllamaEmbeddings
from proxy.dialects.registry import OLLAMA_CHAT, OLLAMA_GENERATE
from proxy.model.errors import EndReason, Failure
from proxy.pipeline.serve import Pipeline
from proxy.server.connection import ClientConnection
from proxy.server.endpoint import Handler
from proxy.server.routes.embeddings import EmbeddingsRoute
from proxy.server.routes.ollama.generation import GenerationRoute
from proxy.server.routes.ollama.listings import Listings
from proxy.server.routes.ollama.models import CHANGES, ModelRoutes


class OllamaRoute(NamedTuple):
    path: str
    name: str
    handler: Handler
    method: str | None


def ollama_routes(pipeline: Pipeline, embeddings: EmbeddingsRoute, opened: Collection[str]) -> Iterator[OllamaRoute]:
    """`opened` is the setting `manage_models`."""
    listings, models = Listings(pipeline), ModelRoutes(pipeline, opened)
    routes = [
        OllamaRoute("/api/chat", OLLAMA_CHAT.name, GenerationRoute(pipeline, OLLAMA_CHAT).serve, "POST"),
        OllamaRoute("/api/generate", OLLAMA_GENERATE.name, GenerationRoute(pipeline, OLLAMA_GENERATE).serve, "POST"),
        OllamaRoute("/api/embed", "ollama_embed", replace(embeddings, api=OllamaEmbed()).serve, "POST"),
        OllamaRoute("/api/embeddings", "ollama_embed", replace(embeddings, api=OllamaEmbeddings()).serve, "POST"),
        OllamaRoute("/api/tags", "models", listings.models, "GET"),
        OllamaRoute("/api/ps", "models", listings.models, "GET"),
        OllamaRoute("/api/version", "other", listings.version, "GET"),
        OllamaRoute("/", "other", listings.root, "GET"),
        OllamaRoute("/api/show", "models", models.show, "POST"),
        *(OllamaRoute(f"/api/{name}", "other", models.change, method) for name, method in CHANGES.items()),
    ]
    for route in routes:
        yield route._replace(handler=_spelled(route.path, route.handler))
        yield OllamaRoute(route.path, "other", _spelled(route.path, listings.pass_on), "OPTIONS")
    yield OllamaRoute("/api/blobs/{digest}", "other", models.blob, None)
    yield OllamaRoute("/api/{path:path}", "other", _unknown, None)


def _spelled(path: str, handler: Handler) -> Handler:
    """Refuse a path that is this one only once it is decoded. All that follows goes by the path as it was sent."""

    async def serve(client: ClientConnection) -> None:
        await (handler if client.head.path == path else _unknown)(client)

    return serve


async def _unknown(_: ClientConnection) -> None:
    raise Failure(404, EndReason.NOT_FOUND, "Warmfront does not serve this path and method of Ollama's API.")
