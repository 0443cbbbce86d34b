"""Adds to uvicorn's HTTP/1.1 protocol the limits and the parts of HTTP that it lacks.

It limits the size of a request's head, the time to send it, the pipelined requests that it holds, and the time for
which a closed connection waits to be read. It ignores trailers, streams to HTTP/1.0, which nginx speaks by default,
and keeps the body of a request that offers an upgrade, as Java's client does for HTTP/2. It overrides private parts of
uvicorn, whose version is bounded for that reason.
"""

import asyncio
from collections.abc import Callable, Sized
from functools import partial
from typing import Any, cast

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

from proxy.dialects.registry import CHAT
from proxy.model import descriptors
from proxy.model.errors import EndReason, Failure
from proxy.telemetry.degraded import Degradation

MAX_HEAD = 1 << 20
MAX_FIELDS = 1000
LAST_DESCRIPTORS = 8  # a connection that takes one of these is refused unread
SCARCE_IDLE_SECONDS = 1
INVALID = "Invalid HTTP request received."
SCARCITY = "warmfront.scarcity"
"""The key, in the lifespan's state, of the `Degradation` that is told when descriptors run out."""


class _Flow(FlowControl):
    """Reads no further while pipelined requests wait. uvicorn reads on after each answer, and so queues without end."""

    def __init__(self, transport: asyncio.Transport, waiting: Sized) -> None:
        super().__init__(transport)
        self._waiting = waiting

    def resume_reading(self) -> None:
        if self.read_paused and not self._waiting:
            super().resume_reading()


