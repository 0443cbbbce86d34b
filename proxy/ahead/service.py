"""What the pipeline calls. Predicting and reading ahead wait until an engine is idle."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from cachetools import LRUCache
from msgspec.structs import replace

from proxy.ahead.backlog import Backlog, Job
from proxy.ahead.exchange import Exchange, answer_forms, is_harmless
from proxy.ahead.forecast import Forecast, Target
from proxy.ahead.predict import LIFETIME, ApplicationHabits, Preview, client_of
from proxy.ahead.reader import Counters, Reader
from proxy.ahead.requests import OpenRequests
from proxy.ahead.saved_files import SavedFiles
from proxy.ahead.saved_slots import SavedSlots, SlotCounters
from proxy.ahead.score import POPULAR_FROM
from proxy.ahead.sent_prefixes import SentPrefixes
from proxy.config.settings import Settings
from proxy.dialects.ollama.fields import options_for
from proxy.dialects.shapes import decode_object
from proxy.engines.engine import Engine
from proxy.engines.fleet import Fleet
from proxy.engines.idle import POLL_SECONDS, IdleQueues
from proxy.engines.observers import FinishedExchange
from proxy.engines.per_engine import PerEngine, run_for_each
from proxy.model.request import ParsedRequest
from proxy.pipeline.send import EngineRequest, EngineSender
from proxy.prompt.parts import Scope
from proxy.rewrite.service import Rewriter
from proxy.store.base import Purge, Store
from proxy.telemetry.metrics import Metrics
from proxy.traits.service import ModelTraits

MAX_WAITING = 16  # exchanges of one engine
BUSY_FROM = 4  # open requests; answers are not even assembled then
TICK_SECONDS = 1.0
MAX_APPLICATIONS = 32
MAX_STATIC = 4  # prefixes that are warmed after a restart


@dataclass(eq=False)
class Watched:
    """One engine, with what has happened to it that is not yet in its backlog."""

    reader: Reader
    requests: OpenRequests
    saved: SavedSlots
    finished: deque[tuple[float, FinishedExchange]] = field(default_factory=lambda: deque(maxlen=MAX_WAITING))
    """Each with the time at which it ended."""
    latest: dict[str, int] = field(default_factory=dict)
    """By model, the `id` of the last request, until that is known to have left a prediction."""
    woken: asyncio.Event = field(default_factory=asyncio.Event)
    since: float = 0
    unloaded: set[str] = field(default_factory=set)
    """The models that were seen so, until their prefixes are planned again."""


class ReadAhead:
    def __init__(
        self,
        settings: Settings,
        fleet: Fleet,
        queues: IdleQueues,
        rewriter: Rewriter,
        traits: ModelTraits,
        sender: EngineSender,
        store: Store,
        state: Store,
        metrics: Metrics,
    ) -> None:
        self._settings, self._fleet, self._rewriter = settings, fleet, rewriter
        self._is_on = any(
            own not in ("off", None) for own in (settings.ahead, *(m.ahead for m in settings.models.values()))
        )
        self._has_unseen_workers = settings.workers > 1 and not store.shared
        self._counters = Counters(metrics)
        self._forecast = Forecast(self._preview, rewriter.revision)
        self._popular: LRUCache[ApplicationHabits, Job] = LRUCache(MAX_APPLICATIONS)
        self._open: dict[int, OpenRequests] = {}
        """Where each request is that was prepared, by its `id`."""

        slot_counters = SlotCounters(metrics)

        def watch(engine: Engine) -> Watched:
            reader, predictor = Reader(queues[engine], sender, traits, self._counters), self._forecast.predictor
            saved = SavedSlots(reader, SavedFiles(state, engine.name, metrics), settings.saved_slots, slot_counters)
            prefixes = SentPrefixes(engine, state, metrics)
            requests = OpenRequests(reader, predictor, prefixes, self._counters, settings.timeouts.first_byte)
            return Watched(reader, requests, saved)

        self._engines = PerEngine(queues, watch)

    async def prepare(self, request: EngineRequest, model_label: str) -> EngineRequest:
        parsed, engine, watched = request.parsed, request.engine, self._engines[request.engine]
        await watched.saved.wait()
        if not self._is_on or parsed.head.method != "POST" or not (model := _own_name(engine, parsed)):
            return request
        await self._use_files(watched, request)
        if parsed.dialect or not parsed.understood:
            watched.latest[model] = id(parsed)
        if request.prepared and (used := watched.reader.backlog.take_used(parsed, request.prepared.parts)):
            self._counters.used.labels(model_label).inc(used)
            request = replace(request, read_ahead=used)
        profile = engine.info.profile
        may_gain = profile.retention.slots or profile.repeats_cold_prefixes
        if may_gain and parsed.prompt and self._applies(engine, parsed):
            self._open[id(parsed)] = watched.requests
            try:
                on_any_server = self._mode(parsed) == "on"
                read = await watched.requests.prepare(request, model, model_label, on_any_server=on_any_server)
                request = replace(request, read_before=read)
            except Exception as error:
                self._counters.unplaced.report(type(error).__name__)
        return request

    async def _use_files(self, watched: Watched, request: EngineRequest) -> None:
        """Save what the request is about to unload, and restore what it needs."""
        if watched.saved.may_swap(request.parsed):
            try:
                while watched.finished:
                    self._take(watched, *watched.finished.popleft())
            except Exception as error:
                self._counters.fault.report(type(error).__name__)
            await watched.saved.save_before_swap(request.parsed)
        if request.prepared and self._applies(request.engine, request.parsed):
            await watched.saved.restore_for(request.parsed, request.prepared.parts)

    def answering(self, request: EngineRequest) -> None:
        self._engines[request.engine].requests.answering(request.parsed)

    def ended(self, parsed: ParsedRequest) -> None:
        if requests := self._open.pop(id(parsed), None):
            requests.ended(parsed)

    def wants_answer(self, parsed: ParsedRequest) -> bool:
        if not self._is_on or parsed.prompt is None:
            return False
        engines = (engine for engine in self._engines if engine.limiter.load < BUSY_FROM)
        return any(self._applies(engine, parsed) for engine in engines) and is_harmless(parsed)

    def observe(self, exchange: FinishedExchange) -> None:
        watched = self._engines[exchange.engine]
        watched.requests.observe(exchange)
        watched.saved.observe(exchange)
        if self._is_on and exchange.answer and self._applies(exchange.engine, exchange.parsed):
            watched.finished.append((time.monotonic(), exchange))
            watched.woken.set()

    def forget(self, purge: Purge) -> None:
        self._forget(purge.covers)
        for watched in self._engines.values():
            watched.saved.forget(purge)

    async def run(self) -> None:
        if not self._is_on:
            return
        await run_for_each(self._engines, lambda engine: self._work(self._engines[engine]))

    def _mode(self, parsed: ParsedRequest) -> str:
        own = options_for(parsed.scope.model, self._settings.models)
        return (own and own.ahead) or self._settings.ahead

    def _applies(self, engine: Engine, parsed: ParsedRequest) -> bool:
        mode, profile = self._mode(parsed), engine.info.profile
        if mode == "off" or parsed.mode in ("off", "observe") or profile.retention.capacity == 0:
            return False
        has_unseen_work = profile.kind == "ollama" and self._has_unseen_workers  # the others show who uses them
        return mode == "on" or not (profile.kind == "generic" or has_unseen_work)

    async def _work(self, watched: Watched) -> None:
        reader, backlog = watched.reader, watched.reader.backlog
        while True:
            try:
                self._keep_up(watched)
                has_news = watched.finished or self._forecast.outdated(backlog) or _uncompared(backlog)
                watched.woken.clear()
                if not (has_news or backlog.next(time.monotonic())):
                    if await watched.saved.tend():
                        continue
                    with suppress(TimeoutError):
                        async with asyncio.timeout(TICK_SECONDS):
                            await watched.woken.wait()
                    continue
                await asyncio.sleep(POLL_SECONDS)  # the answer's last chunk goes out first
                await reader.queue.until_idle()
                # If another answer has just ended, this is no pause yet, and predicting would delay the next request.
                if watched.woken.is_set() or not await self._take_exchanges(watched):
                    continue
                if job := _uncompared(backlog):
                    await reader.compare_renderings(job)
                elif (job := backlog.next(time.monotonic())) and not await watched.saved.restore_in_pause(job):
                    await reader.read(job, on_any_server=self._mode(job.parsed) == "on")
            except Exception as error:
                backlog.drop(lambda _: True)
                self._counters.fault.report(type(error).__name__)
                await asyncio.sleep(TICK_SECONDS)

    def _keep_up(self, watched: Watched) -> None:
        """Drop what is too old, and note what the engine has lost."""
        engine, backlog, now = watched.reader.engine, watched.reader.backlog, time.monotonic()
        self._forecast.predictor.expire(now)
        for application in [key for key, job in self._popular.items() if now - job.prediction.at >= LIFETIME]:
            del self._popular[application]
        while watched.finished and now - watched.finished[0][0] >= LIFETIME:
            watched.finished.popleft()
        backlog.drop(lambda job: now - job.prediction.at >= LIFETIME)
        if watched.since != engine.info.since:
            watched.since = engine.info.since
            backlog.jobs = self._static_jobs(watched.reader)
        unloaded = {name for name, facts in engine.info.models.items() if not facts.loaded}
        back = watched.unloaded.intersection(engine.info.models) - unloaded
        if back and not (engine.limiter.load or watched.finished):  # the request that brings a model back comes first
            backlog.jobs += self._static_jobs(watched.reader, back)
            back = set()
        watched.unloaded = unloaded | back

    def _static_jobs(self, reader: Reader, models: set[str] | None = None) -> list[Job]:
        """The most used system texts and tools, for an engine that has restarted or joined, or for these models."""
        engine, jobs = reader.engine, []
        for job in sorted(self._popular.values(), key=lambda job: -job.prediction.score.answers):
            parsed, model = job.parsed, _own_name(engine, job.parsed)
            is_served = engine in self._fleet.pool(parsed.scope.model).serving(parsed.scope.model)
            if not (
                model and is_served and job.prediction.score.answers >= POPULAR_FROM and self._applies(engine, parsed)
            ):
                continue
            if models is not None and model not in models:
                continue
            if prefix := job.prediction.without_history(reader.template(parsed.scope.model), self._preview(parsed)):
                jobs.append(Job(job.prediction, prefix, parsed, model, job.label, job.sender, is_static=True))
        return jobs[: min(engine.info.profile.retention.slots or MAX_STATIC, MAX_STATIC)]

    async def _take_exchanges(self, watched: Watched) -> bool:
        """Predict from each finished exchange. False if the engine got work meanwhile."""
        reader = watched.reader
        while watched.finished and not reader.engine.limiter.load:
            self._take(watched, *watched.finished.popleft())
            await asyncio.sleep(0)
        while (job := self._forecast.outdated(reader.backlog)) and not reader.engine.limiter.load:
            self._forecast.update(reader.backlog, job, reader.template(job.parsed.scope.model))
            await asyncio.sleep(0)
        if reader.engine.limiter.load:
            return False
        if reader.engine.info.profile.retention.slots:
            # A request that left no prediction may be needed more than any that did.
            reader.backlog.drop(lambda job: job.model in watched.latest)
        watched.latest.clear()
        return True

    def _preview(self, parsed: ParsedRequest) -> Preview:
        engines = self._fleet.pool(parsed.scope.model).serving(parsed.scope.model)
        return partial(self._rewriter.preview, parsed.scope, parsed.mode, engines=engines)

    def _take(self, watched: Watched, now: float, finished: FinishedExchange) -> None:
        engine, parsed, reader = finished.engine, finished.parsed, watched.reader
        exchange, model = _exchange_of(finished), _own_name(engine, parsed)
        if exchange is None or model is None or finished.held is None:
            return
        template = reader.template(parsed.scope.model)
        target = Target(model, finished.model_label, template, engine.info.profile.reports_cached_tokens, finished.held)
        if job := self._forecast.take(reader.backlog, parsed, exchange, target, now):
            self._popular[job.prediction.application] = job
            if job.prediction.may_go_on:
                reader.queue.expect_request()
            if watched.latest.get(model) == id(parsed):
                del watched.latest[model]

    def _forget(self, covers: Callable[[Scope], bool]) -> None:
        self._forecast.predictor.forget(covers)
        for application in [key for key, job in self._popular.items() if covers(job.parsed.scope)]:
            del self._popular[application]
        for watched in self._engines.values():
            watched.reader.latest_call = None
            watched.reader.backlog.drop(lambda job: covers(job.parsed.scope))
            kept = ((at, one) for at, one in watched.finished if not covers(one.parsed.scope))
            watched.finished = deque(kept, MAX_WAITING)


def _uncompared(backlog: Backlog) -> Job | None:
    """A job that a person's message will follow, and whose rendering has not been looked at."""
    jobs = (job for job in reversed(backlog.jobs) if job.rendering is None and not job.is_static)
    return next((job for job in jobs if job.prediction.pays and not job.prediction.exchange.calls_tools), None)


def _own_name(engine: Engine, parsed: ParsedRequest) -> str | None:
    """The engine's name for the request's model. All models of a server that lists none have one name."""
    facts = engine.info.model(parsed.scope.model)
    return facts.name if facts else None if engine.info.models else "unlisted"


def _exchange_of(finished: FinishedExchange) -> Exchange | None:
    parsed, dialect = finished.parsed, finished.parsed.dialect
    if dialect is None or parsed.prompt is None or finished.link is None or not is_harmless(parsed):
        return None
    request, sent = parsed.body.fields, parsed.body.edited(finished.rewrite).fields
    answers = answer_forms(dialect, request, decode_object(finished.answer or b"") or {})
    forwarded = finished.forwarded or parsed.prompt
    facts = finished.usage, client_of(parsed), len(parsed.body.raw)
    return (
        Exchange(parsed.scope, dialect, request, parsed.prompt, sent, forwarded, finished.link, answers, *facts)
        if answers
        else None
    )
