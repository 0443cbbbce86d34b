"""A layout: which text of an application is fixed, which parts change, and where each part goes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from enum import StrEnum, auto
from typing import NamedTuple

from msgspec import Struct

from proxy.config.rewrite import MoveName
from proxy.prompt.lazy import lazy
from proxy.rewrite.ordering import AS_SENT, TOOLS_AS_SENT, ListOrder, Move, TextOrder, ToolOrder
from proxy.rewrite.policy import OUTSIDE_SYSTEM, PER_TURN, Name, Permissions, Place
from proxy.rewrite.text.lists import sorting_orders
from proxy.rewrite.text.outline import SMALL_REST, Outline, Span, label_of

MAX_MOVES = 256
NAME_LENGTH = 80

Marks = dict[str, list[Span]]
"""For the key of each part, the spans of its changing sentences in one text."""


class Rate(StrEnum):
    """How often a part changes."""

    RARE = auto()
    """Once, as with a new date or a redeploy, or too seldom to tell yet."""
    PER_CONVERSATION = auto()
    SOME_TURNS = auto()
    MOST_TURNS = auto()


class Part(Struct, frozen=True, omit_defaults=True):
    """Changing text: a sentence with a label, or whatever else stands between two fixed sentences."""

    name: Name
    rate: Rate
    is_shuffled: bool = False
    goes_on: bool = False
    """True if it goes on the paragraph of the fixed sentence before it, as a new item of a list does."""
    place: Place = Place.STAY
    """By default, with the whole unit that holds it."""
    suggested: Place | None = None
    """Once it is approved, with as little other text as makes sense."""


class ChosenPlace(NamedTuple):
    place: Place
    approval: str = ""


class Layout(Struct, frozen=True, omit_defaults=True, dict=True):
    fixed: frozenset[str] = frozenset()
    """The sentences that every text had."""
    parts: dict[str, Part] = {}
    """By their keys: a label, or a line break and the fixed sentence before the part."""
    in_message: bool = False
    """True for a template in user messages, and false for system text."""
    tools: ToolOrder = TOOLS_AS_SENT
    suggested_tools: ToolOrder | None = None

    @lazy
    def size(self) -> int:
        return sum(map(len, self.fixed))

    @lazy
    def acts(self) -> bool:
        """True if anything moves, or would if it were approved."""
        moves_text = any(part.place is not Place.STAY for part in self.parts.values())
        return moves_text or self.tools != TOOLS_AS_SENT or self.suggests

    @property
    def suggests(self) -> bool:
        return any(part.suggested for part in self.parts.values()) or self.suggested_tools is not None

    def marks(self, outline: Outline) -> Marks:
        """A part that the text lacks gets an empty span in its paragraph, which then moves as it does with the part."""
        marks = marks_in(outline, self.fixed, self.parts.keys())
        lacking = {part.name.after: key for key, part in self.parts.items() if part.goes_on and key not in marks}
        for start, sentence in outline.sentences if lacking else ():
            if key := lacking.pop(sentence[:NAME_LENGTH], None):
                marks[key] = [(start, start)]
        return marks

    def move_name(self, place: Place) -> MoveName:
        """What must be approved for a part to go there."""
        if place is Place.SORTED:
            return "list-order"
        if place in OUTSIDE_SYSTEM:
            return "last-message" if place is Place.LAST_MESSAGE else "first-message"
        return "user-template" if self.in_message else "within-system"

    def placements(self, permissions: Permissions) -> dict[str, ChosenPlace]:
        """Where each part that moves goes, with these approvals."""
        found = {}
        for key, part in self.parts.items():
            if part.suggested and (approval := permissions.approval_of(self.move_name(part.suggested), part.name)):
                found[key] = ChosenPlace(part.suggested, approval)
            elif part.place is not Place.STAY:
                found[key] = ChosenPlace(part.place)
        return found

    def tool_order(self, permissions: Permissions) -> ToolOrder:
        if self.suggested_tools and (approval := permissions.approval_of("tool-order")):
            own = self.suggested_tools
            return ToolOrder(own.by_name, own.first, own.sorted_keys, own.sorted_lists, approval)
        return self.tools


def marks_in(outline: Outline, fixed: Set[str], labels: Set[str]) -> Marks:
    marks: Marks = defaultdict(list)
    after = ""
    for start, sentence in outline.sentences:
        if sentence in fixed:
            after = sentence
        else:
            label = label_of(sentence)
            marks[label if label in labels else f"\n{after[:NAME_LENGTH]}"].append((start, start + len(sentence)))
    return dict(marks)


def order_of(
    outline: Outline, marks: Marks, placements: Mapping[str, ChosenPlace], tools_size: int, pinned: Sequence[Move] = ()
) -> TextOrder:
    """The moves that take each part to its place. The guard has the last word on them."""
    groups: defaultdict[ChosenPlace, list[Span]] = defaultdict(list)
    for key in marks.keys() & placements.keys():
        groups[placements[key]] += marks[key]
    moves, lists = list(pinned), []
    for (place, approval), spans in sorted(groups.items(), key=lambda group: _nearest_to_the_end(group[0])):
        spans = sorted(span for span in spans if not any(move.start <= span[0] < move.end for move in moves))
        if place is Place.SORTED:
            found = (items for items in sorting_orders(outline.text) if _overlap(min(items), max(items), spans))
            lists += [ListOrder(items, approval) for items in found]
        elif spans:
            others = sorted({span for own in marks.values() for span in own}.difference(spans))
            moves += _moves(outline, spans, others if place in PER_TURN else [], place, approval, tools_size)
    if not (moves or lists) or len(moves) > MAX_MOVES:
        return AS_SENT
    # A last paragraph is a cue only if it is fixed.
    is_fixed = all(own[-1][0] < outline.cue for own in marks.values()) and all(m.end <= outline.cue for m in moves)
    cue = max(len(outline.text.rstrip()) - outline.cue, 0) if is_fixed else 0
    return TextOrder(tuple(sorted(moves)), tuple(lists), cue)


def _moves(
    outline: Outline, spans: list[Span], others: list[Span], place: Place, approval: str, tools_size: int
) -> list[Move]:
    if approval:
        parts = outline.smallest_parts([(start, end) for start, end in spans if start < end], others)
        parts = [part for part in parts if place not in OUTSIDE_SYSTEM or _is_mostly(part, spans)]
        return [Move(start, end, place, approval) for start, end in parts]
    units = outline.whole_units(spans, len(outline.text) + tools_size, sections_only=place is Place.CUT)
    if place is Place.CUT:
        return [Move(units[0][0], len(outline.text), Place.AFTER_TOOLS)]
    return [Move(start, end, place) for start, end in units]


def _is_mostly(part: Span, spans: Sequence[Span]) -> bool:
    """An approval is for the changing text. Little other text may leave the system role with it."""
    size = sum(end - start for start, end in spans if part[0] <= start < part[1])
    return part[1] - part[0] - size <= max(2 * SMALL_REST, size)


def _nearest_to_the_end(placement: ChosenPlace) -> tuple[int, str]:
    """Text that goes furthest is taken first, since what goes along with it needs no other move."""
    return -list(Place).index(placement.place), placement.approval


def _overlap(first: Span, last: Span, spans: Sequence[Span]) -> bool:
    return any(start < last[1] and first[0] < end for start, end in spans)
