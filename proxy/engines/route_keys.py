"""Names a prompt's prefixes for the router. The names are keys in the store, so every release must give the same."""

from hashlib import blake2b
from itertools import accumulate
from operator import attrgetter
from typing import NamedTuple

import msgspec
from cachetools import FIFOCache

from proxy.prompt.parts import Prompt, Scope

TURNS_SEARCHED = 24  # how far back the previous request of a conversation may have ended
# extra prefix lengths in bytes, to match prompts that differ inside a message
MARKS = (1 << 10, 1 << 12, 1 << 14, 1 << 16)
REMEMBERED_FROM = 1 << 14  # bytes; a shorter prompt is hashed about as fast as it is looked up
MAX_REMEMBERED = 1024  # conversations

_encode = msgspec.json.encode
_ROLE_AND_TEXT = attrgetter("role", "text")


class RouteKey(NamedTuple):
    name: str
    """The hash of a prefix."""
    part: float
    """Of the whole prompt."""
    noted: bool
    """True if the chosen engine is to be recorded for this prefix, as later requests are likely to start with it."""
    is_preamble: bool
    """True if it holds nothing but system text and tools."""


class HashedStart(NamedTuple):
    """A prompt up to its last turn, from where the conversation's next request is hashed."""

    state: blake2b
    turns: int
    ends: list[int]
    """Of the preamble, and of the latest turns."""
    names: dict[int, str]
    """By their lengths."""


class RouteKeys:
    def __init__(self) -> None:
        self._starts: FIFOCache[int, HashedStart] = FIFOCache(MAX_REMEMBERED)
        """By a digest of all that they have hashed."""

    def of(self, scope: Scope, prompt: Prompt) -> list[RouteKey]:
        """The prefixes up to the end of the preamble, of each recent turn, and up to `MARKS`. The longest first."""
        head = hash((scope, prompt.system_digest, prompt.tools_digest))
        digests = [head ^ digest for digest in reversed(prompt.chain[-TURNS_SEARCHED - 1 : -1])]
        known = next(map(self._starts.pop, filter(self._starts.__contains__, digests)), None)
        state, done, ends, names = known or HashedStart(blake2b(digest_size=16), 0, [], {})
        turns = list(map(_ROLE_AND_TEXT, prompt.turns[done:]))
        pieces = [] if known else [_encode((scope, prompt.system, prompt.tools))]
        if older := turns[:-TURNS_SEARCHED]:
            pieces.append(_encode(older)[1:-1] + b",")
        pieces += [_encode(turn) + b"," for turn in turns[-TURNS_SEARCHED:]]
        start = at = ends[-1] if ends else 0
        ends += list(accumulate(map(len, pieces), initial=start))[1:]
        del ends[1 : -TURNS_SEARCHED - 1]

        # The last turn often comes back changed: without the text that Warmfront moved into it, or a client's passages.
        noted = {ends[0], *ends[-2:], *(mark for mark in MARKS if mark < ends[-1])}
        cuts, text = sorted(noted.union(ends)), memoryview(b"".join(pieces))
        before_last = ends[-2] if len(prompt.turns) > 1 and ends[-2] >= REMEMBERED_FROM else None
        for end in cuts:
            if end > start:
                state.update(text[at - start : end - start])
                names[end], at = state.hexdigest(), end
            if end == before_last:
                kept = {cut: names[cut] for cut in cuts if cut <= end}
                self._starts[digests[0]] = HashedStart(state.copy(), len(prompt.turns) - 1, ends[:-1], kept)
        if prompt.turns and not prompt.system and not prompt.tools:
            cuts.remove(ends[0])
        return [RouteKey(names[end], end / ends[-1], end in noted, end <= ends[0]) for end in reversed(cuts)]
