"""How each model of one Ollama was loaded, so that a call can leave it as it is.

Ollama loads a model anew for a request with other options, and shows none of them but the context length. So they are
taken from the clients' requests, and count for as long as `/api/ps` shows that nobody else has used the model.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass

from cachetools import LRUCache
from msgspec import UNSET

from proxy.dialects.ollama.fields import is_ollama_path, load_options, may_unload
from proxy.dialects.shapes import as_count, as_list, as_object, as_text, decode_object
from proxy.engines.activity import Hidden
from proxy.engines.engine import Engine
from proxy.engines.info import ModelFacts
from proxy.engines.own_calls import Busy, Interrupted, NotLoaded
from proxy.model.dialect import Changes
from proxy.model.request import ParsedRequest
from proxy.prompt.parts import Json

MAX_RUNNERS = 64
FOR_EVER = "2200"  # a negative `keep_alive` shows as a date in 292 years
SETTLE_SECONDS = 0.5  # Ollama sets `expires_at` a moment after an answer has ended


@dataclass(eq=False, slots=True)
class Load:
    """What the latest request for one runner asked for."""

    options: Json
    keep_alive: object = UNSET
    """Without one, a request leaves the lifetime of a loaded model as it is."""
    is_confirmed: bool = False
    """Whether such a request was answered. One that is refused or still waits has loaded nothing."""
    context: int | None = None
    expires_at: str | None = None
    """As first seen after the last use by this process."""


class OllamaLoads:
    def __init__(self, engine: Engine, has_open_call: Callable[[], bool] = lambda: False) -> None:
        self._engine, self._has_open_call = engine, has_open_call
        self._loads: LRUCache[str, Load] = LRUCache(MAX_RUNNERS)
        self._latest: Load | None = None
        self._replaced: Load | None = None
        """The options that the latest request's have taken the place of."""
        self._reloading: Load | None = None
        self._used_at = 0.0

    def sent(self, parsed: ParsedRequest) -> None:
        """A client's request is about to be sent."""
        if not parsed.scope.model or parsed.head.path == "/api/show":
            return
        runner, asked = self._runner(parsed.scope.model), _asked_by(parsed)
        before, self._replaced, self._reloading = self._loads.get(runner or ""), None, None
        if before and asked and before.is_confirmed and before.options != asked.options:
            self._replaced = before
            self._engine.prefix_cache(parsed.scope.model).forget(lambda _: True)
        if runner is None or asked is None:
            self._loads.pop(runner or "", None)
        elif not _is_same(self._loads.get(runner), asked):
            self._loads[runner] = asked
        self._latest = self._loads.get(runner or "")

    @property
    def has_new_options(self) -> bool:
        """Whether the latest request has its model loaded anew."""
        return self._replaced is not None

    def answered(self, parsed: ParsedRequest) -> None:
        if (load := self._load(parsed.scope.model)) and _is_same(load, _asked_by(parsed)):
            load.is_confirmed = True
        self.used(parsed.scope.model)

    def confirm_reload(self) -> None:
        """A call of Warmfront's own was answered."""
        if self._reloading:
            self._reloading.is_confirmed, self._reloading = True, None

    def used(self, model: str) -> None:
        """This process has moved the model's time of expiry."""
        self._used_at = time.monotonic()
        if load := self._load(model):
            load.expires_at = None

    def knows(self, model: str) -> bool:
        """False also while a request for another model is open, which may be about to unload this one."""
        load = self._load(model)
        return load is not None and load.is_confirmed and (load is self._latest or not self._engine.limiter.load)

    async def settle(self) -> None:
        """Note when the models expire. From then on, a change shows that someone else has used one."""
        if self._is_settled() and any(load.is_confirmed and load.expires_at is None for load in self._loads.values()):
            running = await self._running()
            for runner, load in list(self._loads.items()) if self._is_settled() else ():
                if runner not in running:
                    del self._loads[runner]
                elif load.expires_at is None:
                    load.expires_at = as_text(running[runner].get("expires_at"))

    async def adopt(self, model: str) -> None:
        """For a command, which has seen no client's request: go by the context length that the engine shows."""
        if (runner := self._runner(model)) and (shown := (await self._running()).get(runner)):
            context = as_count(shown.get("context_length"))
            # If it was loaded with options that do not show, a call loads it anew. It must then still stay for ever.
            keep_alive = -1 if as_text(shown.get("expires_at")) >= FOR_EVER else UNSET
            self._loads[runner] = Load({"num_ctx": context} if context else {}, keep_alive, is_confirmed=True)

    async def unchanged(
        self, model: str, request: Json, like: ParsedRequest | None, *, may_reload: bool = False
    ) -> Changes:
        """The edits with which a request leaves the model as it is. Raises `Unavailable` or `Failure`."""
        runner, load = self._runner(model) or "", self._load(model)
        shown = (await self._running()).get(runner)
        is_ours = load is not None and shown is not None and await self._is_as_left(model, load, shown)
        if load is None or load is not self._load(model) or not self.knows(model):
            raise NotLoaded("the model is not loaded" if shown is None else "it is not known how the model was loaded")
        if not is_ours:
            del self._loads[runner]
            raise Busy("someone else has used the model") if shown else NotLoaded("the model is not loaded")
        if like and ((asked := _asked_by(like)) is None or asked.options != load.options):
            if not (may_reload and asked and self._replaced and asked.options == self._replaced.options):
                raise NotLoaded("the model is loaded with other options")
            if self._has_open_call():  # it has the present options, and might reach Ollama after this one
                raise Interrupted("another call is open")
            load = self._loads[runner] = self._latest = self._reloading = asked
            self._replaced = None  # once for each request
            self._engine.prefix_cache(model).forget(lambda _: True)
        if like and not is_ollama_path(like.head.path):
            return {}
        options = {**as_object(request.get("options")), **load.options}
        return {"shift": options.pop("shift", UNSET), "options": options, "keep_alive": load.keep_alive}

    async def _is_as_left(self, model: str, load: Load, shown: Json) -> bool:
        context, asked = as_count(shown.get("context_length")), load.options.get("num_ctx")
        if load.context is None and context and asked and context != asked and context != await self._longest(model):
            return False
        load.context = load.context or context
        return load.context == context and load.expires_at in (None, as_text(shown.get("expires_at")))

    async def _longest(self, model: str) -> int | None:
        """The context that the model was trained for. Ollama lowers `num_ctx` to it."""
        shown = decode_object((await self._engine.ask("/api/show", {"model": model})).body) or {}
        facts = as_object(shown.get("model_info"))
        return as_count(facts.get(f"{facts.get('general.architecture')}.context_length"))

    async def _running(self) -> dict[str, Json]:
        """The entries of `/api/ps` by their runners."""
        shown = decode_object((await self._engine.ask("/api/ps")).body) or {}
        if "models" not in shown:
            raise Hidden("/api/ps")
        runners = {facts.revision: _runner_of(facts) for facts in self._engine.info.models.values()}
        entries = map(as_object, as_list(shown["models"]))
        return {runners[digest]: entry for entry in entries if (digest := as_text(entry.get("digest"))) in runners}

    def _is_settled(self) -> bool:
        return not self._engine.limiter.load and time.monotonic() - self._used_at >= SETTLE_SECONDS

    def _runner(self, model: str) -> str | None:
        facts = self._engine.info.model(model)
        return _runner_of(facts) if facts else None

    def _load(self, model: str) -> Load | None:
        return self._loads.get(self._runner(model) or "")


def _runner_of(facts: ModelFacts) -> str:
    return facts.runner_key or facts.revision or facts.name


def _asked_by(parsed: ParsedRequest) -> Load | None:
    """None if it is not certain how the request leaves the model."""
    if parsed.dialect is None or not parsed.understood:
        return None
    if not is_ollama_path(parsed.head.path):  # `/v1` reads neither field
        return Load({})
    fields = parsed.body.fields
    return None if may_unload(fields) else Load(load_options(fields), fields.get("keep_alive") or UNSET)


def _is_same(one: Load | None, other: Load | None) -> bool:
    return one is not None and other is not None and (one.options, one.keep_alive) == (other.options, other.keep_alive)
