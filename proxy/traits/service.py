"""Keeps the traits of each engine's models, and finds them out beside the requests."""

import asyncio
import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

import msgspec
from cachetools import LRUCache

from proxy.dialects.shapes import decode_object
from proxy.engines.engine import Engine
from proxy.engines.idle import IdleQueue, Work
from proxy.engines.own_calls import Busy, Priority, Skipped, Unavailable
from proxy.engines.per_engine import PerEngine
from proxy.engines.resuming import as_described, in_words
from proxy.model.errors import Failure
from proxy.prompt.template import LateSystem, TemplateShape, ToolsAt
from proxy.store.base import Store
from proxy.telemetry.metrics import Metrics
from proxy.traits import asking, render
from proxy.traits.configured import ConfiguredShapes
from proxy.traits.probe import Probe, ProbeScore, Verdict
from proxy.traits.render import RENDERERS, shape_from_engine
from proxy.traits.results import ProbeResult, ProbeResults, result_key, template_key

logger = logging.getLogger("warmfront")

MAX_MODELS = 256  # of one engine
MAX_NAME_LENGTH = 256
MAX_TASKS = 32
TICK_SECONDS = 0.25
POLL_SECONDS = 0.005
TEMPLATE_SECONDS = 2.0  # the longest that a request waits for a template to be read
RELOAD_SECONDS = 5.0  # between two looks for a result that another process stored
WANTED_SECONDS = 3600.0  # a probe that nothing has asked for since then is put aside
CAUTIOUS_FIRST = (LateSystem.REFUSED, LateSystem.UNKNOWN, LateSystem.GATHERED, LateSystem.IN_PLACE)


class Traits(msgspec.Struct, frozen=True):
    """The default value means that nothing is known."""

    template: TemplateShape = TemplateShape()
    late_system_passed: bool = False
    """Whether the template leaves a late system message in place, and the model has passed the probe."""


class TraitsView(msgspec.Struct, frozen=True):
    """One model of one engine, as `/admin/` shows it."""

    upstream: str
    model: str
    template: TemplateShape
    template_from: Literal["engine", "tokenizer"] | None
    probe: Verdict | Literal["pending"] | None
    scores: tuple[ProbeScore, ...]
    fault: str | None
    resumes: Literal["anywhere", "checkpoints"] | None
    """From where the model resumes a cached prompt. None until that is known."""
    resumes_text: str
    resumes_advice: str | None
    """A flag or a release of the engine that would help."""


@dataclass(slots=True, eq=False)
class ServedModel:
    """One revision of one model on one engine."""

    engine: Engine
    name: str
    revision: str
    tokenizer: str | None
    template: TemplateShape = field(default_factory=TemplateShape)
    template_from: Literal["engine", "tokenizer"] | None = None
    read_since: float | None = None
    """The engine info's `since` when the template was read. An engine that has restarted may have another."""
    probe: Probe = field(default_factory=Probe)
    result: ProbeResult | None = None
    is_recalled: bool = False
    wanted_until: float = 0
    reload_at: float = 0
    fault: str | None = None

    @property
    def traits(self) -> Traits:
        passed = self.result is not None and self.result.verdict is Verdict.PASSED
        return Traits(self.template, passed and self.template.late_system is LateSystem.IN_PLACE)

    @property
    def is_current(self) -> bool:
        facts = self.engine.info.model(self.name)
        return (facts.revision if facts else "") == self.revision

    @property
    def needs_template(self) -> bool:
        return self.read_since != self.engine.info.since

    @property
    def needs_result(self) -> bool:
        in_place = self.template.late_system is LateSystem.IN_PLACE
        return self.result is None and in_place and self.engine.info.profile.kind in RENDERERS

    @property
    def awaits_probe(self) -> bool:
        return self.needs_result and time.monotonic() < self.wanted_until


