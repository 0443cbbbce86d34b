"""Adapters under a tenant's list of models, and browsers."""

import pytest

from testkit.proxy import CHAT

KEY = {"authorization": "Bearer red-1"}
PAGE = {"origin": "http://app.example"}
PREFLIGHT = PAGE | {"access-control-request-method": "POST", "access-control-request-headers": "authorization"}


@pytest.fixture
def proxy(start_proxy):
    return start_proxy(tenants={"red": {"keys": ["red-1"], "models": ["m", "m:sql", "law"]}}, upstream_key="secret")


def test_an_adapter_must_be_among_a_tenants_models(proxy, engine):
    refused = [{"lora_path": given} for given in ("other", ["sql", "other"], [["sql"]], {"a": "b"})]
    refused += [{"model": "m:other"}, {"lora": [{"id": 0, "scale": 1}]}]
    assert {proxy.chat(headers=KEY, **fields).status_code for fields in refused} == {404}
    for path in ("/v1/embeddings", "/v1/rerank"):
        assert proxy.http.post(path, json={"model": "m", "lora_path": "other"}, headers=KEY).status_code == 404
    assert not engine.calls
    assert {proxy.chat(headers=KEY, lora_path=given).status_code for given in ("sql", ["law", None], None)} == {200}


def test_a_preflight_needs_no_key_and_does_not_reach_the_engine(proxy, engine):
    for path in (CHAT, "/api/chat"):
        response = proxy.http.options(path, headers=PREFLIGHT)
        allowed = [response.headers[f"access-control-allow-{name}"] for name in ("origin", "methods", "headers")]
        assert (response.status_code, allowed) == (204, ["*", "POST", "authorization"])
        assert proxy.http.options(path, headers=PAGE).status_code == 401
        assert proxy.http.post(path, json={}, headers=PREFLIGHT).status_code == 401
    assert proxy.http.options("/admin/purge", headers=PREFLIGHT).status_code == 404
    assert not engine.calls


def test_a_page_can_read_warmfronts_errors_and_its_list_of_models(proxy):
    responses = [proxy.chat(headers=PAGE), proxy.chat(headers=PAGE | KEY, model="other")]
    responses.append(proxy.http.get("/v1/models", headers=PAGE | KEY))
    seen = [(response.status_code, response.headers["access-control-allow-origin"]) for response in responses]
    assert seen == [(401, "*"), (404, "*"), (200, "*")]
    assert "retry-after" in responses[0].headers["access-control-expose-headers"]


def test_without_keys_no_page_can_read_a_pools_list_of_models(start_proxy, start_engine):
    proxy = start_proxy(upstream=[start_engine().url, start_engine().url])
    response = proxy.http.get("/v1/models", headers=PAGE)
    assert (response.status_code, response.headers.get("access-control-allow-origin")) == (200, None)
