"""Divides a text into instructions, examples and documents, by its titles and by what changes in it."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

from proxy.rewrite.text.outline import Span

Kind = Literal["instructions", "examples", "documents"]

MAX_DEPTH = 32
LEAD_IN_LENGTH = 200
_EXAMPLES = re.compile(r"\b(?:ex[ae]mpl\w+|schema|beispiele?|ejemplos?|пример\w*)\b|示例|例[:：]", re.IGNORECASE)
_RULES = re.compile(r"\b(?:rules?|instructions?|guidelines?|polic(?:y|ies))\b", re.IGNORECASE)
_DOCUMENTS = re.compile(
    r"\b(?:context|documents?|sources?|passages?|excerpts?|search results?|knowledge|references?|memor(?:y|ies))\b",
    re.IGNORECASE,
)
_HEADING = re.compile(r"(#{1,6}) ")
_TAG = re.compile(r"<([\w-]+)[^<>]*(?<!/)>")
_LEAD_IN_LEVEL = 7  # below every heading


class _Section(NamedTuple):
    kind: Kind | None
    level: int = 0
    tag: str | None = None


def divided(text: str, changing: Sequence[Span]) -> Iterator[tuple[Kind, str]]:
    """The text in runs of lines. A title decides, and under no title, text that changes counts as documents."""
    for kind, run in groupby(_lines(text, changing), lambda line: line[0]):
        yield kind, "".join(line for _, line in run)


def _lines(text: str, changing: Sequence[Span]) -> Iterator[tuple[Kind, str]]:
    sections: list[_Section] = []
    position, in_fence, after_title = 0, False, False
    for line in text.splitlines(keepends=True):
        bare, start, position = line.strip(), position, position + len(line)
        in_fence ^= bare.startswith("```")
        if not bare and not in_fence and not after_title:  # a lead-in holds for one paragraph
            sections = [section for section in sections if section.level != _LEAD_IN_LEVEL]
        if bare and not in_fence:
            sections = _entered(sections, bare)[:MAX_DEPTH]
        after_title = bare.endswith((":", "：")) if bare else after_title
        changes = any(first < position and start < last for first, last in changing)
        titled = next((section.kind for section in reversed(sections) if section.kind), None)
        yield titled or ("documents" if changes else "instructions"), line
        if not in_fence:
            sections = _left(sections, bare)


def _entered(sections: list[_Section], line: str) -> list[_Section]:
    if tag := _TAG.match(line):
        return [*sections, _Section(_kind_of(tag[1].replace("_", " ")), tag=tag[1])]
    if heading := _HEADING.match(line):
        level = len(heading[1])
        # A heading ends those of its own level and below, but not across a tag.
        last_tag = max((at for at, section in enumerate(sections) if section.tag), default=-1)
        kept = [section for at, section in enumerate(sections) if at <= last_tag or section.level < level]
        return [*kept, _Section(_kind_of(line), level)]
    is_lead_in = line.endswith((":", "：")) and len(line) <= LEAD_IN_LENGTH
    return [*sections, _Section(_kind_of(line), _LEAD_IN_LEVEL)] if is_lead_in else sections


def _left(sections: list[_Section], line: str) -> list[_Section]:
    closed = [at for at, section in enumerate(sections) if section.tag and line.endswith(f"</{section.tag}>")]
    return sections[: closed[-1]] if closed else sections


def _kind_of(title: str) -> Kind | None:
    if _EXAMPLES.search(title):
        return "examples"
    if _RULES.search(title):
        return "instructions"
    return "documents" if _DOCUMENTS.search(title) else None
