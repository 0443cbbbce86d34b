"""The model of an engine's prefix cache: what it holds, what a prompt would reuse, and what that prompt would destroy.

Places in a prompt are counted in bytes of its parts, so no tokenizer is needed. The parts are compared and never
hashed, and those that a conversation repeats are mostly the same objects. The engine's counts correct the model.
"""

import time
from bisect import bisect_left, insort
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice, takewhile
from operator import attrgetter
from typing import NamedTuple

from cachetools import FIFOCache

from proxy.engines.info import EngineInfo, ModelFacts, Retention
from proxy.model.outcome import Usage
from proxy.prompt.parts import Prompt, Scope, Turn
from proxy.prompt.prefixes import Parts, common_size, size_of
from proxy.prompt.template import TemplateShape
from proxy.store.base import Purge

ANSWER_OPENING = Turn("assistant", "").utf8
USUAL_BYTES_PER_TOKEN = 4.5
FEWEST_BYTES_PER_TOKEN, MOST_BYTES_PER_TOKEN = 1, 10
# By how much the model may miss an engine's count, as it knows neither the tokenizer nor the template's own text.
SLACK_TOKENS, SLACK_SHARE = 48, 0.15

# How llama.cpp picks a slot, when it saves and restores a prompt, and how many checkpoints a slot has.
SIMILAR_SHARE = 0.1
PARKED_BELOW_SHARE = 0.5
RESTORED_FROM_SHARE = 0.25
MAX_CHECKPOINTS = 32

MEMORY = 32 << 20  # bytes of prompts that are remembered of one engine
PROMPT_OVERHEAD, PART_OVERHEAD = 1500, 48  # bytes; set high, so that even tiny prompts stay few enough to scan
MAX_MODELS = 64
MAX_NEIGHBOURS = 16

_UTF8, _KEY = attrgetter("utf8"), attrgetter("key")


def as_read(prompt: Prompt, template: TemplateShape) -> Parts:
    """What the engine reads before it answers."""
    return (*map(_UTF8, prompt.in_engine_order(template)), ANSWER_OPENING)


class Sender(NamedTuple):
    scope: Scope = Scope("", "")
    salt: str = ""
    """A digest of `cache_salt`. An engine with a pool shares nothing between salts. One with slots ignores them."""


ANYONE = Sender()


@dataclass(slots=True, eq=False)
class Held:
    """A prompt that the engine has read."""

    key: tuple[str, Parts]
    """Its salt and its parts."""
    scope: Scope
    size: int
    at: float
    reuse: "Reuse"
    """What was expected for it. To keep no chain of prompts alive, this lacks its `source`."""
    source_at: float
    """When the prompt that it was expected to resume from was read."""
    checkpoints: list[int]
    """The places from which the engine can resume it, ascending."""
    added: int
    """By how much it grew the engine's pool or RAM cache."""
    output: int = 0
    """The tokens of its answer, which the engine holds after it."""

    @property
    def parts(self) -> Parts:
        return self.key[1]

    @property
    def memory(self) -> int:
        return self.size + PART_OVERHEAD * len(self.key[1]) + PROMPT_OVERHEAD


class Reuse(NamedTuple):
    size: int = 0
    """How much of the prompt the engine need not read."""
    shared: int = 0
    """How much of it the engine holds. More than `size` if no checkpoint or block ends there."""
    lost: int = 0
    """How much of `source` would have to be read again after this call. A pool loses only its oldest prompts."""
    source: Held | None = None
    """The prompt that the engine resumes from, or whose slot it takes."""


