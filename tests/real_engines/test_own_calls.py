"""Warmfront's own calls leave a model of real Ollama as a client has loaded it."""

from datetime import datetime

import httpx
import pytest

from testkit.commands import warmfront
from tests.ahead.engine import until

STORY = [{"role": "user", "content": "Tell a long story about a ferry."}]
OPTIONS = {"num_ctx": 1024, "num_predict": 80, "temperature": 0, "num_thread": 1}


@pytest.fixture
def loaded(ollama):
    """Tells the context length of `smol`, and whether it stays for ever."""
    with httpx.Client(base_url=ollama.url, timeout=60, trust_env=False) as api:

        def loaded():
            [model] = [model for model in api.get("/api/ps").json()["models"] if "smol" in model["name"]]
            return model["context_length"], int(model["expires_at"][:4]) > datetime.now().year + 100

        yield loaded
        api.post("/api/generate", json={"model": "smol", "keep_alive": 0})


def test_reading_the_template_and_reading_ahead(ollama, start_proxy, loaded):
    proxy = start_proxy(upstream=ollama.url, ahead="auto", admin_token="admin")

    def template_is_read():
        return (
            '"template_from":"engine"' in proxy.http.get("/admin/stats", headers={"authorization": "Bearer admin"}).text
        )

    body = {"model": "smol", "messages": STORY, "options": OPTIONS, "keep_alive": -1}
    assert proxy.http.post("/api/chat", json=body, timeout=120).status_code == 200
    until(lambda: template_is_read() and proxy.metric("ahead_calls_total", outcome="read"), seconds=60)

    assert loaded() == (1024, True)


def test_check(ollama, loaded):
    body = {"model": "smol", "options": {"num_ctx": 1024}, "keep_alive": -1}
    httpx.post(f"{ollama.url}/api/generate", json=body, timeout=60, trust_env=False)

    assert "moves a later system message to the top" in warmfront("check", "--upstream", ollama.url, "--port", 0).output
    assert loaded() == (1024, True)
