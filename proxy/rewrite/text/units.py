"""Divides a text into the units that may move: sections, tags and paragraphs, and below those, blocks and lines.

It reads punctuation alone, but for the few words by which a paragraph points at its neighbour. Where the structure is
in doubt, it makes the larger unit.
"""

from enum import Enum, auto

from msgspec import Struct
from msgspec.structs import replace

from proxy.prompt.parts import PIECE_BREAK
from proxy.rewrite.text.languages import POINTS_AT_NEIGHBOUR
from proxy.rewrite.text.lines import (
    COLONS,
    PLAIN_TITLE_RANK,
    Enclosure,
    TextLine,
    heading_at,
    lines_of,
    marked_titles,
    pairs_in,
)

MAX_LINES = 30_000  # a text with more is one paragraph
MAX_DEPTH = 8  # of tags in tags; deeper ones are not divided
NOTE_LENGTH = 300  # characters of a paragraph that may be a remark on its neighbour


class Kind(Enum):
    SECTION = auto()
    """From a heading to the next of its rank."""
    TAG = auto()
    """With its lead-in. Text between delimiters counts too."""
    FIELD = auto()
    """A line such as `Time: 09:30` that is a paragraph of its own."""
    PARAGRAPH = auto()
    """With the list, table or fence that follows it."""
    BLOCK = auto()
    """A list, a table or a fence with its lead-in, or one item of a list."""
    LINE = auto()
    """A line of prose. Its parts are its sentences."""


class Unit(Struct, frozen=True, gc=False):
    kind: Kind
    start: int
    end: int
    children: tuple["Unit", ...] = ()
    """They leave out its heading, its lead-in and its marks, which cannot move without the rest."""
    name: str = ""
    """Its heading, its opening tag or its label."""

    @property
    def size(self) -> int:
        return self.end - self.start


class _Block(Struct, frozen=True, gc=False):
    """One line, or the lines of a heading or an enclosure."""

    first: int
    last: int
    rank: int = 0
    """Of a heading."""
    is_line: bool = False
    is_tag: bool = False
    is_fence: bool = False


def units_of(text: str) -> tuple[Unit, ...]:
    if text.count(PIECE_BREAK) + max(text.count("\n"), text.count("\r")) > MAX_LINES:
        return (Unit(Kind.PARAGRAPH, 0, len(text)),)
    lines = lines_of(text)
    return _Parser(lines).units(0, len(lines), depth=0)