class PrefixCache:
    """One model on one engine. Call `insert` for each prompt that it gets, and `correct` with the answer's usage."""

    def __init__(self, retention: Retention, memory: int = MEMORY) -> None:
        self.retention = retention
        """May be replaced as more is learned of the model."""
        self.bytes_per_token = USUAL_BYTES_PER_TOKEN
        """Of the latest prompt that the engine has counted."""
        self.slots: list[Held] = []
        """The least recently used first."""
        self.started = ""
        """The model's `started`, as last seen."""
        self.memory = 0
        self._most_memory = memory
        self._stored: dict[Held, None] = {}
        """The pool, or with slots the RAM cache. The oldest first."""
        self._sorted: list[Held] = []
        self._filled = 0

    def __iter__(self) -> Iterator[Held]:
        return iter([*self._stored, *self.slots])

    def match(self, prompt: Parts, sender: Sender = ANYONE) -> Reuse:
        """What would happen if the engine got this prompt now."""
        return self._plan(prompt, size_of(prompt), sender)[0]

    def own_reuse(self, held: Held) -> int:
        """What a prompt that was just inserted reuses of its own scope's prompts. Only this may its sender be told."""
        others = ((other, common_size(other.parts, held.parts)) for other in self.slots)
        candidates = chain(others, islice(self._nearest(held.parts, held.key[0]), MAX_NEIGHBOURS))
        own = [(other, shared) for other, shared in candidates if other.scope == held.scope and other is not held]
        return max((self._reuse(other, shared, held.parts).size for other, shared in own), default=0)

    def insert(self, prompt: Parts, sender: Sender = ANYONE, *, filler: int = 0) -> tuple[Held, Reuse]:
        """The engine gets this prompt, followed by `filler` tokens that no other prompt has."""
        size, retention = size_of(prompt), self.retention
        reuse, slot, parks = self._plan(prompt, size, sender)
        source, added = reuse.source, size - reuse.shared
        if slot is not None:
            self.slots.remove(slot)
            self.memory -= slot.memory
            if parks:
                self._store(slot)
        if retention.slots:
            added = size
            if source is not slot and source is not None:  # restoring takes it out of the RAM cache
                self._drop(source)
        elif source and source.scope == sender.scope and _goes_on(source, prompt):
            added += source.added  # the new prompt stands for both
            self._drop(source)
        held = Held(
            ("" if retention.slots else sender.salt, prompt),
            sender.scope,
            size,
            time.monotonic(),
            Reuse(reuse.size, reuse.shared, reuse.lost),
            source.at if source else 0,
            self._checkpoints(size, filler, reuse),
            added,
        )
        if retention.slots:
            self.slots.append(held)
            self.memory += held.memory
        else:
            self._store(held)
        room = float("inf") if retention.capacity is None else retention.capacity * self.bytes_per_token
        while self._stored and self._filled > room:
            self._drop(next(iter(self._stored)))
        self.shrink(self._most_memory)
        return held, reuse

    def correct(self, held: Held, usage: Usage) -> int:
        """Take in the engine's counts for a prompt. Returns the tokens that it reused beyond what was expected.

        That is negative if it reused fewer, and 0 if it gave no count or one that is about right.
        """
        held.output = usage.output or 0
        if not usage.prompt:
            return 0
        self.bytes_per_token = density = bytes_per_token(held.size, usage.prompt)
        if usage.cached is None:
            return 0
        surplus = usage.cached - round(held.reuse.size / density)
        if abs(surplus) <= SLACK_TOKENS + SLACK_SHARE * usage.prompt:
            return 0
        resumed = min(round(usage.cached * density), held.size)
        if self.retention.checkpoints:
            before = [at for at in held.checkpoints if at < resumed and at <= held.reuse.size]
            held.checkpoints = [*before, resumed] if resumed else []
            held.checkpoints += [at for at in self._near_end(held.size, 0) if at > resumed]
        if surplus < 0:  # engines evict the oldest first; but a miss has other causes too, so it takes only a share
            for oldest in list(islice(self._stored, len(self._stored) // 4 + 1)):
                if oldest.at <= held.source_at:
                    self._drop(oldest)
        return surplus

    def forget(self, is_gone: Callable[[Held], bool]) -> None:
        self.slots = [held for held in self.slots if not is_gone(held)]
        self._stored = {held: None for held in self._stored if not is_gone(held)}
        self._sorted = [held for held in self._sorted if held in self._stored]
        self._filled = sum(held.added for held in self._stored)
        self.memory = sum(held.memory for held in self)

    def shrink(self, memory: int) -> None:
        """Forget the oldest prompts until the rest take no more memory than this."""
        while self.memory > memory:
            if self._stored:
                self._drop(next(iter(self._stored)))
            else:
                self.memory -= self.slots.pop(0).memory

    def _plan(self, prompt: Parts, size: int, sender: Sender) -> tuple[Reuse, Held | None, bool]:
        """The reuse, the prompt whose slot is taken, and whether that one goes to the RAM cache."""
        retention = self.retention
        if not retention.slots:
            return self._from_pool(prompt, sender.salt), None, False
        lengths = [common_size(held.parts, prompt) for held in self.slots]
        is_similar = max(lengths, default=0) > SIMILAR_SHARE * size
        slot, shared, kept = None, 0, 0.0
        if is_similar or len(self.slots) >= retention.slots:
            at = lengths.index(max(lengths)) if is_similar else 0
            slot, shared = self.slots[at], lengths[at]
            kept = self._share_kept(slot, shared)
            if not retention.parks_prompts or (is_similar and kept >= PARKED_BELOW_SHARE):
                return self._overwriting(slot, shared, prompt), slot, False
        for parked, length in self._nearest(prompt, ""):
            if length <= shared:
                break
            if self._share_kept(parked, length) > max(kept, RESTORED_FROM_SHARE):
                return self._overwriting(parked, length, prompt), slot, True
        return self._reuse(slot, shared, prompt) if slot else Reuse(), slot, True

    def _from_pool(self, prompt: Parts, salt: str) -> Reuse:
        best = Reuse()
        for held, shared in self._nearest(prompt, salt):
            if shared <= best.size:
                break
            reuse = self._reuse(held, shared, prompt)
            if not self.retention.checkpoints:
                return reuse
            if reuse.size > best.size or best.source is None:
                best = Reuse(reuse.size, max(reuse.shared, best.shared), 0, held)
        return best

    def _nearest(self, prompt: Parts, salt: str) -> Iterator[tuple[Held, int]]:
        """The stored prompts that share anything with this one, and how much, the most first."""
        row = self._sorted

        def shared(at: int) -> int:
            return common_size(row[at].key[1], prompt) if 0 <= at < len(row) and row[at].key[0] == salt else 0

        right = bisect_left(row, (salt, prompt), key=_KEY)
        left = right - 1
        on_left, on_right = shared(left), shared(right)
        while on_left or on_right:
            if on_left >= on_right:
                yield row[left], on_left
                on_left = shared(left := left - 1)
            else:
                yield row[right], on_right
                on_right = shared(right := right + 1)

    def _reuse(self, held: Held, shared: int, prompt: Parts) -> Reuse:
        retention = self.retention
        if shared == held.size and (answer := _answer_sent_back(held, prompt)):
            size = shared = shared + answer  # the state after the answer is there with or without a checkpoint
        elif retention.checkpoints and not self._rolls_back(held, shared):
            size = max((at for at in held.checkpoints if at <= shared), default=0)
        else:
            size = shared
        if retention.block_size and retention.block_size > 1:
            size -= int(size % (retention.block_size * self.bytes_per_token))
        return Reuse(size, shared, 0, held)

    def _rolls_back(self, held: Held, shared: int) -> bool:
        """A sliding window keeps a little more than the model needs."""
        return (held.size - shared) / self.bytes_per_token + held.output < self.retention.rollback

    def _overwriting(self, held: Held, shared: int, prompt: Parts) -> Reuse:
        size, shared, _, _ = self._reuse(held, shared, prompt)
        return Reuse(size, shared, held.size - size if shared < held.size else 0, held)

    def _share_kept(self, held: Held, shared: int) -> float:
        return 1 if shared == held.size else shared / (held.size + held.output * self.bytes_per_token)

    def _checkpoints(self, size: int, filler: int, reuse: Reuse) -> list[int]:
        """Those up to where the engine resumes stay. It saves new ones only in what it reads."""
        kept = [at for at in reuse.source.checkpoints if at <= reuse.size] if reuse.source else []
        if not self.retention.checkpoints:  # those that a call has placed count if the model turns out to need them
            return [*kept, size][-MAX_CHECKPOINTS:] if filler else kept
        new = self._near_end(size, filler)
        if self.retention.slots and 0 in self.retention.checkpoints:  # that is the slot's own state, which moves on
            return new
        if not self.retention.slots:  # a pool also saves the state where it sees two prompts part
            new = sorted({*new, reuse.shared})
        return [*kept, *(at for at in new if at > reuse.size)][-MAX_CHECKPOINTS:]

    def _near_end(self, size: int, filler: int) -> list[int]:
        backs = (back - filler for back in self.retention.checkpoints if back >= filler)
        return sorted(size - round(back * self.bytes_per_token) for back in backs)

    def _store(self, held: Held) -> None:
        self._stored[held] = None
        insort(self._sorted, held, key=_KEY)
        self._filled += held.added
        self.memory += held.memory

    def _drop(self, held: Held) -> None:
        del self._stored[held]
        del self._sorted[self._sorted.index(held, bisect_left(self._sorted, held.key, key=_KEY))]
        self._filled -= held.added
        self.memory -= held.memory


class PrefixCaches:
    """The `PrefixCache` of each model of one engine, within one limit on memory."""

    def __init__(self, memory: int = MEMORY) -> None:
        self.memory = memory
        self._caches: FIFOCache[str, tuple[object, PrefixCache]] = FIFOCache(MAX_MODELS)

    def __iter__(self) -> Iterator[PrefixCache]:
        return (cache for _, cache in self._caches.values())

    def forget(self, purge: Purge) -> None:
        for cache in self:
            cache.forget(lambda held: purge.covers(held.scope))

    def of(self, info: EngineInfo, model: str) -> PrefixCache:
        """A model's cache starts empty when the engine restarts or loads other weights."""
        facts = info.model(model) or ModelFacts(name=model)
        name = facts.runner_key or facts.name
        revision = "" if info.front == "llama-swap" else facts.revision  # which shows only after the first request
        epoch = (facts.runner_key or revision, info.since, info.profile.retention)
        known = self._caches.get(name)
        if known is None or known[0] != epoch:
            known = self._caches[name] = epoch, PrefixCache(info.profile.retention, self.memory)
        cache = known[1]
        if facts.slots and facts.slots != cache.retention.slots:
            cache.retention = replace(cache.retention, slots=facts.slots)
        before, cache.started = cache.started, facts.started
        if not facts.loaded or before not in ("", facts.started):  # it may restart between two health checks
            cache.forget(lambda held: held.at < info.taken)
        if (excess := sum(each.memory for each in self) - self.memory) > 0:
            largest = max(self, key=attrgetter("memory"))
            largest.shrink(max(largest.memory - excess, 0))
        return cache


def bytes_per_token(size: int, tokens: int | None) -> float:
    """Of a prompt that the engine may have counted. A count that cannot be right is taken for the nearest that can."""
    return min(max(size / tokens, FEWEST_BYTES_PER_TOKEN), MOST_BYTES_PER_TOKEN) if tokens else USUAL_BYTES_PER_TOKEN


def _goes_on(earlier: Held, prompt: Parts) -> bool:
    last = len(earlier.parts) - 1
    return prompt[:last] == earlier.parts[:last] and len(prompt) > last and prompt[last].startswith(earlier.parts[last])


def _answer_sent_back(earlier: Held, prompt: Parts) -> int:
    """The size of the assistant's turns after an earlier prompt, if that is about the size of the answer to it."""
    turns = takewhile(lambda part: part.startswith(ANSWER_OPENING), prompt[len(earlier.parts) - 1 : -1])
    size = sum(map(len, turns)) - len(ANSWER_OPENING)
    return size if FEWEST_BYTES_PER_TOKEN * earlier.output <= size <= MOST_BYTES_PER_TOKEN * earlier.output else 0
