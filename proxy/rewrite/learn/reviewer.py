"""Runs reviews off the event loop, within a budget for each tenant and one for all of them."""

import asyncio
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from cachetools import LRUCache

from proxy.rewrite.learn.review import Review, ReviewResult, conduct
from proxy.telemetry.metrics import Metrics

THREADS = 2  # so that one slow review does not hold up the others
MAX_WAITING = 64
MAX_TENANTS = 4096
TENANT_SHARE = 0.1  # of one core, in the long run
TOTAL_SHARE = 0.3
BURST = 3.0  # seconds
MAX_SHARED_CHARGE = 0.5  # seconds of one review that count against the other tenants


class CpuBudget:
    """Seconds of CPU, which come back at a fixed rate."""

    def __init__(self, share: float, burst: float) -> None:
        self._share, self._burst = share, burst
        self._left, self._since = burst, time.monotonic()

    @property
    def is_spent(self) -> bool:
        self.charge(0)
        return self._left <= 0

    def charge(self, seconds: float) -> None:
        now = time.monotonic()
        self._left = max(min(self._left + (now - self._since) * self._share, self._burst) - seconds, -self._burst)
        self._since = now


class Reviewer:
    """Each tenant has one batch of reviews running at most."""

    def __init__(self, metrics: Metrics) -> None:
        self._threads = ThreadPoolExecutor(THREADS, "warmfront-review")
        self._running: dict[str, asyncio.Future[None]] = {}
        self._budgets: LRUCache[str, CpuBudget] = LRUCache(MAX_TENANTS)
        self._total = CpuBudget(TOTAL_SHARE, 2 * BURST)
        self._fault = metrics.degradation("learning", "layouts stay as they are")
        self._backlog = metrics.degradation("learning_backlog", "some requests are not learned from")

    def running(self, tenant: str) -> asyncio.Future[None] | None:
        return self._running.get(tenant)

    def start(self, tenant: str, reviews: Sequence[Review], conclude: Callable[[list[ReviewResult]], None]) -> bool:
        """`conclude` is called on the event loop. Returns False if the reviews cannot be done now."""
        if tenant in self._running:
            return False
        budget = self._budgets.get(tenant) or self._budgets.setdefault(tenant, CpuBudget(TENANT_SHARE, BURST))
        if budget.is_spent or self._total.is_spent or len(self._running) >= MAX_WAITING:
            self._backlog.report("reviews have used up their share of the CPU")
            return False
        self._running[tenant] = asyncio.ensure_future(self._run(tenant, reviews, budget, conclude))
        return True

    def stop(self) -> None:
        for task in self._running.values():
            task.cancel()
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def _run(
        self, tenant: str, reviews: Sequence[Review], budget: CpuBudget, conclude: Callable[[list[ReviewResult]], None]
    ) -> None:
        seconds = MAX_SHARED_CHARGE  # what one that fails is charged
        try:
            results, seconds = await asyncio.get_running_loop().run_in_executor(self._threads, _conduct_all, reviews)
            conclude(results)
        except Exception as error:
            self._fault.report(type(error).__name__)
        finally:
            del self._running[tenant]
            budget.charge(seconds)
            self._total.charge(min(seconds, MAX_SHARED_CHARGE))


def _conduct_all(reviews: Sequence[Review]) -> tuple[list[ReviewResult], float]:
    """Also returns the CPU time. Beside a busy event loop a thread mostly waits, and waiting takes no core."""
    started = time.thread_time()
    return [conduct(review) for review in reviews], time.thread_time() - started
