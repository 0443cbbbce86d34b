"""The prefixes that one engine could read, how much of each it holds, and which comes next. Does no I/O."""

from collections.abc import Callable
from dataclasses import dataclass

from proxy.ahead.predict import LEAST_GAIN, Prediction, Prefix
from proxy.ahead.prefix import Parts, shared_size, size_of
from proxy.engines.info import Retention
from proxy.model.request import ParsedRequest
from proxy.prompt.parts import Prompt

MAX_JOBS = 16
USUAL_TOKEN = 4.0  # characters


@dataclass(eq=False)
class Job:
    prediction: Prediction
    prefix: Prefix
    parsed: ParsedRequest
    """The request that it follows, whose headers and options it takes."""
    model: str
    """The engine's own name for it."""
    label: str
    size: int
    """How much of the prefix is to be read."""
    ready: int = 0
    """How much of it the engine holds."""
    ahead: int = 0
    """How much of that was read ahead."""
    tokens: int = 0
    """What that took."""
    is_static: bool = False
    """True for an application's system text and tools, on an engine that has restarted."""
    failed: bool = False

    @property
    def is_wanted(self) -> bool:
        lacks = self.size - self.ready >= (1 if self.ahead else LEAST_GAIN)
        return lacks and not self.failed and (self.is_static or self.prediction.pays)

    @property
    def token_size(self) -> float:
        """Characters for each token, going by the request that it follows."""
        exchange = self.prediction.exchange
        size = size_of(exchange.forwarded.turns) + len(exchange.forwarded.system_text)
        size += len(exchange.forwarded.encoded_tools)
        return min(max(size / exchange.usage.prompt, 1), 2 * USUAL_TOKEN) if exchange.usage.prompt else USUAL_TOKEN

    def needed_by(self, parts: Parts, up_to: int) -> int:
        """How much of what was read ahead, were that up to this size, is in a request."""
        return max(min(shared_size(self.prefix.parts, parts), up_to) - (self.ready - self.ahead), 0)


def jobs_for(prediction: Prediction, parsed: ParsedRequest, model: str, label: str) -> list[Job]:
    return [
        Job(prediction, prefix, parsed, model, label, size_of(prefix.parts), shared_size(prefix.parts, prediction.held))
        for prefix in prediction.prefixes
    ]


class Backlog:
    def __init__(self) -> None:
        self.jobs: list[Job] = []
        """The newest last."""
        self.retention = Retention()
        self.lost_a_prompt = False
        """Whether an engine that should park prompts was seen not to."""

    @property
    def has_slots(self) -> bool:
        return self.retention.slots is not None

    @property
    def evicts(self) -> bool:
        """Whether each prompt takes the place of the one before."""
        return self.retention.slots == 1 and (self.lost_a_prompt or not self.retention.parks_prompts)

    def overwrites(self, prompt: Prompt) -> bool:
        """Whether other turns after this system text take the place of these. llama.cpp parks what loses half."""
        is_mostly_static = len(prompt.system_text) + len(prompt.encoded_tools) >= size_of(prompt.turns)
        return self.evicts or (self.has_slots and is_mostly_static)

    def add(self, jobs: list[Job]) -> None:
        """A request has ended."""
        job = jobs[0]
        self.drop(lambda other: other.prediction.is_continued or (other.is_static and self.has_slots))
        self.overwrite(job.model, job.prediction.held)
        self.jobs = [*self.jobs, *jobs][-MAX_JOBS:]

    def renew(self, job: Job) -> None:
        """Its prediction has other prefixes now. Their jobs take the place of the old ones."""
        at = next(at for at, other in enumerate(self.jobs) if other.prediction is job.prediction)
        self.drop(lambda other: other.prediction is job.prediction)
        self.jobs[at:at] = jobs_for(job.prediction, job.parsed, job.model, job.label)

    def overwrite(self, model: str, parts: Parts) -> None:
        """The engine now holds this prompt."""
        for job in self.jobs if self.evicts else ():
            if job.model == model:
                job.ready, job.ahead, job.tokens = shared_size(job.prefix.parts, parts), 0, 0

    def advance(self, job: Job, size: int, tokens: int) -> None:
        """The engine has read the job up to this size."""
        job.ready, job.ahead, job.tokens = size, job.ahead + size - job.ready, job.tokens + tokens
        for other in self.jobs if self.evicts else ():
            if other.model == job.model and other is not job:
                shared = shared_size(other.prefix.parts, job.prefix.parts)
                other.ready, other.ahead, other.tokens = min(shared, size), 0, 0

    def drop(self, unwanted: Callable[[Job], bool]) -> None:
        self.jobs = [job for job in self.jobs if not unwanted(job)]

    def next(self, now: float) -> Job | None:
        """The likeliest job that the engine lacks, unless it would take the slot of a likelier one."""
        for job in sorted(self.jobs, key=lambda job: -job.prediction.likelihood(now)):
            if job.is_wanted and (job.is_static or not self._would_displace(job, now)):
                return job
        return None

    def is_outranked(self, prediction: Prediction, now: float) -> bool:
        """Whether another conversation would have been given the engine's one slot."""
        job = next((job for job in self.jobs if job.prediction is prediction), None)
        return self.evicts and job is not None and self._would_displace(job, now)

    def take_used(self, parsed: ParsedRequest, parts: Parts) -> int:
        """The tokens that were read ahead and that this request has. Each is counted once."""
        jobs = [job for job in self.jobs if job.tokens and job.parsed.scope == parsed.scope]
        job = max(jobs, key=lambda job: job.needed_by(parts, job.ready), default=None)
        if job is None or not (needed := job.needed_by(parts, job.ready)):
            return 0
        used = round(job.tokens * needed / job.ahead)
        job.ahead = job.tokens = 0
        return used

    def _would_displace(self, job: Job, now: float) -> bool:
        if not self.has_slots:
            return False
        rivals = [other for other in self.jobs if other.model == job.model and not other.is_static]
        if not self.evicts:  # only the latest can be lost: the others are parked, or in slots of their own
            rivals = [other for other in rivals[-1:] if self.overwrites(other.prediction.exchange.forwarded)]
        return any(other.prediction.likelihood(now) > job.prediction.likelihood(now) for other in rivals)
