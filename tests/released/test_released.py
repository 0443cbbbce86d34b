"""All that a release offered still works. Additions pass; a pinned file never changes."""

import json
from base64 import b64decode

import msgspec
import pytest

from proxy.cache.completions import Completion
from proxy.cache.embeddings.vectors import Embedding
from proxy.cache.marks import Mark
from proxy.cache.purges import PurgeLog
from proxy.engines.routing import Route
from proxy.rewrite.records import LayoutEntryV1, LayoutIndex
from proxy.store.records import RecordDecoder
from proxy.telemetry.metrics import Metrics
from proxy.tenants.ownership import Owner
from proxy.tokens.encoder import Segment
from tests.released.surface import (
    CACHED_REQUESTS,
    CHECKOUT,
    KEY,
    TENANCIES,
    answer_any_route,
    proxy_with_fixed_upstream,
    surface,
)
from tests.tokens import models

RELEASED = json.loads((CHECKOUT / "tests/fixtures/released/0.1.0.json").read_text())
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
    gone = {kind: set(names) - set(offered[kind]) for kind, names in RELEASED.items() if kind != "redis"}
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


@pytest.fixture
def released_redis(redis_server):
    redis_server.client.mset({key: b64decode(value) for key, value in RELEASED["redis"].items()})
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
