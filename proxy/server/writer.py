"""Writes a response to the client as ASGI messages, and records in the outcome what was delivered."""

from time import perf_counter

from starlette.types import Send

from proxy.model.compression import CODINGS
from proxy.model.dialect import Dialect
from proxy.model.errors import EndReason, Failure
from proxy.model.outcome import Outcome
from proxy.model.request import RequestHead
from proxy.model.response import JSON_TYPE, End, Head, Headers, ResponseChunk
from proxy.server.watchdog import ClientWatchdog
from proxy.telemetry.headers import outcome_headers

CHALLENGE = ("www-authenticate", "Bearer")


class ResponseWriter:
    __slots__ = ("_failed", "_head", "_outcome", "_request", "_send", "_watchdog", "cors")

    def __init__(self, send: Send, request: RequestHead, outcome: Outcome, watchdog: ClientWatchdog) -> None:
        self._send = send
        self._request = request
        self._outcome = outcome
        self._watchdog = watchdog
        self._head: Head | None = None  # set once the headers have gone out
        self._failed = False
        self.cors: Headers = ()
        """For the responses that Warmfront makes itself, if the page that asks may read them."""

    async def write(self, chunk: ResponseChunk, wants_usage: bool = True) -> None:
        """Send one chunk. The headers go out with the first."""
        delivery, end, now = self._outcome.delivery, chunk.end, perf_counter()
        data = chunk.data if wants_usage or chunk.without_usage is None else chunk.without_usage
        self._watchdog.waiting = now, EndReason.SLOW_READER
        if chunk.tokens:
            delivery.first_token = delivery.first_token or now
            delivery.last_token = now
            delivery.token_events += chunk.tokens
        if chunk.failed:
            self._failed, delivery.end_reason = True, EndReason.ENGINE_ERROR
        if end is not None:
            self._watchdog.answered = True
            delivery.usage, delivery.stored = end.usage, end.stored
            if not self._failed:
                delivery.end_reason = EndReason.OK
        if self._head is None:
            await self._start(chunk.head, len(data) if end is not None and not chunk.head.streamed else None)
        await self._send({"type": "http.response.body", "body": data, "more_body": end is None})
        self._watchdog.waiting = None

    async def write_json(self, body: bytes, headers: Headers = ()) -> None:
        await self.write(ResponseChunk(Head(200, [JSON_TYPE, *headers]), body, end=End()))

    async def fail(self, failure: Failure, dialect: Dialect) -> None:
        """Send an error response, or an error event if a stream has begun.

        Any other response that has begun is left unfinished, so that the client sees a broken connection.
        """
        if self._watchdog.answered:
            return
        self._failed, self._outcome.delivery.end_reason = True, failure.end_reason
        if self._head is None:
            headers = [JSON_TYPE, *self.cors]
            if failure.retry_after is not None:
                headers.append(("retry-after", str(failure.retry_after)))
            if failure.status == 415:
                headers.append(("accept-encoding", ", ".join(CODINGS)))
            if failure.end_reason is EndReason.NOT_CACHED:
                headers.append(("x-should-retry", "false"))
            await self.write(ResponseChunk(Head(failure.status, headers), dialect.error_body(failure), end=End()))
        elif self._head.streamed:
            await self.write(ResponseChunk(self._head, dialect.error_event(failure), end=End()))

    async def _start(self, head: Head, length: int | None) -> None:
        self._head = head
        self._outcome.delivery.status, self._outcome.delivery.streamed = head.status, head.streamed
        if head.trace is not None:  # a request that joined another's call reports that call
            self._outcome.trace = head.trace
        headers = [*head.headers, *outcome_headers(self._outcome)]
        if head.status == 401 and all(name != CHALLENGE[0] for name, _ in headers):
            headers.append(CHALLENGE)
        if head.streamed:
            headers.append(("x-accel-buffering", "no"))  # or an nginx in front holds the tokens back
        elif length is not None and head.status not in (204, 304) and self._request.method != "HEAD":
            headers.append(("content-length", str(length)))
        encoded = [(name.encode(), value.encode("latin-1")) for name, value in headers]
        await self._send({"type": "http.response.start", "status": head.status, "headers": encoded})
