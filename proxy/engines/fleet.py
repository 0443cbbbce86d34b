"""The engines, and which of them serve a model."""

import asyncio
from collections.abc import Sequence

from proxy.dialects.ollama.fields import spellings
from proxy.engines.engine import Engine
from proxy.engines.info import ModelFacts
from proxy.model.errors import EndReason, Failure
from proxy.telemetry.metrics import Metrics

GAUGE_SECONDS = 0.5
NO_OLLAMA = (
    "This path is part of Ollama's own API, and no upstream is Ollama. Warmfront does not translate between APIs: "
    "use the one under /v1/, as in /v1/models."
)


class Pool:
    """The engines among which a model's requests are balanced."""

    def __init__(self, engines: Sequence[Engine]) -> None:
        self.engines = engines
        self.name = " ".join(sorted(engine.name for engine in engines))

    def serving(self, model: str) -> Sequence[Engine]:
        """Returns the engines that list the model. If none that is up does, it adds those that list nothing, or all."""
        if len(self.engines) == 1:
            return self.engines
        listing = [engine for engine, _ in self.offers(model)]
        if any(engine.up for engine in listing):
            return listing
        return [*listing, *(engine for engine in self.engines if not engine.info.models)] or self.engines

    def offers(self, model: str) -> list[tuple[Engine, ModelFacts]]:
        """Returns the engines that list the model, with its facts. If there are none, those that accept any name."""
        listed = [(engine, facts) for engine in self.engines if (facts := engine.info.listed(model))]
        return listed or [(engine, facts) for engine in self.engines if (facts := engine.info.any_name)]

    async def wait_for_first_probe(self) -> None:
        """Waits briefly if no engine has been probed yet, since a request needs its protocol and model revision."""
        for engine in self.engines:
            if engine.probed:
                return
        await asyncio.gather(*(engine.wait_for_first_probe() for engine in self.engines))


class Fleet:
    def __init__(self, engines: Sequence[Engine], metrics: Metrics) -> None:
        self.engines = engines
        self.everything = Pool(engines)
        named = {model for engine in engines for model in engine.options.models}
        self._pools = {model: Pool([e for e in engines if model in e.options.models]) for model in named}
        general = [engine for engine in engines if not engine.options.models]
        self._general = Pool(general) if general else None
        self._up = metrics.flag("upstream_up", "Whether an engine passes its health check.", "upstream")
        self._active = metrics.level("upstream_in_flight", "Requests open to an engine.", "upstream")
        self._waiting = metrics.level("upstream_queued", "Requests waiting for an engine.", "upstream")

    def pool(self, model: str) -> Pool:
        pool = self._pools.get(model) or self._general
        if pool is None:
            raise Failure(404, EndReason.MODEL_NOT_FOUND, "No upstream serves this model. /v1/models lists the others.")
        return pool

    def for_ollama_name(self, model: str) -> Sequence[Engine]:
        """Returns the engines that the settings give a model, whether they name it with `:latest` or without."""
        pool = next(filter(None, map(self._pools.get, spellings(model))), self._general)
        return pool.engines if pool else ()

    async def ollama_pool(self, model: str) -> Pool:
        """Returns those of the model's engines, or without a model of all engines, that are known to be Ollama."""
        engines = self.for_ollama_name(model) if model else self.engines
        if not any(engine.probed and _is_ollama(engine) for engine in engines):
            await asyncio.gather(*(engine.wait_for_first_probe() for engine in engines if not engine.probed))
        if ollamas := [engine for engine in engines if _is_ollama(engine)]:
            return Pool(ollamas)
        for engine in engines:
            if not (engine.probed or engine.options.engine):  # it may be an Ollama that is down
                cause = engine.fault.message if engine.fault else "The engine has not answered yet."
                raise Failure(502, EndReason.ENGINE_UNREACHABLE, cause)
        if any(_is_ollama(engine) for engine in self.engines):
            raise Failure(404, EndReason.MODEL_NOT_FOUND, "No Ollama upstream serves this model. See /api/tags.")
        raise Failure(404, EndReason.NOT_FOUND, NO_OLLAMA)

    def own_name(self, model: str) -> str | None:
        """Returns the model's name in the settings or on an engine, or None. Only such names become metric labels."""
        if model in self._pools:
            return model
        for _, facts in self.everything.offers(model):
            return facts.name or model
        return None

    def publish(self) -> None:
        for engine in self.engines:
            self._up.labels(engine.name).set(engine.up)
            self._active.labels(engine.name).set(engine.limiter.active)
            self._waiting.labels(engine.name).set(engine.limiter.waiting)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as watchers:
            for engine in self.engines:
                watchers.create_task(engine.watch())
            while True:  # sampled, to keep gauges off the request path
                self.publish()
                await asyncio.sleep(GAUGE_SECONDS)


def _is_ollama(engine: Engine) -> bool:
    return engine.info.profile.kind == "ollama"
