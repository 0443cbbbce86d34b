"""Turns the effects of engine calls into the metrics of tokens and of waiting time.

Tokens of rewriting and of reading ahead are timed at the engine's measured speed of prefill.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from cachetools import LRUCache

from proxy.engines.engine import Engine
from proxy.savings.comparison import Call, Comparison, Effect
from proxy.savings.speed import PrefillSpeed, Timing
from proxy.telemetry.metrics import Metrics

MAX_MODELS = 256
UNLOAD_SECONDS = 240  # Ollama unloads a model that was idle for five minutes


@dataclass
class ModelState:
    """One model on one engine."""

    speed: PrefillSpeed = field(default_factory=PrefillSpeed)
    untimed: dict[tuple[str, str], float] = field(default_factory=dict)
    """By source and effect, the tokens that wait for the speed to be known."""
    last_call: float = float("-inf")


class SavingsTotals:
    def __init__(self, engines: Sequence[Engine], metrics: Metrics) -> None:
        self._engines = {engine.name: engine for engine in engines}
        self._comparison = Comparison()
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

    def forget(self) -> None:
        self._comparison = Comparison()

    def enter(self, call: Call) -> None:
        info = self._engines[call.upstream].info
        effect = self._comparison.effect(call, info)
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
