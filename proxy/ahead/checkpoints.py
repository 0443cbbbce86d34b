"""Chooses where checkpoints are placed in a prompt that the engine is about to read. Does no I/O.

None lies before the end of what the engine is known to hold. So a call for one reads only what the request would read,
and destroys only what the request would destroy.
"""

from itertools import pairwise
from typing import NamedTuple

from cachetools import LRUCache

from proxy.ahead.positions import first, line_start, text_start
from proxy.engines.prefix_cache import ANSWER_OPENING, RESTORED_FROM_SHARE, SIMILAR_SHARE, PrefixCache, Reuse
from proxy.engines.resuming import ANY_DEPTH
from proxy.prompt.parts import Scope, Turn
from proxy.prompt.prefixes import Parts, common_size, size_of

LEAST_TOKENS = 128  # that a checkpoint must save a later request
LEAST_COLD_TOKENS = 512  # of a head in which branches are guessed
SPACING_TOKENS = 2048  # before each guess. Its call can take as long as reading 200
MAX_GUESSES = 6
MAX_COLD_STARTS = 4  # heads in a row that shared little with an earlier one; after them, guessing pauses
# llama.cpp's limits are a half and a tenth, but in tokens, which bytes tell only roughly.
OVERWRITTEN_FROM_SHARE, SAME_SLOT_FROM_SHARE = 0.45, 0.15
RECENT_PROMPTS = 32
MAX_SCOPES = 1024
HEAD_ROLES = tuple(Turn(role, "").utf8 for role in ("system", "tools"))


class Checkpoint(NamedTuple):
    at: int
    depth: int | None = None
    """For a branch: how many tokens before its end the engine's prompt is left there."""


class Placement:
    """For one engine."""

    def __init__(self) -> None:
        self._cold_starts: LRUCache[Scope, int] = LRUCache(MAX_SCOPES)

    def choose(
        self, cache: PrefixCache, parts: Parts, reuse: Reuse, scope: Scope, *, opens: bool, transient: bytes
    ) -> list[Checkpoint]:
        """`opens`: the request starts a conversation. `transient` starts the text that the next one will lack."""
        retention, least = cache.retention, LEAST_TOKENS * cache.bytes_per_token
        if retention.rollback >= ANY_DEPTH:
            return []
        shared = most_held(cache, parts, reuse)
        head_length = next(at for at, part in enumerate(parts) if not part.startswith(HEAD_ROLES))
        head, size = text_start(parts, head_length), size_of(parts)
        chosen = []
        # Where a conversation leaves its own past, no other prompt will follow.
        if (opens or shared <= head + least) and shared < size - len(ANSWER_OPENING):
            chosen += _at_branch(cache, reuse, shared)
        later = self._guesses(cache, parts[: head_length + 1], shared, scope) if opens or shared < head else []
        if transient and retention.checkpoints:
            later += _before_transient(cache, parts, transient)
        for at in later:
            if at > shared and at - (chosen[-1].at if chosen else reuse.size) >= least:
                chosen.append(Checkpoint(at))
        while chosen and not _takes_slot_of_request(cache, parts, reuse, chosen):
            del chosen[0]
        text = b"".join(parts) if chosen else b""
        return [Checkpoint(line_start(text, at), depth) for at, depth in chosen]

    def _guesses(self, cache: PrefixCache, parts: Parts, shared: int, scope: Scope) -> list[int]:
        """A head that is read for the first time has no branch yet. The next conversation will leave it somewhere."""
        starts = [text_start(parts, index) for index in range(len(parts))]
        head, density = starts[-1], cache.bytes_per_token
        if head < LEAST_COLD_TOKENS * density:
            return []
        self._cold_starts[scope] = cold_starts = self._cold_starts.get(scope, 0) + 1 if shared < head / 2 else 0
        if cold_starts > MAX_COLD_STARTS or head - shared < LEAST_COLD_TOKENS * density:
            return []
        spacing = round(max(SPACING_TOKENS * density, (head - shared) / MAX_GUESSES))
        return sorted([*starts[-MAX_GUESSES:], *range(head - spacing, shared + spacing, -spacing)])


