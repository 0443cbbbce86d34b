"""What comes back after a swap, on a scripted llama-swap with one slot in which a character is a token."""

import asyncio
import random
import time
from os.path import commonprefix

import pytest

from proxy.ahead import service
from proxy.tokens.template import ChatTemplate
from testkit import prose
from testkit.commands import warmfront
from testkit.engine import completion
from testkit.serving import eventually
from tests.traits.templates import PLAIN


class Swap:
    def __init__(self, engine):
        self.engine, self.slot, self.files, self.loads, self.read = engine, "", {}, [], []
        self.saves, self.restores, self.holds_a_read, self.exact = True, True, False, []
        engine.pages["/v1/models"] = {
            "object": "list",
            "data": [{"id": name, "owned_by": "llama-swap"} for name in "ab"],
        }
        engine.pages["/running"] = {"running": []}
        engine.script = self._serve

    def load(self, model):
        if self.loads[-1:] != [model]:
            self.loads.append(model)
            self.slot, self.engine.pages["/running"] = "", {"running": [{"model": model, "state": "ready"}]}

    async def _serve(self, call):
        is_chat = call.path == "/v1/chat/completions"
        model, _, page = (
            (call.json["model"], "", "") if is_chat else call.path.removeprefix("/upstream/").partition("/")
        )
        self.load(model)
        if is_chat and call.json.get("stream"):
            return await call.reply()
        if call.method == "GET":
            return await call.respond(
                {"total_slots": 1, "media_marker": str(len(self.loads))} if page == "props" else []
            )
        if page.startswith("slots"):
            return await self._slot_action(call, call.query.removeprefix("action="))
        if page == "tokenize":
            return await call.respond({"tokens": list(map(ord, call.json["content"]))})
        prompt = call.json.get("prompt") or ChatTemplate(PLAIN, {}).render(call.json)
        if page == "apply-template":
            return await call.respond({"prompt": prompt})
        if not isinstance(prompt, str):
            self.exact.append(prompt := "".join(map(chr, prompt)))
            if self.holds_a_read and len(self.exact) == 1:
                await asyncio.sleep(30)
        cached, self.slot = len(commonprefix([prompt, self.slot])), prompt  # noqa: RUF071
        self.read.append(len(prompt) - cached)
        if is_chat:
            usage = {
                "prompt_tokens": len(prompt),
                "completion_tokens": 4,
                "prompt_tokens_details": {"cached_tokens": cached},
            }
            return await call.respond(completion("Yes.", usage=usage))
        return await call.respond(
            {"id_slot": 0, "completion_probabilities": [{"top_logprobs": [{"id": 1, "logprob": -0.5}]}]}
        )

    async def _slot_action(self, call, action):
        if not self.saves or action == "none":
            return await call.respond({"error": {"message": "Invalid action"}}, 400 if self.saves else 501)
        if action == "erase":
            self.slot = ""
        elif action == "save":
            self.files[call.json["filename"]] = self.slot
        else:
            self.slot = self.files[call.json["filename"]] if self.restores else ""
        size = len(self.files.get(call.json.get("filename"), ""))
        return await call.respond(dict.fromkeys(("n_saved", "n_written", "n_restored", "n_read"), size))


class Chat:
    def __init__(self, proxy, swap, model, seed=0):
        self.proxy, self.swap, self.model = proxy, swap, model
        self.messages = [{"role": "system", "content": prose.paragraph(random.Random(seed), 6000)}]

    def turn(self):
        """Returns the most that the engine read in one call meanwhile."""
        before = len(self.swap.read)
        self.messages.append({"role": "user", "content": f"What is number {len(self.messages)}, please?"})
        assert self.proxy.chat(model=self.model, messages=self.messages, temperature=1).status_code == 200
        self.messages.append({"role": "assistant", "content": "Yes."})
        return max(self.swap.read[before:])


@pytest.fixture
def swap(engine, monkeypatch):
    monkeypatch.setattr(service, "TICK_SECONDS", 0.02)
    monkeypatch.setattr("proxy.ahead.saved_files.Content.is_quicker", lambda *_: True)  # this engine reads in no time
    return Swap(engine)


def other_model(proxy):
    assert proxy.chat(model="b", temperature=1).status_code == 200


def test_a_conversation_is_saved_before_a_swap_and_restored_after_it(swap, start_proxy):
    chat = Chat(proxy := start_proxy(ahead="auto"), swap, "a")
    assert chat.turn() > 500
    for _ in range(2):
        other_model(proxy)
        assert chat.turn() < 200
    assert swap.loads == ["a", "b", "a", "b", "a"]
    assert len(swap.files) == 1
    assert proxy.metric("restored_tokens_total") > 2 * 6000
    assert proxy.metric("degraded_total") == 0


def test_a_model_that_was_not_yet_described_is_saved_under_its_own_weights(swap, start_proxy, monkeypatch):
    monkeypatch.setattr("proxy.engines.idle.IdleQueue.answered", lambda *_: None)  # as if the next request came first
    chat = Chat(proxy := start_proxy(ahead="auto"), swap, "a")
    chat.turn()
    other_model(proxy)
    assert chat.turn() < 200


def test_a_save_that_a_swap_interrupts_is_made_before_the_swap(swap, start_proxy):
    swap.holds_a_read = True
    chat = Chat(proxy := start_proxy(ahead="auto"), swap, "a")
    chat.turn()
    eventually(lambda: swap.exact)
    other_model(proxy)
    assert swap.exact[1] == swap.exact[0][:-1]  # the same tokens again could abort llama.cpp
    assert chat.turn() < 200


def test_restores_that_the_engine_does_not_use_stop(swap, start_proxy):
    swap.restores = False
    chat = Chat(proxy := start_proxy(ahead="auto"), swap, "a")
    for _ in range(5):
        chat.turn()
        other_model(proxy)
    assert proxy.metric("slot_files_total", action="restore") == 2
    assert proxy.metric("degraded_total", mode="saved_slots") == 2
    assert proxy.metric("restored_tokens_total") == 0


def test_the_writes_are_bounded(swap, start_proxy):
    proxy = start_proxy(ahead="auto", saved_slots=15_000)
    for seed in range(5):
        Chat(proxy, swap, "a", seed).turn()
        other_model(proxy)
    assert proxy.metric("slot_files_total", action="save") == 3
    assert sorted(map(bool, swap.files.values())) == [False, True, True]


def test_without_files_a_model_that_comes_back_reads_its_most_used_prefix(swap, start_proxy):
    swap.saves = False
    chat = Chat(proxy := start_proxy(ahead="auto"), swap, "a")
    for _ in range(3):
        chat.turn()
    for _ in range(2):
        other_model(proxy)
    eventually(lambda: "/upstream/b/apply-template" in [call.path for call in swap.engine.calls])
    calls = 0
    while calls < (calls := len(swap.engine.calls)):  # a call to "b" that is under way would swap back
        time.sleep(0.3)
    swap.load("a")  # as a client of llama-swap's own would
    eventually(lambda: chat.messages[0]["content"] in swap.slot)
    assert (swap.loads, swap.files) == (["a", "b", "a"], {})


@pytest.mark.parametrize(("saves", "words"), [(True, "It can save slots"), (False, "With --slot-save-path")])
def test_check_tells_of_the_flag(swap, saves, words):
    swap.saves = saves
    assert words in " ".join(warmfront("check", "--upstream", swap.engine.url).output.split())
