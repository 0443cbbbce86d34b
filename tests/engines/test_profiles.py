"""Recognising engines, from their recorded listings and the pages that they serve beside them."""

import json
from pathlib import Path

import pytest

from proxy.engines.info import Profile, Retention
from proxy.engines.profiles import probe_engine
from proxy.model.errors import Failure
from proxy.model.response import BufferedResponse

WIRE = Path(__file__).parents[1] / "fixtures/wire"
VLLM_METRICS = (
    b"# TYPE vllm:cache_config_info gauge\n"
    b'vllm:cache_config_info{block_size="128",enable_prefix_caching="True",engine="0",mamba_block_size="None",'
    b'num_gpu_blocks="728",num_gpu_blocks_override="None",prefix_match_unit="None"} 1.0\n'
)


def page(body, status=200, **headers):
    return BufferedResponse(status, headers, body if isinstance(body, bytes) else json.dumps(body).encode())


def listing(*cards):
    return page({"object": "list", "data": list(cards)})


def recorded(engine):
    head, body = (WIRE / engine / "models.response.txt").read_text().split("\n\n", 1)
    headers = dict(line.partition(": ")[::2] for line in head.lower().splitlines()[1:])
    return BufferedResponse(200, headers, body.encode())


class Engine:
    def __init__(self, pages):
        self.pages = pages
        self.asked = []

    async def __call__(self, path, body=None, headers=None):
        assert body is None, "a probe only reads"
        self.asked.append(path)
        return self.pages.get(path, page(b"404 page not found", 404))

    async def probe(self, previous=None, kind=None):
        self.asked.clear()
        return await probe_engine(self, kind, previous)


def vllm():
    return Engine({"/v1/models": recorded("vllm"), "/metrics": page(VLLM_METRICS)})


def llamacpp(path="/models/smol.gguf"):
    props = {"default_generation_settings": {"n_ctx": 2048}, "total_slots": 2, "model_path": path}
    return Engine({"/v1/models": recorded("llamacpp"), "/props": page(props)})


def ollama(version="0.24.0", digest="5c8a", context=None):
    smol = {"name": "smol:latest", "digest": digest}
    return Engine(
        {
            "/v1/models": recorded("ollama"),
            "/api/version": page({"version": version}),
            "/api/tags": page({"models": [smol, {"name": "hf.co/Org/Big:Q4", "digest": "77a2"}]}),
            "/api/ps": page({"models": [{**smol, "context_length": context}] if context else []}),
        }
    )


async def test_vllm():
    engine = vllm()
    found = await engine.probe()
    assert (found.profile.kind, found.profile.retention) == ("vllm", Retention(128, 128 * 728))
    assert (found.model("smol").context_length, found.model("other")) == (4096, None)
    assert await engine.probe(found) == found
    assert engine.asked == ["/v1/models", "/health", "/metrics"]


async def test_vllms_revision_follows_its_weights_and_not_its_clock():
    async def revision(**card):
        engine = Engine({"/v1/models": listing({"id": "m", "owned_by": "vllm", **card})})
        return (await engine.probe()).model("m").revision

    assert await revision(root="a", created=1) == await revision(root="a", created=2) != await revision(root="b")


async def test_sglang():
    card = {"id": "m", "owned_by": "sglang", "root": "org/m", "max_model_len": 8192}
    info = page({"page_size": 64, "max_total_num_tokens": 50_000})
    found = await (engine := Engine({"/v1/models": listing(card), "/get_server_info": info})).probe()
    assert (found.profile.ids_field, found.profile.retention) == (("input_ids",), Retention(64, 50_000))
    assert found.model("default").context_length == 8192
    assert "/health" not in [*engine.asked, found.profile.health_path]


def sglang(weights="org/first", version="1", adapter="/adapters/a"):
    cards = [
        {"id": "s3://m", "root": "s3://m", "max_model_len": 99},
        {"id": "sql", "root": adapter, "parent": "s3://m"},
    ]
    info = page({"model_path": weights, "weight_version": version})
    return Engine({"/v1/models": listing(*(card | {"owned_by": "sglang"} for card in cards)), "/model_info": info})


@pytest.mark.parametrize(
    ("change", "changed"),
    [
        ({}, [False] * 4),
        ({"weights": "b"}, [True] * 4),
        ({"version": "2"}, [True] * 4),
        ({"adapter": "/adapters/b"}, [False, False, True, True]),
    ],
)
async def test_sglangs_revision_follows_the_weights_and_the_adapter_under_one_name(change, changed):
    before = await sglang().probe()
    after = await sglang(**change).probe(before)
    names = ["s3://m", "default", "s3://m:sql", "default: sql"]
    assert [before.model(name).revision != after.model(name).revision for name in names] == changed
    assert {after.model(name).context_length for name in names} == {99}


async def test_vllms_rust_frontend():
    engine = vllm()
    engine.pages["/v1/models"] = listing({"id": "m", "owned_by": "vllm-frontend-rs"})
    profile = (await engine.probe()).profile
    assert (profile.kind, profile.retention.block_size, profile.ids_field) == ("vllm", 128, ())


