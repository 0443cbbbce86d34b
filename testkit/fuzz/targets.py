"""The parsers under test. Each target makes one input from a seed, and reads it in several splits."""

import asyncio
import gzip
import re
import time
from functools import cache
from random import Random

import uvicorn
from uvicorn.protocols.http.httptools_impl import HEADER_RE, HEADER_VALUE_RE
from uvicorn.server import ServerState

from proxy.config.upstream import Timeouts
from proxy.dialects.registry import DIALECTS, OLLAMA_CHAT, OLLAMA_GENERATE
from proxy.engines.exchange import EngineResponse, Outgoing
from proxy.engines.http1_client import Connection
from proxy.engines.relay import relay
from proxy.engines.unpacked import unpacked
from proxy.model.compression import zstd
from proxy.model.errors import Failure
from proxy.model.outcome import UpstreamTrace
from proxy.server.protocol import protocol_for
from testkit.fuzz.inputs import mutated, splits
from testkit.fuzz.sockets import FakeTransport, turns_until
from testkit.ollama import line, piece
from testkit.recordings import RECORDINGS, recording

FIELDS = [
    b"%b\r\n" % field
    for field in (
        b"Content-Length: 2",
        b"Transfer-Encoding: chunked",
        b"Transfer-Encoding: gzip",
        b"Connection: close",
        b"Connection: upgrade\r\nUpgrade: h2c",
        b"Expect: 100-continue",
        b"Content-Encoding: gzip",
        b" folded",
    )
]
CHUNKS = b"Transfer-Encoding: chunked\r\n\r\n1\r\nh\r\n2;a=b\r\ni!\r\n0\r\nNote: 1\r\n\r\n"
REQUESTS = [
    b"GET /healthz?a=%20 HTTP/1.1\r\nHost: x\r\n\r\n",
    b"GET http://x/v1/models HTTP/1.1\r\n\r\n",
    b"POST /v1/x HTTP/1.1\r\nHost: x\r\nContent-Length: 2\r\n\r\nhi",
    b"POST /v1/x HTTP/1.0\r\nContent-Length: 2\r\n\r\nhi",
    b"POST /v1/x HTTP/1.1\r\n" + CHUNKS,
    b"POST /v1/x HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n" + CHUNKS,
    b"HEAD / HTTP/1.1\r\n\r\n",
    b"CONNECT /x HTTP/1.1\r\n\r\n",
]
RESPONSES = [
    b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi",
    b"HTTP/1.1 200 OK\r\n" + CHUNKS,
    b"HTTP/1.1 103 Early Hints\r\nLink: x\r\n\r\nHTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n",
    b"HTTP/1.1 204 No Content\r\n\r\n",
    b"HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: h2c\r\n\r\n",
    b"HTTP/1.0 200 OK\r\nContent-Type: application/json\r\n\r\n{}",
    b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n" + gzip.compress(b"hi" * 99, mtime=0) * 2,
    b"HTTP/1.1 200 OK\r\nContent-Encoding: zstd\r\n\r\n" + zstd.compress(b"hi" * 99) * 2,
]
CALL = {"function": {"name": "f", "arguments": {"a": 1}}}
LINES = [
    (OLLAMA_CHAT, [piece(thinking="Hm"), piece("h"), piece("i"), piece(tool_calls=[CALL]), piece(done="stop")]),
    (OLLAMA_GENERATE, [{"response": "hi", "done": False}, {"response": "", "done": True, "done_reason": "stop"}]),
]
EVENTS = [
    b":\n\n",
    b"data: [DONE]\n\n",
    b"data: []\n\n",
    b'data: {"error":{}}\n\n',
    b'event: error\ndata: {"type":"error"}\n\n',
    b'event: ping\ndata: {"type":["ping"]}\n\n',
    b'{"error":"no"}\n',
    b'{"done":true}\n',
]


async def _echo(scope, receive, send):
    """Answers with all that it was told of the request."""
    body, message = b"", {"more_body": True}
    while message.get("more_body"):
        message = await receive()
        body += message.get("body", b"")
    await asyncio.sleep(0)
    told = repr((scope["method"], scope["raw_path"], scope["query_string"], scope["headers"], body)).encode()
    await send({"type": "http.response.start", "status": 200, "headers": []})
    await send({"type": "http.response.body", "body": told})


@cache
def _config():
    return uvicorn.Config(_echo, ws="none", log_config=None, proxy_headers=False, access_log=False)


