"""Listing, showing and changing models, over pools and with tenants."""

import http.client
import json

import ollama
import pytest

from testkit.ollama import chat_body, content_of

TENANTS = {"limited": {"keys": ["limited"], "models": ["m"]}, "free": {"keys": ["free"]}}
CHANGES = ["pull", "push", "create", "copy", "delete"]
BLOB = "/api/blobs/sha256:" + "0" * 64


def send(proxy, method, path, body="{}", key="limited"):
    """The status and body of a request whose path is sent exactly as it is spelled."""
    connection = http.client.HTTPConnection("127.0.0.1", proxy.port)
    try:
        connection.request(method, path, body.encode(), {"authorization": f"Bearer {key}"})
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def names(listing):
    return [model["name"] for model in listing["models"]]


def test_a_pool_is_merged_and_only_its_ollamas_are_used(start_proxy, start_ollama, start_engine):
    first = start_ollama(["m", "a"], loaded=["a"], version="0.30.1")
    second = start_ollama(["m", "b"], loaded=["m"], version="0.9.6")
    reserved, other = start_ollama(["c", "hidden"], version="0.24.0"), start_engine(models=["m", "v"])
    proxy = start_proxy(upstream=[other.url, first.url, second.url, {"url": reserved.url, "models": ["c"]}])

    assert names(proxy.http.get("/api/tags").json()) == ["m:latest", "a:latest", "b:latest", "c:latest"]
    assert names(proxy.http.get("/api/ps").json()) == ["a:latest", "m:latest"]
    assert proxy.http.get("/api/version").json() == {"version": "0.9.6"}
    assert proxy.http.post("/api/show", json={"name": "b"}).status_code == 200
    assert content_of(proxy.http.post("/api/chat", json=chat_body(model="c:latest"))) == "reply 1"
    assert [len(engine.calls) for engine in (first, second, reserved)] == [0, 1, 1]
    for number in range(6):
        proxy.http.post("/api/chat", json=chat_body(f"Question {number}")).raise_for_status()
    assert proxy.http.head("/").status_code == 200
    assert not other.calls


def test_without_an_ollama_the_404_says_so(start_proxy, start_engine):
    other = start_engine()
    proxy = start_proxy(upstream=other.url)
    for method, path in [("GET", "/api/tags"), ("POST", "/api/chat"), ("POST", "/api/embed")]:
        status, body = send(proxy, method, path, '{"model": "m"}')
        assert status == 404 and "no upstream is Ollama" in json.loads(body)["error"]
    assert not other.calls


def test_an_ollama_that_has_never_been_up_is_a_502_until_it_is(start_proxy, engine):
    engine.stop()
    proxy = start_proxy()
    assert proxy.http.get("/api/tags").status_code == 502
    engine.start()
    assert proxy.http.get("/api/tags").status_code == 200


def test_changes_are_closed_and_the_refusal_names_the_setting(proxy, engine):
    routes = [("DELETE" if name == "delete" else "POST", f"/api/{name}") for name in CHANGES]
    for method, path in [*routes, ("POST", BLOB)]:
        status, body = send(proxy, method, path, '{"model": "m"}')
        assert status == 403 and "`manage_models`" in json.loads(body)["error"]
    assert not engine.calls


def test_an_opened_change_reaches_the_engine_and_ends_the_old_weights_answers(start_proxy, engine):
    proxy = start_proxy(manage_models=["pull", "create"], salt_secret="a secret")
    assert content_of(proxy.http.post("/api/chat", json=chat_body())) == "reply 1"
    engine.pages["/api/tags"]["models"][0]["digest"] = "m-2"

    assert ollama.Client(proxy.url).pull("m").status == "success"
    assert content_of(proxy.http.post("/api/chat", json=chat_body())) == "reply 3"
    assert send(proxy, "POST", BLOB, '{"a": 1}')[0] == 200
    assert engine.calls[-1].body == b'{"a": 1}'
    assert send(proxy, "DELETE", "/api/delete", '{"model": "m"}')[0] == 403


def test_a_change_is_not_made_to_one_engine_of_several(start_proxy, start_ollama, engine):
    proxy = start_proxy(upstream=[engine.url, start_ollama().url], manage_models=["pull"])
    with pytest.raises(ollama.ResponseError, match="Several engines"):
        ollama.Client(proxy.url).pull("m")


def test_a_tenant_lists_and_uses_its_own_models_by_either_name(start_proxy):
    proxy = start_proxy(tenants=TENANTS, manage_models=CHANGES)
    for path in ("/api/tags", "/api/ps"):
        assert names(json.loads(send(proxy, "GET", path)[1])) == ["m:latest"]
        assert names(json.loads(send(proxy, "GET", path, key="free")[1])) == ["m:latest", "secret:latest"]
        assert send(proxy, "GET", path, key="unknown")[0] == 401
    for path in ("/api/chat", "/api/show", "/api/pull"):
        assert send(proxy, "POST", path, json.dumps(chat_body(model="m:latest")))[0] == 200


def test_a_tenant_cannot_name_another_model_in_any_field(start_proxy, engine):
    proxy = start_proxy(tenants=TENANTS, manage_models=CHANGES)
    routes = [("POST", f"/api/{name}") for name in ("show", "pull", "push", "copy")] + [("DELETE", "/api/delete")]
    for method, path in routes:
        for fields in ({"model": "secret"}, {"name": "secret"}, {"name": "m", "Model": "secret"}, {}):
            assert send(proxy, method, path, json.dumps(fields))[0] == 404
    for name in ("chat", "generate", "embed", "embeddings"):
        assert send(proxy, "POST", f"/api/{name}", '{"model": "m", "MODEL": "secret"}')[0] == 404
    assert send(proxy, "POST", "/api/copy", '{"source": "secret", "destination": "m"}')[0] == 404
    assert send(proxy, "POST", "/api/create", '{"model": "m", "from": "secret"}')[0] == 403
    assert send(proxy, "HEAD", BLOB)[0] == 403
    assert not engine.calls

    send(proxy, "DELETE", "/api/delete", '{"model": "secret", "model": null, "name": "m"}')
    assert engine.calls[0].body == b'{"model":null,"name":"m"}'


def test_no_other_spelling_of_a_path_reaches_the_engine(start_proxy, engine):
    proxy = start_proxy(tenants=TENANTS, manage_models=CHANGES)
    forms = [
        *("/api/{}/", "//api/{}", "/api//{}", "/api/./{}", "/API/{}", "/%61pi/{}", "/api%2F{}", "/api/{}%00"),
        *("/api/chat/../{}", "/api/blobs/../{}", "/api/blobs/..%2F{}", "/v1/../api/{}", "/v1/models/%2e%2e/../api/{}"),
    ]
    for method, name in [("DELETE", "delete"), ("POST", "pull"), ("GET", "tags"), ("GET", "ps")]:
        for form in forms:
            status, body = send(proxy, method, form.format(name), '{"model": "m"}')
            assert status in (403, 404) and "secret" not in body, form
    assert send(proxy, "POST", "/api/signout")[0] == 404
    assert not engine.calls
