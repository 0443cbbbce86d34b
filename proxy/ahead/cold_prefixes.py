"""Lets requests that share a cold prefix wait for the one that reads it.

llama.cpp keeps a prefix in the slot that read it, so the others can have it only one after another, each when an
answer has ended. A pool of blocks has it for all from the first token on.
"""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field

from proxy.engines.prefix_cache import PrefixCache
from proxy.prompt.parts import Scope
from proxy.prompt.prefixes import Parts, common_size, size_of

LEAST_TOKENS = 512  # that waiting must spare a request
READ_PER_WRITTEN = 20  # prompt tokens that an engine reads in the time in which it writes one
MOST_WAIT_SECONDS = 120.0
MAX_PREFIXES = 16


@dataclass(eq=False)
class ColdPrefix:
    """A prompt that the engine is reading, and the requests that share its start."""

    cache: PrefixCache
    scope: Scope
    """No request waits for another tenant's, which would tell it what that one has sent."""
    parts: Parts
    warm: int
    """How much of it the engine held before."""
    answer_tokens: float
    """That its request is expected to write."""
    streamed: bool
    since: float = field(default_factory=time.monotonic)
    turns: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(0))
    members: int = 1
    waiting: int = 0
    timer: asyncio.TimerHandle | None = None


class ColdPrefixes:
    """For one engine. Each request that gets a prefix from `join` calls `is_read` and then `leave` with it."""

    def __init__(self) -> None:
        self._open: list[ColdPrefix] = []

    async def join(
        self, cache: PrefixCache, scope: Scope, parts: Parts, warm: int, answer_tokens: float, *, streamed: bool
    ) -> tuple[ColdPrefix | None, bool]:
        """Returns when the request should be sent, and says whether it has waited."""
        least = LEAST_TOKENS * cache.bytes_per_token
        shares = [(common_size(one.parts, parts), one) for one in self._open if one.scope == scope]
        shared, prefix = max(shares, key=lambda share: share[0] - share[1].warm, default=(0, None))
        if prefix is None or shared - prefix.warm < least or warm > shared + least:
            if size_of(parts) - warm < least or len(self._open) >= MAX_PREFIXES:
                return None, False
            self._open.append(ColdPrefix(cache, scope, parts, warm, answer_tokens, streamed))
            return self._open[-1], False
        prefix.members += 1
        if not _is_sooner(prefix, (shared - prefix.warm) / cache.bytes_per_token):
            return prefix, False
        prefix.waiting += 1
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(prefix.turns.acquire(), MOST_WAIT_SECONDS)
        except asyncio.CancelledError:
            prefix.members -= 1
            self._close_if_done(prefix)
            raise
        finally:
            prefix.waiting -= 1
        return prefix, True

    def is_read(self, prefix: ColdPrefix) -> None:
        """A request's answer has begun."""
        if prefix.timer is None and prefix in self._open:
            slots = prefix.cache.retention.slots
            self._add_slot_later(prefix, time.monotonic() - prefix.since if slots else 0, (slots or 2) - 1)

    def leave(self, prefix: ColdPrefix) -> None:
        """A request has ended, in whatever way. Its slot has the prefix for the next."""
        prefix.members -= 1
        prefix.turns.release()
        self._close_if_done(prefix)

    def _add_slot_later(self, prefix: ColdPrefix, seconds: float, free_slots: int) -> None:
        """Answers may be longer than expected. Each time that as long has passed as reading took, one more goes."""

        def add_slot() -> None:
            if free_slots > 1:
                prefix.turns.release()
                self._add_slot_later(prefix, seconds, free_slots - 1)
            else:
                self._close(prefix)

        prefix.timer = asyncio.get_running_loop().call_later(seconds, add_slot)

    def _close_if_done(self, prefix: ColdPrefix) -> None:
        if not prefix.members:
            self._close(prefix)

    def _close(self, prefix: ColdPrefix) -> None:
        if prefix in self._open:
            self._open.remove(prefix)
        if prefix.timer:
            prefix.timer.cancel()
        for _ in range(prefix.waiting):
            prefix.turns.release()


def _is_sooner(prefix: ColdPrefix, tokens: float) -> bool:
    """Whether waiting brings the first token sooner than reading the prefix in another slot. Times are in tokens."""
    if not (slots := prefix.cache.retention.slots):
        return prefix.streamed  # nothing else tells when the prefix has been read
    place, answer = prefix.waiting + 1, prefix.answer_tokens * READ_PER_WRITTEN
    return place * answer <= min(place, slots - 1) * tokens + place // slots * answer
