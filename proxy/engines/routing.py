"""Sends a request to the engine that has its prefix. Where each prefix went is kept in the shared store.

It does not ask `PrefixCache`, which knows only one process's requests, and those only once an engine has accepted them.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from msgspec import Struct

from proxy.engines.balancing import EngineLoad, PrefixHolders, choose
from proxy.engines.engine import Engine
from proxy.engines.route_keys import RouteKey, RouteKeys
from proxy.prompt.parts import Prompt, Scope
from proxy.store.base import Store, key_for
from proxy.store.memory import MemoryStore
from proxy.store.records import Record, RecordDecoder, encode
from proxy.telemetry.metrics import Metrics

ROUTE_TTL = 3600
LOCAL_BYTES = 32 << 20
MAX_HOLDERS = 64
MAX_COUNTED = 1024  # engines, with those that have left
# One conversation uses each of its prefixes once, or twice if it asks for an answer again. More uses mean several.
SHARED_FROM = 3
# Counts decay with each request and not with time, because that is how an engine's cache forgets.
RECENT_REQUESTS = 300  # for each engine


class Route(Record, tag=1, frozen=True):
    upstream: str
    """The engine that got the prefix last."""
    earlier: tuple[str, ...] = ()
    """Others that got it."""
    uses: int = 0
    """For how many requests this was the longest known prefix, up to `SHARED_FROM`."""

    @property
    def holders(self) -> tuple[str, ...]:
        return (self.upstream, *self.earlier)


class PrefixRecord(NamedTuple):
    key: str
    route: Route | None
    prefix: RouteKey


class PrefixLookup(Struct, frozen=True):
    """What is known of one request's prefixes, the longest first."""

    records: Sequence[PrefixRecord] = ()
    opening: bytes | None = None
    exchanges: int = 0
    no_store: bool = False


class DecayingCounter(defaultdict[str, float]):
    """A count for each engine, in which older requests weigh less."""

    def __init__(self) -> None:
        super().__init__(float)

    def admit(self, names: Collection[str]) -> None:
        """A new engine starts at the mean. With a count of 0, the others would seem overloaded and shed their load."""
        if new := [name for name in names if name not in self]:
            known = {name: self[name] for name in names if name in self}
            if len(self) >= MAX_COUNTED:
                self.clear()
            self.update(known | dict.fromkeys(new, sum(known.values()) / (len(known) or 1)))

    def decay(self, engines: Sequence[Engine], healthy: Collection[str]) -> None:
        mean = sum(self[name] for name in healthy) / len(healthy)
        fading = 1 - 1 / (RECENT_REQUESTS * len(healthy))
        for engine in engines:
            # An engine that is down gets the mean. With a low count it would attract all traffic when it returns.
            self[engine.name] = fading * (self[engine.name] if engine.name in healthy else mean)


class Router:
    def __init__(self, store: Store, metrics: Metrics, *, has_replicas: bool = True) -> None:
        self._shared, self._has_replicas = store if store.shared else None, has_replicas
        self._local = MemoryStore(LOCAL_BYTES)  # also keeps conversations on their engines while Redis is down
        self._routes = RecordDecoder(Route, metrics)
        self._keys = RouteKeys()
        self._recent = DecayingCounter()
        self._arrivals = DecayingCounter()

    async def look_up(self, scope: Scope, prompt: Prompt | None, *, no_store: bool = False) -> PrefixLookup:
        """Read the records of the prompt's prefixes."""
        if prompt is None:
            return PrefixLookup()
        prefixes = self._keys.of(scope, prompt)
        stem = key_for("route", scope, "")
        keys = [stem + prefix.name for prefix in prefixes]
        ours = theirs = await self._local.get_many(keys)
        is_known = any(own and not prefix.is_preamble for own, prefix in zip(ours, prefixes, strict=True))
        if self._shared and (self._has_replicas or not is_known):
            theirs = await self._shared.get_many(keys)
            ours = await self._local.get_many(keys)  # other requests may have been routed meanwhile
        routes = list(map(self._fresher, theirs, ours))
        records = list(map(PrefixRecord, keys, routes, prefixes))
        return PrefixLookup(records, prefixes[-1].name.encode(), (len(prompt.turns) + 1) // 2, no_store)

    def _fresher(self, theirs: bytes | None, ours: bytes | None) -> Route | None:
        """Return the record with more uses. In a burst, the local copy has counts that Redis has not yet received."""
        if theirs is None or ours is None or theirs == ours:
            return self._routes.open(theirs or ours)
        routes = filter(None, map(self._routes.open, (theirs, ours)))
        return max(routes, key=lambda route: (route.uses, len(route.earlier)), default=None)

    def pick(self, lookup: PrefixLookup, engines: Sequence[Engine]) -> Engine:
        """Choose an engine by prefix and by load, and record that it now holds the request's prefixes."""
        healthy = {engine.name: engine for engine in engines if engine.up} or {e.name: e for e in engines}
        self._recent.admit(healthy)
        self._arrivals.admit(healthy)
        candidates = [
            EngineLoad(name, e.limiter.load, e.limiter.availability, self._recent[name], self._arrivals[name])
            for name, e in healthy.items()
        ]
        best, holders = None, PrefixHolders()
        for known in lookup.records:
            if known.route and not healthy.keys().isdisjoint(known.route.holders):
                best, prefix, shared = known, known.prefix, known.route.uses >= SHARED_FROM
                holders = PrefixHolders(known.route.holders, prefix.part, shared, lookup.exchanges, prefix.is_preamble)
                break
        name = choose(candidates, lookup.opening, holders)
        self._recent.decay(engines, healthy)
        self._arrivals.decay(engines, healthy)
        self._recent[name] += 1
        self._arrivals[name] += name != holders.home
        for known in lookup.records:
            if known.prefix.noted or known is best:
                self._note(known, name, used=known is best, no_store=lookup.no_store)
        return healthy[name]

    def _note(self, known: PrefixRecord, name: str, *, used: bool, no_store: bool) -> None:
        """Record that the engine `name` got this prefix. `used` means that it was the longest known one."""
        before, route = known.route, Route(name)
        if before is not None:
            uses = min(before.uses + used, SHARED_FROM)
            if uses == before.uses and (name == before.upstream or (uses == SHARED_FROM and name in before.earlier)):
                return  # not renewed, so that even a busy prefix expires and its stale holders are forgotten
            others = tuple(holder for holder in before.holders if holder != name)
            route = Route(name, others[: MAX_HOLDERS - 1], uses)
        record = encode(route)
        self._local.put(known.key, record, ROUTE_TTL)
        if self._shared is not None and not no_store:
            self._shared.put(known.key, record, ROUTE_TTL)
