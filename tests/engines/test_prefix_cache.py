"""`PrefixCache` against a twin that compares everything with everything, and against what llama.cpp was seen to do."""

import random
from dataclasses import dataclass, replace

import pytest

from proxy.engines.info import EngineInfo, ModelFacts, Profile, Retention
from proxy.engines.prefix_cache import ANSWER_OPENING, PrefixCache, PrefixCaches, Sender
from proxy.model.outcome import Usage
from proxy.prompt.parts import Scope, Turn

ONE_SLOT = Retention(slots=1)
RECURRENT = Retention(slots=1, checkpoints=(4, 516))


def chat(*texts):
    roles = ["system", *["user", "assistant"] * len(texts)]
    return (*(Turn(role, text).utf8 for role, text in zip(roles, texts, strict=False)), ANSWER_OPENING)


def size(prompt):
    return len(b"".join(prompt))


@dataclass(eq=False)
class Text:
    text: bytes
    salt: str
    checkpoints: set


class NaiveCache:
    """Keeps whole texts in lists. A token has 4.5 bytes."""

    def __init__(self, retention):
        self.retention, self.slots, self.others = retention, [], []

    def read(self, prompt, salt):
        text, retention = b"".join(prompt), self.retention

        def shared(other):
            pairs = list(zip(other.text, text, strict=False))
            return next((at for at, (one, two) in enumerate(pairs) if one != two), len(pairs))

        if retention.slots:
            sources = self._take_slot(text, shared)
        else:
            sources = [other for other in self.others if other.salt == salt]
        reused = most = max(map(shared, sources), default=0)
        kept = {at for other in sources for at in other.checkpoints if at <= shared(other)}
        if retention.checkpoints:
            reused = max(kept, default=0)
        new = {len(text) - round(4.5 * back) for back in retention.checkpoints} | (set() if retention.slots else {most})
        (self.slots if retention.slots else self.others).append(Text(text, salt, kept | {a for a in new if a > reused}))
        return reused - reused % int(4.5 * retention.block_size) if retention.block_size else reused

    def _take_slot(self, text, shared):
        def kept(other):
            return shared(other) / len(other.text) if other else 0

        slot = max((other for other in self.slots if shared(other) > 0.1 * len(text)), key=shared, default=None)
        stays = slot is not None and kept(slot) >= 0.5
        if slot is None and len(self.slots) == self.retention.slots:
            slot = self.slots[0]
        source = slot
        if self.retention.parks_prompts and not stays:
            least = shared(slot) if slot else 0
            better = [one for one in self.others if shared(one) > least and kept(one) > max(kept(slot), 0.25)]
            if len([one for one in better if shared(one) == max(map(shared, better))]) > 1:
                raise LookupError("Either may be restored.")
            if better:
                self.others.remove(source := max(better, key=shared))
            self.others += [slot] if slot else []
        self.slots = [other for other in self.slots if other is not slot]
        return [source] if source else []


def traffic(rng):
    """Conversations of a few applications that start, go on, and go back."""

    def text(longest):
        return "".join(rng.choices("ab", k=rng.randint(20, longest))) + "."

    systems, conversations = [text(600) for _ in range(3)], []
    for _ in range(40):
        if conversations and rng.random() < 0.7:
            earlier = rng.choice(conversations[-5:])
            texts = [*earlier[: rng.choice([len(earlier), len(earlier), 2])], text(100), text(400)]
        else:
            texts = [rng.choice(systems), text(900)]
        conversations.append(texts)
        yield chat(*texts)


@pytest.mark.parametrize(
    "retention",
    [
        Retention(),
        Retention(block_size=16),
        Retention(checkpoints=(0,)),
        ONE_SLOT,
        Retention(slots=3),
        Retention(slots=1, parks_prompts=True),
        Retention(slots=2, parks_prompts=True, checkpoints=(4, 60)),
        Retention(slots=1, checkpoints=(4, 60)),
    ],
)
def test_it_agrees_with_a_naive_twin(retention):
    compared = 0
    for seed in range(6):
        rng, cache, twin = random.Random(seed), PrefixCache(retention), NaiveCache(retention)
        for prompt in traffic(rng):
            sender = Sender(salt=rng.choice(["", "", "", "salt"]))
            try:
                expected = twin.read(prompt, sender.salt)
            except LookupError:
                break
            foreseen = cache.match(prompt, sender)
            assert foreseen == cache.insert(prompt, sender)[1]
            assert foreseen.size == expected, seed
            compared += expected > 100
        assert cache.memory == sum(held.memory for held in cache)
    assert compared > 30


