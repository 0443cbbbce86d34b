import json
import socket

import pytest

from testkit.proxy import CHAT, chat_body, content_of
from testkit.serving import eventually

BAD_BODIES = {
    "empty": (b"", 400, "not valid JSON"),
    "cut short": (b'{"model": "m", "messages": [', 400, "not valid JSON"),
    "not UTF-8": (b'{"model": "caf\xe9"}', 400, "not valid JSON"),
    "NaN": (b'{"temperature": NaN}', 400, "NaN"),
    "a list": (b"[]", 400, "must be a JSON object"),
    "null": (b"null", 400, "must be a JSON object"),
    "nested past the limit": (b'{"a":' + b"[" * 201 + b"]" * 201 + b"}", 400, "200 levels"),
    "nested absurdly": (b'{"a":' * 200_000 + b"1" + b"}" * 200_000, 400, "200 levels"),
    "millions of values": (b'{"a":[' + b"[]," * 2_100_000 + b"0]}", 413, "commas and brackets"),
    "a huge model name": (json.dumps(chat_body(model="m" * 2000)).encode(), 400, "model's name"),
}

NOT_UNDERSTOOD = {
    "a stand-in": rb'{"model":"m","temperature":0,"messages":[{"role":"user","content":"\udbfe\udc3d"}]}',
    "a number out of range": b'{"model":"m","temperature":0,"messages":[],"logit_bias":{"1":-1e999}}',
    "a byte order mark": b'\xef\xbb\xbf{"model":"m","temperature":0,"messages":[]}',
    "no fields": b"{}",
    "fields of other types": b'{"model":["m"],"messages":7,"tools":"x","stream":0,"temperature":"0"}',
    "odd messages": b'{"model":"m","messages":[null,{"role":"system","content":{"a":1}},{"content":[3]}]}',
    "nested up to the limit": b'{"a":' + b"[" * 199 + b"1" + b"]" * 199 + b"}",
}


def test_a_bad_body_is_refused_by_its_cause_and_spoils_nothing(proxy, engine):
    proxy.chat()
    for name, (body, status, cause) in BAD_BODIES.items():
        response = proxy.http.post(CHAT, content=body)
        assert response.status_code == status, name
        assert cause in response.json()["error"]["message"], name
        assert response.json()["error"]["type"] == "invalid_request_error", name
    assert content_of(proxy.chat()) == "reply 1"
    assert len(engine.calls) == 1


def test_a_request_that_is_not_understood_goes_on_untouched(proxy, engine):
    for name, body in NOT_UNDERSTOOD.items():
        response = proxy.http.post(CHAT, content=body)
        assert (response.status_code, response.headers["x-cache"]) == (200, "BYPASS"), name
        assert engine.calls[-1].body == body, name


def test_a_body_over_the_limit_is_refused_from_its_length_alone(proxy):
    with socket.create_connection(("127.0.0.1", proxy.port)) as client:
        client.sendall(b"POST %s HTTP/1.1\r\nhost: x\r\ncontent-length: %d\r\n\r\n" % (CHAT.encode(), (64 << 20) + 1))
        assert client.recv(1000).startswith(b"HTTP/1.1 413")


def test_the_limit_is_a_setting_and_holds_for_a_body_of_unknown_length(start_proxy):
    proxy = start_proxy(limits={"request_bytes": "2kB"})
    response = proxy.http.post(CHAT, content=iter([b" " * 1500, b" " * 1500, b"{}"]))
    assert (response.status_code, response.json()["error"]["code"]) == (413, "request_too_large")
    assert proxy.chat("x" * 1800).status_code == 200


def test_a_large_prompt_is_served(proxy):
    text = "Twenty megabytes of words. " * 750_000
    assert [proxy.chat(text).headers["x-cache"] for _ in range(2)] == ["MISS", "HIT"]


@pytest.mark.parametrize("leaves", [False, True])
def test_a_body_that_never_ends_is_given_up(start_proxy, engine, leaves):
    proxy = start_proxy(timeouts={"client": 0.3})
    with socket.create_connection(("127.0.0.1", proxy.port)) as client:
        client.sendall(b"POST %s HTTP/1.1\r\nhost: x\r\ncontent-length: 50\r\n\r\n{}" % CHAT.encode())
        if not leaves:
            assert client.recv(1000).startswith(b"HTTP/1.1 408")
    eventually(lambda: proxy.metric("requests_total") == 1)
    assert not engine.calls


def test_a_request_id_that_is_no_token_is_replaced(proxy):
    assert proxy.chat(headers={"x-request-id": 'a" b'}).headers["x-request-id"].isalnum()
