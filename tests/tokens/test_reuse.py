"""Predicted reuse, for each way in which engines keep prompts."""

import random
import time
import tracemalloc
from collections import defaultdict
from dataclasses import replace

import pytest

from proxy.config.tokens import TokenOptions
from proxy.dialects.registry import CHAT, COMPLETIONS
from proxy.engines.info import EngineInfo, ModelFacts, Retention
from proxy.engines.prefix_cache import PrefixCaches
from proxy.engines.profiles import LLAMACPP, OLLAMA, VLLM
from proxy.model.outcome import Usage
from proxy.prompt.parts import Scope
from proxy.prompt.prefixes import STRIDE, common_length
from proxy.store.base import Purge
from proxy.store.memory import MemoryStore
from proxy.telemetry.metrics import Metrics
from proxy.tokens.engine_call import EngineCall, TargetModel, facts_of
from proxy.tokens.service import TokenService
from testkit.prose import paragraph

A, B, C, D = (name + paragraph(random.Random(name), 2000)[:1999] for name in "ABCD")
COLD, HALF, WARM = (pytest.approx(share, abs=0.02) for share in (0, 0.5, 1))


def probed(profile=VLLM, facts=None, **fields):
    return EngineInfo(profile, {"m": facts or ModelFacts(name="m")}, **fields)


class Front:
    def __init__(self, info=None, **options):
        self.info = info or probed()
        self.metrics = Metrics()
        self.caches = defaultdict(lambda: PrefixCaches(TokenOptions(**options).memory_bytes))
        self.tokens = TokenService(TokenOptions(**options), {}, None, MemoryStore(1000), self.metrics)

    async def prepare(self, request, dialect=CHAT, tenant="t", upstream="u"):
        prompt = dialect.prompt(request)
        cache = self.caches[upstream].of(self.info, "m")
        model = TargetModel(upstream, self.info, facts_of(self.info, "m"), None, {}, None, "m", cache)
        return await self.tokens.prepare(EngineCall(Scope(tenant, "m"), dialect, request, prompt, model), may_edit=True)

    async def send(self, system, *turns, usage=None, tenant="t", upstream="u", **fields):
        messages = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(turns or ["?"])]
        request = {"messages": [{"role": "system", "content": system}, *messages], **fields}
        prepared = await self.prepare(request, tenant=tenant, upstream=upstream)
        prediction = await self.tokens.accepted(prepared)
        headers = dict(prediction.headers)
        prediction.finished(usage or Usage())
        return float(headers["x-warmfront-reuse"])


async def test_a_pool_of_blocks_keeps_every_prompt():
    front = Front()
    assert [await front.send(*chat) for chat in [(A, B), (A, C), (D, B), (A, B)]] == [COLD, HALF, COLD, WARM]


async def test_a_changed_first_line_loses_everything():
    front = Front()
    assert [await front.send(f"{minute}\n{A}") for minute in range(3)] == [COLD] * 3


async def test_nothing_crosses_tenants_upstreams_or_salts():
    front = Front()
    await front.send(A)
    assert await front.send(A, tenant="other") == 0
    assert await front.send(A, upstream="other") == 0
    assert await front.send(A, cache_salt="other") == 0
    assert await front.send(A) == WARM


async def test_a_request_that_the_engine_did_not_accept_leaves_no_trace():
    front = Front()
    await front.prepare({"messages": [{"role": "system", "content": A}]})
    assert await front.send(A) == 0


async def test_only_whole_blocks_count():
    front = Front(probed(replace(VLLM, retention=Retention(block_size=128))))
    await front.send(A, B, usage=Usage(prompt=1000))
    assert await front.send(A, C) == 0.38  # three blocks, of the 500 tokens that are equal


async def test_a_full_cache_drops_the_oldest_prompt():
    front = Front(probed(replace(VLLM, retention=Retention(capacity=1000))))
    assert [await front.send(text) for text in (A, B, A, C, A, B)] == [COLD, COLD, WARM, COLD, WARM, COLD]


