"""A hit is what the engine would answer this caller now."""

from functools import partial
from time import monotonic

import pytest

from testkit import ollama
from testkit.proxy import chat_body, content_of
from testkit.serving import eventually
from testkit.wire import CHAT, COMPLETIONS, EMBEDDINGS, MESSAGES, RESPONSES
from tests.released.surface import CACHED_REQUESTS, answer_any_route
from tests.tokens.models import pose_as_ollama, pose_as_sglang, pose_as_vllm

OLD = {"authorization": "Bearer old"}
BODIES = {path: body for path, body, _ in reversed(CACHED_REQUESTS)}
BODIES[COMPLETIONS] = BODIES[COMPLETIONS] | {"max_tokens": 1}  # the recorded answer ends at its limit
PROPS = {"model_path": "m.gguf", "chat_template": "a", "default_generation_settings": {"params": {"top_k": 40}}}


@pytest.fixture
def wait(monkeypatch):
    """Moves the clock by which confirmations age, which otherwise stands still."""
    now = [monotonic()]
    monkeypatch.setattr("proxy.cache.revalidation.monotonic", lambda: now[0])
    return lambda seconds=1.01: now.__setitem__(0, now[0] + seconds)


def pose_as_llamacpp(engine):
    engine.pages["/v1/models"] = {"object": "list", "data": [{"id": "m", "owned_by": "llamacpp"}]}
    engine.pages["/props"] = PROPS


def wanting(name, value, status=401, public=()):
    return lambda call: None if call.path in public or call.headers.get(name) == value else status


def statuses(send, times=3):
    """The third is a hit whose bytes are not parsed again."""
    return [send().headers["x-cache"] for _ in range(times)]


def stored(send):
    assert statuses(send) == ["MISS", "HIT", "HIT"]


@pytest.mark.parametrize("status", [401, 403, 302])
@pytest.mark.parametrize("path", [CHAT, COMPLETIONS, RESPONSES, MESSAGES, EMBEDDINGS])
def test_a_revoked_key_gets_the_engines_refusal(proxy, engine, wait, path, status):
    def send():
        return proxy.http.post(path, json=BODIES[path], headers=OLD)

    engine.script = answer_any_route
    stored(send)
    engine.guard = wanting("authorization", "Bearer new", status)
    wait()
    assert [send().status_code for _ in range(2)] == [status, status]


def test_so_it_does_on_ollamas_own_api_and_with_a_key_of_the_upstream(start_proxy, stack, wait):
    engine = ollama.scripted_ollama(loaded=["m"]).start()
    stack.callback(engine.stop)
    proxy = start_proxy(upstream=engine.url, upstream_key="old")
    stored(lambda: proxy.http.post("/api/chat", json=ollama.chat_body()))
    engine.guard = wanting("authorization", "Bearer new")
    wait()
    assert proxy.http.post("/api/chat", json=ollama.chat_body()).status_code == 401


@pytest.mark.parametrize("hidden", [False, True], ids=["direct", "behind a gateway that passes only /v1"])
def test_the_open_listing_of_llamacpp_confirms_no_key(start_proxy, engine, wait, hidden):
    pose_as_llamacpp(engine)
    public = ["/v1/models", *(["/props"] if hidden and engine.pages.pop("/props") else [])]
    engine.guard = wanting("authorization", "Bearer old", public=public)
    proxy = start_proxy()
    stored(lambda: proxy.chat(headers=OLD))
    engine.guard = wanting("authorization", "Bearer new", public=public)
    wait()
    assert proxy.chat(headers=OLD).status_code == 401


@pytest.mark.parametrize("name", ["apikey", "x-acme-pass", "cookie", "x-forwarded-user"])
def test_a_key_in_any_header_is_confirmed_and_keeps_its_answers_to_itself(proxy, engine, wait, name):
    engine.guard = wanting(name, "a")
    stored(lambda: proxy.chat(headers={name: "a"}))
    assert proxy.chat().status_code == 401
    engine.guard = wanting(name, "b")
    wait()
    assert content_of(proxy.chat(headers={name: "b"})) == "reply 2"
    assert proxy.chat(headers={name: "a"}).status_code == 401


