"""All that a release offered still works. Additions pass; a pinned file never changes."""

import json
from base64 import b64decode

import msgspec
import pytest

from proxy.cache.completions import Completion
from proxy.cache.embeddings.vectors import Embedding
from proxy.cache.marks import Mark
from proxy.cache.purges import PurgeLog
from proxy.dialects import registry as dialects
from proxy.engines.routing import Route
from proxy.prompt.parts import Scope
from proxy.rewrite.records import LayoutEntryV1, LayoutIndex
from proxy.rewrite.sharing import Sharing
from proxy.store.memory import MemoryStore
from proxy.store.records import RecordDecoder
from proxy.telemetry.metrics import Metrics
from proxy.tenants.ownership import Owner
from proxy.tokens.encoder import Segment
from testkit.proxy import CHAT
from tests.released.surface import (
    CACHED_REQUESTS,
    CHATS,
    CHECKOUT,
    KEY,
    OTHER_KEY,
    POOL,
    TENANCIES,
    answer_any_route,
    member_chat,
    plain_chat,
    proxy_with_fixed_upstream,
    surface,
)
from tests.tokens import models

PINNED = {path.stem: json.loads(path.read_text()) for path in (CHECKOUT / "tests/fixtures/released").glob("*.json")}
WITH_CONVERSATIONS = sorted(name for name, pinned in PINNED.items() if "hosts" in pinned)
RECORDS = {
    "completion-v1.msgpack": Completion,
    "embedding-v1-base64.bin": Embedding,
    "embedding-v1-digits.bin": Embedding,
    "embedding-v1-float32.bin": Embedding,
    "layout-entry-v1.bin": LayoutEntryV1,
    "layout-index-v1.bin": LayoutIndex,
    "layout-tools-v1.bin": LayoutEntryV1,
    "purges-v1.msgpack": PurgeLog,
    "response-v1.msgpack": Owner,
    "route-v1.msgpack": Route,
    "tenant-v1.msgpack": Mark,
    "tokens-v1.bin": Segment,
}
# The fields that are no longer read.
LEARNED_ANEW = {"layout-tools-v1.bin": {"tools"}}
# Each route with a request body for it.
ROUTES = [
    *(("POST", path, body) for path, body, _ in CACHED_REQUESTS),
    ("GET", "/v1/models", None),
    ("POST", "/tokenize", {"model": "m", "prompt": "Hi"}),
    ("POST", "/v1/rerank", {"model": "m"}),
    *((method, path, None) for method in ("GET", "HEAD") for path in ("/healthz", "/readyz")),
    *(("GET", path, None) for path in ("/metrics", "/admin/", "/admin/stats", "/admin/layouts")),
    ("POST", "/admin/purge", {"everything": True}),
]


def test_no_released_name_is_gone():
    offered = surface()
    gone = {
        kind: {name for own in PINNED.values() for name in own.get(kind, ())} - set(offered[kind]) for kind in offered
    }
    assert not any(gone.values()), gone


def test_every_released_route_answers(start_proxy, engine, tmp_path):
    cached_paths = {path for path, _, _ in CACHED_REQUESTS}
    engine.script = lambda call: answer_any_route(call) if call.path in cached_paths else call.respond({})
    proxy = start_proxy(admin_token="red-1", tokenizer=str(models.save(tmp_path, models.byte_level())))
    for method, path, body in ROUTES:
        assert proxy.http.request(method, path, json=body, headers=KEY).status_code == 200, (method, path)


def test_released_headers_are_read_and_sent(proxy):
    headers = {"x-warmfront-cache": "always", "x-request-id": "mine"}
    _, hit = (proxy.chat(temperature=1, headers=headers).headers for _ in range(2))
    assert (hit["x-cache"], hit["x-request-id"], hit["x-warmfront-rewrite"]) == ("HIT", "mine", "none")
    assert {"age", "cache-status", "server-timing"} <= set(hit)
    assert proxy.chat(headers={"cache-control": "no-store"}).headers["x-cache"] == "BYPASS"


@pytest.mark.parametrize(("name", "format"), RECORDS.items())
def test_every_released_record_opens(name, format):
    data = (CHECKOUT / "tests/fixtures/records" / name).read_bytes()
    assert RecordDecoder(format, Metrics()).open(data) is not None
    assert set(msgspec.msgpack.decode(data)) <= {"v", *format.__struct_encode_fields__, *LEARNED_ANEW.get(name, ())}


def records_of(release):
    return {key: b64decode(value) for key, value in PINNED[release]["redis"].items()}


@pytest.fixture(params=sorted(PINNED))
def release(request):
    return request.param


@pytest.fixture
def released_redis(redis_server, release):
    redis_server.client.mset(records_of(release))
    return redis_server


@pytest.mark.parametrize("tenancy", TENANCIES)
def test_answers_that_the_release_stored_are_hits(engine, released_redis, tenancy):
    with proxy_with_fixed_upstream(engine, released_redis, **TENANCIES[tenancy]) as proxy:
        for path, body, headers in CACHED_REQUESTS:
            assert proxy.http.post(path, json=body, headers=KEY | headers).headers["x-cache"] == "HIT", (path, body)
    assert not engine.calls


def test_a_response_that_the_release_stored_keeps_its_owner(engine, released_redis):
    with proxy_with_fixed_upstream(engine, released_redis, **TENANCIES["by name"]) as proxy:
        responses = [proxy.http.get(f"/v1/responses/{id}", headers=KEY) for id in ("resp_afbbf45f751d2d39", "resp_0")]
    assert [response.status_code for response in responses] == [200, 404]


@pytest.mark.parametrize("release", WITH_CONVERSATIONS)
def test_the_routes_and_the_layout_that_the_release_stored_are_followed(engine, released_redis, release):
    with proxy_with_fixed_upstream(engine, released_redis, POOL, ahead="off") as proxy:
        for member in reversed(range(CHATS)):
            proxy.http.post(CHAT, json=plain_chat(member, 3), headers=OTHER_KEY)
        assert [call.headers["host"] for call in reversed(engine.calls)] == PINNED[release]["hosts"]

        first = proxy.http.post(CHAT, json=member_chat(CHATS), headers=KEY)
        assert first.headers["x-warmfront-rewrite"] == "system-end"
        assert proxy.metric("degraded_total") == 0


async def test_a_conversation_that_the_release_stored_is_continued():
    store, records = MemoryStore(1 << 20), records_of("6f46b31")
    for key, value in records.items():
        store.put(key, value, 60)
    [tenant] = {key.split(":")[3] for key in records if ":layout:" in key}
    prompt = dialects.CHAT.prompt(member_chat(CHATS - 1, 2))

    last = await Sharing(store, Metrics()).last_request(Scope(tenant, "m"), prompt)

    assert (last.history, last.systems[-1]) == (prompt.chain[0], prompt.system_digest)
    assert [prompt.system_text[move.start :][:8] for move in last.forwarded.ordering.system.moves] == ["<member>"]
