"""A prompt as the list of parts that an engine reads, and what two such lists share. Sizes are in characters."""

from collections.abc import Sequence

from proxy.prompt.parts import Turn
from proxy.prompt.prefixes import common_length

Parts = Sequence[Turn]
MARKUP = 16  # what a template puts around a message, about four tokens


def size_of(parts: Parts) -> int:
    return sum(len(part.text) + MARKUP for part in parts)


def shared_size(one: Parts, other: Parts) -> int:
    """The size of the prefix that both have."""
    size = 0
    for ours, theirs in zip(one, other, strict=False):
        if ours != theirs:
            return size + (common_length(ours.text, theirs.text) if ours.role == theirs.role else 0)
        size += len(ours.text) + MARKUP
    return size
