"""Times the next turn of a long conversation against the same prompt from scratch, template rendering included."""

import argparse
import asyncio
import json
import random
import statistics
import time
from functools import partial

from proxy.config.tokens import TokenOptions
from proxy.dialects.registry import CHAT
from proxy.engines.info import EngineInfo
from proxy.engines.prefix_cache import PrefixCache
from proxy.engines.profiles import VLLM
from proxy.prompt.parts import Scope
from proxy.store.memory import MemoryStore
from proxy.telemetry.metrics import Metrics
from proxy.tokens.encoder import Encoder
from proxy.tokens.engine_call import UNKNOWN_MODEL, EngineCall, TargetModel
from proxy.tokens.rendering import render_chat
from proxy.tokens.service import TokenService
from proxy.tokens.tokenizer import Tokenizer, load
from testkit.chats import Json, said
from testkit.prose import paragraph, system_prompt

SCOPE = Scope("tenant", "model")
TURNS = 15


def as_received(messages: list[Json]) -> Json:
    """New objects, as a parsed body has: no string is the one that was seen before."""
    return json.loads(json.dumps({"messages": messages}))


def engine_call(request: Json) -> EngineCall:
    model = TargetModel("engine", EngineInfo(VLLM), UNKNOWN_MODEL, None, {}, None, "model", PrefixCache(VLLM.retention))
    return EngineCall(SCOPE, CHAT, request, CHAT.prompt(request), model)


async def next_turn(tokenizer: Tokenizer, tokens: int, message_characters: int) -> None:
    rng = random.Random(0)
    messages, length = [said("system", system_prompt(rng, 8000))], 0

    def exchange() -> list[Json]:
        return [said(role, paragraph(rng, message_characters)) for role in ("assistant", "user")]

    # The timed turns lie on either side of the size asked for.
    while length + TURNS * message_characters // 4 < tokens:
        messages += (added := exchange())
        length += sum(len(tokenizer.encode(message["content"])) // 4 for message in added)

    def encoder() -> Encoder:
        return Encoder(32 << 20, MemoryStore(1), Metrics())

    async def timed(encoder: Encoder) -> tuple[float, bytes]:
        render = partial(render_chat, tokenizer, as_received(messages), VLLM.rendering_rules)
        await encoder.in_thread(int)  # so that the start of its thread is not timed
        started = time.perf_counter()
        tokenized = await encoder.encode(SCOPE, tokenizer, render)
        return time.perf_counter() - started, tokenized.ids

    warm, rows = encoder(), []
    await timed(warm)
    for _ in range(TURNS):
        messages += exchange()
        (incremental, ids), (scratch, fresh) = await timed(warm), await timed(encoder())
        # The least that a fresh encoding can take: one rendering and one call of the tokenizer, in this thread.
        request, started = as_received(messages), time.perf_counter()
        whole = tokenizer.encode(render_chat(tokenizer, request, VLLM.rendering_rules).text)
        bare = time.perf_counter() - started
        assert ids == fresh == whole
        rows.append((len(ids) // 4, len(messages), 1000 * incremental, 1000 * scratch, 1000 * bare))
    length, count, incremental, scratch, bare = map(statistics.median, zip(*rows, strict=True))
    print(
        f"{length:,} tokens in {count} messages: next turn {incremental:.2f} ms,"
        f" from scratch {scratch:.2f} ms ({scratch / incremental:.1f} times),"
        f" in one bare call {bare:.2f} ms ({bare / incremental:.1f} times)"
    )


async def request_cost(source: str | None) -> None:
    """CPU of all threads for an 8 kB prompt with a new question, and the longest stall that 1 MB causes."""
    rng = random.Random(0)
    tokens = TokenService(TokenOptions(), {}, source, MemoryStore(1), Metrics())
    running = asyncio.create_task(tokens.run())
    await tokens.settle()

    async def send(call: EngineCall) -> None:
        prepared = await tokens.prepare(call, may_edit=True)
        if prepared.counting:
            await prepared.counting
        await tokens.accepted(prepared)

    system = said("system", system_prompt(rng, 8000))
    calls = [engine_call(as_received([system, said("user", paragraph(rng, 100))])) for _ in range(6000)]
    started = time.process_time()
    for call in calls:
        await send(call)
    microseconds = 1e6 * (time.process_time() - started) / len(calls)

    stall = 0.0
    for size in (1_000_000, 500):
        call = engine_call(as_received([said("user", paragraph(rng, size)) for _ in range(1_000_000 // size)]))
        task = asyncio.create_task(send(call))
        while not task.done():
            started = time.perf_counter()
            await asyncio.sleep(0.001)
            stall = max(stall, time.perf_counter() - started - 0.001)
    running.cancel()
    kind = "with" if source else "without"
    print(f"{kind} a tokenizer: {microseconds:.0f} µs for 8 kB; 1 MB stalls the loop for {1000 * stall:.1f} ms at most")


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a hub name or a folder")
    parser.add_argument("--tokens", type=int, default=100_000)
    options = parser.parse_args()
    tokenizer = load(options.tokenizer)
    for message_characters in (4000, 2000, 500):
        await next_turn(tokenizer, options.tokens, message_characters)
    for source in (None, options.tokenizer):
        await request_cost(source)


if __name__ == "__main__":
    asyncio.run(main())
