"""What the pipeline calls. On a request's path it only queues the exchange, and under load it takes a sample."""

import asyncio
import time
from collections import deque
from collections.abc import Collection

from proxy.engines.engine import Engine
from proxy.engines.observers import FinishedExchange
from proxy.model.request import ParsedRequest
from proxy.savings.comparison import ComparedCall
from proxy.savings.totals import ApplicationSavings, SavingsTotals
from proxy.store.base import Purge
from proxy.store.workers import Workers
from proxy.telemetry.metrics import Metrics
from proxy.tokens.engine_call import parts_of, sender_of
from proxy.traits.service import ModelTraits

# The sample is a run of calls in a row, since a model of a cache learns nothing from single ones.
WINDOW_SECONDS = 20
CALLS_PER_WINDOW = 400
BYTES_PER_CALL = 50_000  # a body counts as one more call for each of these
MAX_BODY = 4 << 20
PAUSE_SECONDS = 0.02  # so that an exchange's last chunk has gone out


class Savings:
    """The oldest worker keeps the totals for all, since an engine has one cache for them."""

    def __init__(self, engines: Collection[Engine], traits: ModelTraits, workers: Workers, metrics: Metrics) -> None:
        self._traits = traits
        self._totals = SavingsTotals(engines, metrics)
        self._to_totals = workers.topic("call", ComparedCall, bool, self._enter)
        self._finished: deque[FinishedExchange] = deque(maxlen=CALLS_PER_WINDOW)
        self._woken = asyncio.Event()
        self._window_end = 0.0
        self._room = self._skipped = 0
        self._fault = metrics.degradation("comparison", "such calls are missing from what Warmfront added")

    def wants_answer(self, parsed: ParsedRequest) -> bool:
        return False

    def observe(self, exchange: FinishedExchange) -> None:
        if exchange.parsed.dialect is None:
            return
        if (now := time.monotonic()) > self._window_end:
            self._window_end, self._room = now + WINDOW_SECONDS, CALLS_PER_WINDOW
        if self._room > 0 and (size := len(exchange.body.raw)) <= MAX_BODY:
            self._room -= 1 + size // BYTES_PER_CALL
            self._finished.append(exchange)
        else:
            self._skipped += 1
        self._woken.set()

    def by_application(self) -> list[ApplicationSavings]:
        """Empty in all workers but the oldest."""
        return self._totals.by_application()

    def forget(self, purge: Purge) -> None:
        self._finished.clear()
        self._totals.forget(purge)

    async def run(self) -> None:
        while True:
            await self._woken.wait()
            self._woken.clear()
            due = len(self._finished)
            await asyncio.sleep(PAUSE_SECONDS)
            for _ in range(due):
                if self._finished:
                    await self._compare(self._finished.popleft())
                    await asyncio.sleep(0)
            if self._skipped:
                self._totals.calls.labels("skipped").inc(self._skipped)
                self._skipped = 0

    async def _compare(self, exchange: FinishedExchange) -> None:
        try:
            if (delay := _own_delay(exchange)) is not None:
                self._totals.seconds.labels(exchange.model_label, "proxy", "added").inc(delay)
            if (call := self._call_of(exchange)) is None or not await self._to_totals.ask_oldest(call):
                self._skipped += 1
        except Exception as error:
            self._skipped += 1
            self._fault.report(type(error).__name__)

    async def _enter(self, call: ComparedCall) -> bool:
        self._totals.enter(call)
        return True

    def _call_of(self, exchange: FinishedExchange) -> ComparedCall | None:
        parsed, dialect, outcome = exchange.parsed, exchange.parsed.dialect, exchange.outcome
        if dialect is None or not parsed.understood or outcome is None or (trace := outcome.trace) is None:
            return None
        held, link, first_token = exchange.held, exchange.link, outcome.delivery.first_token
        if held and not trace.actions:
            sent, forwarded = held.parts, None
        else:
            template = self._traits.of([exchange.engine], parsed.scope.model).template
            own = parsed.body.decoded or parsed.body.fields
            sent = parts_of(dialect, own, dialect.prompt(own) if parsed.actions else parsed.prompt, template)
            forwarded = held.parts if held else None
        if not sent:
            return None
        return ComparedCall(
            exchange.engine.name,
            sender_of(parsed.scope, exchange.body.fields),
            exchange.model_label,
            sent,
            forwarded,
            exchange.usage,
            exchange.read_ahead,
            first_token - trace.sent_at if first_token and trace.sent_at else None,
            outcome.delivery.streamed,
            exchange.engine.prefix_cache(parsed.scope.model).retention,
            held.reuse.size if held else 0,
            link.application if link else "",
            link.title if link else "",
        )


def _own_delay(exchange: FinishedExchange) -> float | None:
    """From the request's arrival to the call that was answered. Without Warmfront it would have queued too."""
    outcome = exchange.outcome
    if outcome is None or outcome.trace is None or outcome.trace.sent_at is None:
        return None
    return max(outcome.trace.sent_at - outcome.started - outcome.trace.steps.get("queue", 0), 0)
