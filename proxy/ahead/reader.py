"""Makes the calls to one engine: for the jobs of its backlog in a pause, and for checkpoints before a request.

A call goes to the engine that gave the answer. It is not cached or learned from.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

from msgspec.structs import replace

from proxy.ahead.backlog import Backlog, Job
from proxy.ahead.checkpoints import Checkpoint
from proxy.ahead.exchange import without_reasoning
from proxy.ahead.latest_call import LatestCall
from proxy.ahead.positions import first, line_start, rendered_before
from proxy.ahead.predict import LIFETIME
from proxy.ahead.raw import NoRawPrompts, RawPrompts, Read
from proxy.dialects.as_chat import is_converted
from proxy.dialects.shapes import decode_object
from proxy.engines.engine import Engine
from proxy.engines.idle import IdleQueue, Needs, Work, WorkTurn
from proxy.engines.own_calls import Busy, Interrupted, NotLoaded, Priority, Skipped, Unavailable, status_error
from proxy.engines.prefix_cache import Held, PrefixCache, Sender, as_read
from proxy.engines.resuming import as_measured
from proxy.model.body import RequestBody
from proxy.model.errors import Failure
from proxy.model.outcome import Usage
from proxy.model.request import ParsedRequest
from proxy.model.wire import encode, overlay
from proxy.pipeline.rewrite import RewrittenPrompt
from proxy.pipeline.send import EngineRequest, EngineSender
from proxy.prompt.parts import Json, Prompt
from proxy.prompt.prefixes import Parts, common_length, common_size, size_of
from proxy.prompt.template import TemplateShape
from proxy.telemetry.metrics import Metrics
from proxy.traits.render import render_request
from proxy.traits.service import ModelTraits

PURPOSE, RENDERING, PLACING = "ahead", "rendering", "checkpoint"
OF_ONE_REQUEST = ("x-request-id", "idempotency-key", "traceparent", "tracestate")
STEP_SECONDS = 0.5  # what a call should take: llama.cpp stops for a request only between two batches
LEAST_STEP, MOST_STEP = 64, 2048  # tokens
# Where each step takes one of a slot's few checkpoints:
MOST_STEPS, LEAST_CHECKPOINT_STEP = 4, 512


class Counters:
    def __init__(self, metrics: Metrics) -> None:
        self.calls = metrics.counter("ahead_calls", "Calls that read ahead, by how they ended.", "outcome")
        self.read = metrics.counter("ahead_tokens", "Prompt tokens that engines read ahead.", "model")
        self.used = metrics.counter("ahead_used_tokens", "Tokens read ahead that a request then had.", "model")
        self.placed = metrics.counter("checkpoints", "Checkpoints that were placed just before a request.", "model")
        self.waited = metrics.counter("prefix_waits", "Requests that waited for another to read their prefix.", "model")
        self.fault = metrics.degradation("ahead", "such prefixes are not read ahead")
        self.unplaced = metrics.degradation("checkpoints", "none are placed for a while")


class Reader:
    def __init__(self, queue: IdleQueue, sender: EngineSender, traits: ModelTraits, counters: Counters) -> None:
        self.queue, self.engine = queue, queue.engine
        self.backlog, self.raw = Backlog(self.engine.prefix_cache), RawPrompts(self.engine)
        self.latest_call: LatestCall | None = None
        self._sender, self._traits, self._counters = sender, traits, counters
        self._step_tokens = 2.0 * LEAST_STEP

    def template(self, model: str) -> TemplateShape:
        return self._traits.of([self.engine], model).template

    def parts(self, parsed: ParsedRequest, prompt: Prompt | None) -> Parts:
        return as_read(prompt, self.template(parsed.scope.model)) if prompt else ()

    def _record(
        self,
        cache: PrefixCache,
        parts: Parts,
        sender: Sender,
        usage: Usage,
        on_checked: Callable[[bool], None],
        *,
        is_exact: bool = True,
    ) -> Held:
        """A call has read these parts."""
        if self.latest_call and (call := self.latest_call.before(parts)) and usage.cached is not None:
            call.check_call(self.engine.info.profile, usage.cached)
        held, _ = cache.insert(parts, sender, filler=min(self.engine.info.profile.checkpoints))
        self.latest_call = LatestCall(cache, held, usage.prompt, is_exact, on_checked) if usage.prompt else None
        return held

    # Before a request

    def can_place(self, request: EngineRequest, model: str) -> bool:
        parsed, profile = request.parsed, self.engine.info.profile
        can_learn = profile.reports_cached_tokens or self.engine.prefix_cache(parsed.scope.model).retention.checkpoints
        return (
            bool(profile.places_checkpoints and can_learn and parsed.dialect)
            and self._can_read_raw(parsed)
            and self.queue.accepts(PLACING, model)
        )

    async def park(self, work: Work) -> None:
        """Clear the way for a prompt that the engine has parked."""
        with self._for_request():
            async with self.queue.turn(work) as turn:
                await self.raw.park(turn)

    async def place(
        self, request: EngineRequest, parts: Parts, checkpoints: Sequence[Checkpoint], work: Work, label: str
    ) -> int:
        """Have the engine read the request up to each checkpoint. Returns the tokens that it read for them."""
        parsed, fields, tokens = request.parsed, request.body.fields, 0
        assert parsed.dialect is not None
        cache, text = self.engine.prefix_cache(parsed.scope.model), b"".join(parts)
        with self._for_request():
            async with self.queue.turn(work) as turn:
                rendering, done = await render_request(turn, parsed.dialect, fields), 0
                for checkpoint in checkpoints:
                    prefix, start = first(parts, checkpoint.at), rendered_before(text, checkpoint.at, rendering)
                    if len(start) <= done:
                        continue
                    reuse, done = cache.match(prefix), len(start)
                    is_latest = cache.slots[-1:] == [reuse.source] and self.engine.limiter.load == 1
                    usage = (await self.raw.read(turn, fields, start)).usage
                    self._measure(cache, checkpoint, usage, is_latest=is_latest)
                    self._record(
                        cache, prefix, Sender(parsed.scope), usage, partial(self.raw.count_reuse, parsed.dialect)
                    )
                    tokens += _tokens_read(usage, (checkpoint.at - reuse.size) / cache.bytes_per_token)
                    self._counters.placed.labels(label).inc()
        return tokens

    @contextmanager
    def _for_request(self) -> Iterator[None]:
        """Whatever becomes of the calls, the request goes on."""
        try:
            yield
        except Skipped:
            pass
        except Unavailable as error:
            self._counters.unplaced.report(f"{self.engine.name}: {error}")

    def _measure(self, cache: PrefixCache, checkpoint: Checkpoint, usage: Usage, *, is_latest: bool) -> None:
        """The engine held all of this call's text. If that was not its latest prompt, it may have lost it."""
        if checkpoint.depth is None or usage.prompt is None or usage.cached is None:
            return
        profile, lacks = self.engine.info.profile, usage.prompt - usage.cached
        if is_latest or lacks <= profile.checkpoints[0]:
            resumed = lacks < profile.checkpoints[0]
            cache.retention = as_measured(cache.retention, profile, checkpoint.depth, resumed=resumed)

    # In a pause

    async def compare_renderings(self, job: Job) -> None:
        """A template may render old turns anew once a message of the user follows. The messages do not show that."""
        if not (rendering := await self._rendering(job)):
            return
        if not (before := await self._rendering_read(job)):
            job.rendering = b""
            if is_converted(dialect := job.prediction.exchange.dialect):  # the engine converts it in another way
                self.raw.count_reuse(dialect, was_reused=False)
        elif (same := common_length(before, rendering)) < len(before):
            job.rendered_anew = len(rendering) - same

    async def _rendering_read(self, job: Job) -> bytes:
        """Of the request that the job follows. Empty if the engine counted other tokens for that request.

        A gateway in between may edit requests. Mostly it leaves out old reasoning, which is in no API's standard.
        """
        exchange = job.prediction.exchange
        sent, dialect = exchange.forwarded_request, exchange.dialect
        for request in sent, {**sent, **dialect.with_history(sent, without_reasoning(dialect.history(sent)))}:
            rendering = await self._render(job, request)
            with suppress(Unavailable):
                async with self.queue.turn(self.work(RENDERING, job.model, Priority.AT_ONCE, job.parsed)) as turn:
                    if not exchange.usage.prompt or await self.raw.count(turn, rendering) in (
                        None,
                        exchange.usage.prompt,
                    ):
                        return rendering
        return b""

    async def read(self, job: Job, *, on_any_server: bool) -> None:
        """Read the job once the engine is idle. Returns as soon as it has other work."""
        if not self.queue.accepts(PURPOSE, job.model) or not _fits(self.engine, job):
            job.failed = True
            return
        work = self.work(PURPOSE, job.model, Priority.PAUSE, job.parsed, on_any_server=on_any_server)
        work.may_reload = self.backlog.is_latest_that_pays(job)
        rendering = await self._rendering(job) if self._can_read_raw(job.parsed) else b""
        try:
            async with self.queue.turn(work) as turn:
                if turn.follows_replica and self.engine.info.profile.retention.slots and not job.is_static:
                    raise Busy("another replica has used the engine since")
                least = self._least_step(job)
                while job is self.backlog.next(now := time.monotonic()) and now - job.prediction.at < LIFETIME:
                    await (self._read_step(turn, job, rendering, least) if rendering else self._read_chat(turn, job))
        except (Interrupted, NoRawPrompts):
            pass
        except Busy:
            self.backlog.drop(lambda _: True)
        except NotLoaded:
            job.failed = True
        except Unavailable as error:
            job.failed = True
            self._counters.fault.report(f"{self.engine.name}: {error}")
        finally:
            if work.unanswered:
                self._counters.calls.labels("failed" if job.failed else "cancelled").inc()

    def work(
        self, purpose: str, model: str, priority: Priority, parsed: ParsedRequest, *, on_any_server: bool = False
    ) -> Work:
        headers = self._sender.headers_for(parsed)
        lasting = {name: value for name, value in headers.items() if name not in OF_ONE_REQUEST}
        return Work(purpose, model, priority, parsed, lasting, on_any_server)

    def _can_read_raw(self, parsed: ParsedRequest) -> bool:
        renders = self._traits.is_rendered(self.engine, parsed.scope.model)
        return renders and parsed.dialect is not None and self.raw.can_read(parsed.dialect, parsed.body.fields)

    async def _rendering(self, job: Job) -> bytes:
        if job.rendering is None:
            job.rendering = job.cut(await self._render(job, job.prefix.request))
        return job.rendering

    async def _render(self, job: Job, request: Json) -> bytes:
        """Empty if the engine does not render it. The prefix is then read as a chat."""
        if self._traits.is_rendered(self.engine, job.parsed.scope.model) and self.queue.accepts(RENDERING, job.model):
            with suppress(Unavailable):
                async with self.queue.turn(self.work(RENDERING, job.model, Priority.AT_ONCE, job.parsed)) as turn:
                    return await render_request(turn, job.prediction.exchange.dialect, request)
        return b""

    def _least_step(self, job: Job) -> int:
        cache, left = self.backlog.cache_of(job.parsed.scope.model), job.size - self.backlog.need(job).shared
        least = max(left / MOST_STEPS, LEAST_CHECKPOINT_STEP * cache.bytes_per_token)
        return round(least) if cache.retention.checkpoints else 0

    async def _read_step(self, turn: WorkTurn, job: Job, rendering: bytes, least: int) -> None:
        """What is left is read in equal steps."""
        cache, need = self.backlog.cache_of(job.parsed.scope.model), self.backlog.need(job)
        left, step = job.size - need.shared, max(self._step_tokens * cache.bytes_per_token, least)
        size, text = job.size, b"".join(job.prefix.parts)
        if left > step:
            at = line_start(text, need.shared + math.ceil(left / math.ceil(left / step)))
            if at > need.shared and (start := rendered_before(text, at, rendering)):
                size, rendering = at, start
        read = await self.raw.read(turn, job.prefix.request, rendering, self._needs(job, need.ready, size))
        parts = first(job.prefix.parts, size)
        held = self._record(cache, parts, job.sender, read.usage, job.prediction.score.count_reuse)
        self.backlog.advance(job, held, size - need.ready, self._count(job, cache, size - need.ready, read))

    async def _read_chat(self, turn: WorkTurn, job: Job) -> None:
        """Send the next request itself, with its placeholder. It is built in the way that a real request is."""
        dialect, request = job.prediction.exchange.dialect, job.prefix.request
        cache, need = self.backlog.cache_of(job.parsed.scope.model), self.backlog.need(job)
        only_extends = need.ready == need.shared and not need.lost
        if not job.prefix.unknown or (cache.retention.slots and cache.retention.checkpoints and only_extends):
            job.failed = True  # the state that the engine would save lies after the placeholder
            return None
        request = overlay(request, dialect.prefill_only(request) or {})
        prompt = dialect.prompt(request)
        parsed = replace(job.parsed, body=RequestBody(encode(request), request), prompt=prompt)
        try:
            built = await self._sender.build(parsed, RewrittenPrompt(prompt), self.engine, job.label, for_cache=False)
        except Failure as failure:
            return self._refused(job, failure.end_reason)
        response, seconds = await turn.post(dialect.path, built.body, self._needs(job, need.ready, job.size))
        if response.status != 200:
            return self._refused(job, str(status_error(dialect.path, response.status)))
        usage = dialect.usage(decode_object(response.body) or {})
        read = Read(usage if self.engine.info.profile.reports_cached_tokens else Usage(), seconds)
        score, size = job.prediction.score, job.size - need.ready
        held = self._record(cache, job.prefix.parts, job.sender, read.usage, score.count_reuse, is_exact=False)
        return self.backlog.advance(job, held, size, self._count(job, cache, size, read))

    def _needs(self, job: Job, ready: int, size: int) -> Needs:
        """A slot stays busy for a moment after its call is cancelled, and a request would get another, cold one."""
        has_other_slots = (self.engine.info.profile.retention.slots or 1) > 1
        return partial(self._is_needed, job, min(ready, size - ready) if has_other_slots else ready)

    def _is_needed(self, job: Job, least: int, parsed: ParsedRequest, prompt: Prompt | None) -> bool:
        return job.parsed.scope == parsed.scope and common_size(job.prefix.parts, self.parts(parsed, prompt)) > least

    def _refused(self, job: Job, cause: str) -> None:
        """This counts against the job's application, and not against the engine, which others may still use."""
        job.failed = True
        job.prediction.score.count_use(-1)
        self._counters.calls.labels("failed").inc()
        self._counters.fault.report(f"{self.engine.name}: {cause}")

    def _count(self, job: Job, cache: PrefixCache, size: int, read: Read) -> int:
        """Note a call that read `size` bytes, and return its tokens."""
        expected = size / cache.bytes_per_token
        tokens = _tokens_read(read.usage, expected)
        self._counters.read.labels(job.label).inc(tokens)
        self._counters.calls.labels("read").inc()
        self._counters.fault.recover()
        # A call that was quick because the engine held its text says little, so the size at most doubles.
        fitting = min(expected * STEP_SECONDS / max(read.seconds, 1e-3), 2 * self._step_tokens, MOST_STEP)
        self._step_tokens = max(fitting, LEAST_STEP if expected >= self._step_tokens / 2 else self._step_tokens)
        return tokens


def _tokens_read(usage: Usage, expected: float) -> int:
    return math.ceil(expected) if usage.prompt is None or usage.cached is None else max(usage.prompt - usage.cached, 0)


def _fits(engine: Engine, job: Job) -> bool:
    """False for a prefix that the engine would cut, or that would push most else out of its cache."""
    facts, cache = engine.info.model(job.model), engine.prefix_cache(job.parsed.scope.model)
    capacity = None if cache.retention.slots else cache.retention.capacity
    limits = (job.parsed.options.context_length, facts.context_length if facts else None, capacity and capacity / 2)
    return all(size_of(job.prefix.parts) / cache.bytes_per_token < limit for limit in limits if limit is not None)
