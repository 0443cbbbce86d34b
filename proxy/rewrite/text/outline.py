"""A text with its sentences, its units and its veto, and the units that must move for some of its text to move."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from xxhash import xxh3_64_intdigest

from proxy.prompt.lazy import lazy
from proxy.prompt.parts import PIECE_BREAK
from proxy.rewrite.text.units import Kind, Unit, units_of
from proxy.rewrite.text.veto import Veto, veto_of

Span = tuple[int, int]

SMALL_REST = 300  # characters of fixed text that go along with a change, to keep their unit whole
SMALL_SHARE = 0.2  # of the prompt: a section with less fixed text keeps its subsections
SHORT_LINE = 160

_SENTENCE = re.compile(
    rf"\S(?:[^\r\n{PIECE_BREAK}.!?。！？]{{1,2000}}+|[.!?](?! )|(?<!\S\S\S)[.!?]|[.!?](?= [a-z])){{0,100}}+[.!?。！？]?"
)
_LABEL = re.compile(r"[^\d:：]{2,48}[:：]|[^\s\d]{1,24}+(?: [^\s\d]{1,24})?")
# How a line starts that may be one of several alike: a tag, `Step 2`, `## 2.`, or a label.
_OPENER = re.compile(r"<[^\n>]{1,80}>|\W{0,8}(?:[^\W\d]{1,24} ?#?\d|\d\d?[.)、])|[^\d:：\n]{2,48}[:：]")
_DIGITS = re.compile(r"\d+")
_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)


def shape_of(text: str) -> int:
    """A digest that is equal for texts that differ only in digits. They have one outline, so a clock costs no parse."""
    return xxh3_64_intdigest(text.encode(errors="surrogatepass").translate(_ZEROS))


def label_of(sentence: str) -> str:
    """Its start: up to a colon, or else the first two words. It has no digit."""
    found = _LABEL.match(sentence)
    return found[0].rstrip() if found else ""


class Outline:
    """Each property is computed when it is first needed."""

    def __init__(self, text: str, like: "Outline | None" = None) -> None:
        """`like` is the outline of a text of the same shape."""
        self.text, self._like = text, like

    def parse(self) -> None:
        """Compute all of them now."""
        _ = self.distinct, self.movable, self.lookalikes, self.veto

    @property
    def is_parsed(self) -> bool:
        return "veto" in self.__dict__

    @lazy
    def sentences(self) -> list[tuple[int, str]]:
        """Each with its offset. The end of a line also ends a sentence."""
        return [(found.start(), found[0].rstrip()) for found in _SENTENCE.finditer(self.text)]

    @lazy
    def distinct(self) -> frozenset[str]:
        return frozenset([sentence for _, sentence in self.sentences])

    @lazy
    def opening(self) -> str:
        """The start of its first sentence, without digits."""
        return _DIGITS.sub("", self.sentences[0][1][:SHORT_LINE]) if self.sentences else ""

    @lazy
    def units(self) -> tuple[Unit, ...]:
        return self._like.units if self._like else units_of(self.text)

    @lazy
    def veto(self) -> Veto:
        return self._like.veto if self._like else veto_of(self.text)

    @lazy
    def cue(self) -> int:
        """Where a short last paragraph such as `Answer:` starts, which stays last. Without one, the text's length."""
        kinds = Kind.PARAGRAPH, Kind.SECTION  # a heading with nothing under it
        lasts = [unit for unit in self.units[1:][-1:] if unit.kind in kinds and self._is_short_line(unit)]
        return lasts[0].start if lasts else len(self.text)

    @lazy
    def movable(self) -> dict[Span, Kind]:
        """The whole units. A section, tag or field under a heading counts if no other heading has one of its name."""
        found = {(unit.start, unit.end): unit.kind for unit in self.units}
        parents: defaultdict[str, dict[int, list[Unit]]] = defaultdict(lambda: defaultdict(list))
        sections = [unit for unit in self.units if unit.kind is Kind.SECTION]
        for section in sections:
            sections += [child for child in section.children if child.kind is Kind.SECTION]
            for at, child in enumerate(section.children):
                if self._may_leave(child, section, is_first=at == 0):
                    parents[_DIGITS.sub("", child.name)][section.start].append(child)
        only = [children for by_parent in parents.values() if len(by_parent) == 1 for children in by_parent.values()]
        return found | {(child.start, child.end): child.kind for children in only for child in children}

    @lazy
    def lookalikes(self) -> dict[int, list[int]]:
        """For each unit that starts as other lines do, the starts of them all. Only their order tells them apart."""
        alike: defaultdict[str, list[int]] = defaultdict(list)
        for start, sentence in self.sentences:
            if (not start or self.text[start - 1] != " ") and (opener := _OPENER.match(sentence)):
                alike[_DIGITS.sub("", opener[0])].append(start)
        units = {start for start, _ in self.movable}
        return {start: own for own in alike.values() if len(own) > 1 for start in own if start in units}

    def is_whole(self, start: int, end: int) -> bool:
        """True for a unit, and for one with the paragraph before it.

        A subsection counts only in the last section of the text. Any other would come to stand under a wrong heading.
        """
        is_unit = (start, end) in self.movable and start not in self._inner_sections
        return is_unit or self._with_lead_in.get(end) == start

    @lazy
    def _inner_sections(self) -> set[int]:
        """The starts of the subsections whose section ends before the text does."""
        found, sections = set[int](), [unit for unit in self.units if unit.kind is Kind.SECTION]
        last = sections[-1].end if sections else 0
        for section in sections:
            subsections = [child for child in section.children if child.kind is Kind.SECTION]
            sections += subsections
            found |= {own.start for own in subsections if section.end < last}
        return found

    @lazy
    def _with_lead_in(self) -> dict[int, int]:
        """By the end of each unit that has no name of its own and follows a short paragraph, where that starts."""
        return {
            unit.end: before.start
            for before, unit in pairwise(self.units)
            if before.kind is Kind.PARAGRAPH
            and before.size <= SHORT_LINE
            and (unit.kind is Kind.PARAGRAPH or (unit.kind is Kind.FIELD and unit.start in self.lookalikes))
            and PIECE_BREAK not in self.text[before.end : unit.start]
        }

    def _may_leave(self, child: Unit, section: Unit, *, is_first: bool) -> bool:
        if self.units == (section,):  # its heading is the title of the whole text
            return child.kind is not Kind.PARAGRAPH or self._is_short_line(child)
        # A heading names what comes first under it.
        return child.kind is Kind.SECTION or (child.kind is not Kind.PARAGRAPH and not is_first)

    def _is_short_line(self, unit: Unit) -> bool:
        return unit.size <= SHORT_LINE and len(self.text[unit.start : unit.end].splitlines()) == 1

    def whole_units(self, marks: Sequence[Span], prompt_size: int, *, sections_only: bool = False) -> list[Span]:
        """The whole units that hold these spans, which are in order. `prompt_size` includes the tools.

        A unit that changes from its first word on may be a mere value, so it takes along the paragraph before it.
        """
        changing = {start for start, end in marks if start < end}
        found: list[Span] = []
        for start, end in self._holding(self.units, marks, prompt_size, sections_only):
            lead_in = self._with_lead_in.get(end, start) if start in changing else start
            found.append((start if found and lead_in < found[-1][1] else lead_in, end))
        return found

    def _holding(
        self, units: Sequence[Unit], marks: Sequence[Span], prompt_size: int, sections_only: bool
    ) -> Iterator[Span]:
        for unit, count in _marked(units, marks):
            children = _marked(unit.children, marks) if unit.kind is Kind.SECTION else []
            kinds = {self.movable.get((child.start, child.end)) for child, _ in children}
            rest = unit.size - sum(child.size for child, _ in children)
            least = max(SMALL_REST, SMALL_SHARE * prompt_size * (Kind.SECTION in kinds))
            are_whole = all(self.is_whole(child.start, child.end) for child, _ in children)
            may_leave = kinds == {Kind.SECTION} if sections_only else are_whole
            if may_leave and sum(own for _, own in children) == count and rest > least:
                yield from self._holding(unit.children, marks, prompt_size, sections_only)
            else:
                yield unit.start, unit.end

    def smallest_parts(self, marks: Sequence[Span], others: Sequence[Span]) -> list[Span]:
        """As little around these spans as makes sense alone. It is kept apart from `others` where that is possible."""
        return list(_smallest_parts(self.units, marks, others))


