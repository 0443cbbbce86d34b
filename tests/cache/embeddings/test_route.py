"""`/v1/embeddings`, through Warmfront and the real SDK."""

import struct
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from testkit.engine import Latch
from testkit.serving import eventually

PATH = "/v1/embeddings"


def vector(text):
    return [float(text.split()[-1]), 0.5]


async def embed(call):
    given = call.json["input"]
    texts = [given] if isinstance(given, str) else given
    if "bad" in texts:
        return await call.respond({"error": {"message": "too long"}}, 400)
    vectors = [vector(text) for text in texts]
    if call.json.get("encoding_format") == "base64":
        vectors = [b64encode(struct.pack("<2f", *numbers)).decode() for numbers in vectors]
    data = [{"object": "embedding", "index": index, "embedding": one} for index, one in enumerate(vectors)]
    return await call.respond({"object": "list", "model": "m", "data": data, "usage": {"prompt_tokens": len(texts)}})


@pytest.mark.parametrize("encoding", [{}, {"encoding_format": "float"}], ids=["base64", "float"])
def test_a_second_process_sends_only_the_inputs_that_redis_lacks(engine, start_proxy, redis_server, encoding):
    engine.script = embed
    texts = [f"text {number}" for number in range(100)]
    start_proxy(redis=redis_server.url, timeouts={"redis": 10}).sdk.embeddings.create(
        model="m", input=texts[10:], **encoding
    )
    eventually(lambda: len(redis_server.client.keys("warmfront:v1:embedding:*")) == 90)
    assert all(redis_server.client.ttl(key) > 0 for key in redis_server.client.keys("warmfront:v1:embedding:*"))

    proxy = start_proxy(redis=redis_server.url, timeouts={"redis": 10})
    partly, hit = (proxy.sdk.embeddings.with_raw_response.create(model="m", input=texts, **encoding) for _ in range(2))
    assert [call.json["input"] for call in engine.calls[1:]] == [texts[:10]]
    assert (partly.headers["x-cache"], hit.headers["x-cache"]) == ("MISS", "HIT")
    assert "fwd=partial" in partly.headers["cache-status"]
    for answer in (partly.parse(), hit.parse()):
        assert [(entry.index, entry.embedding) for entry in answer.data] == list(enumerate(map(vector, texts)))
    eventually(lambda: proxy.metric("requests_total", route="embeddings") == 2)
    assert proxy.metric("prompt_tokens_total") == 10


@pytest.mark.parametrize("status", [400, 502])
def test_one_bad_input_among_concurrent_requests_fails_alone(engine, start_proxy, status):
    latch = Latch()

    async def script(call):
        await latch.wait()
        await (call.drop() if status == 502 and b"bad" in call.body else embed(call))

    engine.script = script
    proxy = start_proxy(embeddings={"batch_window": 1, "batch_inputs": 4})
    texts = ["text 1", "text 2", "bad", "text 3"]
    with ThreadPoolExecutor(5) as pool:
        pool.submit(proxy.http.post, PATH, json={"model": "m", "input": "text 0"})
        eventually(lambda: engine.calls)
        requests = [pool.submit(proxy.http.post, PATH, json={"model": "m", "input": text}) for text in texts]
        eventually(lambda: len(engine.calls) > 1)
        latch.open()
    assert sorted(engine.calls[1].json["input"]) == sorted(texts)
    assert [request.result().status_code for request in requests] == [200, 200, status, 200]
    assert requests[3].result().json()["data"][0]["embedding"] == vector("text 3")


def test_a_client_that_leaves_stops_the_engine(engine, proxy):
    engine.script = Latch().wait
    with pytest.raises(httpx.ReadTimeout):
        proxy.http.post(PATH, json={"model": "m", "input": "text 1"}, timeout=httpx.Timeout(10, read=0.5))
    eventually(lambda: all(call.abandoned for call in engine.calls))
    assert len(engine.calls) <= 1


def test_a_request_that_is_not_understood_goes_on_untouched(engine, proxy):
    engine.script = lambda call: call.respond(b"\x00\x01", content_type="application/octet-stream")
    body = b'{ "model": "m", "input": "text 1", "encoding_format": "bytes" }'
    response = proxy.http.post(PATH, content=body)
    assert (response.content, response.headers["x-cache"], engine.calls[0].body) == (b"\x00\x01", "BYPASS", body)


def test_inputs_that_are_embedded_as_one_document_stay_together(engine, proxy):
    def late_chunking(call):
        texts = call.json["input"]
        return call.respond({"data": [{"index": at, "embedding": [len(texts)]} for at in range(len(texts))]})

    engine.script = late_chunking
    for texts in (["a"], ["a", "b", "c"]):
        response = proxy.http.post(PATH, json={"model": "m", "input": texts, "late_chunking": True})
    assert [entry["embedding"] for entry in response.json()["data"]] == [[3], [3], [3]]
    assert response.headers["x-cache"] == "BYPASS"


@pytest.mark.parametrize("field", ["lora_path", "embed_overrides"])
def test_inputs_with_a_value_each_are_not_cached_apart_from_it(engine, proxy, field):
    async def script(call):
        vectors = [[float(text), value] for text, value in zip(call.json["input"], call.json[field], strict=True)]
        await call.respond({"data": [{"index": at, "embedding": one} for at, one in enumerate(vectors)]})

    engine.script = script
    for inputs, expected in ((["1", "2"], [[1, 7], [2, 8]]), (["2", "1"], [[2, 7], [1, 8]])):
        answer = proxy.http.post(PATH, json={"model": "m", "input": inputs, field: [7, 8]}).json()
        assert [entry["embedding"] for entry in answer["data"]] == expected