def echo_server():
    return protocol_for(60)(config=_config(), server_state=ServerState(), app_state={})


async def server(random):
    data = mutated(random, b"".join(random.choices(REQUESTS, k=random.randint(1, 3))), FIELDS)
    for pieces in splits(random, data):
        transport = FakeTransport(protocol := echo_server())
        await transport.deliver(random, pieces, turns_before_end=30)  # a client that closes gets no more answers
        await turns_until(lambda: transport.is_closing() and not protocol.tasks)  # noqa: B023
        # Whether the 100 goes out depends on whether the body's fault is known by then.
        written = transport.written.replace(b"HTTP/1.1 100 Continue\r\n\r\n", b"")
        assert b"HTTP/1.1 500" not in written
        yield b" ".join(re.findall(rb"HTTP/1\.1 (\d+) ", written)[-1:]).decode() or "closed", written


async def _fetch(connection, method):
    try:
        response = unpacked(await connection.exchange(b"", Outgoing(method, "/", {}, b"", False), 60))
        await response.read_rest(60)
    except Failure as failure:
        return "failure", failure.status
    for name, value in response.headers:  # or the server could not pass them on
        assert name and not HEADER_RE.search(name.encode()) and not HEADER_VALUE_RE.search(value.encode("latin-1"))
    return "answer", (response.status, response.headers, response.body)


async def client(random):
    data = mutated(random, b"".join(random.choices(RESPONSES, k=random.choice([1, 1, 1, 2]))), FIELDS)
    method = random.choice(["POST"] * 9 + ["HEAD"])
    for pieces in splits(random, data):
        transport = FakeTransport(connection := Connection(lambda _: None))
        fetch = asyncio.create_task(_fetch(connection, method))
        await asyncio.sleep(0)
        await transport.deliver(random, pieces)
        await turns_until(fetch.done)
        yield fetch.result()


class _Pieces(EngineResponse):
    def __init__(self, content_type, pieces):
        super().__init__(200, [("content-type", content_type)])
        self._pieces = iter(pieces)
        self.body = next(self._pieces, b"")
        self.complete = not pieces
        self.sent = time.monotonic()

    async def read(self, timeout):
        return next(self._pieces, b"")

    async def close(self):
        pass


@cache
def _recorded():
    found = [one for one in map(recording, RECORDINGS) if one.streamed and len(one.body) < 20_000]
    return [(DIALECTS[one.path], one.request, one.body) for one in found if one.path in DIALECTS]


def _ended(relayed):
    """A lone CR ends an event, so where line endings are mixed, the LF of the last CRLF may come too late."""
    return relayed[:-1] if relayed.endswith(b"\r\n") else relayed


async def _stream(random, dialect, request, body):
    data = mutated(random, body.replace(b"\n", random.choice([b"\n", b"\n", b"\r\n", b"\r"])), EVENTS)
    for pieces in splits(random, data):
        response, chunks = _Pieces(dialect.stream_type, pieces), []
        try:
            async for chunk in relay(response, UpstreamTrace(), dialect, request, Timeouts(), keep=True):
                chunks.append(chunk)
        except Failure as failure:
            yield "failure", (failure.message, _ended(b"".join(chunk.data for chunk in chunks)))
            continue
        relayed, end = b"".join(chunk.data for chunk in chunks), chunks[-1].end
        withheld = b"".join(chunk.data if chunk.without_usage is None else chunk.without_usage for chunk in chunks)
        assert data.startswith(relayed)
        tokens = sum(chunk.tokens for chunk in chunks)
        yield "stored" if end.answer else "relayed", (_ended(relayed), withheld.split(), end, tokens, chunks[-1].failed)


def events(random):
    return _stream(random, *random.choice(_recorded()))


def lines(random):
    dialect, fields = random.choice(LINES)
    return _stream(random, dialect, {"model": "m"}, b"".join(map(line, fields)))


TARGETS = {target.__name__: target for target in (server, client, events, lines)}


def _difference(one, other):
    start = max(next((at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), 0) - 100, 0)
    return f"{one[start : start + 250]} <> {other[start : start + 250]}"


async def check(name, seed):
    """Fails on a crash, a hang or a result that depends on the split. Returns the kind of the result."""
    crashes = []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: crashes.append(context))
    first, *others = [result async for result in TARGETS[name](Random(seed))]
    assert not crashes, f"{name}, seed {seed}: {crashes}"
    for other in others:
        assert other == first, f"{name}, seed {seed}: {_difference(repr(first), repr(other))}"
    return first[0]
