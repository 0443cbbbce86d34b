"""Turns finished exchanges into an engine's jobs. Does no I/O, so `explain` decides with it as serving does."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from proxy.ahead.backlog import Backlog, Job
from proxy.ahead.exchange import Exchange
from proxy.ahead.positions import first, line_start
from proxy.ahead.predict import Prediction, Predictor, Prefix, Preview
from proxy.engines.prefix_cache import Held, PrefixCache, Sender, as_read
from proxy.model.request import ParsedRequest
from proxy.prompt.parts import Scope
from proxy.prompt.prefixes import common_size, size_of
from proxy.prompt.template import TemplateShape


class Target(NamedTuple):
    """The model that gave an answer, on its engine."""

    model: str
    """The engine's own name for it."""
    label: str
    template: TemplateShape
    keeps_answers: bool
    held: Held
    """The request in the engine's cache."""


class Forecast:
    def __init__(self, preview: Callable[[ParsedRequest], Preview], revision: Callable[[Scope], int]) -> None:
        """Both are the rewriter's."""
        self.predictor = Predictor()
        self._preview, self._revision = preview, revision

    def take(
        self, backlog: Backlog, parsed: ParsedRequest, exchange: Exchange, target: Target, now: float
    ) -> Job | None:
        """Learn from the exchange, and add the jobs for what may follow it. Returns the likeliest of them."""
        cache, held = backlog.cache_of(parsed.scope.model), target.held
        sender, read = Sender(held.scope, held.key[0]), as_read(exchange.forwarded, target.template)
        if held.parts != read and held in cache:  # the template has become known since
            cache.forget(lambda other: other is target.held)
            held, _ = cache.insert(read, sender)
        earlier = self.predictor.judge(exchange, target.template, partial(backlog.is_outranked, now=now))
        if earlier and _was_not_parked(cache, earlier, exchange, held, backlog.jobs):
            cache.retention = replace(cache.retention, parks_prompts=False)
        preview, cautious = self._preview(parsed), _overwrites(cache, exchange, held)
        prediction = self.predictor.predict(
            exchange, target.template, preview, now, earlier, cautious=cautious, keeps=target.keeps_answers
        )
        if prediction is None:
            return None
        prediction.revision = self._revision(parsed.scope)
        jobs = [Job(prediction, one, parsed, target.model, target.label, sender, held) for one in prediction.prefixes]
        if cache.retention.checkpoints and (fixed := _fixed_prefix(prediction, backlog.jobs)):
            jobs = [replace(jobs[0], prefix=fixed, is_static=True)]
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


def _fixed_prefix(prediction: Prediction, jobs: list[Job]) -> Prefix | None:
    """What the latest two requests of an application share, if its next will probably share no more."""
    others = (job.prediction for job in reversed(jobs) if not job.prediction.is_continued)
    earlier = next((other for other in others if other.application is prediction.application), None)
    if earlier is None or not prediction.score.rarely_goes_on:
        return None
    size = line_start(b"".join(prediction.held), common_size(earlier.held, prediction.held))
    return Prefix(prediction.exchange.forwarded_request, first(prediction.held, size), (), 0) if size else None


def _overwrites(cache: PrefixCache, exchange: Exchange, held: Held) -> bool:
    """Whether other turns after the same system text would take the place of these."""
    head = held.parts[: len(held.parts) - len(exchange.forwarded.turns) - 1]
    return cache.match((*head, bytes(held.size - size_of(head)))).lost > 0


def _was_not_parked(cache: PrefixCache, earlier: Prediction, exchange: Exchange, held: Held, jobs: list[Job]) -> bool:
    """Whether an engine with one slot had little of a conversation that it should have put aside for another."""
    usage, retention = exchange.usage, cache.retention
    if retention.slots != 1 or retention.checkpoints or usage.cached is None or not usage.prompt:
        return False
    came_between = bool(jobs) and jobs[-1].prediction is not earlier
    return came_between and usage.cached / usage.prompt < held.reuse.size / held.size / 4 > 1 / 8
