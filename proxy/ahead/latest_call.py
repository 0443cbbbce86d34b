"""Checks by the engine's counts that the prompt after a call resumes from it. Does no I/O."""

from collections.abc import Callable
from typing import NamedTuple

from proxy.engines.info import Profile
from proxy.engines.prefix_cache import Held, PrefixCache
from proxy.engines.resuming import as_measured
from proxy.prompt.prefixes import Parts, common_size

SLACK_TOKENS = 96  # llama.cpp saves no checkpoint within 64 tokens of another


class LatestCall(NamedTuple):
    cache: PrefixCache
    held: Held
    tokens: int
    is_raw: bool
    on_loss: Callable[[], None]

    def comes_before(self, parts: Parts) -> bool:
        """Whether the engine has had no prompt since, and this one has all of the call's."""
        return self.cache.slots[-1:] == [self.held] and common_size(self.held.parts, parts) == self.held.size

    def was_reused(self, profile: Profile, cached: int) -> bool:
        """Take in the count of cached tokens for that prompt."""
        lacks = self.tokens - cached
        if self.is_raw and profile.places_checkpoints and lacks == profile.checkpoints[0]:
            self.cache.retention = as_measured(self.cache.retention, profile, 0, resumed=False)
        # After a chat, the last checkpoint lies behind its placeholder.
        if lacks > SLACK_TOKENS + (0 if self.is_raw else max(profile.checkpoints)):
            self.on_loss()
            return False
        return True
