"""Legal HTTP that few clients and engines speak."""

import json
import socket

import pytest

from testkit.engine import completion
from testkit.proxy import CHAT, chat_body
from testkit.serving import eventually


def request(version=b"1.1", extra=b"", **fields):
    body = json.dumps(chat_body(**fields)).encode()
    return b"POST %s HTTP/%s\r\n%scontent-length: %d\r\n\r\n%s" % (CHAT.encode(), version, extra, len(body), body)


@pytest.fixture
def connect(stack):
    return lambda proxy: stack.enter_context(socket.create_connection(("127.0.0.1", proxy.port), timeout=20))


def until_closed(client):
    with client.makefile("rb") as stream:
        return stream.read()


def test_a_trailer_is_no_header(start_proxy, engine, connect):
    proxy = start_proxy(tenant_header="x-tenant")
    proxy.chat(headers={"x-tenant": "a"})
    body = json.dumps(chat_body()).encode()
    head = b"POST %s HTTP/1.1\r\nconnection: close\r\ntransfer-encoding: chunked\r\n\r\n" % CHAT.encode()
    client = connect(proxy)
    client.sendall(head + b"%x\r\n%s\r\n0\r\nx-tenant: a\r\nx-note: 1\r\n\r\n" % (len(body), body))
    assert b"reply 2" in until_closed(client)
    assert "x-note" not in engine.calls[1].headers


def test_a_client_that_closes_its_side_has_left(proxy, engine, connect):
    engine.hold()
    client = connect(proxy)
    client.sendall(request())
    eventually(lambda: engine.calls)
    client.shutdown(socket.SHUT_WR)
    assert until_closed(client) == b""
    eventually(lambda: engine.calls[0].abandoned)


def test_an_http_1_0_client_gets_a_stream_without_chunks(proxy, connect):
    client = connect(proxy)
    client.sendall(request(b"1.0", b"expect: 100-continue\r\n", stream=True, temperature=1))
    head, _, body = until_closed(client).partition(b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 200") and b"transfer-encoding" not in head
    assert body == proxy.chat(stream=True, temperature=1).content.replace(b'" 2"', b'" 1"')


def test_a_bad_request_is_refused_after_the_answers_to_those_before_it(proxy, connect):
    client = connect(proxy)
    client.sendall(request(text="a") + request(text="b") + b"?\r\n\r\n")
    first, second, third = until_closed(client).split(b"HTTP/1.1 ")[1:]
    assert b"reply 1" in first and b"reply 2" in second and third.startswith(b"400")
    assert json.loads(third.partition(b"\r\n\r\n")[2])["error"]["code"] == "invalid_request"


def test_thousands_of_headers_are_refused(proxy):
    response = proxy.http.post(CHAT, headers=[("x", "1")] * 1001)
    assert (response.status_code, response.json()["error"]["message"]) == (431, "The request has over 1,000 headers.")


def test_a_401_says_how_to_authenticate(start_proxy, engine):
    proxy = start_proxy(tenants={"a": {"keys": ["k"]}}, admin_token="t")
    engine.script = lambda call: call.respond({}, 401, headers={"www-authenticate": "Basic"} if call.number > 1 else {})
    key = {"authorization": "Bearer k"}
    responses = [proxy.chat(), proxy.http.get("/admin/stats"), proxy.chat(headers=key), proxy.chat(headers=key)]
    challenges = [(response.status_code, response.headers["www-authenticate"]) for response in responses]
    assert challenges == [(401, "Bearer")] * 3 + [(401, "Basic")]


def test_the_engine_is_told_of_the_hop_and_its_own_hop_headers_end_there(proxy, engine):
    headers = {"connection": "X-Hop", "x-hop": "1", "x-kept": "1"}
    engine.script = lambda call: call.respond(completion("hi"), headers=headers)
    response = proxy.chat(headers={"via": "2 edge", "accept-encoding": "br"})
    assert ("x-hop" in response.headers, "x-kept" in response.headers) == (False, True)
    got = engine.calls[0].headers
    assert (got["via"], got["accept-encoding"]) == ("2 edge, 1.1 warmfront", "identity")


def test_a_websocket_handshake_reaches_the_engine_as_a_plain_request(proxy, engine):
    engine.script = lambda call: call.respond({}, 404)
    response = proxy.http.get("/v1/realtime", headers={"connection": "Upgrade", "upgrade": "websocket"})
    assert (response.status_code, engine.calls[0].path) == (404, "/v1/realtime")
    assert "upgrade" not in engine.calls[0].headers