def test_a_key_in_the_query_is_confirmed(proxy, engine, wait):
    engine.guard = lambda call: None if call.query == "key=a" else 401
    stored(lambda: proxy.http.post(f"{CHAT}?key=a", json=chat_body()))
    engine.guard = lambda call: 401
    wait()
    assert proxy.http.post(f"{CHAT}?key=a", json=chat_body()).status_code == 401


def test_headers_that_name_no_caller_cost_no_hit(start_proxy):
    proxy = start_proxy(cache_ignores_headers=["X-Run"])
    names = ["user-agent", "traceparent", "x-stainless-retry-count", "x-forwarded-for", "x-amzn-trace-id", "x-run"]
    sent = [proxy.chat(headers=dict.fromkeys(names, value)) for value in "abc"]
    assert [response.headers["x-cache"] for response in sent] == ["MISS", "HIT", "HIT"]


def test_a_revoked_key_joins_no_call_that_is_under_way(proxy, engine, wait):
    latch = engine.hold()
    first = proxy.open_stream(headers=OLD)
    engine.guard = wanting("authorization", "Bearer new")
    wait()
    assert proxy.chat(headers=OLD, stream=True).status_code == 401
    latch.open()
    assert first.read() and content_of(first) == "reply 1"


def test_keys_that_share_a_tenant_are_confirmed_one_by_one(start_proxy, engine):
    engine.guard = wanting("authorization", "Bearer old")
    proxy = start_proxy(tenant_header="x-team")
    stored(lambda: proxy.chat(headers=OLD | {"x-team": "red"}))
    assert proxy.chat(headers={"x-team": "red"}).status_code == 401


@pytest.mark.parametrize("status", [401, 403])
def test_a_refusal_that_no_page_shows_voids_the_answers_on_every_replica(
    start_proxy, engine, redis_server, wait, status
):
    one, other = (start_proxy(redis=redis_server.url, timeouts={"redis": 10}) for _ in range(2))
    stored(lambda: one.chat(headers=OLD))
    eventually(lambda: redis_server.keys("completion"))
    engine.guard = wanting("authorization", "Bearer new", status, public=["/v1/models"])
    assert [other.chat(text, headers=OLD).status_code for text in ("new", "Hello")] == [status, status]
    eventually(lambda: redis_server.keys("mark"))
    wait()
    assert one.chat(headers=OLD).status_code == status


def change_card(**fields):
    return lambda engine: engine.pages["/v1/models"]["data"][0].update(fields)


def change_page(path, page):
    return lambda engine: engine.pages.update({path: page})


CHANGES = {
    "vllm, weights": (pose_as_vllm, change_card(root="org/other")),
    "sglang, weights": (pose_as_sglang, change_page("/model_info", {"model_path": "other"})),
    "llama.cpp, template": (pose_as_llamacpp, change_page("/props", PROPS | {"chat_template": "b"})),
    "llama.cpp, sampling": (pose_as_llamacpp, change_page("/props", PROPS | {"default_generation_settings": {}})),
    "ollama, create": (pose_as_ollama, change_page("/api/tags", {"models": [{"name": "m:latest", "digest": "new"}]})),
    "ollama, delete": (pose_as_ollama, change_page("/api/tags", {"models": []})),
}


@pytest.mark.parametrize(("pose", "change"), CHANGES.values(), ids=CHANGES)
def test_a_changed_engine_gives_no_old_answer_though_only_the_caller_has_its_key(
    start_proxy, engine, wait, pose, change
):
    pose(engine)
    engine.script, engine.guard = answer_any_route, wanting("authorization", "Bearer old")
    proxy = start_proxy()

    def sender(path, **fields):
        return lambda: proxy.http.post(path, json=BODIES[path] | fields, headers=OLD)

    for send in (sender(CHAT), sender(EMBEDDINGS)):
        stored(send)
    change(engine)
    wait()
    for send in (sender(CHAT, seed=1), sender(CHAT), sender(EMBEDDINGS)):  # the first is new, and looks under the old
        stored(send)


def lists(engine, *names):
    engine.pages["/v1/models"] = {"object": "list", "data": [{"id": name} for name in names]}


