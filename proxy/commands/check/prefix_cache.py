"""Tests an engine's prefix cache by asking two questions under one new system prompt, and from where it resumes."""

from proxy.commands.bench.exchange import EngineClient, TimedExchange, chat
from proxy.commands.bench.marks import marked, new_mark
from proxy.commands.bench.table import duration
from proxy.commands.bench.workloads import handbook, question
from proxy.commands.check.findings import Finding, Findings, fault, ok, warning
from proxy.config.upstream import EngineKind
from proxy.engines.info import Retention
from proxy.engines.resuming import ANY_DEPTH, as_measured, in_words
from proxy.traits.service import read_description

SHORT_TOKENS, LONG_TOKENS = 300, 2500
CHARACTERS_PER_TOKEN = 4
LONG_SECONDS = 2  # the prefill time that a second attempt, with a longer prompt, may take
SHARED_TOKENS = 150
LEAST_DEPTH = 700  # tokens; llama.cpp saves a checkpoint 516 before the end of a prompt


def _how_to_turn_on(kind: EngineKind) -> str:
    return {
        "vllm": "Start vLLM with --enable-prefix-caching.",
        "sglang": "Start SGLang without --disable-radix-cache.",
        "llamacpp": "Start llama-server without --no-cache-prompt, and with LLAMA_ARG_CACHE_PROMPT unset.",
        "ollama": "Ollama keeps one prompt a slot: test again while it is idle, or raise OLLAMA_NUM_PARALLEL.",
        "generic": "Turn on the server's prefix cache. If a load balancer is in between, name each engine behind it.",
    }[kind]


def _unreported(kind: EngineKind) -> Finding:
    text = "It does not report cached tokens, so Warmfront predicts them."
    fix = {
        "vllm": "Start vLLM with --enable-prompt-tokens-details.",
        "sglang": "Start SGLang with --enable-cache-report.",
    }.get(kind)
    return warning(text, fix) if fix else ok(text)


async def check_prefix_cache(caller: EngineClient, model: str) -> Findings:
    info = caller.engine.info
    profile, facts = info.profile, info.model(model)
    if profile.retention.capacity == 0:
        yield fault("Its prefix cache is off, so no rewrite can save anything.", _how_to_turn_on(profile.kind))
        return

    await read_description(caller.engine, model)
    retention = caller.engine.prefix_cache(model).retention
    if profile.kind == "llamacpp":
        retention = await _measured(caller, model, retention)
    resuming = in_words(retention, profile)
    if retention.checkpoints:  # two questions under a short system prompt would show no reuse
        yield ok(f"{resuming.text} {resuming.advice or ''}".strip())
        return

    def reported(exchange: TimedExchange) -> int | None:
        return exchange.usage.cached if profile.reports_cached_tokens and exchange.usage.prompt else None

    def is_warm(first: TimedExchange, second: TimedExchange) -> bool:
        cached = reported(second)
        return second.seconds < first.seconds / 2 if cached is None else cached > (second.usage.prompt or 0) / 3

    most = facts.context_length // 2 if facts and facts.context_length else LONG_TOKENS
    tokens = min(max(SHORT_TOKENS, 2 * (profile.retention.block_size or 1)), most)
    first, second = await _ask_twice(caller, model, tokens)
    if not is_warm(first, second):  # another client may have come between, or the prompt was too short to show it
        affordable = min(round(tokens * LONG_SECONDS / first.seconds), LONG_TOKENS, most)
        first, second = await _ask_twice(caller, model, max(tokens, affordable))

    cached, warm = reported(second), is_warm(first, second)
    if warm and resuming.resumes:
        yield ok(resuming.text)
    times = f"the first token took {duration(first.seconds)}, then {duration(second.seconds)}"
    if cached is None:
        if warm:
            yield ok(f"Its prefix cache works: under one system prompt, {times}.")
        else:
            yield warning(
                f"Its prefix cache seems off: under one system prompt, {times}.", _how_to_turn_on(profile.kind)
            )
        yield _unreported(profile.kind)
        return
    counts = f"{cached:,} of {second.usage.prompt:,} tokens"
    if warm:
        yield ok(f"Its prefix cache works and is reported: it reused {counts}, and {times}.")
    else:
        yield fault(
            f"Its prefix cache is off: it reused {counts} of a prompt just read.", _how_to_turn_on(profile.kind)
        )


async def _measured(caller: EngineClient, model: str, retention: Retention) -> Retention:
    """Leave a prompt far before its end, and then further, for as long as the engine reads fast enough."""
    info = caller.engine.info
    context = (facts := info.model(model)) and facts.context_length
    most, depth = min(ANY_DEPTH, (context or ANY_DEPTH) // 2), LEAST_DEPTH
    while depth <= most:
        rules, mark = handbook((SHARED_TOKENS + depth) * CHARACTERS_PER_TOKEN), new_mark()
        whole, start = (
            marked(chat(text, question(0)), mark) for text in (rules, rules[: SHARED_TOKENS * CHARACTERS_PER_TOKEN])
        )
        first, second = await caller.send(whole, model), await caller.send(start, model)
        if not (first.usage.prompt and second.usage.prompt) or second.usage.cached is None:
            break
        resumed, seen = second.usage.cached > second.usage.prompt / 2, first.usage.prompt - second.usage.prompt
        if not resumed and not (await caller.send(start, model)).usage.cached:
            break  # it does not even reuse an equal prompt
        retention = as_measured(retention, info.profile, seen, resumed=resumed)
        deeper = min(round(depth * LONG_SECONDS / first.seconds), most)
        if not resumed or deeper < 1.5 * depth:
            break
        depth = deeper
    return retention


async def _ask_twice(caller: EngineClient, model: str, tokens: int) -> tuple[TimedExchange, TimedExchange]:
    rules, mark = handbook(tokens * CHARACTERS_PER_TOKEN), new_mark()
    first, second = [await caller.send(marked(chat(rules, question(number)), mark), model) for number in range(2)]
    return first, second
