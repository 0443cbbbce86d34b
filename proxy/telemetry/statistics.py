"""Sums the metrics for `/admin/stats`."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from prometheus_client import CollectorRegistry
from prometheus_client.samples import Sample

from proxy.model.errors import EndReason
from proxy.telemetry.activity import NO_ERRORS, SIDE_ROUTES

TOKEN_COUNTS = ("prompt", "output", "engine_cached", "engine_reported", "predicted_cached", "predicted_prompt")
AHEAD_COUNTS = ("ahead", "ahead_used")


def summarize(registry: CollectorRegistry) -> dict[str, Any]:
    """Totals since the start, over all workers."""
    samples: defaultdict[str, list[Sample]] = defaultdict(list)
    for family in registry.collect():
        for sample in family.samples:
            samples[sample.name.removeprefix("warmfront_")].append(sample)

    def by(name: str, label: str) -> dict[str, int]:
        return {key: int(value) for key, value in _add_up(samples[f"{name}_total"], label).items() if value}

    def total(name: str) -> int:
        return sum(by(name, "model").values())

    return {
        "requests": by("requests", "cache"),
        "errors": by("errors", "reason"),
        "rewrites": by("rewrites", "action"),
        "prefix_losses": by("prefix_losses", "cause"),
        "degraded": by("degraded", "mode"),
        "tokens": {name: total(f"{name}_tokens") for name in (*TOKEN_COUNTS, *AHEAD_COUNTS)},
        "saved_tokens": by("saved_tokens", "kind"),
        "saved_cost": _add_up(samples["saved_cost_total"], "source"),
        "ttft": _first_tokens(samples),
        **_results(samples["requests_total"]),
        "capped": total("capped_answers"),
        "observed": by("observed_prefill_characters", "prompt"),
        "comparisons": by("comparisons", "result"),
        "effect_tokens": by("effect_tokens", "effect"),
        "effect_seconds": {
            effect: _add_up(_having(samples["effect_seconds_total"], "effect", effect), "source")
            for effect in ("saved", "added")
        },
        "output_not_generated": _add_up(_having(samples["saved_tokens_total"], "kind", "output"), "model"),
        "seconds_per_output_token": _token_gaps(samples),
    }


def _results(requests: list[Sample]) -> dict[str, Any]:
    """Of the requests for a model's work, those that were answered, by cache result, and the rest."""
    work = [sample for sample in requests if sample.labels["route"] not in SIDE_ROUTES]
    answered = _add_up((sample for sample in work if sample.labels["outcome"] == EndReason.OK), "cache")
    failed = sum(sample.value for sample in work if sample.labels["outcome"] not in NO_ERRORS)
    return {
        "answered": {cache: int(count) for cache, count in answered.items()},
        "failed": int(failed),
        "abandoned": int(sum(sample.value for sample in _having(work, "outcome", EndReason.CLIENT_LEFT))),
    }


def _token_gaps(samples: Mapping[str, list[Sample]]) -> dict[str, float]:
    seconds, counts = (_add_up(samples[f"time_between_tokens_seconds_{part}"], "model") for part in ("sum", "count"))
    return {model: seconds[model] / count for model, count in counts.items() if count}


def _having(samples: Iterable[Sample], label: str, value: str) -> list[Sample]:
    return [sample for sample in samples if sample.labels[label] == value]


def _add_up(samples: Iterable[Sample], label: str) -> dict[str, float]:
    """Sums the samples by one label, with the largest sum first."""
    totals: defaultdict[str, float] = defaultdict(float)
    for sample in samples:
        totals[sample.labels[label]] += sample.value
    return dict(sorted(totals.items(), key=lambda total: -total[1]))


def _first_tokens(samples: Mapping[str, list[Sample]]) -> dict[str, Any]:
    """Returns a TTFT histogram for each cache result. Buckets, unlike quantiles, can be subtracted between readings."""
    histograms = {}
    for cache, seconds in _add_up(samples["ttft_seconds_sum"], "cache").items():
        buckets = _add_up(_having(samples["ttft_seconds_bucket"], "cache", cache), "le")
        within = {bound: int(buckets[bound]) for bound in sorted(buckets, key=float)}
        histograms[cache] = {"count": within.pop("+Inf"), "seconds": seconds, "within": within}
    return histograms