def _smallest_parts(units: Sequence[Unit], marks: Sequence[Span], others: Sequence[Span]) -> Iterator[Span]:
    for unit, count in _marked(units, marks):
        own = marks[bisect_left(marks, (unit.start, 0)) : bisect_left(marks, (unit.end, 0))]
        is_mixed = unit.kind is not Kind.LINE and bool(_marked([unit], others))
        # In a tag that mostly changes, the rest may be equal by chance, as retrieved documents are.
        size = sum(end - start for start, end in own)
        if unit.size - size <= max(SMALL_REST, size * (unit.kind is Kind.TAG)) and not is_mixed:
            yield unit.start, unit.end
        elif unit.kind is Kind.LINE:
            yield from own
        elif sum(inner for _, inner in _marked(unit.children, marks)) == count:
            found = list(_smallest_parts(unit.children, marks, others))
            is_emptied = found == [(child.start, child.end) for child in unit.children]
            yield from [(unit.start, unit.end)] if is_emptied and unit.kind is Kind.TAG else found
        else:
            yield unit.start, unit.end


def _marked(units: Sequence[Unit], marks: Sequence[Span]) -> list[tuple[Unit, int]]:
    """The units in which some of the spans start, each with their number."""
    counts = ((unit, bisect_left(marks, (unit.end, 0)) - bisect_left(marks, (unit.start, 0))) for unit in units)
    return [(unit, count) for unit, count in counts if count]
