"""Predicts how much of a prompt an engine still holds, from the prompts that this process sent it lately."""

import time
from itertools import takewhile

from cachetools import FIFOCache
from msgspec import Struct

from proxy.engines.info import EngineInfo, ModelFacts, Retention
from proxy.model.prefix_index import IndexedPrompt, PrefixIndex, PromptOwner
from proxy.prompt.prefixes import Parts, common_size, size_of
from proxy.store.base import Purge

MAX_CACHE_MODELS = 256
PART_OVERHEAD = 48  # bytes
# A prompt that differs from a later one only in this many last bytes (its generation prompt) is its earlier turn.
TAIL_BYTES = 32

# How llama.cpp picks a slot, and when it saves and restores a prompt.
SIMILAR_SHARE = 0.1
PARKED_BELOW_SHARE = 0.5
RESTORED_FROM_SHARE = 0.25


class PromptRead(Struct, gc=False):
    """One prompt that an engine has read."""

    at: float
    size: int
    """In bytes."""
    added: float = 0
    """Tokens by which it grew the engine's cache."""
    output: int = 0
    """Tokens of its answer, which the engine holds after it."""


Seen = IndexedPrompt[Parts, PromptRead]


class CachedPrefix(Struct, frozen=True):
    common: int
    """Bytes at the prompt's start that the engine holds."""
    answered: int
    """If the prompt extends an earlier one: the number of tokens in the answer to that one."""
    read: PromptRead


class EngineCacheModel:
    """Simulates the prefix cache of one model on one engine. Prompts are given either as text or as ids."""

    def __init__(self, epoch: tuple[str, float]) -> None:
        self.epoch = epoch
        self.index: PrefixIndex[Parts, PromptRead] = PrefixIndex(common_size)
        self._slots: list[Seen] = []
        """The prompt in each of the engine's slots, the least recently used first."""
        self._held = 0.0

    def see(self, owner: PromptOwner, data: Parts, bytes_per_token: float, retention: Retention) -> CachedPrefix:
        read = PromptRead(time.monotonic(), size_of(data))
        seen = IndexedPrompt(owner, data, read, read.size + PART_OVERHEAD * len(data))
        if retention.slots:
            earlier, common = self._take_slot(seen, bytes_per_token, retention.slots, retention.parks_prompts)
            self._slots.append(seen)
            self.index.add(seen)
        else:
            earlier, common = self.index.add(seen)
            if earlier and earlier.value.size - common <= TAIL_BYTES:
                read.added = earlier.value.added
                self._drop(earlier)
        read.added += (read.size - common) / bytes_per_token
        self._held += read.added
        while retention.capacity is not None and self._held > retention.capacity and self.index:
            self._drop(next(iter(self.index)))
        return CachedPrefix(common, earlier.value.output if earlier and common == earlier.value.size else 0, read)

    def _take_slot(self, new: Seen, bytes_per_token: float, slots: int, parks: bool) -> tuple[Seen | None, int]:
        """Empties the slot that the prompt will get. Returns the prompt that it builds on, and their common length."""

        def share_kept(seen: Seen, common: int) -> float:
            return 1 if common == seen.value.size else common / (seen.value.size + seen.value.output * bytes_per_token)

        owner, data = new.owner, new.data
        lengths = [common_size(seen.data, data) if seen.owner == owner else 0 for seen in self._slots]
        best = max(lengths, default=0)
        similar = best > SIMILAR_SHARE * new.value.size
        earlier, common, kept = None, 0, 0.0
        if similar or len(self._slots) >= slots:
            at = lengths.index(best) if similar else 0
            earlier, common = self._slots.pop(at), lengths[at]
            kept = share_kept(earlier, common)
            if not parks or (similar and kept >= PARKED_BELOW_SHARE):
                self._drop(earlier)
                return earlier, common
        if parks:
            parked, length = self.index.closest(owner, data)
            share = share_kept(parked, length) if parked else 0
            if parked and parked not in self._slots and length > common and share > max(kept, RESTORED_FROM_SHARE):
                self._drop(parked)
                return parked, length
        return earlier, common

    def _drop(self, seen: Seen) -> None:
        """Removes a prompt that is not in a slot."""
        self.index.remove(seen)
        self._held -= seen.value.added

    def drop_all(self, dropped: list[Seen]) -> None:
        if dropped:
            self.index.remove_all(dropped)
            self._held -= sum(seen.value.added for seen in dropped)
            self._slots = [seen for seen in self._slots if seen in self.index]


class ReuseIndex:
    """An `EngineCacheModel` for each engine and model, within one memory limit."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._size = 0
        self._cache_models: FIFOCache[tuple[str, str, bool], EngineCacheModel] = FIFOCache(MAX_CACHE_MODELS)

    def see(
        self,
        upstream: str,
        info: EngineInfo,
        facts: ModelFacts,
        owner: PromptOwner,
        data: Parts,
        bytes_per_token: float,
        *,
        as_ids: bool,
    ) -> CachedPrefix:
        """Records a prompt that the engine has accepted, and returns what the engine held of it."""
        if not 0 < size_of(data) <= self._max_bytes // 2:
            return CachedPrefix(0, 0, PromptRead(0, 0))
        name, revision = facts.runner_key or facts.name, facts.runner_key or facts.revision
        cache_model = self._cache_model((upstream, name, as_ids), (revision, info.since))
        before = cache_model.index.size
        if not facts.loaded:
            cache_model.drop_all(list(takewhile(lambda seen: seen.value.at < info.taken, cache_model.index)))
        match = cache_model.see(owner, data, bytes_per_token, info.profile.retention)
        self._size += cache_model.index.size - before
        while self._size > self._max_bytes:
            largest = max(self._cache_models.values(), key=lambda cache_model: cache_model.index.size)
            self._drop(largest, largest.index.oldest(self._size - self._max_bytes))
        return match

    def forget(self, purge: Purge) -> None:
        for cache_model in self._cache_models.values():
            self._drop(cache_model, [seen for seen in cache_model.index if purge.covers(seen.owner.scope)])

    def _drop(self, cache_model: EngineCacheModel, dropped: list[Seen]) -> None:
        cache_model.drop_all(dropped)
        self._size -= sum(seen.size for seen in dropped)

    def _cache_model(self, key: tuple[str, str, bool], epoch: tuple[str, float]) -> EngineCacheModel:
        cache_model = self._cache_models.get(key)
        if cache_model is None or cache_model.epoch != epoch:
            cache_model = self._cache_models[key] = EngineCacheModel(epoch)  # may replace or evict another
            self._size = sum(kept.index.size for kept in self._cache_models.values())
        return cache_model
