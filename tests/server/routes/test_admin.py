import pytest

from testkit.serving import eventually

ADMIN = {"authorization": "Bearer token"}
TENANTS = {"red": {"keys": ["red"]}, "blue": {"keys": ["blue"]}}
CELLS = [(tenant, model) for tenant in TENANTS for model in ("m", "n*")]


def purge(proxy, order):
    return proxy.http.post("/admin/purge", json=order, headers=ADMIN)


def cached(proxy):
    only = {"cache-control": "only-if-cached"}
    return [(t, m) for t, m in CELLS if proxy.chat(model=m, headers=only | {"x-api-key": t}).status_code == 200]


def test_admin_is_off_without_a_token_and_closed_without_the_right_one(start_proxy):
    proxy = start_proxy(host="0.0.0.0")  # only the setting: tests listen on loopback
    guarded = start_proxy(admin_token="token", tenants=TENANTS)
    for method, path in [("GET", "/admin/stats"), ("GET", "/admin/layouts"), ("POST", "/admin/purge")]:
        assert proxy.http.request(method, path, headers=ADMIN).status_code == 404
        for headers in ({}, {"authorization": "Bearer red"}, {"authorization": "Bearer tökén".encode()}):
            assert guarded.http.request(method, path, headers=headers).status_code == 401


def test_statistics_add_up(start_proxy, engine):
    proxy = start_proxy(admin_token="token")
    for temperature in (0, 0, 0, 1):
        proxy.chat(temperature=temperature)
    stats = proxy.http.get("/admin/stats", headers=ADMIN).json()
    assert stats["requests"] == {"hit": 2, "miss": 1, "bypass": 1}
    assert (stats["tokens"]["prompt"], stats["saved_tokens"]) == (20, {"prompt": 20, "output": 6})
    assert stats["store"] == {"kind": "memory", "healthy": True}
    assert [(u["url"], u["up"], u["protocol"]) for u in stats["upstreams"]] == [(engine.url, True, "HTTP/1.1")]


@pytest.mark.parametrize("shared", [False, True])
def test_a_purge_takes_what_it_names_and_no_more(start_proxy, start_redis, shared):
    proxy = start_proxy(
        admin_token="token", tenants=TENANTS, redis=start_redis().url if shared else None, timeouts={"redis": 10}
    )
    for order, left in [
        ({"tenant": "red"}, CELLS[2:]),
        ({"model": "n*"}, CELLS[::2]),
        ({"tenant": "blue", "model": "n*"}, CELLS[:3]),
        ({"tenant": "*"}, CELLS),
        ({"everything": True}, []),
    ]:
        for tenant, model in CELLS:
            proxy.chat(model=model, headers={"x-api-key": tenant})
        assert purge(proxy, order).status_code == 200
        assert cached(proxy) == left


@pytest.mark.parametrize("name", ["0123456789abcdef" * 2, "Büro"])
def test_a_tenant_of_the_trusted_header_is_purged_by_its_name(start_proxy, name):
    proxy = start_proxy(admin_token="token", tenant_header="x-team")
    proxy.chat(headers={"x-team": name.encode()})
    purge(proxy, {"tenant": name})
    assert proxy.chat(headers={"x-team": name.encode()}).headers["x-cache"] == "MISS"


@pytest.mark.parametrize(("asked", "purged"), [("m", "m:latest"), ("m:latest", "m")])
def test_a_model_is_purged_with_or_without_its_default_tag(start_proxy, asked, purged):
    proxy = start_proxy(admin_token="token")
    proxy.chat(model=asked)
    purge(proxy, {"model": purged})
    assert proxy.chat(model=asked).headers["x-cache"] == "MISS"


def test_an_unclear_purge_is_refused(start_proxy):
    proxy = start_proxy(admin_token="token")
    for order in ({}, {"tennant": "red"}, {"tenant": None}, {"tenant": "red", "everything": True}, []):
        assert purge(proxy, order).status_code == 400


def test_a_purge_reaches_the_layouts_of_every_replica_and_spares_other_keys(start_proxy, redis_server):
    first, second = (start_proxy(admin_token="token", redis=redis_server.url, timeouts={"redis": 10}) for _ in range(2))
    redis_server.client.set("another:application", "kept")
    rules = "".join(f"Platform {number} serves trains to the coast.\n" for number in range(60))
    for minute in range(10):
        second.chat(
            messages=[
                {"role": "system", "content": f"Time: 10:0{minute}\n\n{rules}"},
                {"role": "user", "content": str(minute)},
            ]
        )

    def layouts():
        return second.http.get("/admin/layouts", headers=ADMIN).json()["layouts"]

    eventually(lambda: layouts() and redis_server.keys("layout"))
    assert purge(first, {"everything": True}).json()["deleted"] > 10
    eventually(lambda: not layouts())
    assert not redis_server.keys("completion")
    assert redis_server.client.get("another:application") == b"kept"


def test_a_purge_that_cannot_reach_redis_says_so(start_proxy, redis_server):
    proxy = start_proxy(admin_token="token", redis=redis_server.url)
    redis_server.stop()
    assert purge(proxy, {"everything": True}).json()["error"]["code"] == "store_unavailable"
