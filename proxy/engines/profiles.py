"""Recognises an engine and reads what it says of itself, with requests that neither generate nor load a model."""

import re
import time
from collections.abc import Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import Any

from proxy.config.upstream import EngineKind
from proxy.dialects.shapes import as_count, as_list, as_object, as_text, decode_object
from proxy.engines.exchange import UNAVAILABLE
from proxy.engines.fronts import front_of, llama_swap_info, lm_studio_info, router_info
from proxy.engines.info import Ask, EngineInfo, ModelFacts, Profile, RenderingRules, Retention
from proxy.engines.ollama_runners import runner_keys
from proxy.model.errors import EndReason, Failure
from proxy.model.response import BufferedResponse
from proxy.prompt.parts import Json
from proxy.store.base import digest

VLLM = Profile(
    kind="vllm",
    health_path="/health",
    takes_include_usage=True,
    ids_field=("kv_transfer_params", "prompt_token_ids"),
    hides_aborts=("responses",),
    hides_aborts_with_tools=("chat", "messages"),
    rendering_rules=RenderingRules(rebuilds_tokenizer=True, dropped_line="x-anthropic-billing-header"),
)
SGLANG = Profile(
    kind="sglang",  # its /health generates a token, and older releases have no /ready
    takes_include_usage=True,
    ids_field=("input_ids",),
    hides_aborts=("messages",),
    ready_path="/ready",
    adapter_after_colon=True,
    rendering_rules=RenderingRules(
        part_separator=" ",
        skips_empty_parts=False,
        developer_role="kept",
        keeps_key_order=True,
        ignored_fields=("add_generation_prompt", "add_special_tokens"),
        narrows_tools=True,
        rebuilds_tokenizer=True,
    ),
)
LLAMACPP = Profile(
    kind="llamacpp",
    health_path="/health",
    takes_include_usage=True,
    counts_unasked=True,
    hides_limits=("responses",),
    rendering_rules=RenderingRules(
        skips_empty_parts=False,
        developer_role="renamed",
        absent_description="",
        keeps_strict=False,
        continues_assistant=True,
        adds_start_token=True,
    ),
    retention=Retention(block_size=1, slots=1, parks_prompts=True),
    checkpoints=(4, 516),  # the second lies one `--ubatch-size` before the first
    repeats_cold_prefixes=True,
)
OLLAMA = Profile(
    kind="ollama",
    health_path="/api/version",
    takes_include_usage=True,
    reports_cached_tokens=False,
    cuts_long_prompts=True,
    least_limit=1,
    hides_limits=("responses",),
    hides_limits_with_calls=("chat",),
    rendering_rules=replace(LLAMACPP.rendering_rules, part_separator="\n\n"),
    retention=Retention(block_size=1, slots=1),  # the default of OLLAMA_NUM_PARALLEL, which no route tells
)
PROFILES: Mapping[EngineKind, Profile] = MappingProxyType(
    {profile.kind: profile for profile in (VLLM, SGLANG, LLAMACPP, OLLAMA, Profile())}
)

OLLAMA_RUNS_LLAMA_SERVER_FROM = (0, 30)
OLLAMA_COUNTS_CACHED_FROM = (0, 33, 3)
VLLM_RUST_FRONTEND = "vllm-frontend-rs"
LLAMA_CPP_PYTHON_OWNER = "me"
LLAMA_CPP_PYTHON_PATH = "/v1/engines/copilot-codex/completions"  # its 405 to a GET disturbs no stream
TRANSIENT_ERRORS = (429, 500)
LOCKED = (401, 403)
START_TIME = re.compile(rb"^process_start_time_seconds ([\d.e+]+)", re.MULTILINE)


async def probe_engine(ask: Ask, kind: EngineKind | None, previous: EngineInfo | None) -> EngineInfo:
    """Detects the engine's kind and reads its models. Raises `Failure` if it does not answer or is still loading.

    Facts that cannot change while an engine runs are taken from `previous`, so pass None after an outage.
    """
    taken = time.monotonic()
    found = None
    if (kind or (previous and previous.profile.kind)) == "ollama":
        found = await _ollama(ask, previous)
    found = found or await _from_listing(ask, kind, previous)
    unbroken = previous is not None and previous.profile.kind == found.profile.kind
    return replace(found, taken=taken, since=previous.since if previous and unbroken else taken)


