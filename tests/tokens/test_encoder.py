"""Ids put together from cached segments equal those of a fresh encoding."""

import asyncio
import sys
from pathlib import Path

import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.engines.info import RenderingRules
from proxy.prompt.parts import Scope
from proxy.prompt.prefixes import common_length
from proxy.store.base import Purge
from proxy.store.memory import MemoryStore
from proxy.telemetry.metrics import Metrics
from proxy.tokens import encoder as encoder_module
from proxy.tokens import tokenizer as tokenizer_module
from proxy.tokens.encoder import Encoder
from proxy.tokens.ids import unpack
from proxy.tokens.rendering import Rendered, render_chat
from proxy.tokens.tokenizer import load
from tests.tokens import models
from tests.tokens.models import added

SCOPE = Scope("tenant", "m")
RECORD = Path(__file__).parents[1] / "fixtures/records/tokens-v1.bin"
MODELS = {
    "byte-level": models.byte_level(),
    "sentencepiece": models.sentencepiece(),
    "sentencepiece, a space before each piece": models.sentencepiece("always"),
    "sentencepiece, older file": models.sentencepiece("normalizer"),
    "tokens that strip": models.sentencepiece(
        tokens=[added("[INST]", lstrip=True), added("[/INST]", rstrip=True), added("[TOOLS]", single_word=True)]
    ),
    "tokens that overlap": models.sentencepiece(
        tokens=[added("[INST]"), added("[/INST]"), added("the[IN"), added("[/INST]the", lstrip=True)]
    ),
}

SPECIAL = ["<|im_start|>", "<|im_end|>", "<|im_", "<s>", "</s>", "[INST]", "[/INST]", "[TOOLS]", "<think>", "ST]"]
ORDINARY = ["the", " the", "hello", " ", "  ", "\n", "\n\n", "12", "▁", "e", "\u0301", "\u0338", "é", "👩\u200d🔬"]
texts = st.lists(st.sampled_from(SPECIAL + ORDINARY) | st.text(max_size=4), max_size=8).map("".join)
tools = st.lists(st.fixed_dictionaries({"function": st.fixed_dictionaries({"name": texts})}), max_size=2)


class SharedStore(MemoryStore):
    shared = True


class Process:
    def __init__(self, store=None, max_bytes=1 << 20):
        self.metrics = Metrics()
        self.encoder = Encoder(max_bytes, store or MemoryStore(1 << 20), self.metrics)

    async def ids(self, tokenizer, text, scope=SCOPE, **options):
        tokenized = await self.encoder.encode(scope, tokenizer, lambda: Rendered(text, **options))
        return unpack(tokenized.ids).tolist()

    def tokens(self, source):
        return self.metrics.registry.get_sample_value("warmfront_tokenized_tokens_total", {"source": source})


def chatml(*texts):
    return "".join(f"<|im_start|>user\n{text}<|im_end|>\n" for text in texts)


@pytest.mark.parametrize("name", MODELS)
def test_cached_prefix_and_new_suffix_equal_a_fresh_encoding(name, tmp_path, monkeypatch):
    # Cut at every special token, and pass every segment through the store.
    monkeypatch.setattr(tokenizer_module, "SEGMENT_CHARACTERS", 1)
    monkeypatch.setattr(encoder_module, "READ_FROM_CHARACTERS", 1)
    monkeypatch.setattr(encoder_module, "WRITE_FROM_CHARACTERS", 1)
    tokenizer = load(models.save(tmp_path, MODELS[name]))
    fresh = tokenizers.Tokenizer.from_file(tmp_path / "tokenizer.json").compile()
    store = SharedStore(1 << 24)
    first, second = Process(store), Process(store)

    @settings(max_examples=60, derandomize=True, deadline=None, database=None)
    @given(st.lists(texts, min_size=2, max_size=6), texts, tools, st.booleans())
    def check(said, edited, tools, wrapped):
        messages = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(said)]
        chats = [messages[:length] for length in range(1, len(messages) + 1)]
        chats.append([*messages[:-1], {"role": "user", "content": edited}])
        for chat in chats:
            text = render_chat(tokenizer, {"messages": chat, "tools": tools}, RenderingRules()).text
            expected = fresh.encode(text, add_special_tokens=wrapped).ids
            for process in (first, second):
                assert runner.run(process.ids(tokenizer, text, wrapped=wrapped)) == expected

    with asyncio.Runner() as runner:
        check()
    assert first.tokens("memory") > 0
    assert second.tokens("redis") > 0
    assert second.tokens("encoded") == 0


