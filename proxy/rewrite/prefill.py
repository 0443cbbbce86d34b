"""A model of an engine's prefix cache, in characters, for estimates that need no engine and no tokenizer."""

from collections.abc import Iterator

from proxy.prompt.parts import Prompt
from proxy.prompt.template import TemplateShape
from proxy.rewrite.recent_digests import RecentDigests

BLOCK = 64  # characters, about the 16 tokens of a block in vLLM's cache
FINE_LENGTH = 65_536
COARSE_BLOCK = 1024  # past that length, so that a long prompt takes little time


def rendered(prompt: Prompt, template: TemplateShape) -> str:
    return "".join([f"<|{part.role}|>{part.text}" for part in prompt.in_engine_order(template)])


class PrefixCache:
    """Holds at least the `capacity` blocks that were used last."""

    def __init__(self, capacity: int) -> None:
        self._blocks = RecentDigests(capacity)

    def prefill(self, owner: object, text: str) -> int:
        """Read the text, and return how many of its characters were not cached."""
        chain, cached = [hash(owner)], 0
        for start, end in _blocks(len(text)):
            chain.append(hash((chain[-1], text[start:end])))
            if cached == start and chain[-1] in self._blocks:
                cached = end
        self._blocks.add(chain)
        return len(text) - cached


def _blocks(length: int) -> Iterator[tuple[int, int]]:
    yield from ((end - BLOCK, end) for end in range(BLOCK, min(length, FINE_LENGTH) + 1, BLOCK))
    yield from ((end - COARSE_BLOCK, end) for end in range(FINE_LENGTH + COARSE_BLOCK, length + 1, COARSE_BLOCK))
