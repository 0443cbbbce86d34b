"""Limits the requests open to one engine. The others wait in a bounded queue in which tenants take turns."""

import asyncio
from collections import deque
from enum import IntEnum

from proxy.model.errors import EndReason, Failure

RETRY_AFTER = 1

_Waiter = asyncio.Future[bool]  # whether the waiter got a place


class Availability(IntEnum):
    """Whether the next request would start at once, queue or be refused. Lower is better."""

    PLACE = 0
    QUEUE = 1
    NONE = 2


class ConcurrencyLimiter:
    def __init__(self, places: int, queue_length: int, timeout: float) -> None:
        self._places = places
        self._queue_length = queue_length
        self._timeout = timeout
        self._queues: dict[str, deque[_Waiter]] = {}  # by tenant, in the order of their turns
        self.active = 0
        self.waiting = 0

    @property
    def load(self) -> int:
        return self.active + self.waiting

    @property
    def availability(self) -> Availability:
        if self.active < self._places:
            return Availability.PLACE
        return Availability.QUEUE if self.waiting < self._queue_length else Availability.NONE

    async def enter(self, tenant: str) -> None:
        """Waits until the request may start. Raises a 503 if the queue is full or the wait too long."""
        if self.availability is Availability.PLACE:
            self.active += 1
            return
        if self.availability is Availability.NONE and not self._make_room(tenant):
            raise _overloaded("The engine is busy and its queue is full.")
        waiter: _Waiter = asyncio.get_running_loop().create_future()
        self._queues.setdefault(tenant, deque()).append(waiter)
        self.waiting += 1
        try:
            await asyncio.wait([waiter], timeout=self._timeout)
        except asyncio.CancelledError:
            if waiter.done() and waiter.result():
                self.leave()
            raise
        finally:
            if not waiter.done():
                self._remove(tenant, waiter)
        if not waiter.done():
            raise _overloaded(f"The engine stayed busy for {self._timeout:g} seconds.")
        if not waiter.result():
            raise _overloaded("The engine is busy, and this tenant had the most requests in its queue.")

    def leave(self) -> None:
        """Ends a request, and lets the next tenant's oldest waiting request start."""
        if not self._queues:
            self.active -= 1
            return
        tenant = next(iter(self._queues))
        queue = self._queues[tenant] = self._queues.pop(tenant)  # its next turn comes after the others'
        self._remove(tenant, queue[0]).set_result(True)

    def _make_room(self, tenant: str) -> bool:
        """Rejects the newest request of a tenant that has more than its share of the queue. False if none has."""
        longest = max(self._queues, key=lambda name: len(self._queues[name]), default=None)
        if longest is None or len(self._queues[longest]) <= len(self._queues.get(tenant, ())) + 1:
            return False
        self._remove(longest, self._queues[longest][-1]).set_result(False)
        return True

    def _remove(self, tenant: str, waiter: _Waiter) -> _Waiter:
        queue = self._queues[tenant]
        queue.remove(waiter)
        self.waiting -= 1
        if not queue:
            del self._queues[tenant]
        return waiter


def _overloaded(message: str) -> Failure:
    return Failure(503, EndReason.OVERLOADED, message, retry_after=RETRY_AFTER)
