"""Counts an application's tokens by part, so that its author sees what to trim.

Turns that every conversation opens with count as examples, and tools' results as history. The template's markup is left
out.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

from proxy.commands.explain.report import TokensByPart
from proxy.commands.explain.sections import divided
from proxy.prompt.parts import Prompt
from proxy.rewrite.layout import Layout
from proxy.rewrite.text.outline import Outline
from proxy.tokens.ids import ID_BYTES

CHARACTERS_PER_TOKEN = 4
MAX_EXAMPLE_TURNS = 64
REMEMBERED_TEXTS = 4096


class TextCounter(NamedTuple):
    tokens: Callable[[str], float]
    is_exact: bool


def token_counter(tokenizer: str | None) -> TextCounter:
    """It estimates if there is no tokenizer, or none that loads."""
    estimate = TextCounter(lambda text: len(text) / CHARACTERS_PER_TOKEN, is_exact=False)
    if tokenizer is None:
        return estimate
    from proxy.tokens.tokenizer import load

    try:
        loaded = load(tokenizer)
    except Exception:  # the libraries that load a tokenizer raise errors of many kinds
        return estimate
    return TextCounter(lru_cache(REMEMBERED_TEXTS)(lambda text: len(loaded.encode(text)) / ID_BYTES), is_exact=True)


class Sizes(NamedTuple):
    """What is kept of a request until its application is known."""

    counter: TextCounter
    system: str
    tools: float
    opening: list[tuple[int, float]]
    """The digest and the tokens of each of the first turns."""
    history: float
    last_message: float


def sizes_of(prompt: Prompt, counter: TextCounter) -> Sizes:
    turns = [counter.tokens(turn.text) for turn in prompt.turns]
    last = turns[-1] if turns and prompt.turns[-1].role == "user" else 0
    tools = sum(counter.tokens(json.dumps(tool, ensure_ascii=False)) for tool in prompt.tools)
    opening = list(zip(prompt.chain[:MAX_EXAMPLE_TURNS], turns, strict=False))
    return Sizes(counter, prompt.system_text, tools, opening, sum(turns) - last, last)


def tokens_by_part(requests: Sequence[tuple[str, Sizes]], layout: Layout, *, in_message: bool) -> TokensByPart:
    """The mean over an application's requests, each given with its text of that application."""
    counter, total = requests[0][1].counter, defaultdict[str, float](float)
    sizes = [own for _, own in requests]
    texts: list[tuple[Layout | None, Counter[str]]] = [(layout, Counter(text for text, _ in requests))]
    if in_message:
        texts.append((None, Counter(own.system for own in sizes)))
    for own_layout, uses in texts:
        for text, times in uses.items():
            marks = own_layout.marks(Outline(text)).values() if own_layout else ()
            for kind, run in divided(text, [span for spans in marks for span in spans]):
                total[kind] += times * counter.tokens(run)
    examples = _example_turns(sizes)
    for text, own in requests:
        total["examples"] += examples
        total["tools"] += own.tools
        total["history"] += own.history - examples
        total["last_message"] += max(own.last_message - counter.tokens(text), 0) if in_message else own.last_message
    means = {part: round(tokens / len(requests)) for part, tokens in total.items()}
    return TokensByPart(**means, exact=counter.is_exact)


def _example_turns(requests: Sequence[Sizes]) -> float:
    """The tokens of the turns that all requests open with, if they then go on differently."""
    shared = 0.0
    for turns in zip(*(own.opening for own in requests), strict=False):
        if len({digest for digest, _ in turns}) > 1:
            return shared
        shared += turns[0][1]
    return 0