@settings(derandomize=True, database=None)
@given(st.text("ab€", max_size=5), st.integers(0, 300), st.text("ab", max_size=200), st.text("ab", max_size=200))
def test_common_length(unit, times, one, other):
    one, other = unit * times + one, unit * times + other
    expected = next((at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), None)
    assert common_length(one, other) == (min(len(one), len(other)) if expected is None else expected)


async def test_a_chat_has_one_start_token_in_every_turn(tmp_path):
    tokenizer, process = load(models.save(tmp_path, models.sentencepiece())), Process()
    text = "<s>"
    for _ in range(4):
        text += f"[INST] {'hello ' * 200}[/INST] the one</s>"
        for started in (False, True):
            ids = await process.ids(tokenizer, text, started=started)
            assert (ids[0], ids.count(1)) == (1, 1)
    assert (await process.ids(tokenizer, "[INST] hello", started=True)).count(1) == 1


async def test_the_same_text_with_special_tokens_on_and_off(tmp_path):
    tokenizer, process = load(models.save(tmp_path, models.sentencepiece())), Process()
    bare = await process.ids(tokenizer, "hello")
    assert await process.ids(tokenizer, "hello", wrapped=True) == [1, *bare]
    assert await process.ids(tokenizer, "hello") == bare
    assert 1 not in bare


async def test_the_next_turn_encodes_only_what_is_new(folder):
    tokenizer, process = load(folder), Process()
    turns = [f"{number} {'hello there ' * 100}" for number in range(40)]
    before = await process.ids(tokenizer, chatml(*turns))
    after = await process.ids(tokenizer, chatml(*turns, "the end"))
    assert process.tokens("encoded") - len(before) < 1.1 * len(before) / 40 + len(after) - len(before)


async def test_segments_are_shared_only_within_a_tenant_and_a_tokenizer(folder, tmp_path):
    store, text = SharedStore(1 << 24), chatml(*(f"{number} {'hello there ' * 400}" for number in range(10)))
    ids = await Process(store).ids(load(folder), text)

    async def read(tokenizer, scope):
        process = Process(store)
        assert await process.ids(tokenizer, text, scope) == ids
        return process.tokens("redis")

    assert await read(load(folder), SCOPE) > 0.99 * len(ids)
    assert await read(load(folder), Scope("other", "m")) == 0
    assert await read(load(models.save(tmp_path, models.byte_level(), chat_template="<|im_end|>")), SCOPE) == 0


@pytest.mark.parametrize("damage", [lambda record: record[:-9], lambda record: record[:20] + b"\xff" + record[21:]])
async def test_a_damaged_record_is_counted_and_encoded_again(folder, damage):
    class DamagedStore(SharedStore):
        def put(self, key, value, ttl):
            super().put(key, damage(value), ttl)

    store, text = DamagedStore(1 << 24), "hello there " * 4000
    ids = await Process(store).ids(load(folder), text)
    process = Process(store)
    assert await process.ids(load(folder), text) == ids
    assert process.metrics.registry.get_sample_value("warmfront_degraded_total", {"mode": "damaged_record"}) == 1


async def test_a_record_of_version_1_opens(folder):
    class OldStore(SharedStore):
        async def get_many(self, keys):
            return [RECORD.read_bytes()]

    assert await Process(OldStore(1 << 20)).ids(load(folder), "a" * 40_000) == [1, 9690, 198, 70_000]


async def test_memory_is_bounded_and_can_be_purged(folder):
    tokenizer, process = load(folder), Process(max_bytes=50_000)

    async def recalls(number):
        before = process.tokens("memory")
        await process.ids(tokenizer, f"{number} {'hello ' * 1000}")
        return process.tokens("memory") > before

    assert not any([await recalls(number) for number in range(20)])
    assert not await recalls(0)
    process.encoder.forget(Purge(tenant="other"))
    assert await recalls(19)
    process.encoder.forget(Purge(model="m"))
    assert not await recalls(19)


@pytest.mark.parametrize("text", ["", "<|im_start|>the user é 12" * 100])
def test_the_ids_are_the_same_without_numpy(folder, monkeypatch, text):
    tokenizer = load(str(folder))
    with_numpy = tokenizer.encode(text)
    monkeypatch.setattr("proxy.tokens.tokenizer.HAS_NUMPY", False)
    monkeypatch.setitem(sys.modules, "numpy", None)
    assert tokenizer.encode(text) == with_numpy
