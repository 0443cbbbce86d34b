"""How soon and how often Warmfront may call an engine by itself. Does no I/O."""

from dataclasses import dataclass

BUDGET_SECONDS = 60.0
BUDGET_SHARE = 0.5
LEAST_QUIET = 0.04  # seconds
MOST_QUIET = 8.0
FIRST_RETRY_SECONDS = 5.0
LAST_RETRY_SECONDS = 900.0
MAX_STRIKES = 9


class Budget:
    """Seconds of one engine's time. They come back at `BUDGET_SHARE` of the clock, up to `BUDGET_SECONDS`."""

    def __init__(self, now: float) -> None:
        self._seconds, self._at = BUDGET_SECONDS, now

    def left(self, now: float) -> float:
        return min(self._seconds + BUDGET_SHARE * (now - self._at), BUDGET_SECONDS)

    def spend(self, seconds: float, now: float) -> None:
        self._seconds, self._at = self.left(now) - seconds, now


@dataclass
class Quiet:
    """How long an engine must have been idle. The busier it has been, the longer."""

    seconds: float = LEAST_QUIET
    arrived_at: float = 0

    def lengthen(self) -> None:
        self.seconds = min(2 * self.seconds, MOST_QUIET)

    def shorten(self, now: float) -> None:
        """A request found the engine idle."""
        self.seconds = max(self.seconds / 2 ** min((now - self.arrived_at) / MOST_QUIET + 0.25, 8), LEAST_QUIET)


@dataclass
class Backoff:
    """Each strike doubles the pause after a failure, and each success takes one back."""

    strikes: int = 0
    until: float = 0

    def fail(self, now: float, strikes: int = 1) -> None:
        self.strikes = min(self.strikes + strikes, MAX_STRIKES)
        self.until = now + min(FIRST_RETRY_SECONDS * 2 ** (self.strikes - 1), LAST_RETRY_SECONDS)

    def succeed(self) -> None:
        self.strikes = max(self.strikes - 1, 0)
