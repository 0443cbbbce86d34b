"""Sends one streamed request, and times its first token."""

import asyncio
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from time import perf_counter
from typing import NamedTuple

import httpx
import msgspec

from proxy.commands.bench.errors import CommandError, KeyRefused, Refused, printable
from proxy.config.settings import Settings
from proxy.config.upstream import Timeouts, UpstreamOptions
from proxy.dialects import sse
from proxy.dialects.caps import FEWEST_TOKENS, with_limit
from proxy.dialects.registry import CHAT
from proxy.dialects.shapes import as_object, as_text, decode_object
from proxy.engines.engine import Engine
from proxy.engines.exchange import disconnected, silent, unreachable
from proxy.engines.profiles import LOCKED
from proxy.engines.transport import HTTP1_IDLE_SECONDS
from proxy.model.dialect import Dialect, EventKind, Splitter, StreamReader
from proxy.model.errors import Failure
from proxy.model.outcome import Usage
from proxy.prompt.parts import Json
from proxy.telemetry.metrics import Metrics

# Some models start an answer with markup that the engine strips. This many tokens get past it.
ANSWER_TOKENS = 8
HEADERS = (("content-type", "application/json"), ("accept-encoding", "identity"), ("anthropic-version", "2023-06-01"))
MAX_BUFFERED_BYTES = 64 << 20
DRAIN_SECONDS = 1
SEE_THE_LOG = "The engine's log should say why."


class ApiRequest(NamedTuple):
    dialect: Dialect
    request: Json


class TimedExchange(NamedTuple):
    seconds: float
    """The time to the first token or, if the answer had none, to its end."""
    usage: Usage
    headers: dict[str, str]
    answer: Json | None = None
    """Only where its length was given."""


def chat(system: str, *turns: str, **fields: object) -> ApiRequest:
    """Builds a chat request with temperature 0. `turns` alternate between user and assistant."""
    messages = [{"role": "assistant" if at % 2 else "user", "content": text} for at, text in enumerate(turns)]
    return ApiRequest(
        CHAT, {"messages": [{"role": "system", "content": system}, *messages], "temperature": 0, **fields}
    )


class EngineClient:
    """A client of one server: an engine, or a Warmfront.

    Requests go through httpx. `engine` probes the server as `serve` would, and so chooses the HTTP version.
    """

    def __init__(self, engine: Engine, timeouts: Timeouts) -> None:
        self.engine = engine
        self.adapt: Callable[[ApiRequest, str], Awaitable[ApiRequest]] | None = None
        """Gets each request with its model, and returns the one to send."""
        self._timeouts = timeouts
        self._clients = {name: _client(engine.options, timeouts, name) for name in ("HTTP/1.1", "HTTP/2")}

    @property
    def http(self) -> httpx.AsyncClient:
        return self._clients[self.engine.transport.protocol]

    async def close(self) -> None:
        for client in self._clients.values():
            await client.aclose()
        await self.engine.transport.close()

    async def send(self, query: ApiRequest, model: str, answer_tokens: int | None = None) -> TimedExchange:
        """Raises `Refused` if the server rejects this request, and `CommandError` if it fails altogether."""
        if self.adapt:
            query = await self.adapt(query, model)
        dialect, body = query.dialect, msgspec.json.encode(_streamed(query, model, answer_tokens or ANSWER_TOKENS))
        reader = dialect.reader(assemble=answer_tokens is not None)
        started = perf_counter()
        try:
            async with self.http.stream("POST", dialect.path, content=body) as response:
                if response.status_code != 200:
                    raise self.refusal(response.status_code, await _error_body(response))
                if not response.headers.get("content-type", "").lower().startswith(dialect.stream_type):
                    cause = f"The answer to {dialect.path} is not a stream."
                    raise Refused(cause, "Turn on streaming there.", status=200)
                first_token = await self._read_stream(response, dialect.splitter(), reader)
        except httpx.HTTPError as error:
            raise CommandError(_failure(error).message, SEE_THE_LOG) from None
        except TimeoutError:
            raise CommandError(silent(self._timeouts.idle).message, SEE_THE_LOG) from None
        return TimedExchange(first_token - started, reader.usage, dict(response.headers), reader.answer())

    async def _read_stream(self, response: httpx.Response, splitter: Splitter, reader: StreamReader) -> float:
        """Returns when the first token came (or the end, if none did)."""
        first_token = None
        async with asyncio.timeout(None) as idle, aclosing(_events(response, splitter)) as events:
            async for event in events:
                kind = reader.feed(event)
                if kind is EventKind.ERROR:
                    raise self.refusal(200, event)
                if kind is EventKind.LAST:
                    break
                if kind is EventKind.TOKEN:
                    first_token = first_token or perf_counter()
                if first_token:
                    idle.reschedule(asyncio.get_running_loop().time() + self._timeouts.idle)
            idle.reschedule(None)
            first_token = first_token or perf_counter()
            await _drain(events)
        if not reader.concluded:
            raise CommandError("The engine's stream ended before its answer did.", SEE_THE_LOG)
        return first_token

    def refusal(self, status: int, body: bytes) -> CommandError:
        key = self.engine.options.key
        if status in LOCKED:  # the error body is not shown, as it may quote the key
            cause = "The engine refused the key" if key else "The engine wants an API key"
            return KeyRefused(f"{cause} ({status}).", "Put the engine's key into WARMFRONT_UPSTREAM_KEY.")
        reason = _reason(body)
        reason = printable(reason.replace(key.get_secret_value(), "[key]") if key else reason).rstrip(".")
        answer = "an error" if status == 200 else status
        return Refused(f"The engine answered {answer}{': ' if reason else ''}{reason}.", status=status)


