"""Has one engine read the jobs of its backlog, in small steps.

A call goes to the engine that gave the answer. It is not cached or learned from.
"""

import math
import time
from functools import partial

from proxy.ahead import calls
from proxy.ahead.backlog import Backlog, Job
from proxy.ahead.predict import LIFETIME
from proxy.ahead.prefix import Parts
from proxy.dialects.shapes import decode_object
from proxy.engines.engine import Engine
from proxy.engines.idle import IdleQueue, Turn, Work
from proxy.engines.own_calls import Busy, Interrupted, NotLoaded, Priority, Unavailable, status_error
from proxy.model.errors import Failure
from proxy.model.outcome import Usage
from proxy.model.request import ParsedRequest
from proxy.pipeline.send import EngineSender
from proxy.prompt.parts import Prompt
from proxy.prompt.template import TemplateShape
from proxy.telemetry.metrics import Metrics
from proxy.traits.service import ModelTraits

PURPOSE = "ahead"
STEP_SECONDS = 0.5  # what a call should take
LEAST_STEP = 64  # tokens
SLOT_BATCH = 512  # tokens that Ollama and llama.cpp read at once
POOL_BATCH = 2048  # and vLLM and SGLang, at the least


class Counters:
    def __init__(self, metrics: Metrics) -> None:
        self.calls = metrics.counter("ahead_calls", "Calls that read ahead, by how they ended.", "outcome")
        self.read = metrics.counter("ahead_tokens", "Prompt tokens that engines read ahead.", "model")
        self.used = metrics.counter("ahead_used_tokens", "Tokens read ahead that a request then had.", "model")
        self.fault = metrics.degradation("ahead", "such prefixes are not read ahead")


class Reader:
    def __init__(self, queue: IdleQueue, sender: EngineSender, traits: ModelTraits, counters: Counters) -> None:
        self.queue, self.engine, self.backlog = queue, queue.engine, Backlog()
        self._sender, self._traits, self._counters = sender, traits, counters
        self._step_tokens = 2.0 * LEAST_STEP

    def template(self, model: str) -> TemplateShape:
        return self._traits.of([self.engine], model).template

    def take_used(self, parsed: ParsedRequest, prompt: Prompt | None, label: str) -> int:
        """How many of a request's tokens were read ahead."""
        if not any(job.tokens for job in self.backlog.jobs):
            return 0
        if used := self.backlog.take_used(parsed, self._parts(parsed, prompt)):
            self._counters.used.labels(label).inc(used)
        return used

    async def read(self, job: Job, *, on_any_server: bool) -> None:
        """Read the job once the engine is idle. Returns as soon as it has other work."""
        if not self.queue.accepts(PURPOSE, job.model) or not _fits(self.engine, job):
            job.failed = True
            return
        work = Work(PURPOSE, job.model, Priority.PAUSE, job.parsed, calls.headers_for(self._sender, job), on_any_server)
        try:
            async with self.queue.turn(work) as turn:
                if turn.follows_replica and self.backlog.has_slots and not job.is_static:
                    raise Busy("another replica has used the engine since")
                while job is self.backlog.next(now := time.monotonic()) and now - job.prediction.at < LIFETIME:
                    await self._step(turn, job, self._next_size(job))
        except Interrupted:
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

    def _parts(self, parsed: ParsedRequest, prompt: Prompt | None) -> Parts:
        return prompt.in_engine_order(self.template(parsed.scope.model)) if prompt else ()

    def _is_needed(self, job: Job, size: int, parsed: ParsedRequest, prompt: Prompt | None) -> bool:
        return job.parsed.scope == parsed.scope and job.needed_by(self._parts(parsed, prompt), size) > job.ahead

    def _next_size(self, job: Job) -> int:
        """What is left is read in equal steps."""
        block = self.backlog.retention.block_size or 1
        left, step = job.size - job.ready, max(self._step_tokens, 2 * block) * job.token_size
        return job.ready + math.ceil(left / math.ceil(left / step))

    async def _step(self, turn: Turn, job: Job, size: int) -> None:
        dialect = job.prediction.exchange.dialect
        try:
            body = await calls.body_for(self._sender, self.engine, job, self.template(job.parsed.scope.model), size)
        except Failure as failure:
            return self._refused(job, failure.end_reason)
        response, seconds = await turn.post(dialect.path, body, partial(self._is_needed, job, size))
        if response.status != 200:
            return self._refused(job, str(status_error(dialect.path, response.status)))
        self._record(job, size, dialect.usage(decode_object(response.body) or {}), seconds)
        self._counters.fault.recover()
        return self._counters.calls.labels("read").inc()

    def _refused(self, job: Job, cause: str) -> None:
        """This counts against the job's application, and not against the engine, which others may still use."""
        job.failed = True
        job.prediction.application.score.count_use(-1)
        self._counters.calls.labels("failed").inc()
        self._counters.fault.report(f"{self.engine.name}: {cause}")

    def _record(self, job: Job, size: int, usage: Usage, seconds: float) -> None:
        tokens = expected = math.ceil((size - job.ready) / job.token_size)
        if usage.prompt is not None and usage.cached is not None and self.engine.info.profile.reports_cached_tokens:
            tokens = max(usage.prompt - usage.cached, 0)
            if job.ahead and usage.cached < usage.prompt / 4 and tokens > 2 * expected + LEAST_STEP:
                job.failed = True  # the engine does not keep what it reads
                job.prediction.application.score.count_use(-1)
        self._counters.read.labels(job.label).inc(tokens)
        self.backlog.advance(job, size, tokens)
        most = SLOT_BATCH if self.backlog.has_slots else POOL_BATCH
        # A call that was quick because the engine held its text says little, so the size at most doubles.
        fitting = min(expected * STEP_SECONDS / max(seconds, 1e-3), 2 * self._step_tokens, most)
        self._step_tokens = max(fitting, LEAST_STEP)


def _fits(engine: Engine, job: Job) -> bool:
    """False for a prefix that the engine would cut, or that would push most else out of its cache."""
    facts, capacity = engine.info.model(job.model), engine.info.profile.retention.capacity
    limits = (job.parsed.options.context_length, facts.context_length if facts else None, capacity and capacity / 2)
    return all(job.size / job.token_size < limit for limit in limits if limit is not None)
