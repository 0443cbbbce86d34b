"""Reports a request's outcome as metrics, on the status page, as a log line and as a trace."""

from collections.abc import Mapping
from datetime import UTC, datetime
from time import perf_counter
from typing import Any

from proxy.config.models import ModelOptions
from proxy.model.outcome import Lookup, Outcome, UpstreamTrace, Usage
from proxy.telemetry.activity import NO_ERRORS, Activity
from proxy.telemetry.logs import Log
from proxy.telemetry.metrics import Metrics
from proxy.telemetry.request_list import reached_cap
from proxy.telemetry.traces import Traces

MILLION = 1_000_000


class Reporter:
    def __init__(self, metrics: Metrics, log: Log, models: Mapping[str, ModelOptions], traces: Traces | None) -> None:
        self.activity = Activity()
        self._metrics = metrics
        self._log = log
        self._traces = traces
        self._prices = {name: options.prices for name, options in models.items() if options.prices}

    def request(self, outcome: Outcome) -> None:
        """Report a client's request that has ended."""
        delivery = outcome.delivery
        metrics, model, cache = self._metrics, outcome.model, outcome.cache.lookup.label
        metrics.requests.labels(outcome.route, model, cache, delivery.end_reason).inc()
        if delivery.end_reason not in NO_ERRORS:
            metrics.errors.labels(delivery.end_reason).inc()
        if delivery.first_token is not None and delivery.last_token is not None:
            metrics.ttft.labels(outcome.route, model, cache).observe(delivery.first_token - outcome.started)
            if delivery.token_events > 1 and outcome.trace and not outcome.collapsed:
                gaps = max((delivery.usage.output or delivery.token_events) - 1, 1)
                metrics.token_gap.labels(model).observe((delivery.last_token - delivery.first_token) / gaps)
        if outcome.cache.saved or outcome.cache.lookup is Lookup.HIT or outcome.collapsed:
            self._saved(model, outcome.cache.saved or delivery.usage)
        if outcome.output_cap and reached_cap(outcome):
            metrics.capped.labels(model).inc()
        self.activity.note(outcome)
        self._log.request(log_fields(outcome))
        if self._traces is not None:
            self._traces.request(outcome)

    def rewrite(self, trace: UpstreamTrace) -> None:
        """Count the edits of a request that an engine accepted."""
        for action in trace.actions:
            self._metrics.rewrites.labels(action).inc()
        if trace.cause is not None:
            self._metrics.prefix_losses.labels(trace.cause).inc()

    def engine_usage(self, model: str, usage: Usage) -> None:
        """Count an engine call's tokens. Call it once, however many clients shared the call."""
        metrics = self._metrics
        if usage.output is not None:
            metrics.output_tokens.labels(model).inc(usage.output)
        if usage.prompt is None:
            return
        metrics.prompt_tokens.labels(model).inc(usage.prompt)
        if usage.cached is not None:
            metrics.engine_cached_tokens.labels(model).inc(usage.cached)
            metrics.engine_reported_tokens.labels(model).inc(usage.prompt)
            if prices := self._prices.get(model):
                metrics.saved_cost.labels(model, "prefix").inc(usage.cached * prices.prompt / MILLION)

    def _saved(self, model: str, usage: Usage) -> None:
        prompt, output = usage.prompt or 0, usage.output or 0
        self._metrics.saved_tokens.labels(model, "prompt").inc(prompt)
        self._metrics.saved_tokens.labels(model, "output").inc(output)
        if prices := self._prices.get(model):
            cost = (prompt * prices.prompt + output * prices.output) / MILLION
            self._metrics.saved_cost.labels(model, "answer").inc(cost)


def _milliseconds(seconds: float) -> float:
    return int(seconds * 100_000) / 100  # `round` goes through decimal digits, which is slow


def log_fields(outcome: Outcome) -> dict[str, Any]:
    delivery = outcome.delivery
    fields: dict[str, Any] = {
        "time": datetime.now(UTC),
        "level": "info",
        "event": "request",
        "id": outcome.request_id,
        "route": outcome.route,
        "tenant": outcome.tenant,
        "model": outcome.model,
        "status": delivery.status,
        "outcome": str(delivery.end_reason),
        "cache": outcome.cache.lookup.label,
        "cache_detail": outcome.cache.lookup.detail,
        "collapsed": outcome.collapsed,
        "stored": delivery.stored and not outcome.collapsed,
        "ttft_ms": delivery.first_token and _milliseconds(delivery.first_token - outcome.started),
        "duration_ms": _milliseconds(perf_counter() - outcome.started),
        "prompt_tokens": delivery.usage.prompt,
        "output_tokens": delivery.usage.output,
    }
    if trace := outcome.trace:
        fields["cached_tokens"] = delivery.usage.cached
        fields["upstream"] = trace.upstream
        fields["attempts"] = trace.attempts
        fields["rewrite"] = trace.actions
        fields["cause"] = trace.cause
        fields["cause_at"] = trace.cause_at
        if trace.observed:
            fields["would_rewrite"] = trace.observed
    return fields