class _Parser:
    def __init__(self, lines: list[TextLine]) -> None:
        self._lines, self._pairs, self._titles = lines, pairs_in(lines), marked_titles(lines)

    def units(self, first: int, end: int, depth: int) -> tuple[Unit, ...]:
        """The units in a range of lines, with each paragraph under its heading."""
        # The rank, the heading and the children of each open section. The text itself has rank 0.
        sections: list[tuple[int, Unit, list[Unit]]] = [(0, Unit(Kind.SECTION, 0, 0), [])]

        def close(rank: int) -> None:
            while sections[-1][0] >= rank:
                _, heading, children = sections.pop()
                last = children[-1] if children else heading
                sections[-1][2].append(replace(heading, end=last.end, children=tuple(children)))

        paragraphs = self._paragraphs(first, end)
        for blocks in paragraphs:
            opening, last = self._lines[blocks[0].first], self._lines[blocks[-1].last]
            is_cue = blocks is paragraphs[-1] and blocks[0].first == blocks[-1].last and last.text.endswith(COLONS)
            if (opening.starts_piece and sections[-1][2]) or is_cue:
                close(1)
            if rank := blocks[-1].rank:
                close(rank)
                name = " ".join(line.text for line in self._lines[blocks[-1].first : blocks[-1].last + 1])
                sections.append((rank, Unit(Kind.SECTION, opening.start, last.end, (), name), []))
            else:
                sections[-1][2].append(self._paragraph(blocks, depth))
        close(1)
        return tuple(sections[0][2])

    def _blocks(self, first: int, end: int) -> list[_Block]:
        blocks, at = [], first
        while at < end:
            pair, heading = self._pairs.get(at), heading_at(self._lines, at)
            heading = heading or ((PLAIN_TITLE_RANK, at) if at in self._titles else None)
            pair = pair if pair and pair[0] < end else None
            if heading and heading[1] < end and (pair is None or pair[0] <= heading[1]):
                blocks.append(_Block(at, heading[1], rank=heading[0]))
            elif pair:
                is_fence = pair[1] is Enclosure.FENCE
                blocks.append(_Block(at, pair[0], is_tag=not is_fence, is_fence=is_fence))
            else:
                blocks.append(_Block(at, at, is_line=True))
            at = blocks[-1].last + 1
        return blocks

    def _paragraphs(self, first: int, end: int) -> list[list[_Block]]:
        """A heading ends its paragraph, so all before it there is its lead-in."""
        paragraphs: list[list[_Block]] = []
        for block in self._blocks(first, end):
            ends_section = block.rank and len(paragraphs) > 1 and paragraphs[-2][-1].rank
            if paragraphs and not ends_section and self._continues(paragraphs[-1], block):
                paragraphs[-1].append(block)
            else:
                paragraphs.append([block])
        joined = paragraphs[:1]
        for blocks in paragraphs[1:]:
            if not joined[-1][-1].rank and self._is_remark(blocks):
                joined[-1] += blocks
            else:
                joined.append(blocks)
        return joined

    def _continues(self, paragraph: list[_Block], block: _Block) -> bool:
        before, above, line = paragraph[-1], self._lines[paragraph[-1].last], self._lines[block.first]
        if before.rank or before.is_tag:
            return False
        if (block.is_line and not line.follows_blank) or above.text.endswith(COLONS):
            return True
        is_alone = len(paragraph) == 1 and before.is_line and not above.is_field
        if block.rank:
            return is_alone and above.is_label and not line.follows_blank
        if is_alone and above.is_label:
            return True
        if block.is_tag:
            return is_alone and (not line.follows_blank or self._is_remark(paragraph))
        return not line.follows_blank or (not line.starts_piece and self._is_listed(block, before))

    def _is_listed(self, block: _Block, before: _Block) -> bool:
        """True for a fence, an item, or an indented line that goes on from one."""
        line, above = self._lines[block.first], self._lines[before.last]
        goes_on = line.is_indented and (not line.follows_blank or above.is_item)
        return block.is_fence or line.is_item or goes_on

    def _is_remark(self, blocks: list[_Block]) -> bool:
        """True for one short line that speaks of its neighbour, as in "This list may be old"."""
        line = self._lines[blocks[0].first]
        is_short = len(blocks) == 1 and blocks[0].is_line and len(line.text) <= NOTE_LENGTH
        return is_short and not line.text.endswith(COLONS) and bool(POINTS_AT_NEIGHBOUR.match(line.text))

    def _paragraph(self, blocks: list[_Block], depth: int) -> Unit:
        line = self._lines[blocks[0].first]
        if blocks[0].first == blocks[-1].last and (blocks[0].is_tag or line.is_field):
            return self._unit(Kind.FIELD, blocks, name=line.text.replace("：", ":").replace(">", ":").partition(":")[0])
        if tag := next((block for block in blocks if block.is_tag), None):
            inside = self.units(tag.first + 1, tag.last, depth + 1) if depth < MAX_DEPTH else ()
            return self._unit(Kind.TAG, blocks, inside, self._lines[tag.first].text)
        runs = [[blocks[0]]]
        for block in blocks[1:]:
            before = runs[-1][-1]
            if self._lines[before.last].text.endswith(COLONS) or self._is_listed(block, before):
                runs[-1].append(block)
            else:
                runs.append([block])
        return self._unit(Kind.PARAGRAPH, blocks, tuple(map(self._run, runs)))

    def _run(self, blocks: list[_Block]) -> Unit:
        """A line, or a block. Of a block, only the bullets after the first may move alone: numbers give an order."""
        first = self._lines[blocks[0].first]
        if len(blocks) == 1 and blocks[0].is_line and not first.text.endswith(COLONS):
            return self._unit(Kind.LINE, blocks)
        items: list[list[_Block]] = []
        for block in blocks:
            line = self._lines[block.first]
            if items and (line.is_indented or not line.is_item):
                items[-1].append(block)
            else:
                items.append([block])
        after_lead_in = items[1 if first.is_item else 2 :]
        bullets = [item for item in after_lead_in if self._lines[item[0].first].text[0] in "-*+•◦▪–"]
        return self._unit(Kind.BLOCK, blocks, tuple([self._unit(Kind.BLOCK, own) for own in bullets]))

    def _unit(self, kind: Kind, blocks: list[_Block], children: tuple[Unit, ...] = (), name: str = "") -> Unit:
        return Unit(kind, self._lines[blocks[0].first].start, self._lines[blocks[-1].last].end, children, name)
