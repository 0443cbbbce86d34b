"""Servers that load models on demand: llama.cpp's router, llama-swap and LM Studio.

Each loads any model that a call names, and may unload another for it. So Warmfront names only a model that is running,
and the router's `autoload=false` makes sure of it. llama-swap has no such flag, so each call asks `/running` first.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from urllib.parse import quote, urlencode

from proxy.dialects.shapes import as_count, as_list, as_object, as_text, decode_object
from proxy.engines.info import Ask, EngineInfo, FrontKind, ModelFacts, Profile
from proxy.model.errors import Failure
from proxy.model.response import BufferedResponse
from proxy.prompt.parts import Json
from proxy.store.base import digest

OWNERS: Mapping[str, FrontKind] = {"llama-swap": "llama-swap", "organization_owner": "lmstudio"}
LM_STUDIO = Profile(takes_include_usage=True)
MAX_DESCRIBED = 8  # models in one probe
NOT_RUNNING = (b"model is not loaded", b"proxy error")  # as the router says it

Cards = Mapping[str, Json]


def front_of(cards: Cards) -> FrontKind | None:
    owners = {as_text(card.get("owned_by")) for card in cards.values()}
    return OWNERS.get(owners.pop()) if len(owners) == 1 else None


def router_info(listed: EngineInfo, cards: Cards, previous: EngineInfo | None) -> EngineInfo:
    models = {}
    for name, facts in listed.models.items():
        is_loaded = as_object(cards[name].get("status")).get("value", "loaded") == "loaded"
        before = previous.models.get(name) if previous else None
        models[name] = _as_now(before if before and before.revision == facts.revision else facts, is_loaded)
    return replace(listed, models=models, front="router")


async def llama_swap_info(ask: Ask, profile: Profile, cards: Cards, previous: EngineInfo | None) -> EngineInfo | None:
    """None if a gateway does not pass on `/running`."""
    if (states := await _running(ask)) is None:
        return None
    aliases: dict[str, str] = {}
    for name, card in cards.items():
        own = as_object(as_object(card.get("meta")).get("llamaswap"))
        aliases |= {as_text(alias): name for alias in as_list(own.get("aliases"))}
    known = previous.models if previous else {}
    models = {
        name: _as_now(known.get(name) or ModelFacts(name=name), states.get(name) == "ready")
        for name in (*cards, *states)  # a model may be unlisted
        if name not in aliases
    }
    return EngineInfo(profile, models, {alias.lower(): name for alias, name in aliases.items()}, front="llama-swap")


async def lm_studio_info(ask: Ask, cards: Cards) -> EngineInfo | None:
    """It answers 200 on any path, so only a page's content tells whether it exists. `/api/v1` came with 0.4."""
    models = {name: ModelFacts(name=name, loaded=False) for name in cards}
    if isinstance(entries := _page(await ask("/api/v1/models")).get("models"), list):
        for entry in map(as_object, entries):
            for instance in map(as_object, as_list(entry.get("loaded_instances"))):
                name, context = as_text(instance.get("id")), as_object(instance.get("config")).get("context_length")
                models[name] = ModelFacts("", as_count(context) or None, name)
    elif isinstance(entries := _page(await ask("/api/v0/models")).get("data"), list):
        loaded = (as_text(entry.get("id")) for entry in map(as_object, entries) if entry.get("state") == "loaded")
        models |= {name: ModelFacts(name=name) for name in loaded}
    else:
        return None
    return EngineInfo(LM_STUDIO, models, front="lmstudio")


def is_not_running(info: EngineInfo, response: BufferedResponse) -> bool:
    """Whether the router refused a call because the model was unloaded just before it."""
    return info.front == "router" and response.status >= 400 and any(own in response.body for own in NOT_RUNNING)


class Front:
    """Reaches the server of one model, on an engine that may have several."""

    def __init__(self, ask: Ask, has_requests: Callable[[], bool]) -> None:
        self._ask, self._has_requests = ask, has_requests
        self.wanted: str | None = None
        """The model of the latest request, by the engine's own name."""
        self._holds_requests = False

    @contextmanager
    def holding_requests(self) -> Iterator[None]:
        """For as long as the caller keeps new requests from being sent."""
        self._holds_requests = True
        try:
            yield
        finally:
            self._holds_requests = False

    def loading_target(self, info: EngineInfo, model: str) -> str:
        """A page that answers once the model is loaded or awake. It is only for a request that is about to do that."""
        if info.front == "llama-swap":
            return f"/upstream/{quote(model)}/props"
        return f"/slots?{urlencode({'model': model})}"

    async def target(self, info: EngineInfo, model: str, path: str, *, posts: bool = False) -> str | None:
        """Where a call for llama.cpp's `path` goes. None if it might load the model."""
        if info.front is None:
            return path
        facts = info.model(model)
        if facts is None or (info.front == "llama-swap" and not await self._stays(facts.name)):
            return None
        if info.front == "router":  # it reads the model of a POST from the body
            query = urlencode({"autoload": "false"} if posts else {"model": facts.name, "autoload": "false"})
            return f"{path}{'&' if '?' in path else '?'}{query}"
        # llama-swap applies a model's filters only on the API's own paths.
        return path if path.startswith("/v1/") else f"/upstream/{quote(facts.name)}{path}"

    async def described(self, info: EngineInfo) -> EngineInfo:
        """Adds what each running llama.cpp says of itself.

        llama-swap is asked once for each load, since any call keeps a model from reaching its `ttl`.
        """
        if info.front not in ("router", "llama-swap"):
            return info
        models = dict(info.models)
        due = [own for own in models.values() if own.loaded and (info.front == "router" or not own.started)]
        for facts in due[:MAX_DESCRIBED]:
            with suppress(Failure):  # the next probe asks again
                if target := await self.target(info, facts.name, "/props"):
                    models[facts.name] = _with_props(info, facts, await self._ask(target))
        return replace(info, models=models)

    async def _stays(self, model: str) -> bool:
        """llama-swap serves calls in their order, so one that follows a request for another model would swap back."""
        states = await _running(self._ask) or {}
        is_settled = states.get(model) == "ready" and set(states.values()) == {"ready"}
        return is_settled and (self.wanted in (model, None) or self._holds_requests or not self._has_requests())


def _as_now(facts: ModelFacts, is_loaded: bool) -> ModelFacts:
    return replace(facts, loaded=is_loaded, started=facts.started if is_loaded else "")


def _with_props(info: EngineInfo, facts: ModelFacts, response: BufferedResponse) -> ModelFacts:
    if is_not_running(info, response):
        return _as_now(facts, False)
    props = _page(response)
    facts = replace(facts, started=as_text(props.get("media_marker")) or "running")
    if not (slots := as_count(props.get("total_slots"))):  # llama-swap can run any server
        return facts
    context_length = as_count(as_object(props.get("default_generation_settings")).get("n_ctx")) or None
    files = digest(repr([props.get(name) for name in ("model_path", "chat_template", "build_info")]))
    facts = replace(facts, files=files, revision=files if info.front == "llama-swap" else facts.revision)
    return replace(facts, slots=slots, context_length=context_length, loaded=props.get("is_sleeping") is not True)


async def _running(ask: Ask) -> dict[str, str] | None:
    """The state of each of llama-swap's models that is not stopped."""
    entries = _page(await ask("/running")).get("running")
    if not isinstance(entries, list):
        return None
    return {as_text(entry.get("model")): as_text(entry.get("state")) for entry in map(as_object, entries)}


def _page(response: BufferedResponse) -> Json:
    return (decode_object(response.body) if response.status == 200 else None) or {}
