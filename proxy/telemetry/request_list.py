"""The requests of one worker that the status page can find. They hold figures and names, and no text of a prompt."""

import heapq
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain
from operator import attrgetter
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct
from msgspec.structs import replace

from proxy.model.outcome import Outcome, PromptFacts

LATEST = 500
FAILED = 100
SLOW_IN_AN_HOUR = 25
HOURS = 24
MAX_LISTED = 200
NAME_SHOWN = 128  # characters of a model's name
LEAST_LOSS, LEAST_LOST_SHARE = 32, 0.1  # tokens, and of the prompt: less is the error of the estimate

Selection = Literal["latest", "first-token", "duration", "failed"]
ORDERS: dict[Selection, str] = {"latest": "time", "first-token": "wait", "duration": "duration", "failed": "time"}


class Query(Struct, frozen=True, forbid_unknown_fields=True):
    show: Selection = "latest"
    find: str = ""
    """Part of a request's id, model or tenant."""
    limit: Annotated[int, Meta(ge=1, le=MAX_LISTED)] = 50


class Times(Struct, frozen=True):
    """The seconds of a request's stages, which add up to its duration. None for a stage that it did not have."""

    proxy: float
    queue: float | None = None
    prefill: float | None = None
    """From the call to the first token. It includes the engine's own queue, and loading the model."""
    writing: float | None = None
    engine: float | None = None
    """In place of those two, if no stream showed the first token."""


class RequestView(Struct, frozen=True):
    time: float
    """When it ended, in seconds since 1970."""
    id: str
    route: str
    tenant: str | None
    model: str
    status: int | None
    outcome: str
    cache: str
    cache_detail: str
    first_token: float | None
    """Seconds from its arrival. None unless it was streamed."""
    duration: float
    prompt_tokens: int | None
    cached_tokens: int | None
    output_tokens: int | None
    capped: bool
    times: Times
    collapsed: bool = False
    rewrite: tuple[str, ...] = ()
    would_rewrite: tuple[str, ...] = ()
    cause: str | None = None
    """Why it would lose its prefix as it was sent, even if a rewrite repaired that."""
    cause_at: str | None = None
    lost_tokens: int | None = None
    """About how many tokens the engine read again, by its own count. None if it gave none."""
    upstream: str | None = None
    attempts: int = 0
    application: str | None = None
    moves: tuple[tuple[str, int], ...] = ()
    """The place and the length of each piece of system text that moved, or in observe mode would have."""

    @property
    def wait(self) -> float:
        return self.first_token or self.duration


class Ended(NamedTuple):
    time: float
    duration: float
    outcome: Outcome

    @property
    def wait(self) -> float:
        return _first_token(self.outcome) or self.duration


