"""Every way in which an HTTP/1.1 server may frame an answer, or fail to."""

import asyncio
from contextlib import asynccontextmanager, suppress

import pytest

from proxy.config.upstream import Limits, Timeouts, UpstreamOptions
from proxy.engines.exchange import Outgoing
from proxy.engines.http1_client import Http1Client
from proxy.engines.transport import Transport
from proxy.model.errors import Failure
from testkit.serving import until

OK = b"HTTP/1.1 200 OK\r\n"
SIZED = OK + b"Content-Length: 2\r\n\r\nhi"
UNFRAMED = b"HTTP/1.1 200 OK\r\nContent-Type: application/json; charset=utf-8\r\n\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n1\r\nh\r\n1;note\r\ni\r\n0\r\n"
ENDED = b"the connection has ended"


@asynccontextmanager
async def server_of(answer, *, hangs_up=False, in_bytes=False):
    """Yields the URL of a server that gives each request this answer, and the heads that each connection got."""
    connections = []

    async def serve(reader, writer):
        connections.append(heads := [])
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while not (hangs_up and heads):
                heads.append(await reader.readuntil(b"\r\n\r\n"))
                for part in [bytes([byte]) for byte in answer] if in_bytes else [answer]:
                    writer.write(part)
                    await writer.drain()
                    await asyncio.sleep(0)
        heads.append(ENDED)
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", connections


@asynccontextmanager
async def client_of(answer, idle=60, **options):
    async with server_of(answer, **options) as (url, connections):
        client = Http1Client(f"{url}/root", 20, idle)
        yield client, connections
        await client.close()


async def fetch(client, method="GET", timeout=20):
    response = await client.execute(Outgoing(method, "/v1/x?y", {"a": "é"}, b"", True), timeout)
    await response.read_rest(timeout)
    return response


@pytest.mark.parametrize("in_bytes", [False, True])
@pytest.mark.parametrize(
    ("answer", "body", "hangs_up", "connections_used"),
    [
        (SIZED, b"hi", False, 1),
        (CHUNKED + b"\r\n", b"hi", False, 1),
        (CHUNKED + b"Trailer-Field: 1\r\n\r\n", b"hi", False, 1),
        (b"HTTP/1.1 103 Early Hints\r\nLink: x\r\n\r\n" + SIZED, b"hi", False, 1),
        (b"HTTP/1.1 204 No Content\r\n\r\n", b"", False, 1),
        (SIZED.replace(OK, OK + b"Connection: close\r\n"), b"hi", False, 2),
        (b"HTTP/1.0 200 OK\r\n\r\nhi", b"hi", True, 2),
    ],
)
async def test_framings(answer, body, hangs_up, connections_used, in_bytes):
    async with client_of(answer, hangs_up=hangs_up, in_bytes=in_bytes) as (client, connections):
        for _ in range(2):
            response = await fetch(client)
            assert response.body == body
            assert not {"link", "trailer-field"} & dict(response.headers).keys()
        assert len(connections) == connections_used
        assert connections[0][0].startswith(b"GET /root/v1/x?y HTTP/1.1\r\nhost: 127.0.0.1:")
        assert connections[0][0].endswith("\r\na: é\r\n\r\n".encode("latin-1"))


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (b"", "closed before"),
        (SIZED[:-1], "closed before"),
        (CHUNKED[:-3], "closed before"),
        (b"-ERR unknown command\r\n", "not HTTP/1.1"),
        (OK + b"A: " + b"a" * (2 << 20), "headers do not end"),
    ],
    ids=range(5),
)
async def test_an_answer_that_is_not_whole_is_a_failure(answer, cause):
    async with client_of(answer, hangs_up=True) as (client, _):
        with pytest.raises(Failure, match=cause):
            await fetch(client)


async def test_head_has_no_body():
    async with client_of(SIZED[:-2]) as (client, _):
        assert [(await fetch(client, "HEAD")).body for _ in range(2)] == [b"", b""]


async def test_an_answer_that_nobody_asked_for_reaches_nobody():
    async with client_of(SIZED + SIZED.replace(b"hi", b"no")) as (client, connections):
        assert [(await fetch(client)).body for _ in range(2)] == [b"hi", b"hi"]
        assert len(connections) == 2


async def test_an_idle_connection_expires():
    async with client_of(SIZED, idle=0.01) as (client, connections):
        await fetch(client)
        await until(lambda: ENDED in connections[0])
        await fetch(client)
        assert len(connections) == 2


async def test_the_limit_of_an_earlier_wait_does_not_end_a_later_one():
    async with client_of(SIZED[:-1]) as (client, _):
        response = await client.execute(Outgoing("GET", "/", {}, b"", True), 0.5)
        assert await response.read(0.5) == b"h"
        with pytest.raises(Failure, match=r"silent for 0\.8 seconds"):
            await response.read(0.8)


async def test_what_is_not_read_stays_in_the_engine():
    size = 32 << 20
    async with client_of(OK + b"Content-Length: %d\r\n\r\n" % size + bytes(size)) as (client, _):
        response = await client.execute(Outgoing("GET", "/", {}, b"", True), 20)
        for _ in range(1000):  # the server runs on this loop, and each turn could move 256 kB
            await asyncio.sleep(0)
        response.body = await response.read(20)
        assert len(response.body) < 1 << 20
        await response.read_rest(20)
        assert len(response.body) == size


async def test_a_request_that_ends_a_new_connection_is_not_sent_again():
    async with client_of(b"", hangs_up=True) as (client, connections):
        with pytest.raises(Failure):
            await fetch(client)
        assert len(connections) == 1


async def send(answer):
    async with server_of(answer, hangs_up=True) as (url, _):
        transport = Transport(UpstreamOptions(url=url), Timeouts(), Limits())
        try:
            return await transport.send(Outgoing("POST", "/", {}, b"", False), 20)
        finally:
            await transport.close()


@pytest.mark.parametrize("body", [b'{"a": [1]}', b'{"logprob": -Infinity}', b'\xef\xbb\xbf{"a": "\xff"}'])
async def test_json_that_ends_with_the_connection_passes_only_if_it_is_whole(body):
    assert (await send(UNFRAMED + body)).body == body
    with pytest.raises(Failure, match="closed before the answer had ended") as failure:
        await send(UNFRAMED + body[:-1])
    assert failure.value.status == 502


async def test_a_status_over_599_is_a_502():
    assert (await send(b"HTTP/1.1 599 Odd\r\n\r\n")).status == 599
    with pytest.raises(Failure, match="status 600") as failure:
        await send(b"HTTP/1.1 600 Odd\r\n\r\n")
    assert failure.value.status == 502
