"""The prefixes that one engine could read in a pause, and which is worth reading next. Does no I/O."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from proxy.ahead.checkpoints import OVERWRITTEN_FROM_SHARE
from proxy.ahead.positions import rendered_before
from proxy.ahead.predict import LEAST_GAIN, PLACEHOLDER, Prediction, Prefix
from proxy.engines.prefix_cache import SIMILAR_SHARE, Held, PrefixCache, Sender
from proxy.engines.resuming import ANY_DEPTH
from proxy.model.request import ParsedRequest
from proxy.prompt.prefixes import Parts, common_size, size_of

MAX_JOBS = 16
LOSS_WEIGHT = 2  # a prefix that the engine holds counts for more than one that is guessed
UNCONFIRMED_RISK = 0.02  # that the engine reads a call differently from a request, and so rolls its slot back
PARKING_RISK = 0.02  # that a parked prompt is not restored


@dataclass(eq=False)
class Job:
    prediction: Prediction
    prefix: Prefix
    parsed: ParsedRequest
    """The request that it follows, whose headers and options it takes."""
    model: str
    """The engine's own name for it."""
    label: str
    sender: Sender
    held: Held | None = None
    """The conversation in the engine's cache: that request, and then the latest call."""
    rendering: bytes | None = None
    """Of the prefix, by the engine. Empty if it gave none, and None before it was asked."""
    rendered_anew: int = 0
    """How much at its end the template renders differently than it did in that request."""
    read_to: int = 0
    """How much of the prefix the latest call had."""
    ahead: int = 0
    """How much was read ahead."""
    tokens: int = 0
    """What that took."""
    is_static: bool = False
    """True for an application's fixed prefix, with which its next conversation will open."""
    failed: bool = False
    is_saved: bool = False
    """True once it is settled whether the prefix goes to a file."""

    @property
    def size(self) -> int:
        return size_of(self.prefix.parts)

    @property
    def pays(self) -> bool:
        return not self.prediction.score.barred if self.is_static else self.prediction.pays

    def likelihood(self, now: float) -> float:
        return self.prediction.likelihood(now, of_opening=self.is_static)

    def cut(self, whole: bytes) -> bytes:
        """The rendering of the prefix, given that of its request. Empty if it cannot be found there."""
        if not self.prefix.unknown:
            return rendered_before(b"".join(self.prediction.held), self.size, whole)
        start, *rest = whole.rsplit(PLACEHOLDER.encode(), self.prefix.unknown)
        return start if rest else b""

    def needed_by(self, parts: Parts) -> int:
        """How much of what was read ahead is in a request."""
        return max(self.ahead - max(self.read_to - common_size(self.prefix.parts, parts), 0), 0)


class Need(NamedTuple):
    """What reading a job would do. Sizes are in bytes."""

    ready: int
    """From where the engine would read."""
    shared: int
    """How much of the prefix the engine has. A call that ended before this would cut it short."""
    lost: int
    victim: Held | None
    """The prompt of which that much would be destroyed."""


