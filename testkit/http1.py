"""The scripted engine's HTTP/1.1 server. It does little, so that a benchmark can run beside it, and stops at once."""

import asyncio
import functools
from http import HTTPStatus
from typing import NamedTuple

import httptools

KEEP_ALIVE_SECONDS = 5  # as on vLLM
REASONS = {status.value: status.phrase for status in HTTPStatus}


class Request(NamedTuple):
    method: str
    target: bytes
    headers: list[tuple[bytes, bytes]]
    body: bytes
    version: str
    peer: tuple


class Connection(asyncio.Protocol):
    """Runs `await serve(request, connection)` for each request, and cancels it if the client leaves too early."""

    def __init__(self, serve, connections):
        self._serve, self._connections = serve, connections
        self._parser = httptools.HttpRequestParser(self)
        self._target, self._headers, self._body = b"", [], []
        self._answering = None
        self._chunked = self._bodiless = False
        self._keep_alive = True
        self._writable = asyncio.Event()
        self._writable.set()

    def connection_made(self, transport):
        self._transport, self._loop = transport, asyncio.get_running_loop()
        self._peer = transport.get_extra_info("peername")
        self._connections.add(self)
        self._used = self._loop.time()
        self._close_if_idle()

    def connection_lost(self, error):
        self._connections.discard(self)
        self._timer.cancel()
        self._writable.set()
        if self._answering:
            self._answering.cancel()

    def pause_writing(self):
        self._writable.clear()

    def resume_writing(self):
        self._writable.set()

    def data_received(self, data):
        self._used = self._loop.time()
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserCallbackError:
            raise
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):  # such as a probe for HTTP/2
            self._transport.write(b"HTTP/1.1 400 Bad Request\r\nconnection: close\r\ncontent-length: 0\r\n\r\n")
            self.close()

    def on_url(self, part):
        self._target += part

    def on_header(self, name, value):
        self._headers.append((name, value))

    def on_body(self, part):
        self._body.append(part)

    def on_message_complete(self):
        method, version = self._parser.get_method().decode(), self._parser.get_http_version()
        request = Request(method, self._target, self._headers, b"".join(self._body), version, self._peer)
        self._target, self._headers, self._body = b"", [], []
        self._bodiless, self._keep_alive = method == "HEAD", self._parser.should_keep_alive()
        self._answering = self._loop.create_task(self._serve(request, self))

    async def send(self, head, data, last):
        """One write. `head` is the status and the headers, or None once they have been sent."""
        start = b""
        if head:
            status, headers = head
            self._bodiless |= status in (204, 304)
            self._chunked = "content-length" not in headers and not self._bodiless
            start = _head(status, tuple(headers.items()), self._chunked)
        if self._chunked:
            data = (b"%x\r\n%b\r\n" % (len(data), data) if data else b"") + (b"0\r\n\r\n" if last else b"")
        if not self._transport.is_closing():
            self._transport.write(start if self._bodiless else start + data)
        if last:
            self._answering, self._used = None, self._loop.time()
            if not self._keep_alive:
                self.close()
        elif not self._writable.is_set():
            await self._writable.wait()

    def close(self):
        self._transport.close()

    def abort(self):
        self._transport.abort()

    def _close_if_idle(self):
        now = self._loop.time()
        due = (now if self._answering else self._used) + KEEP_ALIVE_SECONDS
        if due > now:
            self._timer = self._loop.call_at(due, self._close_if_idle)
        else:
            self.close()


@functools.lru_cache(256)
def _head(status, headers, chunked):
    lines = [f"HTTP/1.1 {status} {REASONS.get(status, '')}", *(f"{name}: {value}" for name, value in headers)]
    return "\r\n".join([*lines, *["transfer-encoding: chunked"] * chunked, "", ""]).encode()


async def listen(serve, listener, stopped):
    """Serves a listening socket until `stopped` is done, and then breaks every connection."""
    connections = set()
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: Connection(serve, connections), sock=listener, backlog=4096)
    await stopped
    server.close()
    for connection in list(connections):
        connection.abort()
