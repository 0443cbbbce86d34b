"""Turns finished exchanges into an engine's jobs. Does no I/O, so `explain` decides with it as serving does."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from proxy.ahead.backlog import Backlog, Job, jobs_for
from proxy.ahead.exchange import Exchange
from proxy.ahead.predict import LEAST_GAIN, Prediction, Predictor, Preview
from proxy.model.request import ParsedRequest
from proxy.prompt.parts import Scope
from proxy.prompt.template import TemplateShape


class Target(NamedTuple):
    """The model that gave an answer, on its engine."""

    model: str
    """The engine's own name for it."""
    label: str
    template: TemplateShape
    keeps_answers: bool


class Forecast:
    def __init__(self, preview: Callable[[ParsedRequest], Preview], revision: Callable[[Scope], int]) -> None:
        """Both are the rewriter's."""
        self.predictor = Predictor()
        self._preview, self._revision = preview, revision

    def take(
        self, backlog: Backlog, parsed: ParsedRequest, exchange: Exchange, target: Target, now: float
    ) -> Job | None:
        """Learn from the exchange, and add the jobs for what may follow it. Returns the likeliest of them."""
        earlier = self.predictor.judge(exchange, target.template, partial(backlog.is_outranked, now=now))
        backlog.lost_a_prompt |= earlier is not None and _was_evicted(earlier, exchange, backlog.jobs)
        preview, cautious = self._preview(parsed), backlog.overwrites(exchange.forwarded)
        prediction = self.predictor.predict(
            exchange, target.template, preview, now, cautious=cautious, keeps=target.keeps_answers
        )
        if prediction is None:
            return None
        prediction.revision = self._revision(parsed.scope)
        jobs = jobs_for(prediction, parsed, target.model, target.label)
        backlog.add(jobs)
        return jobs[0]

    def outdated(self, backlog: Backlog) -> Job | None:
        """A job whose prefix was made before a layout changed."""
        jobs = (job for job in backlog.jobs if not job.is_static)
        return next((job for job in jobs if job.prediction.revision != self._revision(job.parsed.scope)), None)

    def update(self, backlog: Backlog, job: Job, template: TemplateShape) -> None:
        """Make an outdated job's prefix again."""
        job.prediction.revision = self._revision(job.parsed.scope)
        if job.prediction.rewrite_again(template, self._preview(job.parsed)):
            backlog.renew(job)


def _was_evicted(earlier: Prediction, exchange: Exchange, jobs: list[Job]) -> bool:
    """Whether the engine had little of a conversation that it held in full before another request came."""
    before, cached = earlier.exchange.usage.prompt, exchange.usage.cached
    is_held = any(job.prediction is earlier and job.ready >= job.size for job in jobs[:-1])
    extends = exchange.forwarded.system == earlier.exchange.forwarded.system and earlier.gain < LEAST_GAIN
    return is_held and extends and before is not None and cached is not None and cached < before / 2