class _Transport:
    """Saves a system call for each response, and gives up on a client that reads no more.

    asyncio would keep a closed connection until all is written.
    """

    def __init__(self, transport: asyncio.Transport, timeout: float) -> None:
        self._transport, self._timeout = transport, timeout
        self.write: Callable[[bytes], None] = transport.write
        self.is_closing = transport.is_closing

    def join_next_writes(self) -> None:
        """The next write is a response's head, and is sent together with the one after it."""
        self.write = self._hold

    def _hold(self, head: bytes) -> None:
        self.write = partial(self._write_after, head)

    def _write_after(self, head: bytes, data: bytes) -> None:
        self.write = self._transport.write
        self._transport.writelines((head, data))

    def close(self) -> None:
        self._transport.close()
        if self._transport.get_write_buffer_size():
            asyncio.get_running_loop().call_later(self._timeout, self._transport.abort)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class ClientProtocol(HttpToolsProtocol):
    def __init__(self, timeout: float, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._timeout = timeout
        self._head_size = 0
        """Bytes received since the last complete head or body chunk, so that trailers are limited too."""
        self._idle_since = self.loop.time()
        self._running: RequestResponseCycle | None = None
        """The request that was started last. `self.cycle` is the one that was read last."""
        self._last_response: bytes | None = None
        """Once no more requests are read: what to send, if anything, after the answers to those that were."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(cast(asyncio.Transport, _Transport(transport, self._timeout)))
        self.flow = _Flow(transport, self.pipeline)
        self._spare_descriptors(descriptors.spare_above(transport.get_extra_info("socket").fileno()))
        self._timer = self.loop.call_later(self.timeout_keep_alive, self._close_if_idle)

    def _spare_descriptors(self, spare: int) -> None:
        """Near the limit, keep a connection for one request only. At the limit the next ones would be reset."""
        scarcity: Degradation | None = self.app_state.get(SCARCITY)
        if spare >= descriptors.RESERVE:
            if scarcity and scarcity.active and len(self.connections) == 1:
                scarcity.recover()
            return
        if scarcity:
            scarcity.report("the limit of open files is nearly reached")
        self.deadline, self.timeout_keep_alive = 0, SCARCE_IDLE_SECONDS
        if spare < LAST_DESCRIPTORS:
            self._stop_reading(descriptors.exhausted())

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._abandon()
        self._timer.cancel()

    def eof_received(self) -> None:
        self._close()  # uvicorn would go on writing until the connection is lost

    def data_received(self, data: bytes) -> None:
        cycle = self.cycle
        self._head_size += len(data)
        while data and self._last_response is None:
            data = self._feed(data)
        if self.cycle is not cycle:
            self._head_size = 0
        elif self._head_size > MAX_HEAD:
            self._stop_reading(_too_large(f"The headers are over {MAX_HEAD >> 20} MiB."))

    def _feed(self, data: bytes) -> bytes:
        """Parses `data` and returns what is left to parse: a request that offers an upgrade, without the offer."""
        try:
            self.parser.feed_data(data)
        except HttpParserError as error:
            cause = error.__context__  # of an error in a callback
            self.logger.warning(INVALID)
            self._stop_reading(cause if isinstance(cause, Failure) else _invalid())
        except HttpParserUpgrade as upgrade:
            version = self.parser.get_http_version().encode()
            line = b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, version)
            fields = [b"%b: %b" % header for header in self.headers if header[0] != b"upgrade"]
            self.parser = HttpRequestParser(self)
            self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn does
            return b"\r\n".join([line, *fields, b"", data[upgrade.args[0] :]])
        return b""

    def _should_upgrade(self) -> bool:
        """uvicorn asks this of a request that offers an upgrade, and then does not start it."""
        return True

    def on_headers_complete(self) -> None:
        if len(self.headers) > MAX_FIELDS:
            raise _too_large(f"The request has over {MAX_FIELDS:,} headers.")
        if not self.parser.should_upgrade():
            super().on_headers_complete()
            self.headers = []  # trailers go here, or they would pass for headers that a gateway in front has checked
        elif self.parser.get_method() == b"CONNECT":
            raise _invalid()

    def on_body(self, body: bytes) -> None:
        self._head_size = 0
        super().on_body(body)

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._running = cycle
        if cycle.scope["method"] == "POST" and not cycle.waiting_for_100_continue:  # its body follows its head at once
            cast(_Transport, self.transport).join_next_writes()
        super()._start_asgi_task(cycle, partial(_unchunked, cycle, app) if cycle.scope["http_version"] < "1.1" else app)

    def on_response_complete(self) -> None:
        self._idle_since = self.loop.time()
        if self.pipeline:
            super().on_response_complete()
        elif self._last_response is not None:
            self._close(self._last_response)
        else:  # as uvicorn does, but without its timer: `_close_if_idle` does that job, and it costs 5% of a hit
            self.server_state.total_requests += 1
            self.flow.resume_reading()

    def _stop_reading(self, failure: Failure | None) -> None:
        """Answer the requests that arrived whole, then send the failure, then close."""
        if self._last_response is not None:
            return
        self._last_response = _response(failure) if failure else b""
        cycle = self.cycle
        is_cut_short = bool(cycle) and cycle.scope is self.scope and cycle.more_body
        if is_cut_short and self.pipeline:
            self.pipeline.popleft()
        elif is_cut_short:
            self._close(b"" if cycle.response_started else self._last_response)
        elif not self._is_answering():
            self._close(self._last_response)

    def _close(self, response: bytes = b"") -> None:
        if not self.transport.is_closing():
            self.transport.writelines([response])  # unlike `write`, it is never held back
            self.transport.close()
        self._abandon()

    def _abandon(self) -> None:
        if self._running is not None and not self._running.response_complete:
            self._running.disconnected = True
            self._running.message_event.set()

    def _is_answering(self) -> bool:
        return self._running is not None and not self._running.response_complete

    def _close_if_idle(self) -> None:
        now = self.loop.time()
        due = (now if self._is_answering() else self._idle_since) + self.timeout_keep_alive
        if due > now:
            self._timer = self.loop.call_at(due, self._close_if_idle)
        else:
            self.transport.close()


async def _unchunked(cycle: RequestResponseCycle, app: Any, scope: Any, receive: Any, send: Any) -> None:
    """Serve an HTTP/1.0 client, which knows no chunks and no 100 Continue. A stream ends when the connection closes."""

    async def send_as_it_is(message: Any) -> None:
        cycle.expected_content_length = len(message.get("body", b""))
        await send(message)

    cycle.chunked_encoding = cycle.waiting_for_100_continue = cycle.keep_alive = False
    await app(scope, receive, send_as_it_is)


def _invalid() -> Failure:
    return Failure(400, EndReason.INVALID_REQUEST, INVALID)


def _too_large(message: str) -> Failure:
    return Failure(431, EndReason.REQUEST_TOO_LARGE, message)


def _response(failure: Failure) -> bytes:
    body = CHAT.error_body(failure)
    fields = b"content-type: application/json\r\ncontent-length: %d\r\nconnection: close\r\n" % len(body)
    if failure.retry_after is not None:
        fields += b"retry-after: %d\r\n" % failure.retry_after
    return b"".join([STATUS_LINE[failure.status], fields, b"\r\n", body])


def protocol_for(timeout: float) -> type[asyncio.Protocol]:
    return cast(type[asyncio.Protocol], partial(ClientProtocol, timeout))
