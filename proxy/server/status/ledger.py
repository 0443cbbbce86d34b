"""The totals of what Warmfront saved, over all restarts, workers and replicas.

Each worker adds what it has gained since its last entry to one stored record. That holds no text of a prompt: an
application is known by the digest of its title.
"""

import asyncio
import heapq
import random
import time
from collections.abc import Iterable
from typing import Any

from msgspec import Struct, field

from proxy.prompt.parts import Scope
from proxy.savings.service import Savings
from proxy.store.base import PREFIX, Store, digest
from proxy.store.records import Record, RecordDecoder, encode
from proxy.store.workers import Workers
from proxy.telemetry.metrics import Metrics
from proxy.telemetry.statistics import summarize

KEY = f"{PREFIX}:savings"
LIFETIME = 20 * 365 * 86400.0  # seconds: every key in the store has one
ENTRY_SECONDS = 60.0  # a crash loses at most so much
ATTEMPTS = 4
RETRY_SECONDS = 0.05
MAX_APPLICATIONS = 256


class Line(Struct, frozen=True, array_like=True):
    """What one application gained. What Warmfront added counts as negative."""

    tenant: str
    model: str
    title: str
    """A digest."""
    requests: int
    tokens: int
    """Prompt tokens that its requests did not have to wait for."""
    seconds: float


class Totals(Record, tag=1, frozen=True):
    since: float
    figures: dict[str, float] = field(default_factory=dict)
    """See `_figures`."""
    lines: list[Line] = field(default_factory=list)

    @property
    def is_empty(self) -> bool:
        return not (self.lines or any(self.figures.values()))

    def plus(self, other: "Totals") -> "Totals":
        figures = self.figures | {name: self.figures.get(name, 0) + value for name, value in other.figures.items()}
        return Totals(min(self.since, other.since), figures, _summed([*self.lines, *other.lines]))


class Title(Struct, frozen=True):
    scope: Scope
    application: str
    text: str


class WorkersPart(Struct, frozen=True):
    unwritten: Totals
    titles: list[Title]


class Ledger:
    def __init__(self, savings: Savings, store: Store, workers: Workers, metrics: Metrics) -> None:
        self._savings, self._store, self._metrics = savings, store, metrics
        self._records = RecordDecoder(Totals, metrics)
        self._parts = workers.topic("savings", type(None), WorkersPart, self._own_part)
        self._entering = asyncio.Lock()
        self._stored = self._unwritten = Totals(time.time())
        self._figures: dict[str, float] = {}
        self._applications: dict[tuple[Scope, str], tuple[int, int, int]] = {}
        """As far as they are entered: the requests, the tokens, and those of the tokens that are timed."""

    async def read(self) -> tuple[Totals, list[Title]]:
        """The totals up to now, and the titles of the applications that have had a request since the start."""
        parts, _ = await self._parts.ask_all(None)
        totals = self._stored = self._records.open(await self._store.get(KEY)) or self._stored
        for part in parts:
            totals = totals.plus(part.unwritten)
        return totals, [title for part in parts for title in part.titles]

    async def run(self) -> None:
        try:
            while True:
                await asyncio.sleep(ENTRY_SECONDS)
                await asyncio.shield(self._enter())
        finally:
            await self._enter()

    async def _own_part(self, _: None) -> WorkersPart:
        await asyncio.shield(self._enter())
        titles = [Title(own.scope, own.application, own.title) for own in self._savings.by_application()]
        return WorkersPart(self._unwritten, titles)

    async def _enter(self) -> None:
        """What the store does not take waits for the next entry."""
        async with self._entering:
            now = _figures(await asyncio.to_thread(summarize, self._metrics.registry))  # of this worker alone
            gained = {name: value - self._figures.get(name, 0) for name, value in now.items()}
            self._figures = now
            self._unwritten = self._unwritten.plus(Totals(time.time(), gained, self._new_lines()))
            for _ in range(0 if self._unwritten.is_empty else ATTEMPTS):
                raw = await self._store.get(KEY)
                totals = (self._records.open(raw) or self._stored).plus(self._unwritten)
                if await self._store.replace(KEY, raw, encode(totals), LIFETIME):
                    self._stored, self._unwritten = totals, Totals(time.time())
                    return
                if not self._store.healthy:
                    return
                await asyncio.sleep(RETRY_SECONDS * random.random())

    def _new_lines(self) -> list[Line]:
        lines, entered = [], {}
        for own in self._savings.by_application():
            key, tokens = (own.scope, own.application), own.tokens + own.tokens_ahead
            before = self._applications.get(key, (0, 0, 0))
            before = before if before[0] <= own.calls else (0, 0, 0)  # it was purged
            if tokens or before[0]:  # until then, its title may be a line that changes
                timed = before[2] if own.seconds is None or not tokens else tokens
                entered[key] = own.calls, tokens, timed
                seconds = (timed - before[2]) * (own.seconds or 0) / (tokens or 1)
                tenant, model = own.scope.tenant, own.scope.model
                line = Line(tenant, model, digest(own.title), own.calls - before[0], tokens - before[1], seconds)
                lines += [line] * (entered[key] != before)
        self._applications = entered
        return lines


def _figures(stats: dict[str, Any]) -> dict[str, float]:
    """Of `/admin/stats`, what the totals keep. A name that ends in `_seconds` is waiting that was saved."""
    saved, added = stats["effect_seconds"]["saved"], stats["effect_seconds"]["added"]
    gaps, tokens = stats["seconds_per_output_token"], stats["effect_tokens"]
    return {
        "requests": sum(stats["answered"].values()),
        "hits": stats["answered"].get("hit", 0),
        "tokens": tokens.get("saved", 0) - tokens.get("added", 0) + stats["tokens"]["ahead_used"],
        **{f"{name}_seconds": saved.get(name, 0) - added.get(name, 0) for name in ("rewrite", "ahead", "proxy")},
        "cache_seconds": sum(count * gaps.get(model, 0) for model, count in stats["output_not_generated"].items()),
    }


def _summed(lines: Iterable[Line]) -> list[Line]:
    """One for each application. Beyond the bound, those that gained least go."""
    found: dict[tuple[str, str, str], Line] = {}
    for line in lines:
        if own := found.get(key := (line.tenant, line.model, line.title)):
            sums = own.requests + line.requests, own.tokens + line.tokens, own.seconds + line.seconds
            line = Line(*key, *sums)
        found[key] = line
    return heapq.nlargest(MAX_APPLICATIONS, found.values(), key=lambda line: abs(line.tokens))
