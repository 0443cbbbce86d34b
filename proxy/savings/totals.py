"""Turns the effects of engine calls into the metrics of tokens and of waiting time.

Tokens of rewriting and of reading ahead are timed at the engine's measured speed of prefill.
"""

import time
from collections.abc import Collection
from dataclasses import dataclass, field

from cachetools import LRUCache
from msgspec import Struct

from proxy.engines.engine import Engine
from proxy.prompt.parts import Scope
from proxy.savings.comparison import ComparedCall, Comparison, Effect
from proxy.savings.speed import PrefillSpeed, Timing
from proxy.store.base import Purge
from proxy.telemetry.metrics import Metrics

MAX_MODELS = MAX_APPLICATIONS = 256
UNLOAD_SECONDS = 240  # Ollama unloads a model that was idle for five minutes


@dataclass
class ModelState:
    """One model on one engine."""

    speed: PrefillSpeed = field(default_factory=PrefillSpeed)
    untimed: dict[tuple[str, str], float] = field(default_factory=dict)
    """By source and effect, the tokens that wait for the speed to be known."""
    last_call: float = float("-inf")


class ApplicationSavings(Struct):
    """Of the calls that were compared. What Warmfront added counts as negative."""

    scope: Scope
    application: str
    title: str
    calls: int = 0
    tokens: int = 0
    """Prompt tokens that the engine did not have to read."""
    tokens_ahead: int = 0
    """Those that it read before the request came."""
    seconds: float | None = None
    """The waiting that both saved. None until the engine's speed is known."""


class SavingsTotals:
    def __init__(self, engines: Collection[Engine], metrics: Metrics) -> None:
        self._engines = engines
        self._comparisons: dict[str, Comparison] = {}
        self._applications: LRUCache[tuple[Scope, str], tuple[ApplicationSavings, ModelState]] = LRUCache(
            MAX_APPLICATIONS
        )
        self._models: LRUCache[tuple[str, str], ModelState] = LRUCache(MAX_MODELS)
        self.calls = metrics.counter(
            "comparisons", "Engine calls, by whether they were compared with the prompt as sent.", "result"
        )
        self.seconds = metrics.counter(
            "effect_seconds", "Waiting for the first token that Warmfront saved or added.", "model", "source", "effect"
        )
        self._tokens = metrics.counter(
            "effect_tokens", "Prompt tokens of prefill that rewrites saved or added.", "model", "effect"
        )

    def by_application(self) -> list[ApplicationSavings]:
        """The greatest saving comes first. It is timed at the speed of the engine that served the application last."""
        for own, state in self._applications.values():
            if (seconds := state.speed.seconds_per_token) is not None:
                own.seconds = (own.tokens + own.tokens_ahead) * seconds
        return sorted((own for own, _ in self._applications.values()), key=lambda own: -own.tokens - own.tokens_ahead)

    def forget(self, purge: Purge) -> None:
        self._comparisons.clear()
        for key in [key for key in self._applications if purge.covers(key[0])]:
            del self._applications[key]

    def enter(self, call: ComparedCall) -> None:
        present = {engine.name: engine.info for engine in self._engines}
        if (info := present.get(call.upstream)) is None:  # the engine has left its pool
            return
        if call.upstream not in self._comparisons:
            self._comparisons = {name: self._comparisons.get(name) or Comparison() for name in present}
            for comparison in self._comparisons.values():
                comparison.share_memory(len(present))
        effect = self._comparisons[call.upstream].effect(call, info)
        self.calls.labels("unclear" if effect.saved is None else "compared").inc()
        state = self._models.get((call.upstream, call.label)) or ModelState()
        self._models[call.upstream, call.label] = state
        now = time.monotonic()
        may_have_loaded = info.profile.kind == "ollama" and now - state.last_call > UNLOAD_SECONDS
        state.last_call = now
        generated = 0 if call.streamed else call.usage.output
        if call.wait is not None and generated is not None and not may_have_loaded:
            state.speed.add(Timing(effect.read, generated, call.wait))
        self._count(state, call.label, effect)
        if call.application:
            key = call.sender.scope, call.application
            own = self._applications[key][0] if key in self._applications else ApplicationSavings(*key, call.title)
            self._applications[key] = own, state
            own.title = call.title
            own.calls += 1
            own.tokens += round(effect.saved or 0)
            own.tokens_ahead += round(effect.read_ahead)

    def _count(self, state: ModelState, label: str, effect: Effect) -> None:
        saved = round(effect.saved or 0)
        direction = "saved" if saved > 0 else "added"
        if saved:
            self._tokens.labels(label, direction).inc(abs(saved))
        for key, tokens in ((("rewrite", direction), abs(saved)), (("ahead", "saved"), effect.read_ahead)):
            if tokens:
                state.untimed[key] = state.untimed.get(key, 0) + tokens
        if (seconds := state.speed.seconds_per_token) is not None:
            for key, tokens in state.untimed.items():
                self.seconds.labels(label, *key).inc(tokens * seconds)
            state.untimed.clear()