async def _get(ask: Ask, path: str) -> BufferedResponse:
    response = await ask(path)
    if response.status in UNAVAILABLE:
        raise Failure(503, EndReason.ENGINE_UNREACHABLE, f"The engine is not ready: {path} answered {response.status}.")
    return response


def object_of(response: BufferedResponse) -> Json:
    return (decode_object(response.body) if response.status == 200 else None) or {}


def named(entries: Any, field: str) -> dict[str, Json]:
    return {entry[field]: entry for entry in as_list(entries) if as_text(as_object(entry).get(field))}


async def _from_listing(ask: Ask, kind: EngineKind | None, previous: EngineInfo | None) -> EngineInfo:
    if previous and previous.listing_interrupts and (await _get(ask, LLAMA_CPP_PYTHON_PATH)).status == 405:
        return previous
    listing = await _get(ask, "/v1/models")
    if previous and listing.status in TRANSIENT_ERRORS:
        return previous
    cards = named(object_of(listing).get("data"), "id")
    if found := await _front(ask, kind, cards, previous):
        return found
    kind = kind or declared_kind(listing, cards) or await _probed_kind(ask, listing, cards, previous)
    if previous and previous.profile.kind != kind:
        previous = None
    if kind == "ollama" and (found := await _ollama(ask, previous)):
        return found

    if kind == "vllm":  # it goes on listing its models after its engine core has died
        await _get(ask, VLLM.health_path)
    models = models_of(kind, cards, await sglang_weights(ask) if kind == "sglang" and cards else "")
    interrupts = any(card.get("owned_by") == LLAMA_CPP_PYTHON_OWNER for card in cards.values())
    found = EngineInfo(PROFILES[kind], models, locked=listing.status in LOCKED, listing_interrupts=interrupts)
    if kind == "llamacpp":
        return await _llamacpp(ask, found, cards, previous)
    if kind == "ollama":  # behind a gateway that passes only /v1
        return replace(found, aliases=aliases_of(kind, cards))
    if kind == "vllm":
        return await _vllm(ask, found, cards, previous)
    if previous and previous.models == models:
        return replace(found, profile=previous.profile, any_name=previous.any_name)
    if kind == "sglang":
        return replace(found, profile=await _sglang_profile(ask), any_name=next(iter(models.values()), None))
    return found


async def _front(
    ask: Ask, kind: EngineKind | None, cards: Mapping[str, Json], previous: EngineInfo | None
) -> EngineInfo | None:
    front = front_of(cards)
    if front == "llama-swap" and kind in (None, "llamacpp"):
        return await llama_swap_info(ask, LLAMACPP, cards, previous)
    return await lm_studio_info(ask, cards) if front == "lmstudio" and kind in (None, "generic") else None


def declared_kind(listing: BufferedResponse, cards: Mapping[str, Json]) -> EngineKind | None:
    if listing.headers.get("server") == "llama.cpp":
        return "llamacpp"
    # A gateway that lists several engines' models is none of them.
    owners = {as_text(card.get("owned_by")) for card in cards.values()}
    if owners == {VLLM_RUST_FRONTEND}:
        return "vllm"
    return next((kind for kind in PROFILES if owners == {kind} and kind != "ollama"), None)


async def _probed_kind(
    ask: Ask, listing: BufferedResponse, cards: Mapping[str, Json], previous: EngineInfo | None
) -> EngineKind:
    """Detects the kind with further requests, but only if the listing is new and resembles a known engine's."""
    locked = listing.status in LOCKED
    same_listing = previous and (previous.locked, previous.models.keys()) == (locked, cards.keys())
    if previous and same_listing and (locked or previous.profile.kind == "generic"):
        return previous.profile.kind
    if locked and decode_object(listing.body) == {"error": "Unauthorized"}:
        # vLLM and SGLang refuse in these words, and both leave /metrics open.
        metrics = (await ask("/metrics")).body
        if b"\nsglang:" in metrics:
            return "sglang"
        if b"\nvllm:" in metrics or "version" in object_of(await ask("/version")):
            return "vllm"
    tagged = object_of(listing).get("object") == "list" and all(":" in name for name in cards)
    return "ollama" if tagged and "version" in object_of(await ask("/api/version")) else "generic"


