"""What a real engine refuses stays refused, and what identifies it comes through."""

import json

import httpx

from testkit.proxy import CHAT, chat_body

PAGE = {"origin": "https://page.example"}
BODY = json.dumps(chat_body(model="smol", max_tokens=2))


def test_ollamas_checks_of_host_and_origin_hold(ollama, start_proxy):
    proxy = start_proxy(upstream=ollama.url)
    expected = [({"host": "page.example:8400"}, 403), (PAGE, 403), ({"origin": "http://localhost:3000"}, 200)]
    for url in (ollama.url, proxy.url):
        for headers, status in expected:
            for path in ("/api/tags", "/v1/models", "/"):
                assert httpx.get(url + path, headers=headers, trust_env=False).status_code == status, (url, path)


def test_a_page_cannot_borrow_llamacpps_key(start_llamacpp, shallow, start_proxy):
    engine = start_llamacpp(*shallow, "--api-key", "secret")
    closed = start_proxy(upstream=engine.url, upstream_key="secret")
    opened = start_proxy(upstream=engine.url, upstream_key="secret", allowed_origins=[PAGE["origin"]])
    headers = PAGE | {"content-type": "text/plain"}
    responses = [
        httpx.post(url + CHAT, content=BODY, headers=headers, trust_env=False, timeout=60)
        for url in (engine.url, closed.url, opened.url)
    ]
    assert [response.status_code for response in responses] == [401, 403, 200]
    assert [r.headers.get("access-control-allow-origin") for r in responses[1:]] == [None, PAGE["origin"]]
    assert start_proxy(upstream=engine.url).http.get("/props").status_code == 401
    props = closed.http.get("/props").json()
    assert ("chat_template" in props, ".gguf" in json.dumps(props)) == (True, False)


def test_llamacpp_is_recognised(llamacpp, start_proxy):
    proxy = start_proxy(upstream=llamacpp.url)
    for path in ("/props", "/props?model=smol", "/health"):
        response = proxy.http.get(path)
        assert response.json() == httpx.get(llamacpp.url + path, trust_env=False).json()
        assert "llama.cpp" in response.headers.get_list("server")
    assert [model["id"] for model in proxy.http.get("/models").json()["data"]] == ["smol"]
