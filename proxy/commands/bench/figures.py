"""The measurements and their summaries, which `--json` prints. None means unknown, not zero."""

import math
from collections.abc import Sequence
from statistics import median

from msgspec import Struct


class Measurement(Struct, frozen=True):
    ttft_seconds: float
    hit: bool = False
    """True if Warmfront answered from its cache, without calling the engine."""
    rewritten: bool = False
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    """The cached tokens that the engine reported, less those that it had just read for a checkpoint."""
    predicted_reuse: float | None = None
    ahead_tokens: int = 0
    """The tokens that the engine read ahead in the pause before it."""
    ahead_used_tokens: int = 0
    """Those of them that it had. They count as prefill and not as reuse."""


class Side(Struct, frozen=True):
    ttft_median_seconds: float
    ttft_p95_seconds: float
    engine_ttft_median_seconds: float | None
    """The median without Warmfront's cache hits. The next two fields leave them out too."""
    prefill_tokens: int | None
    prefix_reuse: float | None
    predicted: bool
    """True if `prefill_tokens` and `prefix_reuse` are predicted, because the engine reported no cached tokens."""
    hits: int
    samples: list[Measurement]


class WorkloadResult(Struct, frozen=True):
    name: str
    summary: str
    requests: int
    """The number of requests that both sides answered. The figures cover only these."""
    refusals: list[str]
    direct: Side
    warmfront: Side

    @property
    def steady(self) -> bool:
        """True if the engine kept its speed, judged by the first request, which is uncached on both sides."""
        faster, slower = sorted(side.samples[0].ttft_seconds for side in (self.direct, self.warmfront))
        return slower < 1.5 * faster + 0.05


class Results(Struct, frozen=True):
    upstream: str
    engine: str
    model: str
    workloads: list[WorkloadResult]


def summed(samples: Sequence[Measurement]) -> Side:
    """Summarizes the measurements of one side."""
    times = sorted(sample.ttft_seconds for sample in samples)
    served = [sample for sample in samples if not sample.hit]
    prompts = [sample.prompt_tokens for sample in served if sample.prompt_tokens]
    reused = [tokens for tokens in map(_reused, served) if tokens is not None]
    known = bool(served) and len(prompts) == len(reused) == len(served)
    return Side(
        ttft_median_seconds=median(times),
        ttft_p95_seconds=times[math.ceil(0.95 * len(times)) - 1],
        engine_ttft_median_seconds=median(sample.ttft_seconds for sample in served) if served else None,
        prefill_tokens=sum(prompts) - sum(reused) if known else None,
        prefix_reuse=sum(reused) / sum(prompts) if known else None,
        predicted=known and any(sample.cached_tokens is None for sample in served),
        hits=len(samples) - len(served),
        samples=list(samples),
    )


def _reused(sample: Measurement) -> int | None:
    cached = sample.cached_tokens
    if cached is None and sample.predicted_reuse is not None and sample.prompt_tokens:
        cached = round(sample.predicted_reuse * sample.prompt_tokens)
    return cached and max(cached - sample.ahead_used_tokens, 0)