def models_of(kind: EngineKind, cards: Mapping[str, Json], weights: str) -> dict[str, ModelFacts]:
    """Reads each model's facts. An adapter's revision covers its base model's, and all cover `weights`."""
    models = {name: _facts(kind, name, card) for name, card in cards.items()}
    for name, own in list(models.items()):
        base = models.get(as_text(cards[name].get("parent")), ModelFacts())
        if beneath := weights + base.revision:
            models[name] = ModelFacts(digest(own.revision + beneath), own.context_length or base.context_length, name)
    return models


def _facts(kind: EngineKind, name: str, card: Json) -> ModelFacts:
    # `created` is the time of the request everywhere but on Ollama, and `root` is where the weights came from.
    source = card.get({"vllm": "root", "sglang": "root", "llamacpp": "path", "ollama": "created"}.get(kind, ""))
    if kind == "llamacpp":  # a router's `args` name the file too, but also a port that changes with each load
        source = source or as_object(card.get("status")).get("preset")
    context_length = as_count(card.get("max_model_len")) or as_count(as_object(card.get("meta")).get("n_ctx"))
    return ModelFacts(digest(str(source)) if source else "", context_length or None, name)


async def _vllm(ask: Ask, listed: EngineInfo, cards: Mapping[str, Json], previous: EngineInfo | None) -> EngineInfo:
    metrics = await ask("/metrics")
    if previous and previous.shows_metrics and metrics.status != 200:
        return replace(previous, models=listed.models)
    profile = replace(VLLM, retention=_vllm_retention(metrics.body))
    if any(card.get("owned_by") == VLLM_RUST_FRONTEND for card in cards.values()):
        profile = replace(profile, ids_field=())  # only the Python frontend is known to take ids
    started = match[1].decode() if (match := START_TIME.search(metrics.body)) else ""
    return replace(listed, profile=profile, shows_metrics=metrics.status == 200, started=started)


def _vllm_retention(metrics: bytes) -> Retention:
    line = re.search(rb"^vllm:cache_config_info\{(.*)\}", metrics, re.MULTILINE)
    labels = dict(re.findall(rb'(\w+)="([^"]*)"', line[1])) if line else {}
    numbers = {name: int(value) for name, value in labels.items() if re.fullmatch(rb"[1-9]\d{0,11}", value)}
    block_size, blocks = numbers.get(b"block_size"), numbers.get(b"num_gpu_blocks")
    if labels.get(b"enable_prefix_caching") == b"False":
        return Retention(capacity=0)
    capacity = numbers.get(b"kv_cache_size_tokens", block_size * blocks if block_size and blocks else None)
    # Only a model with recurrent layers has this size. In the mode `all`, each of its blocks has a state.
    is_recurrent = b"mamba_block_size" in numbers and labels.get(b"mamba_cache_mode") != b"all"
    checkpoints = VLLM.checkpoints if is_recurrent else ()
    return Retention(numbers.get(b"prefix_match_unit", block_size), capacity, checkpoints=checkpoints)


async def sglang_weights(ask: Ask) -> str:
    """Names the weights, which SGLang can replace while it runs. Its `root` is only the served name."""
    info = object_of(await ask("/model_info")) or object_of(await ask("/get_model_info"))
    return repr([info["model_path"], info.get("weight_version")]) if "model_path" in info else ""


async def _sglang_profile(ask: Ask) -> Profile:
    info = object_of(await ask("/server_info")) or object_of(await ask("/get_server_info"))
    # Releases that lack this setting keep every response.
    return replace(
        SGLANG,
        retention=_sglang_retention(info),
        misreports_store=info.get("enable_response_store") is False,
        repeats_cold_prefixes=info.get("schedule_policy") == "fcfs",
    )


