"""What the status page shows of one worker's requests, beyond the metrics."""

import math
import time
from collections import Counter, deque
from collections.abc import Iterable
from time import perf_counter

from cachetools import LRUCache

from proxy.model.errors import EndReason
from proxy.model.outcome import Delivery, Lookup, Outcome, PromptFacts
from proxy.telemetry.request_list import Ended, RequestList

MAX_APPLICATIONS = 4096
MAX_ENGINES = 1024  # with those that have left a DNS pool
LATEST_CALLS = 20  # of each engine
NO_ERRORS = (EndReason.OK, EndReason.CLIENT_LEFT)
SIDE_ROUTES = frozenset(("models", "tokenize", "other"))  # no model works on these
ENGINE_FAULTS = (EndReason.ENGINE_TIMEOUT, EndReason.ENGINE_DISCONNECTED)
BUCKETS_PER_E = 50  # each bucket is 2% wider than the one before
SHORTEST = 1e-4  # seconds

Histogram = dict[int, list[float]]
"""For each bucket, the number of times in it and their sum. So a percentile never lies outside the real times."""


class Activity:
    def __init__(self) -> None:
        self.times: dict[str, Histogram] = {name: {} for name in ("hit", "first_token", "generating", "whole")}
        """`whole` is for an engine's answers that were not streamed, and so cannot be split."""
        self.calls: LRUCache[str, deque[tuple[float, bool]]] = LRUCache(MAX_ENGINES)
        """For each engine, when its latest calls ended and whether they failed."""
        self.requests = RequestList()
        self.rewrites: LRUCache[tuple[str, str, str], Counter[str]] = LRUCache(MAX_APPLICATIONS)
        """By tenant, model and application, how many requests got each kind of rewrite."""

    def note(self, outcome: Outcome) -> None:
        delivery, is_side = outcome.delivery, outcome.route in SIDE_ROUTES
        is_error = delivery.end_reason not in NO_ERRORS
        if is_side and not is_error:
            return
        now = time.time()
        self.requests.add(Ended(now, perf_counter() - outcome.started, outcome), failed=is_error)
        if delivery.end_reason is EndReason.OK:
            self._time(outcome)
        if (trace := outcome.trace) and trace.upstream and not (is_side or outcome.collapsed):
            failed = is_error and _is_engines_fault(delivery)
            if delivery.end_reason is EndReason.ENGINE_UNREACHABLE:
                self.calls.pop(trace.upstream, None)  # it is down until a health check passes, and then starts anew
            elif failed or delivery.status == 200:
                self.calls.setdefault(trace.upstream, deque(maxlen=LATEST_CALLS)).append((now, failed))
            if trace.prompt and trace.prompt.application:
                self._count_rewrites(trace.prompt, trace.actions if delivery.status == 200 else ())

    def _count_rewrites(self, facts: PromptFacts, actions: tuple[str, ...]) -> None:
        key = facts.tenant, facts.model, facts.application
        if facts.is_first:  # as after a purge
            self.rewrites.pop(key, None)
        if actions:
            if (counts := self.rewrites.get(key)) is None:
                counts = self.rewrites[key] = Counter()
            for action in actions:
                counts[action] += 1

    def _time(self, outcome: Outcome) -> None:
        first, last, times = outcome.delivery.first_token, outcome.delivery.last_token, self.times
        if first is None or last is None:
            return
        if outcome.cache.lookup is Lookup.HIT:
            _add(times["hit"], first - outcome.started)
        elif outcome.delivery.streamed:
            _add(times["first_token"], first - outcome.started)
            _add(times["generating"], last - first)
        else:
            _add(times["whole"], first - outcome.started)


def merged(histograms: Iterable[Histogram]) -> Histogram:
    total: Histogram = {}
    for histogram in histograms:
        for index, (count, seconds) in histogram.items():
            before = total.get(index, (0, 0.0))
            total[index] = [before[0] + count, before[1] + seconds]
    return total


def _add(histogram: Histogram, seconds: float) -> None:
    index = int(math.log(seconds / SHORTEST + 1) * BUCKETS_PER_E)
    if (bucket := histogram.get(index)) is None:
        histogram[index] = [1, seconds]
    else:
        bucket[0] += 1
        bucket[1] += seconds


def _is_engines_fault(delivery: Delivery) -> bool:
    """An engine's 4xx is the request's fault. Its error in a stream comes with the status 200."""
    if delivery.end_reason is EndReason.ENGINE_ERROR:
        return not 400 <= (delivery.status or 0) < 500
    return delivery.end_reason in ENGINE_FAULTS
