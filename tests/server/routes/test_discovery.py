"""The pages by which clients recognise llama.cpp and vLLM."""

import pytest

from scripts.testbed.servers import free_port

RED = {"authorization": "Bearer red-1"}
TENANTS = {"red": {"keys": ["red-1"], "models": ["a"]}}


@pytest.fixture
def start_llamacpp(start_engine):
    def start(model):
        engine = start_engine()
        listing = {"object": "list", "data": [{"id": model, "owned_by": "llamacpp"}]}
        props = {"model_alias": model, "model_path": f"/home/ada/{model}.gguf", "total_slots": 1}
        engine.pages = {"/v1/models": listing, "/models": listing, "/props": props, "/health": {"status": "ok"}}
        return engine

    return start


def test_llamacpps_pages_come_as_they_are(start_llamacpp, start_proxy):
    engine = start_llamacpp("a")
    proxy = start_proxy(upstream=engine.url)
    for target in ("/props", "/props?model=a", "/health", "/models"):
        assert proxy.http.get(target).json() == engine.pages[target.partition("?")[0]]
    engine.statuses["/props"] = 401
    assert proxy.http.get("/props").status_code == 401


def test_nothing_else_of_it_is_opened(start_llamacpp, start_proxy):
    engine = start_llamacpp("a")
    proxy = start_proxy(upstream=engine.url)
    closed = [("POST", "/props"), ("POST", "/models"), ("POST", "/models/load"), ("GET", "/slots"), ("GET", "/version")]
    for method, path in [*closed, ("GET", "/%70rops"), ("GET", "/")]:
        response = proxy.http.request(method, path)
        assert (response.status_code, "Ollama" in response.text) == (404, False), path
    assert not engine.calls


def test_props_are_those_of_the_models_engine(start_llamacpp, start_proxy, engine):
    proxy = start_proxy(upstream=[start_llamacpp("a").url, start_llamacpp("b").url, engine.url])
    assert [proxy.http.get(f"/props?model={name}").json()["model_alias"] for name in "abba"] == list("abba")
    assert proxy.http.get("/props?model=m").status_code == 404


def test_a_tenant_sees_only_its_models_and_no_path_of_a_file(start_llamacpp, start_proxy):
    proxy = start_proxy(upstream=[start_llamacpp("b").url, start_llamacpp("a").url], tenants=TENANTS)
    assert {proxy.http.get(path).status_code for path in ("/props", "/models", "/health", "/version")} == {401}
    for target in ("/props", "/props", "/props?model=a", "/props?model=b&model=a"):
        assert proxy.http.get(target, headers=RED).json() == {"model_alias": "a", "total_slots": 1}
    assert proxy.http.get("/props?model=b", headers=RED).status_code == 404
    assert [model["id"] for model in proxy.http.get("/models", headers=RED).json()["data"]] == ["a"]


def test_vllm_has_its_own_pages_and_an_unknown_server_none(start_proxy, engine):
    engine.pages |= {"/version": {"version": "0.32.0"}, "/health": {}, "/props": {}, "/models": {}}
    paths = ("/version", "/health", "/props", "/models")
    vllm, unknown = (start_proxy(upstream={"url": engine.url, "engine": kind}) for kind in ("vllm", None))
    assert [vllm.http.get(path).status_code for path in paths] == [200, 200, 404, 404]
    assert [unknown.http.get(path).status_code for path in paths] == [404] * 4


def test_health_fails_while_the_engine_is_away(start_proxy):
    assert start_proxy(upstream=f"http://127.0.0.1:{free_port()}").http.get("/health").status_code == 503