async def test_ollama_keeps_one_prompt():
    front = Front(probed(OLLAMA))
    chats = [(A, B), (A, C), (A, B), (D, B), (A, B), (A, B)]
    assert [await front.send(*chat) for chat in chats] == [COLD, HALF, HALF, COLD, COLD, WARM]


async def test_llamacpp_saves_a_prompt_only_if_it_would_lose_most_of_it():
    front = Front(probed(LLAMACPP))
    assert [await front.send(text) for text in (A, B, A)] == [COLD, COLD, WARM]
    shared = [await front.send(C + D + A, words) for words in (A, B, A)]
    assert shared == pytest.approx([0, 0.75, 0.75], abs=0.02)


async def test_llamacpp_counts_the_answer_among_what_a_slot_would_lose():
    front = Front(probed(LLAMACPP))
    await front.send(A + B, C, usage=Usage(output=600))
    await front.send(A + B, D, usage=Usage(output=600))
    assert await front.send(A + B, C) == WARM


async def test_the_engine_also_holds_its_own_answer():
    front = Front()
    for system in (A, C):
        await front.send(system, "?", usage=Usage(output=445))
    assert await front.send(A, "?", B, "?") == WARM
    assert await front.send(C, "?", "Not what it said.", B) == HALF


@pytest.mark.parametrize(
    "later",
    [
        lambda: probed(since=time.monotonic()),
        lambda: probed(facts=ModelFacts("new weights", name="m")),
        lambda: probed(facts=ModelFacts(name="m", loaded=False), taken=time.monotonic()),
    ],
    ids=["restarted", "replaced", "unloaded"],
)
async def test_an_engine_that_lost_its_cache(later):
    front = Front()
    await front.send(A)
    front.info = later()
    assert [await front.send(A), await front.send(A)] == [0, WARM]


@pytest.mark.parametrize(("other_key", "expected"), [("same", COLD), ("another", WARM)])
async def test_models_of_one_runner_take_each_others_slot(other_key, expected):
    front = Front(first := probed(OLLAMA, ModelFacts("1", name="m", runner_key="same")))
    await front.send(A)
    front.info = probed(OLLAMA, ModelFacts("2", name="derived", runner_key=other_key))
    await front.send(B)
    front.info = first
    assert await front.send(A) == expected


async def test_the_index_is_bounded_and_can_be_purged():
    front = Front(memory_bytes="1MiB")
    for number in range(150):
        await front.send(f"{number}{A * 4}")
    assert await front.send(f"0{A * 4}") == COLD
    front.caches["u"].forget(Purge(tenant="other"))
    assert await front.send(f"149{A * 4}") == WARM
    front.caches["u"].forget(Purge(tenant="t"))
    assert await front.send(f"149{A * 4}") == 0


async def test_long_salts_do_not_outgrow_the_bound():
    front = Front(memory_bytes="1MiB")
    tracemalloc.start()
    try:
        for number in range(50):
            await front.send(A, cache_salt=f"{number}{'s' * 200_000}")
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 1 << 20


async def test_raw_prompts():
    front = Front()
    prompts = (A + B, A + C, [1, 2])
    prepared = [await front.prepare({"prompt": prompt}, COMPLETIONS) for prompt in prompts]
    headers = [(await front.tokens.accepted(one)).headers for one in prepared]
    assert headers == [[("x-warmfront-reuse", "0.00")], [("x-warmfront-reuse", "0.50")], []]


@pytest.mark.parametrize("common", [0, 1, STRIDE - 1, STRIDE, STRIDE + 1, 2 * STRIDE, 3 * STRIDE - 50])
def test_the_common_length_of_long_prompts(common):
    start = "a" * common
    assert common_length(start + "b" * STRIDE, start + "語" * 2 * STRIDE) == common
    assert common_length(start + "b", start) == common_length(start, start) == common
