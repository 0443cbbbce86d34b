"""Layouts as they are stored: with a digest in the place of each text, since a fixed sentence may be a user's.

A later request of the application has the same sentences, and so turns the digests back into text.
"""

from collections.abc import Callable, Iterator
from weakref import WeakSet

from msgspec.structs import replace

from proxy.prompt.parts import PIECE_BREAK, digest_of
from proxy.rewrite.layout import NAME_LENGTH, Layout
from proxy.rewrite.learn.applications import Signature
from proxy.rewrite.policy import Name
from proxy.rewrite.records import HashedLayoutEntry, LayoutEntry
from proxy.rewrite.text.outline import Outline, label_of

Words = dict[str, str]
"""Texts by their digests."""


def hashed(layout: Layout, signature: Signature) -> HashedLayoutEntry:
    return HashedLayoutEntry(_translated(layout, _digest), replace(signature, opening=_digest(signature.opening)))


class StoredLayouts:
    """The layouts of one scope that still lack some of their text, by the names of their applications."""

    def __init__(self) -> None:
        self._entries: dict[str, tuple[HashedLayoutEntry, Words]] = {}
        self._tried: WeakSet[Outline] = WeakSet()

    def __bool__(self) -> bool:
        return bool(self._entries)

    def add(self, name: str, entry: HashedLayoutEntry) -> None:
        self._entries[name] = entry, {}
        self._tried.clear()

    def keep(self, is_kept: Callable[[str], bool]) -> None:
        self._entries = {name: own for name, own in self._entries.items() if is_kept(name)}

    def completed_by(self, outline: Outline) -> Iterator[tuple[str, LayoutEntry]]:
        """The layouts that fit this text and gain from it. What an edit of the prompt has removed is left out."""
        if outline in self._tried:
            return
        self._tried.add(outline)
        sentences, opening = {_digest(own) for own in outline.distinct}, _digest(outline.opening)
        for name, (entry, words) in list(self._entries.items()):
            fixed, signature = entry.layout.fixed, entry.signature
            if signature.opening != opening and 2 * len(fixed & sentences) <= len(fixed):
                continue
            wanted = {signature.opening, *_texts(entry.layout)}
            if found := {digest: text for digest, text in _words(outline) if digest in wanted and digest not in words}:
                words |= found
                if len(words) == len(wanted):
                    del self._entries[name]
                signature = replace(signature, opening=words.get(signature.opening, signature.opening))
                yield name, LayoutEntry(_translated(entry.layout, words.get), signature)


def _digest(text: str) -> str:
    return f"{digest_of(text):016x}"


def _words(outline: Outline) -> Iterator[tuple[str, str]]:
    """All that a layout may have taken from this text."""
    texts = {"", PIECE_BREAK, outline.opening}
    texts.update(text for own in outline.distinct for text in (own, own[:NAME_LENGTH], label_of(own)))
    return ((_digest(text), text) for text in texts)


def _texts(layout: Layout) -> Iterator[str]:
    yield from layout.fixed
    for key, part in layout.parts.items():
        yield from (key.removeprefix("\n"), part.name.label, part.name.after, part.name.before)


def _translated(layout: Layout, translate: Callable[[str], str | None]) -> Layout:
    parts = {}
    for key, part in layout.parts.items():
        if (text := translate(key.removeprefix("\n"))) is not None:
            name = Name(*(translate(own) or "" for own in (part.name.label, part.name.after, part.name.before)))
            parts[f"\n{text}" if key.startswith("\n") else text] = replace(part, name=name)
    return replace(layout, fixed=frozenset(filter(None, map(translate, layout.fixed))), parts=parts)