def most_held(cache: PrefixCache, parts: Parts, reuse: Reuse) -> int:
    """The most that the engine is known to hold of a prompt, whether or not it would resume from there."""
    return max([reuse.shared, *(common_size(held.parts, parts) for held in list(cache)[-RECENT_PROMPTS:])])


def has_answer_after(parts: Parts, size: int) -> bool:
    return any(part.startswith(ANSWER_OPENING) for part in parts[len(first(parts, size)) : -1])


def _takes_slot_of_request(cache: PrefixCache, parts: Parts, reuse: Reuse, chosen: list[Checkpoint]) -> bool:
    """llama.cpp picks a slot by the share of a prompt that it holds, so a shorter prompt may get another."""
    ends = [*(checkpoint.at for checkpoint in chosen), size_of(parts)]
    stay_together = all(at >= SAME_SLOT_FROM_SHARE * end for at, end in pairwise(ends))
    return stay_together and cache.match(first(parts, ends[0])).lost <= reuse.lost


def _at_branch(cache: PrefixCache, reuse: Reuse, shared: int) -> list[Checkpoint]:
    """Until the model is known to need checkpoints, only a branch that is deeper than any before gets one."""
    source, density = reuse.source, cache.bytes_per_token
    saved = max((at for at in source.checkpoints if at <= reuse.shared), default=0) if source else 0
    if shared - saved < LEAST_TOKENS * density:
        return []
    if source is None or reuse.shared < shared:
        return [Checkpoint(shared)] if cache.retention.checkpoints else []
    depth, retention = depth_of(cache, reuse), cache.retention
    return [Checkpoint(shared, depth)] if depth > (0 if retention.checkpoints else retention.rollback) else []


def is_hidden(cache: PrefixCache, parts: Parts, reuse: Reuse) -> bool:
    """Whether the latest prompt stands in the way of a much better one, which llama.cpp has parked.

    The engine would overwrite the latest if the two begin alike. And with a sliding window, it can fail to restore a
    prompt for as long as another slot holds anything.
    """
    retention = cache.retention
    if (retention.slots or 0) < 2 or not retention.parks_prompts or reuse.source is None or not cache.slots:
        return False
    latest = cache.slots[-1]
    shared = common_size(latest.parts, parts)
    # In between, the engine parks a copy of the latest by itself, which outlasts the request if no better one is found.
    is_in_way = shared >= OVERWRITTEN_FROM_SHARE * latest.size or shared <= SIMILAR_SHARE * size_of(parts)
    is_better = reuse.shared - shared >= LEAST_TOKENS * cache.bytes_per_token
    return is_in_way and is_better and reuse.shared > RESTORED_FROM_SHARE * reuse.source.size


def depth_of(cache: PrefixCache, reuse: Reuse) -> int:
    """How many tokens before its end, the answer included, a prompt leaves the one that it resumes from."""
    source = reuse.source
    if source is None or source.size - reuse.shared <= len(ANSWER_OPENING):
        return 0
    return round((source.size - reuse.shared) / cache.bytes_per_token) + source.output


def _before_transient(cache: PrefixCache, parts: Parts, transient: bytes) -> list[int]:
    """The end of the conversation's known part, unless the engine resumes near there by itself."""
    answered = max((at for at, part in enumerate(parts[:-1]) if part.startswith(ANSWER_OPENING)), default=-1)
    new = b"".join(parts[answered + 1 :])
    if (found := new.rfind(transient)) < 0:
        return []
    back, retention = (len(new) - found) / cache.bytes_per_token, cache.retention
    is_near = back <= retention.rollback or any(0 <= own - back < LEAST_TOKENS for own in retention.checkpoints)
    return [] if is_near else [size_of(parts) - len(new) + found]
