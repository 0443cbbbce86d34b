"""The kinds of call that Warmfront makes by itself, and the reasons why one is not made."""

from enum import Enum, auto

from proxy.engines.profiles import LOCKED


class Priority(Enum):
    AT_ONCE = auto()
    """The call generates nothing and takes no slot, so it may run beside requests."""
    FOR_REQUEST = auto()
    """A request waits for it, so it runs at once and beside others, although it generates."""
    PAUSE = auto()
    """It prepares a request that is expected soon, and starts after a short quiet."""
    SPARE = auto()
    """It can wait until nobody seems to need the engine, and may displace a cached prompt."""

    @property
    def gives_way(self) -> bool:
        """Whether it waits for an idle engine, and is cancelled by a request."""
        return self in (Priority.PAUSE, Priority.SPARE)


class Unavailable(Exception):
    """The engine cannot be asked now. The message says why, and holds none of the engine's own words."""


class Skipped(Unavailable):
    """The call would do harm now. This is no fault."""


class Interrupted(Skipped):
    """A client's request came first."""


class Busy(Skipped):
    """The engine works for someone else, so what its slots hold is no longer known."""


class NotLoaded(Skipped):
    """The call might load the model, or load it anew."""


def status_error(path: str, status: int) -> Unavailable:
    if status in LOCKED:
        return Unavailable(f"{path} answered {status}; Warmfront's own requests need the upstream's `key`")
    return Unavailable(f"{path} answered {status}")
