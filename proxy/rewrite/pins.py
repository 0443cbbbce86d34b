"""Finds the text that a pin means: by a phrase in it, or by the sentence that it comes after or before."""

from collections.abc import Iterator
from itertools import pairwise

from proxy.config.rewrite import Approval
from proxy.rewrite.ordering import Move
from proxy.rewrite.policy import Permissions, Place
from proxy.rewrite.text.outline import Outline, Span

MAX_MOVED = 16  # sentences of one pin


def is_pinned(pin: Approval, start: int, end: int, text: str, outline: Outline) -> bool:
    """True if some of this span is meant. `outline` is of a text of this shape."""
    if any(text.find(phrase, start, end) >= 0 for phrase in pin.text):
        return True
    return any(start <= at < end for at in _neighbours(pin, text, outline))


def pinned_moves(outline: Outline, text: str, permissions: Permissions) -> list[Move]:
    """The text that is pinned as volatile goes to the last message. This needs no layout."""
    moves: list[Move] = []
    for id, pin in permissions.pins("volatile"):
        found = [*_occurrences(pin, text), *((at, at + 1) for at in _neighbours(pin, text, outline))][:MAX_MOVED]
        sentences = [(at, at + len(own)) for at, own in outline.sentences] if found else []
        spans = [(start, end) for start, end in sentences if any(a < end and start < b for a, b in found)]
        # Treated as mixed with other text, a small paragraph is divided too.
        for start, end in outline.smallest_parts(spans, sentences):
            if not any(move.start < end and start < move.end for move in moves):
                moves.append(Move(start, end, Place.LAST_MESSAGE, id))
    return moves


def _occurrences(pin: Approval, text: str) -> Iterator[Span]:
    for phrase in pin.text:
        end = 0
        for _ in range(MAX_MOVED):
            if (start := text.find(phrase, end)) < 0:
                break
            yield start, (end := start + len(phrase))


def _neighbours(pin: Approval, text: str, outline: Outline) -> Iterator[int]:
    """The starts of the sentences that it names by `after` and `before`."""
    for phrases, step in ((pin.after, 1), (pin.before, -1)):
        starts = [start for start, _ in outline.sentences[::step]] if phrases else []
        yield from starts[:1] if "" in phrases else ()
        named = tuple(filter(None, phrases))
        yield from (own for other, own in pairwise(starts) if text.startswith(named, other))