class Backlog:
    def __init__(self, cache_of: Callable[[str], PrefixCache]) -> None:
        """`cache_of` takes the name that a client has for a model."""
        self.jobs: list[Job] = []
        """The newest last."""
        self.cache_of = cache_of

    def add(self, jobs: list[Job]) -> None:
        """A request has ended."""
        has_slots = self.cache_of(jobs[0].parsed.scope.model).retention.slots
        self.drop(lambda other: other.prediction.is_continued or (other.is_static and bool(has_slots)))
        if jobs[0].is_static:  # the application's conversations have turned out not to go on
            self.drop(lambda other: other.prediction.application is jobs[0].prediction.application)
        for prediction in {other.prediction for other in self.jobs} if not jobs[0].prediction.is_side_request else ():
            prediction.passed_over += 1
        self.jobs = [*self.jobs, *jobs][-MAX_JOBS:]

    def renew(self, job: Job) -> None:
        """Its prediction has other prefixes now. Their jobs take the place of the old ones."""
        prediction = job.prediction
        at = next(at for at, other in enumerate(self.jobs) if other.prediction is prediction)
        self.drop(lambda other: other.prediction is prediction)
        self.jobs[at:at] = [
            Job(prediction, prefix, job.parsed, job.model, job.label, job.sender, job.held)
            for prefix in prediction.prefixes
        ]

    def drop(self, unwanted: Callable[[Job], bool]) -> None:
        self.jobs = [job for job in self.jobs if not unwanted(job)]

    def next(self, now: float) -> Job | None:
        """The likeliest job that is expected to save more than it destroys."""
        jobs = sorted(self.jobs, key=lambda job: -job.likelihood(now))
        wanted = (job for job in jobs if not job.failed and job.pays)
        return next((job for job in wanted if self._pays(job, self.need(job), now)), None)

    def need(self, job: Job) -> Need:
        ready, shared, lost, source = self.cache_of(job.parsed.scope.model).match(job.prefix.parts, job.sender)
        if job.read_to:
            ready = shared
        elif source is not None and source is job.held:
            if shared >= source.size:
                ready = shared = common_size(job.prefix.parts, job.prediction.held)
            if job.rendered_anew:
                shared = min(shared, max(job.size - job.rendered_anew, 0))
                ready = min(ready, shared)
        elif not job.is_static:  # another prompt may be gone unseen, and a call for text that is there costs little
            ready = min(ready, common_size(job.prefix.parts, job.prediction.held))
        return Need(ready, shared, lost, source)

    def advance(self, job: Job, held: Held, read: int, tokens: int) -> None:
        """A call has left `held` in the engine. `read` bytes of it were new, and took these tokens."""
        job.held, job.read_to = held, held.size
        job.ahead, job.tokens = min(job.ahead + read, held.size), job.tokens + tokens

    def is_outranked(self, prediction: Prediction, now: float) -> bool:
        """Whether a likelier conversation would have been given the engine's one slot."""
        job = next((job for job in self.jobs if job.prediction is prediction), None)
        retention = self.cache_of(prediction.exchange.scope.model).retention
        if job is None or retention.slots != 1 or retention.parks_prompts:
            return False
        rivals = (other for other in self.jobs if other.model == job.model and not other.is_static)
        return any(other.likelihood(now) > job.likelihood(now) for other in rivals)

    def is_latest_that_pays(self, job: Job) -> bool:
        """Whether only side requests have come after its conversation."""
        paying = (other for other in reversed(self.jobs) if other.prediction.pays and not other.is_static)
        return next(paying, job).prediction is job.prediction and not job.is_static

    def take_used(self, parsed: ParsedRequest, parts: Parts) -> int:
        """The tokens that were read ahead and that this request has. Each is counted once."""
        jobs = [job for job in self.jobs if job.tokens and job.parsed.scope == parsed.scope]
        job = max(jobs, key=lambda job: job.needed_by(parts), default=None)
        if job is None or not (needed := job.needed_by(parts)):
            return 0
        used = round(job.tokens * needed / job.ahead)
        job.ahead = job.tokens = 0
        return used

    def _pays(self, job: Job, need: Need, now: float) -> bool:
        gain, prediction = job.size - need.ready, job.prediction
        score, cache = prediction.score, self.cache_of(job.parsed.scope.model)
        if need.victim is job.held and job.read_to:  # it goes on where its last call ended
            return gain > 0
        is_safe = score.is_confirmed or not cache.retention.slots or cache.retention.rollback >= ANY_DEPTH
        if gain < max(LEAST_GAIN, 0 if is_safe else UNCONFIRMED_RISK * need.ready):
            return False
        risked = 0.0
        for victim, lost in _losses(cache, job, need):
            owners = [other for other in self.jobs if other.held is victim]
            if not owners or (job.is_static and owners[0].prediction is prediction):
                continue
            is_own = owners[0].prediction is prediction
            if job.is_static or not score.may_destroy or (is_own and any(other.read_to for other in owners)):
                return False
            if victim is need.victim and need.lost and owners[0].prediction.is_later_than(prediction):
                return False
            # Its own conversation needs the destroyed text only if the guess is wrong.
            risked += lost * owners[0].likelihood(now) * (1 - score.accuracy if is_own else LOSS_WEIGHT)
        return not risked or job.likelihood(now) * score.accuracy * gain > risked


def _losses(cache: PrefixCache, job: Job, need: Need) -> Iterator[tuple[Held, int]]:
    """Each prompt of which the job's calls would cost something, with how much."""
    if need.victim and need.lost:
        yield need.victim, need.lost + round(need.victim.output * cache.bytes_per_token)
    latest = cache.slots[-1] if cache.slots and cache.retention.parks_prompts else None
    if latest and latest is not job.held and not (need.lost and latest is need.victim):
        # llama.cpp does not look for a parked prompt as long as its slot holds a short one with the same start.
        shared = common_size(latest.parts, job.prefix.parts)
        if max(SIMILAR_SHARE * latest.size, OVERWRITTEN_FROM_SHARE * need.shared) < shared < latest.size:
            yield latest, latest.size - shared
        else:
            yield latest, round(PARKING_RISK * latest.size)
