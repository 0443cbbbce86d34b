"""The bounds on a client's connection, outside any request."""

import json
import socket
from contextlib import suppress

import pytest

from proxy import Settings, create_app
from proxy.server.protocol import MAX_HEAD, protocol_for
from testkit.proxy import CHAT, chat_body
from testkit.serving import eventually, served

HEALTH = b"GET /healthz HTTP/1.1\r\nhost: x\r\n\r\n"


@pytest.fixture
def client(engine):
    app = create_app(Settings(upstream=engine.url))
    with (
        served(app, http=protocol_for(5), lifespan="on", timeout_keep_alive=1) as port,
        socket.create_connection(("127.0.0.1", port), timeout=20) as connection,
    ):
        yield connection


def until_closed(client):
    with client.makefile("rb") as stream:
        return stream.read()


@pytest.mark.parametrize(("sent", "answers"), [(b"", 0), (b"POST /v1/", 0), (HEALTH, 1), (HEALTH * 3 + b"GET /", 3)])
def test_a_connection_without_a_request_is_closed(client, sent, answers):
    client.sendall(sent)
    assert until_closed(client).count(b"HTTP/1.1 200") == answers


def test_a_slow_answer_is_not_idleness(client, engine):
    latch = engine.hold()
    body = json.dumps(chat_body()).encode()
    client.sendall(b"POST %s HTTP/1.1\r\nhost: x\r\ncontent-length: %d\r\n\r\n%s" % (CHAT.encode(), len(body), body))
    eventually(lambda: engine.calls)
    with socket.create_connection(client.getpeername(), timeout=20) as later:
        assert until_closed(later) == b""  # so the keep-alive limit has passed for the first connection too
    latch.open()
    assert b"reply 1" in until_closed(client)


def test_headers_that_do_not_end_are_refused(proxy):
    with socket.create_connection(("127.0.0.1", proxy.port), timeout=20) as client:
        client.sendall(b"POST /v1/chat/completions HTTP/1.1\r\ncookie: ".ljust(MAX_HEAD + 1, b"x"))
        head, _, body = until_closed(client).partition(b"\r\n\r\n")
    assert (head.split()[1], json.loads(body)["error"]["code"]) == (b"431", "request_too_large")
    assert proxy.http.get("/healthz", headers={"cookie": "x" * 500_000}).status_code == 200


def test_trailers_that_do_not_end_are_cut_off(proxy):
    with socket.create_connection(("127.0.0.1", proxy.port), timeout=20) as client, suppress(ConnectionError):
        client.sendall(b"POST %s HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n2\r\n{}\r\n0\r\nnote: " % CHAT.encode())
        client.sendall(b"x" * 2 * MAX_HEAD)
        assert until_closed(client) == b""


@pytest.mark.parametrize(
    "framing", [b"content-length: %d\r\n\r\n%s", b"transfer-encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n"]
)
def test_an_offer_of_http2_is_passed_over(client, framing):
    """Java's own client makes it on every cleartext connection."""
    body = json.dumps(chat_body()).encode()
    head = b"POST %s HTTP/1.1\r\nhost: x\r\nupgrade: h2c\r\nhttp2-settings: AAMAAABk\r\nconnection: " % CHAT.encode()
    for connection in (b"Upgrade, HTTP2-Settings", b"Upgrade, close"):
        client.sendall(head + connection + b"\r\n" + framing % (len(body), body))
    assert until_closed(client).count(b"reply 1") == 2
