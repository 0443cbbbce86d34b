"""Decides what to send: by default, as much as the engine gets through in about two minutes."""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import msgspec

from proxy.commands.bench.discovery import candidates, first_that_chats, listed
from proxy.commands.bench.errors import CommandError, printable
from proxy.commands.bench.exchange import ApiRequest, EngineClient
from proxy.commands.bench.logged import logged_queries
from proxy.commands.bench.prefill_speed import MeasuredSpeed, measure_prefill_speed
from proxy.commands.bench.workloads import RECIPES, USUAL, WorkloadSpec, in_ollama_api
from proxy.dialects.shapes import as_text

PREFILL_SECONDS = 70
FEWEST_REQUESTS, MOST_REQUESTS = 12, 100
FEWEST_TOKENS, MOST_TOKENS = 300, 2000
LEARNING_REQUESTS = 4  # requests that miss the engine's cache while Warmfront learns
WARM_TOKENS = 30  # tokens that an engine still prefills when the prefix is cached
HALF_SPEED_TOKENS = 1500  # attention makes a small model about half as fast on a prompt that is this much longer
SPARE_TOKENS = 500  # context that is kept free for the turns of a conversation


class BenchOptions(NamedTuple):
    model: str | None
    workloads: Sequence[str]
    log: Path | None
    requests: int | None
    prompt_tokens: int | None
    ollama_api: bool = False


class Workload(NamedTuple):
    name: str
    summary: str
    queries: list[ApiRequest]
    live: bool = False


def read_options(options: BenchOptions) -> list[ApiRequest]:
    """Validates the options that need no engine. Returns the requests of the log, if there is one."""
    if unknown := [name for name in options.workloads if name not in RECIPES]:
        raise CommandError(f"There is no workload {printable(unknown[0])}.", f"Choose from {listed(RECIPES)}.")
    if options.log and (options.workloads or options.prompt_tokens or options.ollama_api):
        fix = "Leave out --workload, --prompt-tokens and --ollama-api."
        raise CommandError("--log takes the place of the built-in workloads.", fix)
    return logged_queries(options.log, options.requests or MOST_REQUESTS) if options.log else []


async def choose_model(caller: EngineClient, wished: str | None, logged: Sequence[ApiRequest]) -> str:
    info = caller.engine.info
    if wished and info.models and not info.model(wished):
        raise CommandError(f"The engine has no model {printable(wished)}.", f"It lists {listed(info.models)}.")
    named = Counter(as_text(query.request.get("model")) for query in logged)
    preferred = [name for name, _ in named.most_common() if name in info.models or name.lower() in info.aliases]
    names = [wished] if wished else candidates(info, [*preferred, *caller.engine.options.models])
    return await first_that_chats(caller, names)


async def from_log(caller: EngineClient, model: str, options: BenchOptions, logged: list[ApiRequest]) -> Workload:
    if not options.requests and len(logged) > FEWEST_REQUESTS:
        speed = await measure_prefill_speed(caller, model)
        affordable = PREFILL_SECONDS * speed.tokens_per_second * speed.characters_per_token
        spent = accumulate(len(msgspec.json.encode(query.request)) for query in logged)
        logged = logged[: max(sum(characters <= affordable for characters in spent), FEWEST_REQUESTS)]
    return Workload("log", "your own requests, from the first on", logged)


async def built_in(caller: EngineClient, model: str, options: BenchOptions) -> list[Workload]:
    recipes = {name: RECIPES[name] for name in options.workloads or USUAL}
    if options.ollama_api and caller.engine.info.profile.kind != "ollama":
        raise CommandError("The engine is not Ollama.", "Leave out --ollama-api.")
    facts = caller.engine.info.model(model)
    context = facts.context_length if facts else None
    if context and options.prompt_tokens and options.prompt_tokens > context - SPARE_TOKENS:
        cause = f"The model's context has {context:,} tokens, and {SPARE_TOKENS} are needed beside the system prompt."
        raise CommandError(cause, "Lower --prompt-tokens, or start the engine with a longer context.")
    speed = await measure_prefill_speed(caller, model)
    count, tokens = fit(list(recipes.values()), speed, options, context)
    characters = round(tokens * speed.characters_per_token)
    workloads = []
    for name, spec in recipes.items():
        queries = spec.queries(_count(spec, count, options), characters)
        queries = map(in_ollama_api, queries) if options.ollama_api else queries
        workloads.append(Workload(name, spec.summary, list(queries), spec.live))
    return workloads


def _count(spec: WorkloadSpec, fitted: int, options: BenchOptions) -> int:
    """Pauses take as long on any engine."""
    return FEWEST_REQUESTS if spec.live and not options.requests else fitted


def fit(
    recipes: Sequence[WorkloadSpec], speed: MeasuredSpeed, options: BenchOptions, context: int | None
) -> tuple[int, int]:
    """Returns how many requests to send, and the tokens of their static text, to fill the time budget.

    A faster engine first gets longer prompts, then more requests.
    """

    def fits(count: int, tokens: int) -> bool:
        cold = sum(count + LEARNING_REQUESTS if spec.cold else 2 for spec in recipes)
        read = cold * tokens + 2 * count * len(recipes) * WARM_TOKENS
        return read * (1 + (tokens - FEWEST_TOKENS) / HALF_SPEED_TOKENS) <= PREFILL_SECONDS * speed.tokens_per_second

    most = min(MOST_TOKENS, max(context - SPARE_TOKENS, context // 4)) if context else MOST_TOKENS
    lengths = range(most, FEWEST_TOKENS, -50)
    least = options.requests or FEWEST_REQUESTS
    tokens = options.prompt_tokens or next((n for n in lengths if fits(least, n)), min(FEWEST_TOKENS, most))
    counts = range(MOST_REQUESTS, FEWEST_REQUESTS, -1)
    return options.requests or next((n for n in counts if fits(n, tokens)), FEWEST_REQUESTS), tokens