def _sglang_retention(info: Json) -> Retention:
    if info.get("disable_radix_cache") is True:
        return Retention(capacity=0)
    block_size, capacity = (as_count(info.get(name)) or None for name in ("page_size", "max_total_num_tokens"))
    checkpoints = SGLANG.checkpoints if info.get("uses_mamba_radix_cache") is True else ()
    return Retention(block_size, capacity, checkpoints=checkpoints)


async def _llamacpp(ask: Ask, listed: EngineInfo, cards: Mapping[str, Json], previous: EngineInfo | None) -> EngineInfo:
    if len(cards) != 1 or any("status" in card for card in cards.values()):
        return router_info(replace(listed, aliases=aliases_of("llamacpp", cards)), cards, previous)
    [(name, card)] = cards.items()
    props, meta = object_of(await _get(ask, "/props")), as_object(card.get("meta"))
    # Two fine-tunes of one model have the same figures, so the file's name is part of the revision.
    marks = [name, meta.get("n_params"), meta.get("size"), props.get("model_path"), props.get("chat_template")]
    slot_length = as_count(as_object(props.get("default_generation_settings")).get("n_ctx"))
    context_length = slot_length or listed.models[name].context_length
    is_awake, started = props.get("is_sleeping") is not True, as_text(props.get("media_marker"))
    facts = ModelFacts(digest(repr(marks)), context_length, name, loaded=is_awake, started=started)
    retention = replace(LLAMACPP.retention, slots=as_count(props.get("total_slots")) or 1)
    return EngineInfo(replace(LLAMACPP, retention=retention), {name: facts}, any_name=facts)


async def _ollama(ask: Ask, previous: EngineInfo | None) -> EngineInfo | None:
    """Reads the models from Ollama's own API. Returns None if those routes are missing."""
    tags = object_of(await _get(ask, "/api/tags"))
    if "models" not in tags:
        return None
    listed = named(tags["models"], "name")
    keys = await runner_keys(ask, listed, previous)
    running = named(object_of(await _get(ask, "/api/ps")).get("models"), "name")
    runners = {keys.get(revision := as_text(runner.get("digest")), revision): runner for runner in running.values()}
    models = {}
    for name, tag in listed.items():
        revision = as_text(tag.get("digest"))
        key = keys.get(revision, "")
        runner = running.get(name) or runners.get(key or revision, {})
        # Only a loaded model shows its context length, which depends on the machine and the server's settings.
        context_length = as_count(runner.get("context_length")) or None
        if not runner and previous and (before := previous.models.get(name)) and before.revision == revision:
            context_length = before.context_length
        models[name] = ModelFacts(revision, context_length, name, loaded=bool(runner), runner_key=key)
    profile = previous.profile if previous else await _ollama_profile(ask)
    return EngineInfo(profile, models, aliases_of("ollama", listed))


async def _ollama_profile(ask: Ask) -> Profile:
    version = as_text(object_of(await ask("/api/version")).get("version"))
    release = tuple(int(number) for number in re.findall(r"\d{1,9}", version)[:3])
    if release < OLLAMA_RUNS_LLAMA_SERVER_FROM:
        return OLLAMA
    counts = release >= OLLAMA_COUNTS_CACHED_FROM
    return replace(OLLAMA, reports_cached_tokens=counts, retention=LLAMACPP.retention, checkpoints=LLAMACPP.checkpoints)


def aliases_of(kind: EngineKind, cards: Mapping[str, Json]) -> dict[str, str]:
    """Maps the other names of each model to it. Ollama ignores case, and implies `:latest` and `library/`."""
    if kind == "llamacpp":
        return {as_text(alias).lower(): name for name in cards for alias in as_list(cards[name].get("aliases"))}
    aliases = {}
    for name in cards if kind == "ollama" else ():
        for spelling in (name.lower(), name.lower().removesuffix(":latest")):
            aliases[spelling] = name
            if "/" not in spelling:
                aliases[f"library/{spelling}"] = name
    return aliases