class ModelTraits:
    """`of` and `want_probe` never wait, and must be called on the event loop."""

    def __init__(
        self,
        queues: Mapping[Engine, IdleQueue],
        tokenizers: Mapping[str, str],
        default_tokenizer: str | None,
        store: Store,
        metrics: Metrics,
    ) -> None:
        self._queues = queues
        self._models: PerEngine[LRUCache[str, ServedModel]] = PerEngine(queues, lambda _: LRUCache(MAX_MODELS))
        self._configured = ConfiguredShapes(tokenizers, default_tokenizer)
        self._results = ProbeResults(store, metrics)
        self._tasks: dict[ServedModel, asyncio.Task[None]] = {}
        self._answers = metrics.counter("probe_answers", "Questions of the probe that a model answered.")
        self._verdicts = metrics.counter("probes", "Probes that reached a verdict.", "verdict")
        self._no_template = metrics.degradation("template", "rewrites assume the usual one, with no late system text")
        self._no_probe = metrics.degradation("probe", "late system messages are not used until it passes")

    def of(self, engines: Sequence[Engine], model: str) -> Traits:
        """The most cautious traits over the engines that may serve the model. What is missing is asked for."""
        found = []
        for engine in engines:
            served = self._served(engine, model)
            if served:
                self._start(served)
            found.append(served.traits if served else Traits())
        return found[0] if len(found) == 1 else most_cautious(found)

    async def wait_for_templates(self, engines: Sequence[Engine], model: str) -> None:
        """Wait briefly for those that are being read, for a request that a template may refuse as it is."""
        unread = [own for engine in engines if (own := self._served(engine, model)) and own.needs_template]
        for served in unread:
            self._start(served)
        deadline = time.monotonic() + TEMPLATE_SECONDS
        while any(own.needs_template and not own.fault and own in self._tasks for own in unread):
            if time.monotonic() >= deadline:
                return
            await asyncio.sleep(POLL_SECONDS)

    async def recall(self, engines: Sequence[Engine], model: str) -> None:
        """Load what is stored of a model, once. So the first request after a restart is rewritten like the last."""
        for engine in engines:
            if (served := self._served(engine, model)) and not served.is_recalled:
                shape = await self._results.load_template(template_key(engine, served.name, served.revision))
                if shape and served.read_since is None:
                    served.template = shape
                if served.needs_result:
                    await self._load_result(served)
                served.is_recalled = True

    def is_rendered(self, engine: Engine, model: str) -> bool:
        """Whether the engine was seen to render a chat for this model without generating."""
        served = self._served(engine, model)
        return served is not None and served.template_from == "engine"

    def want_probe(self, engines: Sequence[Engine], model: str) -> None:
        """A layout would use a late system message. The probe runs once its engine is idle, unless it has run."""
        for engine in engines:
            if served := self._served(engine, model):
                served.wanted_until = time.monotonic() + WANTED_SECONDS

    def views(self) -> list[TraitsView]:
        return [_view(served) for models in self._models.values() for served in models.values() if served.is_current]

    async def settle(self) -> None:
        """Wait for the templates that can be read before any request."""
        self._tick()
        if self._tasks:
            await asyncio.wait(self._tasks.values())

    async def run(self) -> None:
        """Take up what had to wait, until cancelled."""
        try:
            await asyncio.gather(*(engine.wait_for_first_probe() for engine in self._models))
            while True:
                self._tick()
                await asyncio.sleep(TICK_SECONDS)
        finally:
            for task in self._tasks.values():
                task.cancel()

    def _tick(self) -> None:
        for engine, models in self._models.items():
            # A model that llama.cpp has loaded is sure to be asked for, so its template is read before that.
            for facts in engine.info.models.values() if engine.info.profile.kind == "llamacpp" else ():
                if facts.loaded and (facts.slots or engine.info.any_name):
                    self._served(engine, facts.name)
            for served in models.values():
                # A template that could not be read is tried again only for a request.
                if (served.needs_template and not served.fault) or served.awaits_probe:
                    self._start(served)

    def _served(self, engine: Engine, model: str) -> ServedModel | None:
        """None if there is no way to learn anything of this model."""
        info, models = engine.info, self._models[engine]
        facts = info.model(model)
        if not engine.probed or len(model) > MAX_NAME_LENGTH or (info.models and not facts):
            return None
        name, revision = (facts.name, facts.revision) if facts else (model, "")
        served = models.get(name)
        if served is None or served.revision != revision:
            tokenizer = self._configured.source(model, name)
            if tokenizer is None and info.profile.kind not in RENDERERS:
                return None
            served = models[name] = ServedModel(engine, name, revision, tokenizer)
        return served

    def _start(self, served: ServedModel) -> None:
        if served in self._tasks or len(self._tasks) >= MAX_TASKS:
            return
        if served.needs_template:
            is_due = self._queues[served.engine].accepts(render.PURPOSE, served.name)
        else:
            is_due = served.needs_result and (time.monotonic() >= served.reload_at or self._may_probe(served))
        if is_due and served.is_current:
            self._tasks[served] = asyncio.create_task(self._advance(served))

    def _may_probe(self, served: ServedModel) -> bool:
        queue = self._queues[served.engine]
        return served.awaits_probe and not served.engine.limiter.load and queue.accepts(asking.PURPOSE, served.name)

    async def _advance(self, served: ServedModel) -> None:
        degradation = self._no_template
        try:
            if served.needs_template:
                await self._read_template(served)
            degradation = self._no_probe
            if served.needs_result:
                await self._load_result(served)
            if self._may_probe(served):
                await self._probe(served)
        except Skipped:
            pass
        except Exception as error:
            served.fault = str(error) if isinstance(error, Unavailable) else type(error).__name__
            degradation.report(f"{served.engine.name}: {served.fault}")
        finally:
            del self._tasks[served]

    async def _read_template(self, served: ServedModel) -> None:
        since = served.engine.info.since
        async with self._queues[served.engine].turn(Work(render.PURPOSE, served.name, Priority.AT_ONCE)) as turn:
            try:
                served.template, served.template_from = await shape_from_engine(turn), "engine"
            except (Unavailable, Failure) as error:
                if isinstance(error, Skipped) or not served.tokenizer:
                    raise
                served.template, served.template_from = await self._configured.shape(served.tokenizer), "tokenizer"
        await read_description(served.engine, served.name)
        served.read_since, served.fault = since, None
        self._results.save_template(template_key(served.engine, served.name, served.revision), served.template)
        self._no_template.recover()

    async def _load_result(self, served: ServedModel) -> None:
        served.reload_at = time.monotonic() + RELOAD_SECONDS
        served.result = await self._results.load(result_key(served.engine, served.name))

    async def _probe(self, served: ServedModel) -> None:
        """Go on with the probe for as long as the engine stays idle. A question that is cut short stays the next."""
        key = result_key(served.engine, served.name)
        async with self._queues[served.engine].turn(Work(asking.PURPOSE, served.name, Priority.SPARE)) as turn:
            await self._load_result(served)
            while trial := served.probe.next_trial():
                if served.result or not served.is_current:
                    return
                if not await self._results.claim(key):
                    raise Busy("another replica probes the model")
                served.probe.record(trial, await asking.ask(turn, trial))
                served.fault = None
                self._answers.inc()
                self._no_probe.recover()
        served.result = await self._results.save(key, served.probe)
        self._verdicts.labels(served.result.verdict.value).inc()
        logger.info("probe of %s at %s: %s", served.name, served.engine.name, served.result.verdict)