def test_a_model_that_a_gateway_takes_from_a_key_gets_its_refusal(start_proxy, engine, wait):
    engine.guard = wanting("authorization", "Bearer old")
    proxy = start_proxy()
    stored(lambda: proxy.chat(headers=OLD))
    lists(engine)
    engine.script = lambda call: call.refuse(403)
    wait()
    assert proxy.chat(headers=OLD).status_code == 403


@pytest.mark.parametrize("name", ["m", "any name"])
def test_a_server_that_ignores_the_name_gives_no_answer_of_the_model_that_it_had(proxy, engine, wait, name):
    stored(lambda: proxy.chat(model=name))
    lists(engine, "other")
    wait()
    assert [content_of(proxy.chat(model=name)) for _ in range(2)] == ["reply 2", "reply 2"]


def test_nor_of_one_that_it_had_in_between(start_proxy, engine, wait, monkeypatch):
    monkeypatch.setattr("proxy.engines.engine.RECHECK_SECONDS", 0.02)
    monkeypatch.setattr("proxy.engines.engine.CHECK_SECONDS", 0.02)
    proxy = start_proxy(admin_token="token")

    def load(name):
        lists(engine, name)
        stats = partial(proxy.http.get, "/admin/stats", headers={"authorization": "Bearer token"})
        eventually(lambda: stats().json()["upstreams"][0]["models"] == [name])
        wait()

    proxy.chat("First")
    load("other")
    assert content_of(proxy.chat()) == "reply 2"
    load("m")
    assert content_of(proxy.chat()) == "reply 3"


def test_an_engine_that_was_down_starts_afresh(proxy, engine, wait):
    stored(proxy.chat)
    engine.stop()
    wait()
    assert proxy.chat("new").status_code == 502
    engine.start()
    wait()
    assert [content_of(proxy.chat()) for _ in range(2)] == ["reply 2", "reply 2"]


def test_so_does_a_vllm_that_restarted_while_warmfront_did_not_run(start_proxy, engine, redis_server):
    def ask(started):
        engine.pages["/metrics"] = b"process_start_time_seconds %d\n" % started
        content = content_of(start_proxy(redis=redis_server.url, timeouts={"redis": 10}).chat())
        eventually(lambda: len(redis_server.keys("completion")) == len(engine.calls))
        return content

    pose_as_vllm(engine)
    assert [ask(1), ask(1), ask(2)] == ["reply 1", "reply 1", "reply 2"]


def test_while_the_engine_is_down_a_confirmation_holds_for_a_minute(proxy, engine, wait):
    stored(proxy.chat)
    engine.stop()
    wait(58)
    assert content_of(proxy.chat()) == "reply 1"
    assert proxy.metric("degraded_total", mode="revalidation") >= 1
    wait(3)
    response = proxy.chat()
    assert (response.status_code, response.headers["cache-status"]) == (502, "warmfront; fwd=stale; detail=unconfirmed")


def test_a_key_that_may_not_list_the_models_is_served_without_the_cache(proxy, engine):
    engine.statuses["/v1/models"] = 403
    assert [content_of(proxy.chat()) for _ in range(2)] == ["reply 1", "reply 2"]
    assert proxy.metric("degraded_total", mode="revision_unknown") == 2


def test_a_pool_keeps_its_answers_when_one_engine_leaves(start_proxy, start_engine, wait):
    engines = [start_engine(), start_engine()]
    proxy = start_proxy(upstream=[engine.url for engine in engines])
    stored(proxy.chat)
    engines[0].stop()
    wait()
    eventually(lambda: proxy.chat() and proxy.metric("upstream_up") == 1)
    wait(100)
    assert proxy.chat().headers["x-cache"] == "HIT"


def test_a_busy_key_costs_one_call_a_second(proxy, engine, wait):
    began = monotonic()
    for _ in range(4):
        assert set(statuses(lambda: proxy.chat(headers=OLD), 20)[1:]) == {"HIT"}
        wait()
    asked = [call.path for call in engine.pages_asked if "authorization" in call.headers]
    health_checks = 1 + (monotonic() - began) // 4  # each of them may add one
    assert set(asked) == {"/v1/models"}
    assert 4 <= len(asked) <= 4 + health_checks
    assert len(engine.calls) == 1
