"""Chooses an engine for a request, from who holds its prefix and who is busy. It does no I/O."""

import math
from collections.abc import Sequence
from hashlib import blake2b
from typing import NamedTuple

from proxy.engines.admission import Availability

# An engine is skipped if its load is over the idlest one's times this factor, plus this margin.
BUSY_FACTOR = 1.5
BUSY_MARGIN = 12

# An engine gets no new conversation while its expected load is this far above the lowest, as a share of the mean.
COLD_LEAD = 0.04
WARM_LEAD = 0.1  # the same, for an engine that holds the prefix
PAST_WEIGHT = 0.2  # the weight of past requests in the expected load; the rest is estimated from arrivals
QUIET_REQUESTS = 12  # the lead that is always allowed to an engine that holds all of a prompt
# An engine keeps its conversations while it is idle, or its excess of requests is small, may be chance, or is due to
# a few of them.
HOME_EXCESS = 0.15  # as a share of the mean
DEVIATIONS = 3
FEW_CONVERSATIONS = 2


class EngineLoad(NamedTuple):
    name: str
    load: int
    """Requests open or waiting now."""
    availability: Availability
    recent: float
    """Requests it has lately been given."""
    arrivals: float = 0
    """The recent requests that did not continue a conversation which this engine held."""


class PrefixHolders(NamedTuple):
    """The engines that hold the longest known prefix of a request."""

    holders: Sequence[str] = ()
    """The engines' names, the most recently used first."""
    part: float = 0
    """Of the whole prompt."""
    shared: bool = False
    """Whether many requests start with it, as with a system prompt or examples, and not just a conversation's next."""
    exchanges: int = 0
    """How many requests the conversation may have made."""
    is_preamble: bool = False
    """Whether it holds nothing but system text and tools, so that the request opens a conversation."""

    @property
    def home(self) -> str | None:
        """The engine that holds the conversation, if the request continues one."""
        return self.holders[0] if self.holders and not self.shared and self.exchanges > 1 else None


def choose(candidates: Sequence[EngineLoad], opening: bytes | None, holders: PrefixHolders) -> str:
    """Returns the name of the engine for a request.

    In order of preference: the one that holds its conversation, one that holds its prefix, then one picked by a hash of
    the prompt's start. Engines that are much busier than the others are skipped.
    """
    idlest = min(candidates, key=lambda candidate: (candidate.availability, candidate.load, candidate.recent))
    if opening is None:
        return idlest.name
    ceiling = idlest.load * BUSY_FACTOR + BUSY_MARGIN
    free = {s.name: s for s in candidates if s.availability == idlest.availability and s.load <= ceiling}
    mean = sum(candidate.recent for candidate in candidates) / len(candidates)
    if holders.home in free:
        excess = max(HOME_EXCESS * mean, DEVIATIONS * math.sqrt(mean), FEW_CONVERSATIONS * holders.exchanges)
        if free[holders.home].load == 0 or free[holders.home].recent <= mean + excess:
            return holders.home
    if any(candidate.name == holders.home for candidate in candidates):
        # It loses its prefix for the sake of balance, so it must not go to an engine that is as busy as its own.
        free = {name: s for name, s in free.items() if s.recent <= mean} or free

    # A new conversation brings more requests after it. By past requests alone, a burst would all go to one engine.
    requests_per_arrival = mean * len(candidates) / (sum(candidate.arrivals for candidate in candidates) or 1)
    expected_load = {
        name: PAST_WEIGHT * s.recent + (1 - PAST_WEIGHT) * s.arrivals * requests_per_arrival for name, s in free.items()
    }
    lightest = min(expected_load.values())
    if holders.home is None:
        # A conversation will stay where it starts, and an idle pool has the time to read a preamble once more.
        spreads = holders.is_preamble and not any(candidate.load for candidate in candidates)
        limit = lightest + max(WARM_LEAD * mean, 0 if spreads else QUIET_REQUESTS * holders.part)
        if warm := [name for name in free if name in holders.holders and expected_load[name] <= limit]:
            return min(warm, key=expected_load.__getitem__)
    fair = (name for name in free if expected_load[name] <= lightest + COLD_LEAD * mean)
    return max(fair, key=lambda name: _affinity(opening, name))


def _affinity(opening: bytes, engine: str) -> bytes:
    """Rendezvous hashing: adding or losing an engine moves only its own share."""
    return blake2b(engine.encode(), key=opening, digest_size=8).digest()
