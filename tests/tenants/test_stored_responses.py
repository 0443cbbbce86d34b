import pytest

from testkit.serving import eventually

RED, BLUE = {"authorization": "Bearer red"}, {"authorization": "Bearer blue"}
TENANTS = {"red": {"keys": ["red"]}, "blue": {"keys": ["blue"]}}


@pytest.fixture
def engines(start_engine):
    def storing(name):
        engine = start_engine()
        engine.script = lambda call: call.respond(
            {"id": f"resp_{name}{call.number}", "object": "response", "status": "completed", "output": []}
        )
        return engine

    return [storing("a"), storing("b")]


def create(proxy, headers, text="Hi", **fields):
    return proxy.http.post("/v1/responses", json={"model": "m", "input": text, **fields}, headers=headers)


def uses(proxy, headers, name):
    return [
        create(proxy, headers, previous_response_id=name),
        create(proxy, headers, request_id=name),
        proxy.http.get(f"/v1/responses/{name}", headers=headers),
        proxy.http.delete(f"/v1/responses/{name}", headers=headers),
        proxy.http.post(f"/v1/responses/{name}/cancel", json={"a": 1}, headers=headers),
        proxy.http.request("GET", f"/v1/responses/{name}", json={"a": 1}, headers=headers),
        proxy.http.post("/v1/responses/compact", json={"previous_response_id": name}, headers=headers),
    ]


@pytest.mark.parametrize("tenants", [TENANTS, {}], ids=["configured", "by credential"])
def test_an_id_works_for_its_tenant_alone_on_its_engine(start_proxy, engines, redis_server, tenants):
    settings = {"upstream": [e.url for e in engines], "tenants": tenants, "timeouts": {"redis": 10}}
    first, second = (start_proxy(redis=redis_server.url, **settings) for _ in range(2))
    names = [create(first, RED, f"Question {number}").json()["id"] for number in range(4)]
    eventually(lambda: len(redis_server.keys("response")) == 4)
    for name in names:
        assert {response.status_code for response in uses(second, BLUE, name)} == {404}
        assert {response.json()["id"][:6] for response in uses(second, RED, name)} == {name[:6]}


def test_an_unknown_id_is_left_to_the_engine_only_if_that_checks_credentials(start_proxy, engines):
    assert {r.status_code for r in uses(start_proxy(upstream=engines[0].url), RED, "resp_x")} == {200}
    assert {r.status_code for r in uses(start_proxy(upstream=engines[0].url, tenants=TENANTS), RED, "resp_x")} == {404}


def test_without_redis_an_id_that_cannot_be_checked_is_refused(start_proxy, engines, redis_server):
    proxy = start_proxy(upstream=engines[0].url, tenants=TENANTS, redis=redis_server.url)
    own = create(proxy, RED).json()["id"]
    redis_server.stop()
    assert create(proxy, RED, previous_response_id=own).status_code == 200
    assert create(proxy, RED, previous_response_id="resp_x").json()["error"]["code"] == "store_unavailable"
