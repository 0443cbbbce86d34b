"""Chooses an engine for each attempt of a request, waits for its turn there, and decides whether to try another."""

from collections.abc import Callable, Sequence
from time import perf_counter

from msgspec import Struct

from proxy.engines.engine import Engine
from proxy.engines.exchange import UNAVAILABLE, EngineResponse
from proxy.engines.fleet import Fleet
from proxy.engines.routing import PrefixLookup, Router
from proxy.model.errors import EndReason, Failure
from proxy.model.outcome import UpstreamTrace
from proxy.prompt.parts import Prompt, Scope
from proxy.telemetry.metrics import Metrics

MAX_ATTEMPTS = 3
RETRY_SHARE = 0.2  # retries that each request earns
MIN_RETRY_BUDGET = 32


class AdmittedResponse(Struct):
    """Closes a response and leaves its engine's limiter when the `async with` block ends."""

    engine: Engine
    response: EngineResponse

    async def __aenter__(self) -> EngineResponse:
        return self.response

    async def __aexit__(self, *_: object) -> None:
        try:
            await self.response.close()
        finally:
            self.engine.limiter.leave()


class RetryBudget:
    """Limits retries to a share of all requests, so that they cannot multiply an overload."""

    def __init__(self, in_flight: int, metrics: Metrics) -> None:
        self._most = float(max(in_flight, MIN_RETRY_BUDGET))  # enough to move all that one engine held
        self._left = self._most
        self._retries = metrics.counter("retries", "Requests tried again on another engine.")
        self._spent = metrics.degradation("retry_budget", "failures reach clients without a retry")

    def earn(self) -> None:
        self._left = min(self._most, self._left + RETRY_SHARE)

    def spend(self) -> bool:
        """Take one retry from the budget. False if none is left."""
        if self._left < 1:
            self._spent.report("too many requests have failed")
            return False
        if self._left > self._most / 2:
            self._spent.recover()
        self._left -= 1
        self._retries.inc()
        return True


class Dispatcher:
    def __init__(self, fleet: Fleet, router: Router, in_flight: int, metrics: Metrics) -> None:
        self._fleet, self._router = fleet, router
        self._budget = RetryBudget(in_flight, metrics)
        self._calls = metrics.counter("upstream_requests", "Requests sent to an engine.", "upstream")

    async def attempts(
        self,
        scope: Scope,
        prompt: Prompt | None,
        engines: Sequence[Engine],
        *,
        may_be_resent: bool,
        no_store: bool = False,
    ) -> "Attempts":
        """Look up which engines hold the prompt's prefixes, and return the request's attempts."""
        self._budget.earn()
        # A DNS pool of one engine may grow, and its conversations must then be known to be there.
        is_routed = len(engines) > 1 or engines[0].options.is_dns_pool
        lookup = await self._router.look_up(scope, prompt, no_store=no_store) if is_routed else PrefixLookup()
        return Attempts(
            self._fleet, self._router, self._budget, self._count_call, scope, lookup, engines, may_be_resent
        )

    def _count_call(self, engine: Engine) -> None:
        self._calls.labels(engine.options.configured_url).inc()


class Attempts(Struct):
    """One request's tries, each on another engine. If a `retry_after_` method returns True, call `enter_next` again."""

    fleet: Fleet
    router: Router
    budget: RetryBudget
    count_call: Callable[[Engine], None]
    scope: Scope
    lookup: PrefixLookup
    engines: Sequence[Engine]
    may_be_resent: bool
    tried: tuple[Engine, ...] = ()
    retries: int = 0
    may_have_left: bool = False
    """Whether the engine tried last is one of a DNS pool that seemed to be up."""

    async def enter_next(self, trace: UpstreamTrace) -> Engine:
        """Choose an engine and wait to be admitted to it. The caller must call `engine.limiter.leave()`."""
        engine = self._choose()
        self.tried += (engine,)
        self.may_have_left = engine.up and engine.options.is_dns_pool
        trace.upstream, trace.attempts = engine.name, len(self.tried)
        arrived = perf_counter()
        await engine.limiter.enter(self.scope.tenant)
        trace.steps["queue"] = perf_counter() - arrived
        self.count_call(engine)
        return engine

    def retry_after_status(self, status: int) -> bool:
        return status in UNAVAILABLE and self.may_be_resent and self._take_retry()

    def retry_after_error(self, error: BaseException) -> bool:
        reason = error.end_reason if isinstance(error, Failure) else None
        never_arrived = reason is EndReason.ENGINE_UNREACHABLE
        if never_arrived and self.may_have_left:  # many can stop at once, before the name shows it
            return bool(self._untried())
        is_safe = never_arrived or (reason is EndReason.ENGINE_DISCONNECTED and self.may_be_resent)
        return is_safe and self._take_retry()

    def _take_retry(self) -> bool:
        self.retries += 1
        return bool(self._untried()) and self.retries < MAX_ATTEMPTS and self.budget.spend()

    def _untried(self) -> list[Engine]:
        return [engine for engine in self.fleet.present(self.engines, self.scope.model) if engine not in self.tried]

    def _choose(self) -> Engine:
        engines = self._untried() or self.tried  # the last untried one may have left since the retry was granted
        if len(engines) == 1 and not self.lookup.records:
            return engines[0]
        # If another replica already uses an engine that has just joined, this one follows it.
        holders = {name for record in self.lookup.records if record.route for name in record.route.holders}
        return self.router.pick(self.lookup, self.fleet.warmed_up(engines, holders))
