"""Compares two prompts, as text, as bytes or message by message."""

from itertools import compress, count
from operator import ne
from typing import AnyStr

Parts = tuple[bytes, ...]
"""A prompt's messages. Those that a conversation repeats are the same objects, and so are compared at no cost."""

STRIDE = 1 << 16  # the most that is compared at once, since a comparison holds the interpreter lock


def common_length(one: AnyStr, other: AnyStr) -> int:
    """Returns the length of the common prefix, by binary search. Each step is one `memcmp`."""
    if len(one) > len(other):
        one, other = other, one
    low, high = 0, len(one)
    while high - low > STRIDE and other.startswith(one[low : low + STRIDE], low):
        low += STRIDE
    high = min(high, low + STRIDE)
    # Most prompts differ only near their end, so look there first.
    middle = max(high - 128, (low + high) // 2)
    while low < high:
        if other.startswith(one[low : middle + 1], low):
            low = middle + 1
        else:
            high = middle
        middle = (low + high) // 2
    return low


def common_size(one: Parts, other: Parts) -> int:
    """Returns the bytes of the equal parts at the start, and of the common prefix of the first two that differ."""
    at = next(compress(count(), map(ne, one, other)), None)
    if at is None:
        return min(size_of(one), size_of(other))
    return size_of(one[:at]) + common_length(one[at], other[at])


def size_of(parts: Parts) -> int:
    return sum(map(len, parts))
