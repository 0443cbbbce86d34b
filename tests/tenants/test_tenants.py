"""Keys, models, limits and salts."""

import time

import pytest

from testkit.proxy import CHAT, content_of
from testkit.serving import eventually

RED, BLUE = {"authorization": "Bearer red-1"}, {"x-api-key": "blue-1"}


def tenants(**red):
    return {"red": {"keys": ["red-1", "red-2"], **red}, "blue": {"keys": ["blue-1"]}}


def test_an_unknown_key_is_refused_on_every_route(start_proxy, engine):
    proxy = start_proxy(tenants=tenants())
    paths = [CHAT, "/v1/embeddings", "/v1/messages", "/v1/rerank", "/tokenize"]
    for headers in ({}, {"authorization": "Bearer green"}):
        assert {proxy.http.post(path, json={}, headers=headers).status_code for path in paths} == {401}
        assert proxy.http.get("/v1/models", headers=headers).json()["error"]["code"] == "invalid_api_key"
    assert not engine.calls


def test_a_tenants_keys_share_answers_that_no_other_gets(start_proxy):
    proxy = start_proxy(tenants=tenants())
    answers = [content_of(proxy.chat(headers=h)) for h in (RED, {"authorization": "bearer red-2"}, BLUE)]
    assert answers == ["reply 1", "reply 1", "reply 2"]


@pytest.mark.parametrize("key", [None, "engine-key"])
def test_the_engine_gets_its_own_key_and_never_a_tenants(start_proxy, engine, key):
    proxy = start_proxy(tenants=tenants(), upstream_key=key, admin_token="t")
    response = proxy.chat(headers=BLUE)
    assert engine.calls[0].headers.get("authorization") == (key and f"Bearer {key}")
    assert "blue-1" not in str(engine.calls[0].headers)
    pages = [response, proxy.http.get("/metrics"), proxy.http.get("/admin/stats", headers={"x-api-key": "t"})]
    assert not any("engine-key" in f"{page.headers.raw} {page.text}" for page in pages)


def test_a_trusted_header_names_the_tenant(start_proxy):
    proxy = start_proxy(tenant_header="X-Team")
    senders = [
        {"x-team": "a", "x-api-key": "1"},
        {"x-team": "a", "x-api-key": "2"},
        {"x-team": "b"},
        {"x-api-key": "a"},
    ]
    assert [content_of(proxy.chat(headers=headers)) for headers in senders] == [f"reply {n}" for n in (1, 1, 2, 3)]


def test_a_tenant_reaches_its_own_models_alone(start_proxy, start_engine):
    engine = start_engine(models=["m", "secret"])
    proxy = start_proxy(upstream=engine.url, tenants=tenants(models=["m"]))
    assert [model["id"] for model in proxy.http.get("/v1/models", headers=RED).json()["data"]] == ["m"]
    refused = [
        proxy.chat(headers=RED, model="secret"),
        proxy.chat(headers=RED, model=None),
        proxy.chat(headers=RED, Model="secret"),
        proxy.http.get("/v1/models/secret", headers=RED),
        proxy.http.post("/v1/rerank", json={"model": "secret"}, headers=RED),
        proxy.http.post("/v1/audio/transcriptions", files={"model": (None, "secret")}, headers=RED),
    ]
    assert [response.json()["error"]["code"] for response in refused] == ["model_not_found"] * len(refused)
    assert not engine.calls
    assert proxy.chat(headers=RED).status_code == proxy.chat(headers=BLUE, model="secret").status_code == 200


def test_an_engine_that_quotes_its_key_shows_it_to_no_client(start_proxy, engine):
    engine.script = lambda call: call.respond({"error": {"message": f"bad {call.headers['authorization']}"}}, 401)
    assert start_proxy(upstream_key="engine-key").chat().json()["error"]["message"] == "bad Bearer [key]"


def test_credentials_are_told_apart_by_their_bytes(proxy, engine):
    assert {proxy.chat(headers={"x-api-key": key}).headers["x-cache"] for key in (b"a\xe9", b"a\xe8")} == {"MISS"}
    assert engine.calls[0].headers["x-api-key"] == "a\xe9"


def test_no_tenant_can_send_anothers_salt(start_proxy, engine):
    proxy = start_proxy(tenants=tenants(), salt_secret="s")

    def salt(headers, **fields):
        proxy.chat(headers=headers, temperature=1, **fields)
        return engine.calls[-1].json["cache_salt"]

    red = salt(RED)
    assert salt({"authorization": "Bearer red-2"}) == red
    assert len({red, salt(BLUE), salt(BLUE, cache_salt=red), salt(RED, cache_salt="own")}) == 4
    unreadable = b'{"cache_salt":"%s","messages":[{"role":"user","content":"\\ud800"}]}' % red.encode()
    for path in (CHAT, "/v1/rerank"):
        proxy.http.post(path, content=unreadable, headers=BLUE)
        assert engine.calls[-1].json["cache_salt"] != red
    assert len(engine.calls) == 7


def test_one_tenants_traffic_teaches_nothing_about_anothers(start_proxy):
    proxy = start_proxy(tenants=tenants())
    rules = "".join(f"Gate {number} of the stadium opens an hour before the match.\n" for number in range(60))
    seconds = iter(range(3600))

    def rewrite(headers):
        clock = time.strftime("%H:%M:%S", time.gmtime(next(seconds)))
        messages = [{"role": "system", "content": f"Time: {clock}\n\n{rules}"}, {"role": "user", "content": clock}]
        return proxy.chat(messages=messages, headers=headers).headers["x-warmfront-rewrite"]

    eventually(lambda: rewrite(RED) != "none")
    assert rewrite(BLUE) == "none"


@pytest.mark.parametrize(("limit", "value"), [("requests_per_minute", 4), ("tokens_per_minute", 50)])
def test_a_rate_limit_holds_across_replicas(start_proxy, redis_server, limit, value, clock):
    settings = {"tenants": tenants(**{limit: value}), "redis": redis_server.url, "timeouts": {"redis": 10}}
    replicas = [start_proxy(**settings), start_proxy(**settings)]
    for number in range(4):  # 13 tokens each
        assert replicas[number % 2].chat(str(number), headers=RED).status_code == 200
        if limit == "tokens_per_minute":
            spent = 13 * (number + 1)
            eventually(lambda spent=spent: int(redis_server.client.get(*redis_server.keys("rate"))) == spent)
    for replica in replicas:
        refusal = replica.chat("more", headers=RED)
        assert (refusal.status_code, refusal.json()["error"]["code"]) == (429, "rate_limit_exceeded")
        assert refusal.headers["retry-after"] == "60"
        assert replica.chat(headers=BLUE).status_code == 200
    assert all(redis_server.client.ttl(key) > 0 for key in redis_server.keys("rate"))


def test_without_redis_each_process_holds_the_limit(start_proxy, redis_server, clock):
    proxy = start_proxy(tenants=tenants(requests_per_minute=2), redis=redis_server.url)
    redis_server.stop()
    assert [proxy.chat(headers=RED).status_code for _ in range(3)] == [200, 200, 429]
    clock.now += 60
    assert proxy.chat(headers=RED).status_code == 200
