"""HTTP to one engine: HTTP/2 where it is spoken, pooled HTTP/1.1 where not.

vLLM, Ollama and llama.cpp speak HTTP/1.1 only, so HTTP/2 reaches them through a terminator. One GET decides, at the
start and after an outage. An HTTP/1.1 server may log that GET as an invalid request.
"""

import json
import time
from collections.abc import Mapping

import msgspec
from pyqwest import HTTPVersion

from proxy.config.upstream import Limits, Timeouts, UpstreamOptions
from proxy.engines.exchange import EngineResponse, HttpClient, Outgoing, disconnected
from proxy.engines.http1_client import Http1Client
from proxy.engines.pyqwest_client import PyqwestClient
from proxy.engines.silence import comment_after, read_within
from proxy.engines.unpacked import unpacked
from proxy.model.errors import EndReason, Failure

HTTP1_IDLE_SECONDS = 4  # the engines close an idle connection after 5
HTTP2_IDLE_SECONDS = 60
PROBE_SECONDS = 2
MAX_STATUS = 599
ANSWER_TYPES = ("application/json", "application/x-ndjson", "text/event-stream")


class Transport:
    def __init__(self, upstream: UpstreamOptions, timeouts: Timeouts, limits: Limits) -> None:
        connect, many = timeouts.connect, limits.in_flight
        self._timeouts = timeouts
        self._forced = upstream.http != "auto"
        self._http2 = PyqwestClient(upstream, HTTPVersion.HTTP2, connect, HTTP2_IDLE_SECONDS, many)
        self._http1: HttpClient
        if upstream.tls:
            self._http1 = PyqwestClient(upstream, HTTPVersion.HTTP1, connect, HTTP1_IDLE_SECONDS, many)
            self._prober = PyqwestClient(upstream, None, connect, HTTP1_IDLE_SECONDS, 0)
        else:  # there is no negotiation: the probe simply speaks HTTP/2, and sees whether it is understood
            self._http1 = Http1Client(upstream.base_url, connect, HTTP1_IDLE_SECONDS, upstream.address)
            self._prober = self._http2
        self._current: HttpClient = self._http2 if upstream.http == "2" else self._http1

    @property
    def protocol(self) -> str:
        return "HTTP/2" if self._current is self._http2 else "HTTP/1.1"

    async def negotiate(self, path: str, headers: Mapping[str, str]) -> None:
        """Choose the protocol with one GET."""
        if self._forced:
            return
        try:
            response = await self._prober.execute(Outgoing("GET", path, headers, b"", True), PROBE_SECONDS)
        except Failure as failure:
            if failure.end_reason in (EndReason.ENGINE_UNREACHABLE, EndReason.OVERLOADED):
                raise
            self._current = self._http1  # servers have many ways of not understanding HTTP/2, silence among them
        else:
            self._current = self._http2 if response.is_http2 else self._http1
            await response.close()

    async def send(self, outgoing: Outgoing, timeout: float) -> EngineResponse:
        """Sends a request, and returns with the first chunk or the whole JSON body, or when a comment is due.

        Until then it can still fail over.
        """
        sent = time.monotonic()
        response = await self._current.execute(outgoing, timeout)
        try:
            if response.status > MAX_STATUS:
                message = f"The engine answered with status {response.status}, which HTTP does not have."
                raise Failure(502, EndReason.ENGINE_ERROR, message)
            response = unpacked(response)
            response.sent = sent
            if (silence := comment_after(response, self._timeouts)) < timeout:
                response.body = await read_within(response, sent + silence - time.monotonic()) or b""
            else:
                response.body = await response.read(timeout)
            if response.content_type.startswith("application/json"):
                await response.read_rest(timeout)
        except BaseException:
            await response.close()
            raise
        if response.status == 200 and response.complete:
            _check_whole(response, outgoing.method)
        return response

    async def close(self) -> None:
        for client in {self._http1, self._http2, self._prober}:
            await client.close()


def _check_whole(response: EngineResponse, method: str) -> None:
    """A server that ends its answers by closing may have died after its headers, or in the middle of its JSON."""
    if not response.body:
        if method == "POST" and response.content_type.startswith(ANSWER_TYPES):
            raise disconnected("its answer is empty")
        return
    is_json = response.content_type.partition(";")[0].strip() == "application/json" and not response.coding
    if is_json and not response.is_framed and not _is_whole_json(response.body):
        raise disconnected("it was closed before the answer had ended")


def _is_whole_json(body: bytes) -> bool:
    try:
        try:
            msgspec.json.decode(body, type=msgspec.Raw)
        except ValueError:  # msgspec also refuses what some engines write, such as NaN
            json.loads(body.decode("utf-8-sig", errors="replace"))
    except (ValueError, RecursionError):
        return False
    return True
