"""Compressed bodies, from clients and from engines."""

import gzip
import json
import tracemalloc
import zlib

import pytest

from proxy.model.compression import zstd
from testkit.engine import DONE, Latch, chunk, completion
from testkit.proxy import CHAT, chat_body, content_of, events_of

PACKERS = {"gzip": gzip.compress, "deflate": zlib.compress, "zstd": zstd.compress}
BODY = json.dumps(chat_body("word " * 200_000)).encode()


def post(proxy, body, coding, path=CHAT, **headers):
    return proxy.http.post(path, content=body, headers={"content-encoding": coding, **headers})


def test_a_compressed_request_is_the_same_request(proxy, engine):
    bodies = [(pack(BODY), coding) for coding, pack in PACKERS.items()]
    bodies += [(zstd.compress(BODY[:9]) + zstd.compress(BODY[9:]), "ZSTD"), (BODY, "identity")]
    assert [post(proxy, *body).headers["x-cache"] for body in bodies] == ["MISS", "HIT", "HIT", "HIT", "HIT"]
    (call,) = engine.calls
    assert (call.body, call.headers.get("content-encoding")) == (BODY, None)


@pytest.mark.parametrize("coding", ["gzip", "zstd"])
def test_the_limit_counts_unpacked_bytes_and_is_met_before_they_are_held(start_proxy, coding):
    proxy = start_proxy(limits={"request_bytes": "1MB", "held_bytes": "1MB"})
    packed = PACKERS[coding](b" " * 30_000_000)
    tracemalloc.start()
    try:
        assert post(proxy, packed, coding).status_code == 413
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()
    assert post(proxy, PACKERS[coding](json.dumps(chat_body("x" * 900_000)).encode()), coding).status_code == 200


def test_a_body_that_cannot_be_unpacked_gets_the_reason(proxy, engine):
    for coding, pack in PACKERS.items():
        for body in (BODY, pack(BODY)[:-1], pack(BODY) + b"more"):
            response = post(proxy, body, coding)
            assert response.status_code == 400
            assert response.json()["error"]["message"].startswith(f"The body is not valid {coding}: ")
    response = post(proxy, BODY, "br")
    assert (response.status_code, response.headers["accept-encoding"]) == (415, "gzip, x-gzip, deflate, zstd")
    assert not engine.calls


def test_a_compressed_answer_is_read_and_cached(proxy, engine):
    packed = gzip.compress(json.dumps(completion("hi")).encode())
    engine.script = lambda call: call.respond(packed, headers={"content-encoding": "gzip"})
    responses = [proxy.chat(), proxy.chat(stream=True)]
    assert [(content_of(r), r.headers["x-cache"]) for r in responses] == [("hi", "MISS"), ("hi", "HIT")]
    assert "content-encoding" not in responses[0].headers


@pytest.mark.parametrize("ends", [True, False])
def test_a_compressed_stream_is_relayed_as_it_comes(proxy, engine, ends):
    latch, packer = Latch(), zlib.compressobj(wbits=31)

    async def script(call):
        await call.start(headers={"content-encoding": "gzip"})
        await call.write(packer.compress(chunk({"content": "hi"})) + packer.flush(zlib.Z_SYNC_FLUSH))
        await latch.wait()
        if ends:
            await call.write(packer.compress(chunk(finish="stop") + DONE) + packer.flush())

    engine.script = script
    response = proxy.open_stream()
    latch.open()
    response.read()
    if ends:
        assert response.content == chunk({"content": "hi"}) + chunk(finish="stop") + DONE
    else:
        assert events_of(response)[-1]["error"]["code"] == "engine_disconnected"


def test_a_stream_in_an_unknown_coding_is_a_502_that_says_so(proxy, engine):
    engine.script = lambda call: call.respond(b"\x0b\x01", 200, "text/event-stream", {"content-encoding": "br"})
    response = proxy.chat(stream=True)
    assert (response.status_code, "compressed" in response.json()["error"]["message"]) == (502, True)