async def read_description(engine: Engine, model: str) -> None:
    """Learn from Ollama whether the model needs checkpoints. This loads nothing."""
    if engine.info.profile.kind == "ollama":
        with suppress(Failure):
            shown = decode_object((await engine.ask("/api/show", {"model": model})).body) or {}
            cache = engine.prefix_cache(model)
            cache.retention = as_described(cache.retention, engine.info.profile, shown)


def most_cautious(traits: Sequence[Traits]) -> Traits:
    """Traits that hold on each of several engines. Where they put the tools differently, the usual place counts."""
    places = {each.template.tools for each in traits}
    tools = places.pop() if len(places) == 1 else ToolsAt.AFTER_SYSTEM
    late = min((each.template.late_system for each in traits), key=CAUTIOUS_FIRST.index, default=LateSystem.UNKNOWN)
    template = TemplateShape(tools, late, any(each.template.one_system_message for each in traits))
    return Traits(template, bool(traits) and all(each.late_system_passed for each in traits))


def _view(served: ServedModel) -> TraitsView:
    result, engine = served.result, served.engine
    resuming = in_words(engine.prefix_cache(served.name).retention, engine.info.profile)
    return TraitsView(
        upstream=served.engine.name,
        model=served.name,
        template=served.template,
        template_from=served.template_from,
        probe=result.verdict if result else "pending" if served.awaits_probe else None,
        scores=result.scores if result else served.probe.scores(),
        fault=served.fault,
        resumes=resuming.resumes,
        resumes_text=resuming.text,
        resumes_advice=resuming.advice,
    )