class Slowest:
    """The slowest requests of each of the latest hours, so that old ones do not keep out new ones."""

    def __init__(self) -> None:
        self._hours: deque[tuple[int, list[tuple[float, int, Ended]]]] = deque(maxlen=HOURS)

    def add(self, seconds: float, request: Ended) -> None:
        hour = int(request.time // 3600)
        if not self._hours or self._hours[-1][0] != hour:
            self._hours.append((hour, []))
        heap = self._hours[-1][1]
        if len(heap) < SLOW_IN_AN_HOUR:
            heapq.heappush(heap, (seconds, id(request), request))
        elif seconds > heap[0][0]:
            heapq.heapreplace(heap, (seconds, id(request), request))

    def __iter__(self) -> Iterator[Ended]:
        return (request for _, heap in self._hours for *_, request in heap)


class RequestList:
    def __init__(self) -> None:
        self._latest: deque[Ended] = deque(maxlen=LATEST)
        self._failed: deque[Ended] = deque(maxlen=FAILED)
        self._by_wait, self._by_duration = Slowest(), Slowest()

    def add(self, request: Ended, *, failed: bool) -> None:
        """Runs for every request, so the views are made only when they are asked for."""
        self._latest.append(request)
        self._by_wait.add(request.wait, request)
        self._by_duration.add(request.duration, request)
        if failed:
            self._failed.append(request)

    def select(self, query: Query) -> list[RequestView]:
        others = () if query.show == "failed" else chain(self._latest, self._by_wait, self._by_duration)
        requests = {id(request): request for request in chain(self._failed, others)}.values()
        find = query.find.strip().casefold()
        found = [request for request in requests if not find or find in _names(request.outcome).casefold()]
        return [_view(request) for request in heapq.nlargest(query.limit, found, attrgetter(ORDERS[query.show]))]


def joined(lists: Iterable[list[RequestView]], query: Query) -> list[RequestView]:
    """The answers of several workers as one."""
    return heapq.nlargest(query.limit, (view for own in lists for view in own), attrgetter(ORDERS[query.show]))


def reached_cap(outcome: Outcome) -> bool:
    delivery, cap = outcome.delivery, outcome.output_cap
    return cap is not None and (delivery.usage.output or delivery.token_events) >= cap


def _names(outcome: Outcome) -> str:
    return f"{outcome.request_id}\n{outcome.asked_model}\n{outcome.model}\n{outcome.tenant or ''}"


def _first_token(outcome: Outcome) -> float | None:
    delivery = outcome.delivery
    return delivery.first_token - outcome.started if delivery.first_token and delivery.streamed else None


def _times(outcome: Outcome, duration: float) -> Times:
    if (trace := outcome.trace) is None or trace.upstream is None:
        return Times(duration)
    if trace.sent_at is None:
        working = min(sum(outcome.steps.values()) + trace.steps.get("rewrite", 0), duration)
        queue = trace.steps.get("queue", duration - working)  # it has no such step if it ended in the queue
        return Times(duration - queue, queue)
    sent = max(trace.sent_at - outcome.started, 0)  # a request may join a call that has left already
    queue = min(trace.steps.get("queue", 0), sent)
    if (first := _first_token(outcome)) is None:
        return Times(sent - queue, queue, engine=duration - sent)
    return Times(sent - queue, queue, first - sent, duration - first)


def _lost_tokens(outcome: Outcome, facts: PromptFacts, cause: str | None) -> int | None:
    """What earlier requests had too, less what the engine reused. Without a cause, only a gross loss is believed."""
    prompt, cached = outcome.delivery.usage.prompt, outcome.delivery.usage.cached
    if not facts.repeated_share:
        return 0
    if prompt is None or cached is None:
        return None
    lost = round(facts.repeated_share * prompt) - cached
    return lost if lost > max(LEAST_LOSS, LEAST_LOST_SHARE * prompt, 0 if cause else cached) else 0


def _view(request: Ended) -> RequestView:
    time, duration, outcome = request
    delivery, trace, lookup = outcome.delivery, outcome.trace, outcome.cache.lookup
    view = RequestView(
        time,
        outcome.request_id,
        outcome.route,
        outcome.tenant,
        outcome.asked_model[:NAME_SHOWN] if outcome.model == "other" else outcome.model,
        delivery.status,
        delivery.end_reason.value,
        lookup.label,
        lookup.detail,
        _first_token(outcome),
        duration,
        delivery.usage.prompt,
        delivery.usage.cached if trace else None,
        delivery.usage.output,
        reached_cap(outcome),
        _times(outcome, duration),
        outcome.collapsed,
    )
    if trace is None:
        return view
    view = replace(view, rewrite=trace.actions, would_rewrite=trace.observed, cause=trace.cause)
    view = replace(view, cause_at=trace.cause_at, upstream=trace.upstream, attempts=trace.attempts)
    if (facts := trace.prompt) is None:
        return view
    moves = tuple(move for move in facts.moves if move[0] in trace.actions + trace.observed)
    lost = _lost_tokens(outcome, facts, trace.cause)
    return replace(view, lost_tokens=lost, application=facts.application or None, moves=moves)
