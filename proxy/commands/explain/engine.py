"""What an engine reads of each prompt, and how much of that was avoidable.

Avoidable prefill lies behind the place where a prompt parts from all earlier ones, in runs of sentences that earlier
requests had. A request that only adds turns has none. It is measured without looking at causes, and is an upper bound,
since no one order may serve all requests. The response cache is left out.
"""

import math
import re
from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

from proxy.ahead.checkpoints import Placement
from proxy.ahead.positions import first
from proxy.commands.explain.templates import Template
from proxy.conversations.linking import Link
from proxy.engines.info import Retention
from proxy.engines.prefix_cache import ANSWER_OPENING, PrefixCache, Reuse, as_read
from proxy.prompt.parts import Prompt, Scope, Turn
from proxy.prompt.prefixes import Parts
from proxy.rewrite.prefill import BLOCK, text_from
from proxy.rewrite.recent_digests import RecentDigests

MEMORY = 256 << 20  # bytes of prompts, for each model
KEPT_SENTENCES = 1_000_000
_SENTENCE_END = re.compile(r"(?<=\n)|(?<=\\n)|(?<=[.!?] )|(?<=[。।])|(?=<\|end\|>)")


class RequestCost(NamedTuple):
    characters: int
    prefill: int
    tokens: float
    """Of the prefill."""
    avoidable: int


class EngineModel:
    def __init__(self, *, finds_avoidable: bool = False) -> None:
        self._caches: dict[tuple[str, Retention], PrefixCache] = {}
        self._placement = Placement()
        self._sentences = RecentDigests(KEPT_SENTENCES) if finds_avoidable else None

    def read(
        self, model: str, prompt: Prompt, template: Template, answer: Sequence[Turn], link: Link[Any] | None = None
    ) -> RequestCost:
        """With the request's `link`, checkpoints are placed first, as in serving."""
        parts, density = as_read(prompt, template.shape), template.bytes_per_token
        output = math.ceil(sum(len(turn.utf8) - len(ANSWER_OPENING) for turn in answer) / density)
        cache = self._cache(model, template.retention, density)
        reuses = [*(self._place(cache, model, parts, link) if link else ()), _insert(cache, parts, output)]
        reuse = reuses[0]  # each call goes on where the one before it ended
        avoidable = 0
        if self._sentences is not None:
            is_ideal = template.retention == Retention()
            ideal = reuse if is_ideal else _insert(self._cache(model, Retention(), density), parts, output)
            only_grows = ideal.source is not None and ideal.shared >= ideal.source.size
            repeated = _repeated(self._sentences, model, text_from(parts, ideal.size))
            avoidable = 0 if only_grows else repeated
            self._sentences.add(hash((model, one)) for turn in answer for one in _SENTENCE_END.split(turn.text))
        tokens = (sum(map(len, parts)) - reuse.size) / density
        return RequestCost(len(text_from(parts, 0)), len(text_from(parts, reuse.size)), tokens, avoidable)

    def _cache(self, model: str, retention: Retention, density: float) -> PrefixCache:
        if (cache := self._caches.get((model, retention))) is None:
            cache = self._caches[model, retention] = PrefixCache(retention, MEMORY)
        cache.bytes_per_token = density
        return cache

    def _place(self, cache: PrefixCache, model: str, parts: Parts, link: Link[Any]) -> list[Reuse]:
        filler = min(cache.retention.checkpoints, default=0)
        if not (filler and cache.retention.slots):
            return []
        opens = link.previous is None or not link.certain
        chosen = self._placement.choose(cache, parts, cache.match(parts), Scope("", model), opens=opens, transient=b"")
        return [cache.insert(first(parts, checkpoint.at), filler=filler)[1] for checkpoint in chosen]


def _insert(cache: PrefixCache, parts: Parts, output: int) -> Reuse:
    held, reuse = cache.insert(parts)
    held.output = output
    return reuse


def _repeated(known: RecentDigests, model: str, text: str) -> int:
    """The characters of a prefill in runs of sentences that earlier requests had too."""
    sentences = [(hash((model, one)), len(one)) for one in _SENTENCE_END.split(text)]
    runs = groupby(sentences, lambda sentence: sentence[0] in known)
    lengths = [sum(length for _, length in run) for is_known, run in runs if is_known]
    known.add(digest for digest, _ in sentences)
    return sum(length for length in lengths if length >= BLOCK)