async def test_the_revision_on_a_router_of_llamacpp_follows_the_file_and_not_the_port():
    async def revision(file, port):
        status = {"args": ["--model", file, "--port", port], "preset": f"[m]\nmodel = {file}\n"}
        engine = Engine({"/v1/models": listing({"id": "m", "owned_by": "llamacpp", "status": status})})
        return (await engine.probe()).model("m").revision

    assert await revision("a.gguf", "0") == await revision("a.gguf", "40001") != await revision("b.gguf", "0")


async def test_llamacpp_answers_to_any_name_with_the_context_of_one_slot():
    found = await llamacpp().probe()
    assert (found.profile.kind, found.profile.retention.slots) == ("llamacpp", 2)
    assert (found.model("gpt-4").name, found.model("gpt-4").context_length) == ("smol", 2048)
    assert found == await llamacpp().probe()
    assert found.model("smol").revision != (await llamacpp("/models/tuned.gguf").probe(found)).model("smol").revision


async def test_a_router_of_llamacpp_is_asked_nothing_that_loads_a_model():
    cards = [{"id": name, "owned_by": "llamacpp", "aliases": [name * 2], "status": {}} for name in "ab"]
    found = await (engine := Engine({"/v1/models": listing(*cards)})).probe()
    assert (found.model("aa").name, found.model("c"), engine.asked) == ("a", None, ["/v1/models"])


@pytest.mark.parametrize("path", ["/v1/models", "/props"])
async def test_an_engine_that_is_loading(path):
    engine = llamacpp()
    engine.pages[path] = page({"error": {"message": "Loading model"}}, 503)
    with pytest.raises(Failure, match="not ready"):
        await engine.probe()


async def test_ollamas_names():
    found = await ollama().probe()
    assert {found.model(name).revision for name in ("smol", "smol:latest", "SMOL", "library/smol")} == {"5c8a"}
    assert found.model("hf.co/org/big:q4").revision == "77a2"
    assert found.model("hf.co/Org/Big") is found.model("smol:1b") is None


async def test_ollamas_context_is_known_once_the_model_has_been_loaded():
    found = None
    for engine, context, loaded in [
        (ollama(), None, False),
        (ollama(context=4096), 4096, True),
        (ollama(), 4096, False),
        (ollama(digest="new"), None, False),
    ]:
        found = await engine.probe(found)
        assert (found.model("smol").context_length, found.model("smol").loaded) == (context, loaded)
    assert engine.asked == ["/api/tags", "/api/ps"]


@pytest.mark.parametrize(
    ("version", "reports"),
    [("0.24.0", False), ("0.33.0-rc4", False), ("0.33.2", False), ("0.33.3", True), ("0.34", True)],
)
async def test_older_ollama_reports_a_hard_coded_zero(version, reports):
    assert (await ollama(version).probe()).profile.reports_cached_tokens is reports


async def test_ollama_without_models():
    engine = ollama()
    engine.pages |= {"/v1/models": page({"object": "list", "data": None}), "/api/tags": page({"models": []})}
    assert (await engine.probe()).profile.kind == "ollama"


async def test_a_kind_from_the_settings_holds_behind_a_gateway():
    found = await Engine({"/v1/models": recorded("ollama")}).probe(kind="ollama")
    assert (found.profile.kind, found.model("smol").name) == ("ollama", "smol:latest")
    assert (await vllm().probe(kind="generic")).profile == Profile()


@pytest.mark.parametrize(
    ("refusal", "pages", "kind"),
    [
        (page({"error": "Unauthorized"}, 401), {"/metrics": page(VLLM_METRICS)}, "vllm"),
        (page({"error": "Unauthorized"}, 401), {"/version": page({"version": "0.32.0"})}, "vllm"),
        (page({"error": "Unauthorized"}, 401), {"/metrics": page(b"# HELP\nsglang:num_queue_reqs 0\n")}, "sglang"),
        (page({"error": {"code": 401}}, 401, server="llama.cpp"), {}, "llamacpp"),
        (page({"error": "Unauthorized"}, 401), {}, "generic"),
    ],
)
async def test_an_engine_whose_key_warmfront_lacks(refusal, pages, kind):
    found = await (engine := Engine({"/v1/models": refusal, **pages})).probe()
    assert (found.profile.kind, found.locked) == (kind, True)
    assert await engine.probe(found) == found
    assert engine.asked == ["/v1/models", *["/health", "/metrics"] * (kind == "vllm")]


@pytest.mark.parametrize(
    "answer",
    [
        listing({"id": "gpt", "owned_by": "openai"}),
        listing({"id": "a", "owned_by": "vllm"}, {"id": "b", "owned_by": "openai"}),
        listing(1, {"id": 2}, {"id": "m", "owned_by": [], "max_model_len": "long", "meta": 3}),
        page({"error": {"message": "bad key"}}, 401),
        page(b"<html>"),
        page(b"", 404),
        page(b"", 501),
    ],
)
async def test_an_unknown_server_gets_one_request_and_the_cautious_profile(answer):
    engine = Engine({"/v1/models": answer})
    assert (await engine.probe()).profile == Profile()
    assert engine.asked == ["/v1/models"]


async def test_another_engine_on_the_same_port():
    before = await ollama().probe()
    after = await vllm().probe(before)
    assert after == await vllm().probe()
    assert after.since > before.since == (await ollama().probe(before)).since
