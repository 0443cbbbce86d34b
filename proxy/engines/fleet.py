"""The engines, and which of them serve a model."""

import asyncio
import time
from collections.abc import Collection, Container, Iterator, Sequence

from proxy.dialects.ollama.fields import spellings
from proxy.engines.engine import Engine
from proxy.engines.info import ModelFacts
from proxy.engines.per_engine import run_for_each
from proxy.model.errors import EndReason, Failure
from proxy.store.base import Purge
from proxy.telemetry.metrics import Metrics

GAUGE_SECONDS = 0.5
WARM_UP_SECONDS = 5.0  # for an engine that joins: it reads the common prefixes, and other replicas find it
NO_OLLAMA = (
    "This path is part of Ollama's own API, and no upstream is Ollama. Warmfront does not translate between APIs: "
    "use the one under /v1/, as in /v1/models."
)


class Pool:
    """The engines among which a model's requests are balanced. Its name stays the same as engines come and go."""

    def __init__(self, engines: Sequence[Engine]) -> None:
        self.engines = engines
        self.name = " ".join(sorted({engine.options.configured_url for engine in engines}))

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


class Fleet(Collection[Engine]):
    """The engines of this moment. A service that keeps something for each of them uses a `PerEngine`."""

    def __init__(self, engines: Sequence[Engine], memory: int, metrics: Metrics) -> None:
        """The models of the engines' prefix caches share `memory` bytes."""
        self._memory = memory
        self._upstreams: dict[str, Sequence[Engine]] = {engine.name: [engine] for engine in engines}
        self._warming: set[Engine] = set()
        self.everything = Pool(engines)
        self._count_members()
        named = {model for engine in engines for model in engine.options.models}
        self._pools = {model: Pool([e for e in engines if model in e.options.models]) for model in named}
        general = [engine for engine in engines if not engine.options.models]
        self._general = Pool(general) if general else None
        self._up = metrics.flag("upstream_up", "Whether an engine passes its health check.", "upstream")
        self._healthy = metrics.flag("upstream_engines", "Engines that pass their health check.", "upstream")
        self._active = metrics.level("upstream_in_flight", "Requests open to an engine.", "upstream")
        self._waiting = metrics.level("upstream_queued", "Requests waiting for an engine.", "upstream")

    @property
    def engines(self) -> Sequence[Engine]:
        """A list that later changes leave as it is."""
        return self.everything.engines

    def __iter__(self) -> Iterator[Engine]:
        return iter(self.engines)

    def __len__(self) -> int:
        return len(self.engines)

    def __contains__(self, engine: object) -> bool:
        return engine in self._members

    def of_upstream(self, url: str) -> Sequence[Engine]:
        return self._upstreams[url]

    def replace(self, url: str, engines: Sequence[Engine]) -> None:
        """Gives an upstream other engines. Those that leave finish the requests that they have."""
        before, self._upstreams[url] = set(self._upstreams[url]), engines
        if not before.isdisjoint(engines):
            self._warming |= set(engines) - before
        for pool in filter(None, (self.everything, self._general, *self._pools.values())):
            pool.engines = self._engines_beside(pool.engines)
        self._count_members()

    def forget(self, purge: Purge) -> None:
        for engine in self.engines:
            engine.prefix_caches.forget(purge)

    def present(self, engines: Sequence[Engine], model: str) -> Sequence[Engine]:
        """Returns a request's engines. If one has left since, those that its upstream has now stand in for it."""
        if self._members.issuperset(engines):
            return engines
        stayed, left = [e for e in engines if e in self], [e for e in engines if e not in self]
        return Pool(list(dict.fromkeys([*stayed, *self._engines_beside(left)]))).serving(model)

    def warmed_up(self, engines: Sequence[Engine], in_use: Container[str]) -> Sequence[Engine]:
        """Leaves out engines that have just joined, unless they are named as `in_use` or no other is up."""
        ready = [engine for engine in engines if engine not in self._warming or engine.name in in_use]
        return ready if any(engine.up for engine in ready) else engines

    def _count_members(self) -> None:
        self._members = frozenset(self.engines)
        for engine in self.engines:
            engine.prefix_caches.memory = self._memory // len(self.engines)

    def _engines_beside(self, engines: Sequence[Engine]) -> list[Engine]:
        """All present engines of these engines' upstreams."""
        urls = dict.fromkeys(engine.options.configured_url for engine in engines)
        return [engine for url in urls for engine in self._upstreams[url]]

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
        """The engines of a DNS pool share one label, since its addresses have no bound over time."""
        for url, engines in self._upstreams.items():
            healthy = sum(engine.up for engine in engines)
            self._up.labels(url).set(healthy > 0)
            self._healthy.labels(url).set(healthy)
            self._active.labels(url).set(sum(engine.limiter.active for engine in engines))
            self._waiting.labels(url).set(sum(engine.limiter.waiting for engine in engines))

    async def run(self) -> None:
        async with asyncio.TaskGroup() as watchers:
            watchers.create_task(run_for_each(self, Engine.watch))
            while True:  # sampled, to keep gauges off the request path
                self.publish()
                self._warming = {engine for engine in self._warming if engine in self and not _is_warm(engine)}
                await asyncio.sleep(GAUGE_SECONDS)


def _is_warm(engine: Engine) -> bool:
    return engine.probed and time.monotonic() - engine.info.since >= WARM_UP_SECONDS


def _is_ollama(engine: Engine) -> bool:
    return engine.info.profile.kind == "ollama"
