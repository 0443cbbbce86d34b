"""Checks by the engine's counts that the prompt after a call resumes from it. Does no I/O."""

from collections.abc import Callable
from typing import NamedTuple

from proxy.engines.info import Profile
from proxy.engines.prefix_cache import Held, PrefixCache
from proxy.engines.resuming import as_measured
from proxy.prompt.prefixes import Parts, common_size

SLACK_TOKENS = 96  # llama.cpp saves no checkpoint within 64 tokens of another
END_TOKENS = 256


class LatestCall(NamedTuple):
    cache: PrefixCache
    held: Held
    tokens: int
    is_exact: bool
    """Whether the next prompt has it to its end, where its last checkpoint lies. A chat ends in a placeholder."""
    on_checked: Callable[[bool], None]

    def before(self, parts: Parts) -> "LatestCall | None":
        """None if the engine has had another prompt since, or if this one lacks more than the end of the call's."""
        lacks = self.held.size - common_size(self.held.parts, parts)
        if self.cache.slots[-1:] != [self.held] or lacks > END_TOKENS * self.cache.bytes_per_token:
            return None
        return self._replace(is_exact=False) if lacks else self

    def check_call(self, profile: Profile, cached: int) -> None:
        """That prompt was another call. It can show a loss, but not that a request would be read alike."""
        if not self._was_reused(profile, cached):
            self.on_checked(False)

    def check_request(self, profile: Profile, cached: int) -> bool:
        """That prompt was a client's. False if it did not resume from the call."""
        self.on_checked(was_reused := self._was_reused(profile, cached))
        return was_reused

    def _was_reused(self, profile: Profile, cached: int) -> bool:
        lacks = self.tokens - cached
        if self.is_exact and profile.places_checkpoints and lacks == profile.checkpoints[0]:
            self.cache.retention = as_measured(self.cache.retention, profile, 0, resumed=False)
        return lacks <= SLACK_TOKENS + (0 if self.is_exact else max(*profile.checkpoints, 2 * END_TOKENS))
