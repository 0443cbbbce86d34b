"""Asks an engine, with a caller's credentials, what it serves now. No request generates or loads a model."""

from proxy.config.upstream import EngineKind
from proxy.dialects.shapes import as_text
from proxy.engines.info import Ask, EngineInfo, ModelFacts
from proxy.engines.profiles import (
    LLAMACPP,
    OLLAMA,
    PROFILES,
    aliases_of,
    declared_kind,
    models_of,
    named,
    object_of,
    sglang_weights,
)
from proxy.model.errors import EndReason, Failure
from proxy.model.response import BufferedResponse
from proxy.store.base import digest

NO_SUCH_PAGE = (404, 405, 501)
TRY_LATER = (408, 429)


class CallerRefused(Exception):
    """The engine, or a gateway before it, does not let this caller in."""


async def read_revisions(ask: Ask, kind: EngineKind | None) -> EngineInfo:
    """Returns the models with their revisions, and no other facts. Raises `CallerRefused`, or `Failure` if it is down.

    Without a `kind`, the listing tells it: an engine that wants a key may have shown Warmfront nothing so far.
    """
    listing = None
    if kind is None:
        kind = _kind_of(listing := _admitted(await ask("/v1/models")))
    if kind == "ollama" and (found := await _ollama(ask)):
        return found
    if kind == "llamacpp" and (found := await _llamacpp(ask)):
        return found
    page = object_of(listing or _admitted(await ask("/v1/models")))
    cards = named(page.get("data"), "id")
    models = models_of(kind, cards, await sglang_weights(ask) if kind == "sglang" and cards else "")
    if kind == "llamacpp" and len(cards) == 1 and "status" not in (card := next(iter(cards.values()))):
        return EngineInfo(LLAMACPP, any_name=ModelFacts(digest(repr([card["id"], card.get("meta")]))))
    any_name = next(iter(models.values()), None) if kind == "sglang" else None
    if kind == "generic" and page:  # it may refuse a name that it does not list, or answer with whatever it has loaded
        any_name = ModelFacts(digest(repr(sorted(cards))))
    return EngineInfo(PROFILES[kind], models, aliases_of(kind, cards), any_name)


def _admitted(response: BufferedResponse) -> BufferedResponse:
    """Whatever checks keys comes before a missing page. A redirect leads to a login, so it is a refusal."""
    status = response.status
    if status < 300 or status in NO_SUCH_PAGE:
        return response
    if status >= 500 or status in TRY_LATER:
        raise Failure(status, EndReason.ENGINE_ERROR, f"It answers {status}.")
    raise CallerRefused


def _kind_of(listing: BufferedResponse) -> EngineKind:
    cards = named(object_of(listing).get("data"), "id")
    is_ollama = any(card.get("owned_by") == "library" and ":" in name for name, card in cards.items())
    return declared_kind(listing, cards) or ("ollama" if is_ollama else "generic")


async def _ollama(ask: Ask) -> EngineInfo | None:
    """A model's digest covers its weights, template and parameters. None if a gateway does not pass this page."""
    tags = object_of(await ask("/api/tags"))
    if "models" not in tags:
        return None
    listed = named(tags["models"], "name")
    models = {name: ModelFacts(as_text(tag.get("digest"))) for name, tag in listed.items()}
    return EngineInfo(OLLAMA, models, aliases_of("ollama", listed))


async def _llamacpp(ask: Ask) -> EngineInfo | None:
    """Its listing needs no key, and every other path under /v1 does. None if the listing must tell the models.

    `/props` has the file, the template, the build and the sampling flags. Its `media_marker` is new at each start.
    """
    response = _admitted(await ask("/props"))
    if response.status in NO_SUCH_PAGE:  # a gateway passes only /v1
        _admitted(await ask("/v1/props"))
    props = object_of(response)
    if not props or props.get("role") == "router":
        return None
    revision = digest(repr({**props, "is_sleeping": None, "media_marker": None}))
    return EngineInfo(LLAMACPP, any_name=ModelFacts(revision), started=as_text(props.get("media_marker")))
