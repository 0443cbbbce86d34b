"""Cancels the task of a request whose client has left, or is too slow."""

import asyncio
from time import perf_counter

from starlette.types import Receive

from proxy.model.errors import EndReason, Failure
from proxy.model.outcome import Delivery
from proxy.server.timeouts import ClientTimeouts


class ClientWatchdog:
    """Create it in the task that serves the request, and `close` it when that ends."""

    __slots__ = ("_delivery", "_disconnect", "_interrupted", "_task", "_timed_out", "_timeouts", "answered", "waiting")

    def __init__(self, timeouts: ClientTimeouts, delivery: Delivery) -> None:
        self._timeouts = timeouts
        self._delivery = delivery
        self._task = asyncio.current_task()
        self._disconnect: asyncio.Task[None] | None = None
        self._interrupted = False
        self._timed_out: EndReason | None = None
        self.waiting: tuple[float, EndReason] | None = None
        """While Warmfront waits for the client: since when, and how the request ends if that takes too long."""
        self.answered = False
        """True once the last chunk is being written. A disconnect then cancels nothing."""
        timeouts.checks.add(self._check_timeout)

    def watch_for_disconnect(self, receive: Receive) -> None:
        """Whatever is still unread of the body is dropped."""
        self._disconnect = self._disconnect or asyncio.create_task(self._await_disconnect(receive))

    def client_left(self) -> asyncio.CancelledError:
        """Return the error to raise when the task itself finds that the client has left."""
        self._interrupted = True
        return asyncio.CancelledError()

    def why_cancelled(self) -> Failure | None:
        """After the task was cancelled, return the error to send to the client, or None if it cannot get one."""
        if self._task is not None:
            self._task.uncancel()
        if not self._interrupted:
            return Failure(503, EndReason.OVERLOADED, "Warmfront is shutting down.", retry_after=1)
        if self._timed_out is EndReason.REQUEST_TIMEOUT:
            return Failure(408, EndReason.REQUEST_TIMEOUT, f"The body took over {self._timeouts.seconds:g} seconds.")
        return None

    def close(self) -> None:
        self._task = None
        self._timeouts.checks.remove(self._check_timeout)
        if self._disconnect is not None:
            self._disconnect.cancel()
            self._disconnect = None  # its traceback refers to this object, and a cycle would wait for the collector

    async def _await_disconnect(self, receive: Receive) -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        if not self.answered:
            self._interrupt()

    def _check_timeout(self) -> None:
        if self.waiting is None:
            return
        since, end_reason = self.waiting
        if perf_counter() - since > self._timeouts.seconds:
            self._timed_out = self._delivery.end_reason = end_reason
            self._interrupt()

    def _interrupt(self) -> None:
        if self._task is not None:
            self._interrupted = True
            self._task.cancel()
