"""How a request is rearranged, told in offsets and names. It holds no text, so it cannot add or lose a word."""

from typing import NamedTuple

from msgspec import Struct

from proxy.prompt.parts import PIECE_BREAK
from proxy.rewrite.policy import PER_TURN, Place
from proxy.rewrite.text.lists import reordered
from proxy.rewrite.text.outline import Span


class Move(Struct, frozen=True, array_like=True, order=True, gc=False):
    """A span of a text that goes elsewhere. It may lie inside another, which then goes without it."""

    start: int
    end: int
    place: Place
    approval: str = ""
    """The id of the approval that allows it. Without one, it must keep the default rules."""


class ListOrder(Struct, frozen=True, array_like=True, gc=False):
    items: tuple[Span, ...]
    """In the order in which they are sent. They take each other's positions."""
    approval: str = ""
    """Empty for retrieved documents, which a setting allows."""


class TextOrder(Struct, frozen=True, omit_defaults=True, gc=False):
    moves: tuple[Move, ...] = ()
    lists: tuple[ListOrder, ...] = ()
    cue: int = 0
    """How much of the text's end stays behind what is moved there."""

    @property
    def moves_each_turn(self) -> bool:
        return any(move.place in PER_TURN for move in self.moves)


class ToolOrder(Struct, frozen=True, omit_defaults=True, gc=False):
    by_name: bool = False
    first: frozenset[str] = frozenset()
    """The names of the tools that never vary, if others do. Those go behind them."""
    sorted_keys: frozenset[str] = frozenset()
    """The tools whose keys come in several orders."""
    sorted_lists: frozenset[str] = frozenset()
    """The tools whose descriptions have a list that comes in several orders."""
    approval: str = ""


AS_SENT = TextOrder()
TOOLS_AS_SENT = ToolOrder()


class Ordering(Struct, frozen=True, omit_defaults=True, gc=False):
    system: TextOrder = AS_SENT
    """Of the pieces of the leading system text, joined."""
    tools: ToolOrder = TOOLS_AS_SENT
    template_at: tuple[int, int] | None = None
    """The turn and the piece of the user message with which the conversation opened, if it is a long one."""
    template: TextOrder = AS_SENT
    notes: tuple[int, ...] = ()
    """The turns of the system messages that go beside the last message."""
    anchor: int = -1
    """The turn that gets the text which is bound for the last message. An earlier one while that text stands still."""
    json_keys: str = ""
    """The id of the approval by which tools' results get one order of their keys."""

    @property
    def approvals(self) -> set[str]:
        """The ids of those that it makes use of."""
        texts = [own.approval for text in (self.system, self.template) for own in text.moves]
        texts += [own.approval for text in (self.system, self.template) for own in text.lists]
        return {*texts, self.tools.approval, self.json_keys} - {""}


class Forwarding(Struct, frozen=True, omit_defaults=True, gc=False):
    """What a conversation's next request must know of how this one was rewritten."""

    ordering: Ordering = Ordering()
    head: int = 0
    """The digest of its system text as it was forwarded, less what went to the last turn."""
    template: int = 0
    """The digest of the text at `ordering.template_at`."""
    result: tuple[int, int] = (0, 0)
    """If it ends with a tool's result in JSON, two digests of that: of its characters in any order, and exact."""


class Arrangement(NamedTuple):
    text: str
    """What stays, with what went to its end. It has as many pieces as before."""
    moved: dict[Place, str]
    """What went to each place, in the order that it had."""


def arrange(text: str, order: TextOrder) -> Arrangement:
    if order.lists:
        text = reordered(text, (own.items for own in order.lists))
    moves = sorted(order.moves, key=lambda move: (move.start, -move.end))
    moved: dict[Place, str] = {}
    ends: dict[Place, int] = {}
    for at, move in enumerate(moves):
        inner = [own for own in moves[at + 1 :] if own.start < move.end]
        if value := _without(text, move.start, move.end, inner).replace(PIECE_BREAK, "\n\n").strip():
            between = text[ends.get(move.place, 0) : move.start]
            separator = between if between.isspace() and PIECE_BREAK not in between else "\n\n"
            moved[move.place] = moved[move.place] + separator + value if move.place in moved else value
            ends[move.place] = move.end
    rest = _without(text, 0, len(text), moves)
    if Place.TEXT_END in moved:
        rest = _with_ending(rest, moved[Place.TEXT_END], order.cue)
    elif moved and not rest.strip():  # a template would put its own default in the place of an empty system text
        rest = " " + PIECE_BREAK * rest.count(PIECE_BREAK)
    return Arrangement(rest, moved)


def _without(text: str, start: int, end: int, moves: list[Move]) -> str:
    """The text between two offsets, less these moves, which are in order."""
    kept, position = [], start
    for move in moves:
        if move.end > position:
            kept.append(text[position : move.start])
            kept.append(PIECE_BREAK * text.count(PIECE_BREAK, move.start, move.end))
            position = move.end
    result = kept[0] if kept else ""
    for breaks, following in zip(kept[1::2], [*kept[2::2], text[position:end]], strict=False):
        result = _joined(result, breaks, following)
    return result if kept else text[start:end]


def _joined(before: str, breaks: str, after: str) -> str:
    """Two texts that had moved text between them. Of the whitespace on its two sides, the wider stays."""
    head, tail = before.rstrip(), after.lstrip()
    left, right = before[len(head) :], after[: len(after) - len(tail)]
    breaks += PIECE_BREAK * (left + right).count(PIECE_BREAK)
    if not head:
        return breaks + tail
    if breaks:  # some engines join the pieces with nothing
        return head + ("\n\n" if tail else "") + breaks + tail
    if not tail and not right:
        return head
    line_break = max(left.rstrip(" \t"), right.rstrip(" \t"), key=len)
    indent = right[len(right.rstrip(" \t")) :] if right.strip(" \t") else ""
    return head + (line_break + indent if line_break else right or left) + tail


def _with_ending(text: str, ending: str, cue_length: int) -> str:
    """Add to the last piece that has any text, before its cue."""
    body = text.rstrip()
    head, cue = body[: len(body) - cue_length].rstrip(), body[len(body) - cue_length :]
    inner, outer = (PIECE_BREAK * part.count(PIECE_BREAK) for part in (body[len(head) :], text[len(body) :]))
    return "\n\n".join(filter(None, [head, ending, inner + cue])) + outer
