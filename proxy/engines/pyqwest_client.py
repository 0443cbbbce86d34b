"""HTTP/2, and anything over TLS, through pyqwest.

It is called directly, as its httpx adapter adds cost and nothing that the relay uses.
"""

import asyncio
import time
from typing import Any
from urllib.parse import urlsplit

from pyqwest import Headers, HTTPTransport, HTTPVersion, Proxy, Request, Response

from proxy.config.upstream import UpstreamOptions
from proxy.engines.exchange import EngineResponse, Outgoing, disconnected, silent, unreachable
from proxy.model.errors import Failure

# reqwest obeys HTTP_PROXY, even for loopback, unless it is given a proxy. This one applies to no host.
_NO_PROXY = Proxy("http://unused.invalid", no_proxy="*,0.0.0.0/0,::/0")


class PyqwestResponse(EngineResponse):
    def __init__(self, response: Response) -> None:
        super().__init__(
            response.status, [(n, value.encode().decode("latin-1")) for n, value in response.headers.items()]
        )
        self.is_http2 = response.http_version == HTTPVersion.HTTP2
        self._response = response
        self._chunks = response.content
        self._next: asyncio.Future[Any] | None = None  # kept over a timeout, since cancelling it would lose a chunk

    async def read(self, timeout: float) -> bytes:
        try:
            async with asyncio.timeout(timeout):
                while not self.complete:
                    self._next = self._next or asyncio.ensure_future(anext(self._chunks, None))
                    chunk, self._next = await asyncio.shield(self._next), None
                    if chunk is None:
                        self.complete = True
                    elif data := bytes(chunk):
                        return data
        except Exception as error:
            raise _failure(error, timeout) from None
        return b""

    async def close(self) -> None:
        if not self.complete:
            self.complete = True
            if self._next is not None:
                self._next.cancel()
                await asyncio.gather(self._next, return_exceptions=True)
            await self._response.aclose()


class PyqwestClient:
    def __init__(
        self, upstream: UpstreamOptions, version: HTTPVersion | None, connect: float, idle: float, max_idle: int
    ) -> None:
        """Creates a client for one HTTP version. If `version` is None, TLS negotiates it."""
        self._url = upstream.base_url
        name = (urlsplit(self._url).hostname or "").encode("idna").decode() if upstream.address else ""
        self._transport = HTTPTransport(
            http_version=version,
            tls_ca_cert=upstream.ca_file.read_bytes() if upstream.ca_file else None,
            tls_include_system_certs=upstream.tls,
            proxy=_NO_PROXY,
            connect_timeout=connect,
            pool_idle_timeout=idle,
            pool_max_idle_per_host=max_idle,
            enable_gzip=False,  # a TLS terminator that compresses also buffers streams
            enable_brotli=False,
            enable_zstd=False,
            use_system_dns=True,
            dns_overrides={name: [upstream.address]} if upstream.address else None,
            follow_redirects=False,
            enable_otel=False,
        )

    async def execute(self, outgoing: Outgoing, timeout: float) -> PyqwestResponse:
        sent = time.monotonic()
        try:
            return await self._execute(outgoing, timeout)
        except Failure as failure:
            if not outgoing.met_stale_connection(failure, sent):  # pyqwest does not say whether it was pooled
                raise
        return await self._execute(outgoing, timeout)

    async def _execute(self, outgoing: Outgoing, timeout: float) -> PyqwestResponse:
        headers = [(name, value.encode("latin-1").decode(errors="replace")) for name, value in outgoing.headers.items()]
        request = Request(outgoing.method, self._url + outgoing.target, Headers(headers), outgoing.body)
        try:
            async with asyncio.timeout(timeout):
                return PyqwestResponse(await self._transport.execute(request))
        except Exception as error:
            raise _failure(error, timeout) from None

    async def close(self) -> None:
        await self._transport.aclose()


def _failure(error: Exception, timeout: float) -> Failure:
    cause = str(error).rpartition(": ")[2]  # the innermost cause; the outer ones hold the engine's address
    if "invalid peer certificate" in str(error):
        return unreachable(f"its certificate is not trusted ({cause})")
    if isinstance(error, ConnectionError):
        return unreachable(cause)
    return silent(timeout) if isinstance(error, TimeoutError) else disconnected(cause)
