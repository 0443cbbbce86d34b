"""Cleartext HTTP/1.1, which is what the engines speak: a pool of the event loop's own sockets, parsed by llhttp.

pyqwest would hand every request and every token from one thread to another, which doubles the cost of a token.
"""

import asyncio
import os
import time
from collections import deque
from collections.abc import Callable
from typing import cast
from urllib.parse import quote, urlsplit

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from proxy.engines.exchange import EngineResponse, Outgoing, disconnected, silent, unreachable
from proxy.model import descriptors
from proxy.model.errors import Failure

MAX_UNREAD = 256 << 10  # past this the socket is not read, and TCP holds the engine back
MAX_HEAD = 1 << 20
FRAMING = ("content-length", "transfer-encoding")


class Http1Response(EngineResponse):
    def __init__(self, status: int, headers: list[tuple[str, str]], connection: "Connection") -> None:
        super().__init__(status, headers)
        self._connection = connection

    async def read(self, timeout: float) -> bytes:
        if self.complete:
            return b""
        connection = self._connection
        while not (connection.unread or connection.ended):
            await connection.wait_for_data(timeout)
        data = connection.take()
        if connection.ended:
            self.complete = True
            connection.release()
        return data

    async def close(self) -> None:
        if not self.complete:
            self.complete = True
            self._connection.release()


