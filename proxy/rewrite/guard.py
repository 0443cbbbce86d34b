"""The one check that every ordering passes on every request, whichever layout, replica or release made it.

Without an approval, system text stays system text, in whole units, and no other message is touched.
"""

from bisect import bisect_left
from collections.abc import Sequence, Set
from itertools import pairwise

from msgspec.structs import replace

from proxy.rewrite.ordering import AS_SENT, TOOLS_AS_SENT, Move, TextOrder, ToolOrder
from proxy.rewrite.pins import is_pinned
from proxy.rewrite.policy import OUTSIDE_SYSTEM, Permissions, Place, Policy
from proxy.rewrite.text.outline import Outline
from proxy.rewrite.tools import ToolList

_FALLBACKS = {
    Place.LAST_MESSAGE: (Place.BESIDE_LAST, Place.AFTER_TOOLS, Place.TEXT_END),
    Place.FIRST_MESSAGE: (Place.TEXT_END,),
    Place.BESIDE_LAST: (Place.AFTER_TOOLS, Place.TEXT_END),
    Place.AFTER_TOOLS: (Place.TEXT_END,),
}
_NO_DESTINATIONS = (Place.STAY, Place.SORTED, Place.CUT)  # text that was taken there would be lost
_READING_ORDER = {place: at for at, place in enumerate(Place)}


def guarded(
    order: TextOrder, text: str, outline: Outline, places: Set[Place], permissions: Permissions, policy: Policy
) -> TextOrder:
    """The order as far as it is allowed: text goes less far, or stays. `outline` is of a text of this shape."""
    if order == AS_SENT or not _is_sound(order, len(text)):
        return AS_SENT
    pins = permissions.pins("fixed")
    moves = [
        move if place is move.place else replace(move, place=place)
        for move in order.moves
        if (place := _open_place(move, places))
        and (permissions.holds(move.approval) if move.approval else _is_whole(move, place, outline))
        and not any(is_pinned(pin, move.start, move.end, text, outline) for _, pin in pins)
    ]
    if not all(move.approval for move in moves) and _is_vetoed(moves, text, outline):
        moves = [move for move in moves if move.approval]
    lists = tuple(
        own
        for own in order.lists
        if (permissions.holds(own.approval) if own.approval else policy.orders_documents)
        and not any(min(own.items)[0] < edge < max(own.items)[1] for move in moves for edge in (move.start, move.end))
        and not any(is_pinned(pin, min(own.items)[0], max(own.items)[1], text, outline) for _, pin in pins)
    )
    has_cue = order.cue == len(text.rstrip()) - outline.cue and all(move.end <= outline.cue for move in moves)
    cue = max(order.cue, 0) if has_cue else 0
    moves = _without_idle(moves, text, cue)
    return TextOrder(tuple(moves), lists, cue) if moves or lists else AS_SENT


def guarded_message(
    order: TextOrder, text: str, outline: Outline, permissions: Permissions, policy: Policy
) -> TextOrder:
    """For a user message, in which nothing moves without an approval."""
    approved = replace(order, moves=tuple(move for move in order.moves if move.approval))
    return guarded(approved, text, outline, {Place.TEXT_END}, permissions, policy)


def guarded_tools(order: ToolOrder, tools: ToolList, outline: Outline, permissions: Permissions) -> ToolOrder:
    if order == TOOLS_AS_SENT or permissions.holds(order.approval):
        return order
    return TOOLS_AS_SENT if order.approval or order.sorted_lists or outline.veto.tools or tools.veto else order


def keeps_order(moves: Sequence[Move], text: str) -> bool:
    """True if the engine reads the text in the order that it had, as when it is only cut in two."""
    edges = sorted({0, len(text), *(edge for move in moves for edge in (move.start, move.end))})
    ranks = []
    for start, end in pairwise(edges):
        if not text[start:end].isspace():
            around = [move for move in moves if move.start <= start and end <= move.end]
            innermost = min(around, key=lambda move: move.end - move.start, default=None)
            ranks.append((_READING_ORDER[innermost.place], innermost.start, -innermost.end) if innermost else (0, 0, 0))
    return ranks == sorted(ranks)


def _is_sound(order: TextOrder, length: int) -> bool:
    """True if every character goes to exactly one place."""
    items = sorted(span for own in order.lists for span in own.items)
    spans = sorted(((move.start, move.end) for move in order.moves), key=lambda span: (span[0], -span[1]))
    if not all(0 <= start < end <= length for start, end in items + spans) or len(set(spans)) < len(spans):
        return False
    if any(move.place in _NO_DESTINATIONS for move in order.moves):
        return False
    open_ends = [length]
    for start, end in spans:
        while open_ends[-1] <= start:
            open_ends.pop()
        if end > open_ends[-1]:
            return False
        open_ends.append(end)
    return all(one[1] <= other[0] for one, other in pairwise(items)) and all(own.items for own in order.lists)


def _open_place(move: Move, places: Set[Place]) -> Place | None:
    return next((place for place in (move.place, *_FALLBACKS.get(move.place, ())) if place in places), None)


def _is_whole(move: Move, place: Place, outline: Outline) -> bool:
    """True for a unit that stays in the system role, or for a cut: all from a unit on goes behind the tools."""
    if place in OUTSIDE_SYSTEM:
        return False
    is_cut = move.end == len(outline.text) and any(start == move.start for start, _ in outline.movable)
    return (is_cut and place is Place.AFTER_TOOLS) or outline.is_whole(move.start, move.end)


def _is_vetoed(moves: Sequence[Move], text: str, outline: Outline) -> bool:
    """The order is judged without the approved moves, whose effect a person has accepted."""
    unapproved = [move for move in moves if not move.approval]
    is_held = outline.veto.text or any(_leaves_lookalike(move, moves, outline) for move in unapproved)
    return bool(is_held) and not keeps_order(unapproved, text)


def _leaves_lookalike(move: Move, moves: Sequence[Move], outline: Outline) -> bool:
    starts = outline.lookalikes.get(move.start)
    if starts is None:
        return False
    return sum(bisect_left(starts, own.end) - bisect_left(starts, own.start) for own in moves) < len(starts)


def _without_idle(moves: list[Move], text: str, cue: int) -> list[Move]:
    """Less the moves to the end of the text, if what they move stands there anyway."""
    sinking = [move.start for move in moves if move.place is Place.TEXT_END]
    position = min(sinking, default=len(text))
    for move in sorted(moves):
        if move.end > position and not text[position : move.start].strip():
            position = move.end
    is_idle = not text[position : len(text.rstrip()) - cue].strip()
    return [move for move in moves if move.place is not Place.TEXT_END] if is_idle else moves
