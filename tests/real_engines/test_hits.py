"""Real engines that change, refuse a key, or cut in silence give no stored answer."""

import time

import httpx
import pytest

from proxy.cache.revalidation import FRESH_SECONDS
from scripts.testbed import engines
from scripts.testbed.servers import free_port


def twice(proxy, path, **fields):
    responses = [proxy.http.post(path, json={"temperature": 0, **fields}) for _ in range(2)]
    assert all(response.is_success for response in responses)
    return [response.headers["x-cache"] for response in responses], responses[0]


@pytest.fixture
def create(ollama):
    """Makes the model `derived` from `smol`, past Warmfront."""
    with httpx.Client(base_url=ollama.url, timeout=60, trust_env=False) as api:
        yield lambda **fields: api.post(
            "/api/create", json={"model": "derived", "from": "smol", "stream": False, **fields}
        ).raise_for_status()
        api.request("DELETE", "/api/delete", json={"model": "derived"})


def test_llamacpp_comes_back_with_another_key_or_other_flags(start_proxy, shallow):
    port = free_port()

    def ask(key):
        response = proxy.chat(seed=1, temperature=1, max_tokens=4, headers={"authorization": f"Bearer {key}"})
        return response.status_code, response.headers["x-cache"]

    with engines.llamacpp(*shallow, "--api-key", "old", port=port) as server:
        proxy = start_proxy(upstream=server.url)
        assert [ask("old") for _ in range(3)] == [(200, "MISS"), (200, "HIT"), (200, "HIT")]
    with engines.llamacpp(*shallow, "--api-key", "old", "--top-k", 2, port=port):
        time.sleep(FRESH_SECONDS)
        assert [ask("old") for _ in range(2)] == [(200, "MISS"), (200, "HIT")]
    with engines.llamacpp(*shallow, "--api-key", "new", "--top-k", 2, port=port):
        time.sleep(FRESH_SECONDS)
        assert ask("old") == (401, "MISS")


def test_llamacpps_limit_ends_a_response(start_proxy, start_llamacpp):
    proxy = start_proxy(upstream=start_llamacpp("-n", 24).url)
    assert twice(proxy, "/v1/responses", model="smol", input="Tell a long story.")[0] == ["MISS", "MISS"]
    assert twice(proxy, "/v1/responses", model="smol", input="What is the capital of France?")[0] == ["MISS", "HIT"]


def test_ollama_replaces_a_model(start_proxy, ollama, create):
    proxy = start_proxy(upstream=ollama.url)
    for system in ("Be brief.", "Be a pirate."):
        create(system=system)
        time.sleep(FRESH_SECONDS)
        assert [proxy.chat(model="derived", max_tokens=4).headers["x-cache"] for _ in range(2)] == ["MISS", "HIT"]


def test_a_modelfiles_limit_ends_a_response(start_proxy, ollama, create):
    create(parameters={"num_predict": 24})
    proxy = start_proxy(upstream=ollama.url)
    assert twice(proxy, "/v1/responses", model="derived", input="Tell a long story.")[0] == ["MISS", "MISS"]
    assert twice(proxy, "/v1/responses", model="derived", input="Say hello.")[0] == ["MISS", "HIT"]


@pytest.mark.parametrize("old", ["1234 567 " * 450, "春眠不觉晓处处闻啼鸟" * 140], ids=["numbers", "chinese"])
def test_ollama_drops_a_turn(start_proxy, ollama, create, old):
    create(parameters={"num_ctx": 2048})
    turns = [("user", old), ("assistant", "Noted."), ("user", "What did I say?")]
    messages = [{"role": role, "content": text} for role, text in turns]
    proxy = start_proxy(upstream=ollama.url)
    statuses, first = twice(proxy, "/v1/chat/completions", model="derived", messages=messages, max_tokens=4)
    assert first.json()["usage"]["prompt_tokens"] < 100
    assert statuses == ["MISS", "MISS"]
    assert first.headers["x-warmfront-overflow"].endswith("limit=2048, estimated")