@asynccontextmanager
async def calling(upstream: UpstreamOptions, settings: Settings) -> AsyncIterator[EngineClient]:
    try:
        caller = EngineClient(Engine(upstream, settings.timeouts, settings.limits, Metrics()), settings.timeouts)
    except (OSError, RuntimeError, ValueError, httpx.InvalidURL) as error:
        raise CommandError(
            f"No client for it can be set up: {error}.", "`ca_file` must hold PEM certificates."
        ) from None
    try:
        yield caller
    finally:
        await caller.close()


def _client(upstream: UpstreamOptions, timeouts: Timeouts, protocol: str) -> httpx.AsyncClient:
    trusted = ssl.create_default_context() if upstream.tls else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trusted.verify_flags &= ~ssl.VERIFY_X509_STRICT  # on from Python 3.13; it refuses certificates that `serve` accepts
    if upstream.tls and upstream.ca_file:
        trusted.load_verify_locations(upstream.ca_file)
    key = {"authorization": f"Bearer {upstream.key.get_secret_value()}"} if upstream.key else {}
    limits = httpx.Limits(keepalive_expiry=HTTP1_IDLE_SECONDS)
    return httpx.AsyncClient(
        base_url=upstream.base_url,
        headers=dict(HEADERS) | key,
        transport=_Reconnecting(trusted, http1=protocol != "HTTP/2", http2=protocol == "HTTP/2", limits=limits),
        timeout=httpx.Timeout(timeouts.first_byte, connect=timeouts.connect),
        trust_env=False,  # `serve` ignores HTTP_PROXY too
    )


class _Reconnecting(httpx.AsyncHTTPTransport):
    """Sends a request once more if its connection closes unanswered, as llama.cpp's may right after a stream."""

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        with suppress(httpx.RemoteProtocolError, httpx.ReadError, httpx.WriteError):
            return await super().handle_async_request(request)
        return await super().handle_async_request(request)


async def _events(response: httpx.Response, splitter: Splitter) -> AsyncGenerator[bytes, None]:
    async for data in response.aiter_bytes():
        for event in splitter.feed(data):
            yield event
        if splitter.pending_size > MAX_BUFFERED_BYTES:
            raise CommandError(f"The engine sent an event of over {MAX_BUFFERED_BYTES >> 20} MiB.", SEE_THE_LOG)
    yield splitter.pending


async def _drain(events: AsyncIterator[bytes]) -> None:
    """Reads a response to its end, so that the next request's time does not include a new connection."""
    with suppress(TimeoutError, httpx.HTTPError):
        async with asyncio.timeout(DRAIN_SECONDS):
            async for _ in events:
                pass


async def _error_body(response: httpx.Response) -> bytes:
    body = bytearray()
    async for data in response.aiter_bytes():
        body += data
        if len(body) > MAX_BUFFERED_BYTES:
            break
    return bytes(body)


def _failure(error: httpx.HTTPError) -> Failure:
    cause = printable(str(error)).rstrip(".") or type(error).__name__
    if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
        return unreachable(cause)
    if isinstance(error, httpx.TimeoutException):
        return silent(error.request.extensions["timeout"]["read"])
    return disconnected(cause)


def _streamed(query: ApiRequest, model: str, answer_tokens: int) -> Json:
    """Returns the request as a stream with a short answer, since only its first token is timed."""
    request = {name: value for name, value in query.request.items() if name != "min_tokens"}
    fewest = 16 if query.dialect.name == "responses" else FEWEST_TOKENS  # that API allows no less
    request = with_limit(query.dialect, {**request, "model": model, "stream": True}, max(answer_tokens, fewest))
    return {**request, **query.dialect.ask_for_usage(request)}


def _reason(body: bytes) -> str:
    last_event = body.strip().rpartition(b"\n\n")[2]
    document = decode_object(body) or decode_object(sse.parse(last_event)[1]) or {}
    error = document.get("error", document)
    return as_text(error) or as_text(as_object(error).get("message")) or as_text(document.get("detail"))
