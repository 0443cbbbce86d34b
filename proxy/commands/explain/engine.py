"""A model of an engine with a prefix cache, which also tells how much of its prefill was avoidable.

Avoidable prefill lies behind the place where a prompt parts from the cache, in runs of sentences that earlier requests
had. A request that only adds turns has none. It is measured without looking at causes, and is an upper bound, since no
one order may serve all requests. The response cache and reasoning text are left out.
"""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from typing import NamedTuple

from cachetools import FIFOCache

from proxy.prompt.parts import Prompt, Turn
from proxy.prompt.template import TemplateShape
from proxy.rewrite.prefill import BLOCK, FINE_LENGTH, PrefixCache

CACHED_BLOCKS = 2_000_000
KEPT_DIGESTS = 1_000_000
START, END = "<|im_start|>", "<|im_end|>\n"  # ChatML, the most common markup
_SENTENCE_END = re.compile(r"(?<=\n)|(?<=\\n)|(?<=[.!?] )|(?<=[。।])|(?=<\|im_end\|>)")


class Cost(NamedTuple):
    characters: int
    prefill: int
    avoidable: int


class EngineModel:
    """Holds each prompt and its answer, in blocks, apart for each model."""

    def __init__(self) -> None:
        self._cache = PrefixCache(CACHED_BLOCKS)
        self._prompts: FIFOCache[int, bool] = FIFOCache(KEPT_DIGESTS)
        """By the digest of a prompt, whether the log had its answer."""
        self._continued: FIFOCache[int, None] = FIFOCache(KEPT_DIGESTS)
        self._sentences: FIFOCache[int, None] = FIFOCache(KEPT_DIGESTS)

    def read(self, model: str, prompt: Prompt, template: TemplateShape, answer: Turn | None) -> Cost:
        """Without `answer`, what a later request brings back right after this prompt is taken for it."""
        messages = list(_messages(prompt, template))
        digests = list(accumulate(messages, lambda chain, message: hash((chain, message)), initial=hash(model)))
        known = next((count for count in range(len(messages), 0, -1) if digests[count] in self._prompts), 0)
        if 0 < known < len(messages) and not self._prompts[digests[known]] and _is_answer(messages[known]):
            self._hold(model, "".join(messages[: known + 1]))
        only_grows = known > 0 and self._only_grows(digests[known], messages[known:])
        self._prompts[digests[-1]] = answer is not None

        text = "".join(messages) + f"{START}assistant\n"
        answered = text + answer.text + END if answer else text
        cached = min(self._hold(model, answered), len(text) // BLOCK * BLOCK)
        repeated = self._repeated(model, text, cached)
        self._sentences.update((hash((model, one)), None) for one in _SENTENCE_END.split(answered[len(text) :]))
        return Cost(len(text), len(text) - cached, 0 if only_grows else repeated)

    def _only_grows(self, earlier: int, added: Sequence[str]) -> bool:
        """False if the earlier prompt has gone on otherwise before, and whole exchanges now take that one's place."""
        is_fork = earlier in self._continued and sum(map(_is_answer, added)) > 1
        if added:
            self._continued[earlier] = None
        return not is_fork

    def _hold(self, model: str, text: str) -> int:
        """Put the text into the cache, and return how much of it was there."""
        owner, cached = hash(model), 0
        for start in range(0, len(text), FINE_LENGTH):  # the cache would cut a longer text into coarse blocks
            section = text[start : start + FINE_LENGTH]
            missing = self._cache.prefill(owner, section)
            cached += len(section) - missing if cached == start else 0
            owner = hash((owner, section))
        return cached

    def _repeated(self, model: str, text: str, cached: int) -> int:
        """The characters behind the first new block, in runs of sentences that earlier requests had too."""
        position = text.rfind("\n", 0, cached) + 1
        sentences = [(hash((model, one)), len(one)) for one in _SENTENCE_END.split(text[position:])]
        repeated = 0
        for is_known, run in groupby(sentences, lambda sentence: sentence[0] in self._sentences):
            start, position = max(position, cached + BLOCK), position + sum(length for _, length in run)
            if is_known and position - start >= BLOCK:
                repeated += position - start
        self._sentences.update((digest, None) for digest, _ in sentences)
        return repeated


def _messages(prompt: Prompt, template: TemplateShape) -> Iterator[str]:
    """Each message with its markup. The items of one answer are one message, as the engine wrote them."""
    for role, group in groupby(prompt.in_engine_order(template), lambda turn: turn.role):
        texts: Sequence[str] = [turn.text for turn in group]
        if role == "tools":
            yield "".join(f"{json.dumps(tool, ensure_ascii=False)}\n" for tool in prompt.tools)
        else:
            texts = ["\n".join(filter(None, texts))] if role == "assistant" else texts
            yield from (f"{START}{role}\n{text}{END}" for text in texts)


def _is_answer(message: str) -> bool:
    return message.startswith(f"{START}assistant\n")
