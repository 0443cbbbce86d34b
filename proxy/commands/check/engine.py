"""Checks one engine: its kind, protocol, models, prefix cache, templates and tokenizers."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from proxy.commands.bench.discovery import candidates, first_that_chats, listed, reach
from proxy.commands.bench.errors import CommandError, KeyRefused, Refused, printable
from proxy.commands.bench.exchange import ApiRequest, EngineClient, calling
from proxy.commands.check.findings import Finding, Findings, fault, ok, warning
from proxy.commands.check.prefix_cache import check_prefix_cache
from proxy.commands.check.template import check_template
from proxy.commands.check.tokenizer import compare_tokenizer
from proxy.config.settings import Settings
from proxy.config.upstream import UpstreamOptions
from proxy.dialects.registry import OLLAMA_CHAT
from proxy.engines.engine import Engine
from proxy.engines.idle import IdleQueue, Work
from proxy.engines.info import EngineInfo
from proxy.engines.ollama_loads import OllamaLoads
from proxy.engines.own_calls import Priority, Unavailable
from proxy.engines.slot_files import can_save
from proxy.model.errors import Failure
from proxy.model.wire import overlay

if TYPE_CHECKING:
    from proxy.tokens.tokenizer import Tokenizer

NO_CHAT = (400, 404, 405, 501)  # statuses with which an embeddings-only engine rejects a chat
KINDS = {
    "vllm": "vLLM",
    "sglang": "SGLang",
    "llamacpp": "llama.cpp",
    "ollama": "Ollama",
    "generic": "An OpenAI-compatible server",
}
FRONTS = {"router": "llama.cpp as a router", "llama-swap": "llama-swap", "lmstudio": "LM Studio"}


async def check_engine(
    upstream: UpstreamOptions, settings: Settings, tokenizers: Mapping[str, "Tokenizer"]
) -> Findings:
    try:
        async with calling(upstream, settings) as caller:
            info = await reach(caller)
            if info.profile.kind == "ollama":
                caller.adapt = partial(_as_loaded, OllamaLoads(caller.engine))
            models = f" It serves {listed(info.models)}." if info.models else ""
            kind = FRONTS[info.front] if info.front else KINDS[info.profile.kind]
            yield ok(f"{kind}, over {caller.engine.transport.protocol}.{models}")
            for finding in _model_names(upstream, settings, info):
                yield finding
            async for finding in _check_answers(caller, settings, tokenizers):
                yield finding
    except KeyRefused as refusal:
        if upstream.key or settings.tenants:  # a tenant's key is for Warmfront, and never reaches an engine
            yield fault(refusal.cause, refusal.fix)
        else:
            fix = "Clients can send their own. To test the rest, set WARMFRONT_UPSTREAM_KEY for this command."
            yield warning(refusal.cause, fix)
    except CommandError as error:
        yield fault(error.cause, error.fix or "The engine's log should say why.")


async def _as_loaded(loads: OllamaLoads, query: ApiRequest, model: str) -> ApiRequest:
    """A chat for a loaded model goes to Ollama's own API. `/v1` would load it anew, with the default context."""
    request = {"messages": query.request["messages"], "options": {"temperature": 0}}
    with suppress(Unavailable, Failure):
        await loads.adopt(model)
        return ApiRequest(OLLAMA_CHAT, overlay(request, await loads.unchanged(model, request, None)))
    return query


async def _saved_slots(engine: Engine, model: str) -> Finding:
    with suppress(Unavailable):
        await engine.refresh()  # the chat may have loaded the model
        async with IdleQueue(engine, for_command=True).turn(Work("slots", model, Priority.AT_ONCE)) as turn:
            if await can_save(turn):
                return ok("It can save slots, so long conversations come back after a restart or a swap.")
    return ok("It saves no slots. With --slot-save-path FOLDER, long conversations outlive its restarts and swaps.")


def _model_names(upstream: UpstreamOptions, settings: Settings, info: EngineInfo) -> Iterator[Finding]:
    if missing := [name for name in upstream.models if not info.model(name)]:
        yield fault(f"It does not serve {listed(missing)}.", "Load that, or correct `models` of this upstream.")
    if len(settings.upstream) == 1 and (unused := [name for name in settings.models if not info.model(name)]):
        yield warning(f"The settings describe {listed(unused)}, which it does not serve.", "Correct the name there.")


async def _check_answers(caller: EngineClient, settings: Settings, tokenizers: Mapping[str, "Tokenizer"]) -> Findings:
    """Tests chat, the prefix cache and the template on one model, since asking another may load it.

    Models that have their own tokenizer in the settings are also compared with it.
    """
    info = caller.engine.info
    own = {name: model.tokenizer for name, model in settings.models.items() if model.tokenizer and info.model(name)}
    try:
        model = await first_that_chats(caller, candidates(info, [*caller.engine.options.models, *own]))
    except Refused as refusal:
        if refusal.status not in NO_CHAT:
            raise
        yield warning(refusal.cause, "If it only makes embeddings, that is right. Otherwise its log should say why.")
        return
    yield ok(f"{printable(model)} answers a chat.")
    async for finding in check_prefix_cache(caller, model):
        yield finding
    if info.profile.kind == "llamacpp" and settings.saved_slots:
        yield await _saved_slots(caller.engine, model)

    if settings.tokenizer and info.model(model) not in map(info.model, own):
        own[model] = settings.tokenizer
    for name, source in own.items():
        if source in tokenizers:
            yield await compare_tokenizer(caller, name, source, tokenizers[source])
    async for finding in check_template(caller.engine, model, tokenizers.get(own.get(model, "")), settings):
        yield finding
