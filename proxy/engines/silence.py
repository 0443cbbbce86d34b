"""Times the silences of a stream: the engine's, which ends it, and Warmfront's, which a comment breaks."""

import math
from collections.abc import Sequence
from time import monotonic

from proxy.config.upstream import Timeouts
from proxy.dialects.events import is_ping
from proxy.engines.exchange import EngineResponse, silent
from proxy.model.errors import EndReason, Failure

KEEP_ALIVE = b": keep-alive\n\n"


def comment_after(response: EngineResponse, timeouts: Timeouts) -> float:
    """Seconds of silence after which this response gets a comment. Infinite if it is no stream that takes one."""
    takes_comments = response.status == 200 and response.content_type.startswith("text/event-stream")
    return timeouts.keepalive if takes_comments and timeouts.keepalive else math.inf


async def read_within(response: EngineResponse, seconds: float) -> bytes | None:
    """The next chunk, or None if none comes in time."""
    try:
        return await response.read(max(seconds, 0))
    except Failure as failure:
        if failure.end_reason is not EndReason.ENGINE_TIMEOUT:
            raise
        return None


class SilenceTimer:
    def __init__(self, response: EngineResponse, timeouts: Timeouts) -> None:
        self._response = response
        self._idle = timeouts.idle
        self._limit = timeouts.first_byte  # a role chunk may come long before the first token
        self._comment_after = comment_after(response, timeouts)
        self._progressed = self._relayed = response.sent

    def relayed(self, events: Sequence[bytes], tokens: int) -> None:
        """Note that these events have gone to the client. A ping shows that the engine is there, not that it works."""
        self._relayed = monotonic()
        if tokens:
            self._limit = self._idle
        if tokens or not all(map(is_ping, events)):
            self._progressed = self._relayed

    async def read(self) -> bytes | None:
        """The next chunk, or None if a comment is due. Raises `Failure` if the engine has made no progress in time."""
        now = monotonic()
        to_limit, to_comment = self._progressed + self._limit - now, self._relayed + self._comment_after - now
        data = await read_within(self._response, min(to_limit, to_comment)) if to_limit > 0 else None
        if data is None and to_limit <= max(to_comment, 0):
            raise silent(self._limit)
        return data