def test_the_answer_is_held_after_its_prompt():
    cache = PrefixCache(RECURRENT)
    held, _ = cache.insert(chat("s" * 4000, "hello"))
    cache.correct(held, Usage(1000, 0, 100))
    assert cache.match(chat("s" * 4000, "hello", "a" * 400, "more")).size == held.size + 400
    assert cache.match(chat("s" * 4000, "hello", "a" * 4000, "more")).size < held.size


def test_a_placed_checkpoint_is_resumed_from():
    cache, system = PrefixCache(RECURRENT), chat("s" * 9000)[:1]
    cache.insert(chat("s" * 9000, "u" * 3000))
    assert cache.match(chat("s" * 9000, "other")).size == 0
    cache.insert(system, filler=4)
    cache.insert(chat("s" * 9000, "u" * 3000))
    assert cache.match(chat("s" * 9000, "other")).size == size(system)


def test_a_match_says_what_the_call_would_destroy():
    first, guess = chat("s" * 9000, "u" * 3000), chat("s" * 9000, "guess")
    for retention, lost in ((ONE_SLOT, 3000 + len(ANSWER_OPENING)), (RECURRENT, size(first)), (Retention(), 0)):
        cache = PrefixCache(retention)
        cache.insert(first)
        assert cache.match(guess).lost == lost
        assert cache.match(chat("s" * 9000, "u" * 3000, "answer", "more")).lost == 0


def test_a_prompt_that_is_parked_is_not_lost():
    cache, first = PrefixCache(Retention(slots=1, parks_prompts=True)), chat("s" * 900, "u")
    cache.insert(first)
    assert cache.insert(chat("t" * 900, "u"))[1].lost == 0
    assert cache.match(first).size == size(first)


def test_a_full_pool_loses_its_oldest_prompts():
    cache, prompts = PrefixCache(Retention(capacity=1000)), [chat(letter * 2000, "u") for letter in "abc"]
    for prompt in prompts:
        cache.insert(prompt)
    assert [cache.match(prompt).size > 2000 for prompt in prompts] == [False, True, True]


def test_a_low_count_shows_that_older_prompts_are_gone_too():
    cache, (old, source, young) = PrefixCache(Retention()), (chat(letter * 4000, "u") for letter in "abc")
    for prompt in (old, source, young):
        cache.insert(prompt)
    held, _ = cache.insert(source)
    assert cache.correct(held, Usage(1000, 0, 1)) == -1000
    assert [cache.match(prompt).size > 4000 for prompt in (old, source, young)] == [False, True, True]


def test_a_high_count_shows_a_checkpoint():
    cache = PrefixCache(RECURRENT)
    held, _ = cache.insert(chat("s" * 9000, "u" * 9000))
    assert cache.correct(held, Usage(held.size // 4, 2000, 1)) == 2000
    assert cache.match(chat("s" * 9000, "other")).size == pytest.approx(8000, abs=5)


def test_a_sender_is_told_only_of_its_own_prompts():
    cache, ann, bob = PrefixCache(Retention()), Sender(Scope("ann", "m")), Sender(Scope("bob", "m"))
    cache.insert(chat("s" * 900, "secret"), ann)
    held, reuse = cache.insert(chat("s" * 900, "secret?"), bob)
    assert (reuse.size > 900, cache.own_reuse(held)) == (True, 0)
    assert cache.own_reuse(cache.insert(chat("s" * 900, "more"), bob)[0]) == size(chat("s" * 900, "")[:-1])


def test_the_models_of_an_engine_share_a_limit_on_memory():
    caches, info = PrefixCaches(100_000), EngineInfo()
    for number in range(200):
        caches.of(info, f"model {number % 3}").insert(chat(f"{number:03}" * 1000))
    assert 50_000 < sum(cache.memory for cache in caches) < 105_000


def test_a_restart_or_other_weights_empty_the_cache():
    info, prompt = EngineInfo(Profile(), {"m": ModelFacts("one", name="m")}), chat("s" * 900)
    unloaded = replace(info, models={"m": ModelFacts("one", name="m", loaded=False)}, taken=float("inf"))
    for later in (replace(info, since=1), replace(info, models={"m": ModelFacts("two", name="m")}), unloaded):
        caches = PrefixCaches()
        caches.of(info, "m").insert(prompt)
        assert caches.of(info, "m").match(prompt).size == size(prompt)
        assert caches.of(later, "m").match(prompt).size == 0