class Connection(asyncio.Protocol):
    """A connection that carries one request at a time. The `on_` methods are llhttp's callbacks."""

    _transport: asyncio.Transport

    def __init__(self, keep: Callable[["Connection"], None]) -> None:
        self._keep = keep
        self._loop = asyncio.get_running_loop()
        self._parser: HttpResponseParser | None = HttpResponseParser(self)
        self._waiter: asyncio.Future[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = self._deadline = self._timeout = 0.0
        self.failure: Failure | None = None
        self._begin(bodiless=False)
        self.ended = True

    def _begin(self, *, bodiless: bool) -> None:
        self._bodiless = bodiless
        self._status = self._head_size = self.unread = 0
        self._headers: list[tuple[str, str]] = []
        self._chunks: list[bytes] = []
        self._reusable = self.ended = False

    @property
    def has_answered(self) -> bool:
        return self._head_size > 0

    async def exchange(self, head: bytes, outgoing: Outgoing, timeout: float) -> Http1Response:
        self._begin(bodiless=outgoing.method == "HEAD")
        try:
            if self.failure is None:
                self._transport.writelines((head, outgoing.body))
            while not self._status:
                await self.wait_for_data(timeout)
        except BaseException:
            self.abort()
            raise
        return Http1Response(self._status, self._headers, self)

    def wait_for_data(self, timeout: float) -> asyncio.Future[None]:
        """Resolves when more has arrived. One timer serves many waits: setting it for each token would cost more."""
        if self.failure is not None:
            raise self.failure
        self._timeout, self._deadline = timeout, self._loop.time() + timeout
        if self._timer is None or self._timer_due > self._deadline:
            self._set_timer()
        self._waiter = self._loop.create_future()
        return self._waiter

    def take(self) -> bytes:
        if self.unread > MAX_UNREAD and self.failure is None:
            self._transport.resume_reading()
        data, self._chunks, self.unread = b"".join(self._chunks), [], 0
        return data

    def release(self) -> None:
        if self._reusable and self.failure is None and not self._transport.get_write_buffer_size():
            self.take()
            self._keep(self)
        else:
            self.abort()

    def abort(self, failure: Failure | None = None) -> None:
        self.failure = self.failure or failure or disconnected("it was closed")
        self._transport.abort()
        self._wake()

    def _set_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer, self._timer_due = self._loop.call_at(self._deadline, self._on_timer), self._deadline

    def _on_timer(self) -> None:
        self._timer = None
        if self._waiter is None or self._waiter.done():
            return
        if self._deadline > self._timer_due:
            self._set_timer()
        else:
            self._waiter.set_exception(silent(self._timeout))

    def _wake(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self.ended or self._parser is None:
            self.abort()
            return
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade):
            self.abort(disconnected("its answer is not HTTP/1.1"))
            return
        if not self._status:
            self._head_size += len(data)
            if self._head_size > MAX_HEAD:
                self.abort(disconnected("its headers do not end"))
        elif self.unread > MAX_UNREAD:
            self._transport.pause_reading()
        self._wake()

    def connection_lost(self, error: Exception | None) -> None:
        if self._status and error is None and self.failure is None:
            self.ended = self.ended or not any(name in FRAMING for name, _ in self._headers)
        self.failure = self.failure or disconnected("it was closed before the answer had ended")
        self._parser = None  # breaks a reference cycle
        if self._timer is not None:
            self._timer.cancel()
        self._wake()

    def on_message_begin(self) -> None:
        if self.ended:
            raise HttpParserError("a second response to one request")

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._status:  # trailers are ignored
            self._headers.append((name.decode().lower(), value.decode("latin-1").rstrip(" \t")))

    def on_headers_complete(self) -> None:
        assert self._parser is not None
        if (status := self._parser.get_status_code()) < 200:
            self._headers.clear()
        else:
            self._status, self.ended = status, self._bodiless

    def on_body(self, body: bytes) -> None:
        if self.ended:
            raise HttpParserError("a body in the response to HEAD")
        self._chunks.append(body)
        self.unread += len(body)

    def on_message_complete(self) -> None:
        assert self._parser is not None
        if self._status:
            self.ended, self._reusable = True, self._parser.should_keep_alive()


class Http1Client:
    def __init__(self, url: str, connect: float, idle: float, address: str | None = None) -> None:
        """With `address`, it connects there, and the URL's name is only sent as `Host`."""
        parts = urlsplit(url)
        self._address = (address or parts.hostname or "", parts.port or 80)
        self._root, self._host = quote(parts.path, safe="/%:@"), parts.netloc.encode("idna").decode()
        self._connect_seconds = connect
        self._idle_seconds = idle
        # idle connections with their expiry times, the oldest first
        self._idle: deque[tuple[float, Connection]] = deque()
        self._expiry: asyncio.TimerHandle | None = None

    async def execute(self, outgoing: Outgoing, timeout: float) -> Http1Response:
        lines = [f"{outgoing.method} {self._root}{outgoing.target} HTTP/1.1\r\nhost: {self._host}"]
        lines += map(": ".join, outgoing.headers.items())
        if outgoing.body or outgoing.method not in ("GET", "HEAD"):
            lines.append(f"content-length: {len(outgoing.body)}")
        lines.append("\r\n")
        head = "\r\n".join(lines).encode("latin-1")
        if connection := self._reuse():
            sent = time.monotonic()
            try:
                return await connection.exchange(head, outgoing, timeout)
            except Failure as failure:
                if connection.has_answered or not outgoing.met_stale_connection(failure, sent):
                    raise
        return await (await self._connect()).exchange(head, outgoing, timeout)

    def _reuse(self) -> Connection | None:
        while self._idle:
            if (connection := self._idle.pop()[1]).failure is None:
                return connection
        return None

    def _keep(self, connection: Connection) -> None:
        self._idle.append((time.monotonic() + self._idle_seconds, connection))
        if self._expiry is None:
            self._expire()

    def _expire(self) -> None:
        now = time.monotonic()
        while self._idle and self._idle[0][0] <= now:
            self._idle.popleft()[1].abort()
        loop = asyncio.get_running_loop()
        self._expiry = loop.call_later(self._idle[0][0] - now, self._expire) if self._idle else None

    async def _connect(self) -> Connection:
        if descriptors.are_scarce():
            raise descriptors.exhausted()
        loop = asyncio.get_running_loop()
        try:
            async with asyncio.timeout(self._connect_seconds):
                return (await loop.create_connection(lambda: Connection(self._keep), *self._address))[1]
        except TimeoutError:
            raise unreachable(f"no answer within {self._connect_seconds:g} seconds") from None
        except OSError as error:
            raise unreachable(os.strerror(error.errno) if error.errno and error.errno > 0 else str(error)) from None

    async def close(self) -> None:
        while self._idle:
            self._idle.pop()[1].abort()
