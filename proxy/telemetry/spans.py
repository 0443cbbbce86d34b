"""Reports a request's outcome as OpenTelemetry spans. Needs the `otel` extra."""

import logging
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any, Self

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.propagate import extract
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExportResult
from opentelemetry.trace import SpanKind, StatusCode, set_span_in_context

from proxy.model.outcome import Outcome
from proxy.telemetry.activity import NO_ERRORS
from proxy.telemetry.degraded import Degradation

FLUSH_SECONDS = 2  # at the end; a dead collector must not hold up the exit
NANOSECONDS = 1e9


class Spans:
    def __init__(self, lost: Degradation) -> None:
        self._lost = lost
        own = Resource.create({"service.name": "warmfront", "service.version": version("warmfront")})
        self._provider = TracerProvider(resource=own.merge(OTELResourceDetector().detect()), shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(_Exporter(lost)))
        self._tracer = self._provider.get_tracer("warmfront")

    @contextmanager
    def exporting(self) -> Iterator[Self]:
        # Left alone, the library writes plain lines to standard error, some of which quote a client's headers.
        handlers = {"opentelemetry": logging.NullHandler(), "opentelemetry.sdk": _Complaints(self._lost)}
        for name, handler in handlers.items():
            logging.getLogger(name).addHandler(handler)
        try:
            yield self
        finally:
            flush = threading.Thread(target=self._provider.shutdown, name="traces", daemon=True)
            flush.start()
            flush.join(FLUSH_SECONDS)
            for name, handler in handlers.items():
                logging.getLogger(name).removeHandler(handler)

    def record(self, outcome: Outcome, headers: Iterable[tuple[bytes, bytes]]) -> None:
        delivery = outcome.delivery
        ended, now = time.perf_counter(), time.time_ns()

        def clock(moment: float) -> int:
            return now - round((ended - moment) * NANOSECONDS)

        parent = extract({name.decode("latin-1"): value.decode("latin-1") for name, value in headers})
        name = f"warmfront {outcome.route}"
        span = self._tracer.start_span(name, parent, SpanKind.SERVER, start_time=clock(outcome.started))
        if span.is_recording():
            span.set_attributes({key: value for key, value in _attributes(outcome).items() if value is not None})
            if delivery.first_token is not None:
                span.add_event("first token", timestamp=clock(delivery.first_token))
            if _failed(outcome):
                span.set_status(StatusCode.ERROR)
                span.set_attribute("error.type", delivery.end_reason.value)
            within = set_span_in_context(span)
            for step, start, end in _steps(outcome):
                self._tracer.start_span(step, within, start_time=clock(start)).end(clock(end))
        span.end(now)


def _steps(outcome: Outcome) -> Iterator[tuple[str, float, float]]:
    """Yield each step's name, start and end. Only durations are recorded, so the steps are laid end to end."""
    delivery = outcome.delivery
    own_trace = outcome.trace.steps if outcome.trace and not outcome.collapsed else {}
    start = outcome.started
    for step, seconds in (outcome.steps | own_trace).items():
        yield step, start, start + seconds
        start += seconds
    if delivery.first_token and delivery.last_token and delivery.last_token > delivery.first_token:
        yield "stream", delivery.first_token, delivery.last_token


def _failed(outcome: Outcome) -> bool:
    """True for an error other than a 4xx, as is OpenTelemetry's convention. A stream can fail after its 200."""
    delivery = outcome.delivery
    return delivery.end_reason not in NO_ERRORS and not 400 <= (delivery.status or 0) < 500


def _attributes(outcome: Outcome) -> dict[str, Any]:
    delivery = outcome.delivery
    attributes = {
        "http.response.status_code": delivery.status,
        "gen_ai.request.model": outcome.model,
        "gen_ai.usage.input_tokens": delivery.usage.prompt,
        "gen_ai.usage.output_tokens": delivery.usage.output,
        "warmfront.request_id": outcome.request_id,
        "warmfront.tenant": outcome.tenant,
        "warmfront.outcome": delivery.end_reason.value,
        "warmfront.cache": outcome.cache.lookup.label,
        "warmfront.cache_detail": outcome.cache.lookup.detail,
        "warmfront.collapsed": outcome.collapsed,
    }
    if trace := outcome.trace:
        attributes |= {
            "gen_ai.usage.cache_read.input_tokens": delivery.usage.cached,
            "warmfront.upstream": trace.upstream,
            "warmfront.attempts": trace.attempts,
            "warmfront.rewrite": ", ".join(trace.actions) or "none",
            "warmfront.cause": trace.cause and str(trace.cause),
        }
    return attributes


class _Exporter(OTLPSpanExporter):
    def __init__(self, lost: Degradation) -> None:
        super().__init__()
        self._lost = lost

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        result = super().export(spans)
        if result is SpanExportResult.SUCCESS:
            self._lost.recover()
        else:
            self._lost.report("the collector did not take a batch")
        return result


class _Complaints(logging.Handler):
    """Counts the SDK's warnings, which are its only sign of a full queue."""

    def __init__(self, lost: Degradation) -> None:
        super().__init__(logging.WARNING)
        self._lost = lost

    def emit(self, record: logging.LogRecord) -> None:
        self._lost.report(f"the SDK says {record.msg!r}")
