"""Orders retrieved documents so that those which the engine has read, in that sequence, come first."""

import re
from collections.abc import Sequence
from functools import reduce
from itertools import accumulate, pairwise

from cachetools import LRUCache

from proxy.prompt.parts import digest_of
from proxy.rewrite.text.outline import Span

DOCUMENT_LENGTH = 80  # characters; items that are shorter on average are not taken for documents
MAX_SEQUENCES = 20_000
MAX_PARAGRAPHS = 10_000
MAX_DOCUMENTS = 256
MAX_STEPS = 64  # sequences that one search tries to lengthen
_MANY = -1
_PARAGRAPH_BREAK = re.compile(r"\n(?:[ \t\r]*+\n)++")
# What each document of a run starts with: `<doc`, `[1]`, `### Document 1`, `1.` or `source:`.
_LABEL = re.compile(r"<[\w-]+|[\[【(#][^\n\d]{0,24}\d+|\d+[.)]|[\w -]{1,24}[:：]")
_DIGITS = re.compile(r"\d+")


class DocumentIndex:
    """The sequences of paragraphs that were sent for one tenant and model. It holds digests only."""

    def __init__(self) -> None:
        self._sequences: LRUCache[int, bool] = LRUCache(MAX_SEQUENCES)
        self._neighbours: LRUCache[int, tuple[int, int]] = LRUCache(MAX_PARAGRAPHS)
        """What stood before and after each paragraph as the client sent it, or `_MANY`."""

    @property
    def size(self) -> int:
        return 300 * (len(self._sequences) + len(self._neighbours))

    def order(self, text: str, run: Span, seed: int) -> tuple[Span, ...]:
        """The documents of a run in the order to send, and nothing if they have it. Notes that they are sent so.

        `seed` tells this run from others, which come after another prefix.
        """
        documents = _labelled(text, run) or self._unlabelled(text, run)
        if not 1 < len(documents) <= MAX_DOCUMENTS or run[1] - run[0] < DOCUMENT_LENGTH * len(documents):
            return ()
        digests = [[digest_of(text[a:b]) for a, b in _paragraphs(text, document)] for document in documents]
        first = self._longest_known(digests, [end - start for start, end in documents], seed)
        order = [*first, *(index for index in range(len(documents)) if index not in first)]
        for sequence in accumulate((digest for index in order for digest in digests[index]), _then, initial=seed):
            self._sequences[sequence] = True
        return tuple(documents[index] for index in order) if order != sorted(order) else ()

    def _longest_known(self, digests: Sequence[list[int]], sizes: Sequence[int], seed: int) -> list[int]:
        best: tuple[int, list[int]] = (0, [])
        waiting = [(0, seed, best[1])]
        for _ in range(MAX_STEPS):
            if not waiting:
                break
            size, sequence, path = waiting.pop()
            best = max(best, (size, path), key=lambda found: found[0])
            for index in reversed(range(len(digests))):
                if index not in path and (longer := reduce(_then, digests[index], sequence)) in self._sequences:
                    waiting.append((size + sizes[index], longer, [*path, index]))
        return best[1]

    def _unlabelled(self, text: str, run: Span) -> list[Span]:
        """Paragraphs are one document until one of them is seen with another neighbour."""
        paragraphs = _paragraphs(text, run)[: MAX_PARAGRAPHS // 4]
        digests = [0, *(digest_of(text[start:end]) for start, end in paragraphs), 0]
        neighbours = []
        for before, own, after in zip(digests, digests[1:], digests[2:], strict=False):
            known = self._neighbours.get(own, (before, after))
            neighbours.append((before if known[0] == before else _MANY, after if known[1] == after else _MANY))
            self._neighbours[own] = neighbours[-1]
        cuts = [at for at, (one, other) in enumerate(pairwise(neighbours), 1) if _MANY in (one[1], other[0])]
        return [(paragraphs[a][0], paragraphs[b - 1][1]) for a, b in pairwise([0, *cuts, len(paragraphs)]) if a < b]


def _labelled(text: str, run: Span) -> list[Span]:
    start = _trimmed(text, run)[0]
    label = _LABEL.match(text, start, run[1])
    if label is None:
        return []
    pattern = r"\d+".join(map(re.escape, _DIGITS.split(label[0])))
    others = re.compile(rf"^[ \t]*+({pattern})", re.MULTILINE).finditer(text, label.end(), run[1])
    starts = [start, *(found.start(1) for found in others), run[1]]
    return [_trimmed(text, span) for span in pairwise(starts)] if len(starts) > 2 else []


def _paragraphs(text: str, span: Span) -> list[Span]:
    starts = [span[0], *(found.end() for found in _PARAGRAPH_BREAK.finditer(text, *span)), span[1]]
    return [(a, b) for a, b in (_trimmed(text, own) for own in pairwise(starts)) if a < b]


def _trimmed(text: str, span: Span) -> Span:
    own = text[span[0] : span[1]]
    return span[1] - len(own.lstrip()), span[0] + len(own.rstrip())


def _then(sequence: int, digest: int) -> int:
    return hash((sequence, digest))
