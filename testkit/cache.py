"""An engine's prefix cache, counted in characters. It shares no code with Warmfront's model of one."""

import math
from collections import OrderedDict
from collections.abc import Iterable

BLOCK = 64  # characters in about 16 tokens, which is vLLM's block


def render(messages: Iterable[tuple[str, str]]) -> str:
    """Roles and texts as one prompt."""
    return "".join(f"<{role}>{text}" for role, text in messages)


class FakeCache:
    """Holds whole blocks: at most `characters` of them, and only those of the last `slots` prompts."""

    def __init__(self, block: int = 1, *, characters: float = math.inf, slots: int | None = None) -> None:
        self._block, self._capacity = block, characters / block
        self._slots = math.inf if slots is None else slots
        self._reads = 0
        self._held: OrderedDict[int, int] = OrderedDict()
        """For each block, the last read that used it."""

    def cached(self, prompt: str) -> int:
        """How much of the prompt is held."""
        return self._found(self._chain(prompt))

    def read(self, prompt: str, answer: str = "") -> int:
        """How much of the prompt was held. Afterwards it is held with its answer."""
        chain, held = self._chain(prompt + answer), self._held
        found = self._found(chain[: len(prompt) // self._block])
        self._reads += 1
        for block in reversed(chain):  # the end of a prompt is evicted before its start
            held[block] = self._reads
            held.move_to_end(block)
        while held and (len(held) > self._capacity or next(iter(held.values())) <= self._reads - self._slots):
            held.popitem(last=False)
        return found

    def clear(self) -> None:
        self._held.clear()

    def _chain(self, text: str) -> list[int]:
        chain, size = [0], self._block
        for end in range(size, len(text) + 1, size):
            chain.append(hash((chain[-1], text[end - size : end])))
        return chain[1:]

    def _found(self, chain: list[int]) -> int:
        return self._block * next((index for index, block in enumerate(chain) if block not in self._held), len(chain))
