"""Digests of a text's prefixes. They are stored, so every release must give the same."""

from collections.abc import Iterable, Iterator

from xxhash import xxh3_64


def prefix_digests(text: bytes, lengths: Iterable[int]) -> Iterator[tuple[int, int]]:
    """Each of the ascending lengths, with the digest of the text up to there."""
    hasher, view, start = xxh3_64(), memoryview(text), 0
    for end in lengths:
        hasher.update(view[start:end])
        yield end, hasher.intdigest()
        start = end
