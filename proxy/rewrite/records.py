"""The rewriter's records in the store, and how those of earlier releases are read."""

from typing import Any

from msgspec import Struct

from proxy.config.rewrite import Approval
from proxy.conversations.linking import LastRequest
from proxy.prompt.parts import PIECE_BREAK
from proxy.rewrite.layout import Layout, Part, Rate, marks_in
from proxy.rewrite.learn.applications import Signature
from proxy.rewrite.ordering import Forwarding, Move, Ordering, TextOrder
from proxy.rewrite.policy import Name, Place
from proxy.rewrite.text.outline import Outline
from proxy.store.records import Record

CHANGING = "\ufffd"  # stands in an earlier layout's text for what changed


class LayoutIndex(Record, tag=1, frozen=True):
    entries: dict[str, str]
    """For each application, the digest of its entry. The most recently written comes last."""


class LayoutEntry(Record, tag=4, frozen=True):
    layout: Layout
    signature: Signature


class HashedLayoutEntry(Record, tag=5, frozen=True):
    """It has digests for its texts. It is stored under its own digest, and so never changes."""

    layout: Layout
    signature: Signature


class ConversationRecord(Record, tag=2, frozen=True):
    """A conversation's latest request, for the replica that gets its next one."""

    request: LastRequest[Forwarding]

    def __post_init__(self) -> None:
        if not self.request.systems:
            raise ValueError("a request has the digest of its system text")


class ApprovalsRecord(Record, tag=1, frozen=True):
    approvals: dict[str, dict[str, Any]]
    """By their ids, each as it would stand in the settings."""

    def opened(self) -> dict[str, Approval]:
        return {id: Approval.model_validate(fields) for id, fields in self.approvals.items()}

    def __post_init__(self) -> None:
        self.opened()


class _Placed(Struct, frozen=True):
    place: Place = Place.STAY


class _LayoutV1(Struct, frozen=True):
    literals: tuple[str, ...]
    """The fixed text between the slots."""
    slots: tuple[_Placed, ...] = ()
    cut: int | None = None


class LayoutEntryV1(Record, tag=1, frozen=True):
    """Versions 1 to 3 have the fixed text and the places of its gaps, or else the first order of some tools."""

    layout: _LayoutV1 | None = None
    in_message: bool = False

    def upgraded(self) -> LayoutEntry | None:
        """Its moves within the system role, now in whole units. The rest is learned anew."""
        old = self.layout
        if old is None or self.in_message or len(old.literals) != len(old.slots) + 1:
            return None
        outline = Outline(CHANGING.join(old.literals))
        fixed = frozenset(sentence for sentence in outline.distinct if CHANGING not in sentence)
        places = {slot.place for slot in old.slots} - {Place.STAY}
        place = (
            Place.CUT if old.cut is not None else Place.AFTER_TOOLS if Place.AFTER_TOOLS in places else Place.TEXT_END
        )
        keys = marks_in(outline, fixed, frozenset()) if places or old.cut is not None else {}
        parts = {key: Part(Name("", key[1:], PIECE_BREAK), Rate.PER_CONVERSATION, place=place) for key in keys}
        signature = Signature(outline.opening, len(outline.text), None)
        return LayoutEntry(Layout(fixed, parts), signature) if parts else None


class LayoutEntryV2(LayoutEntryV1, tag=2, frozen=True):
    pass


class LayoutEntryV3(LayoutEntryV1, tag=3, frozen=True):
    """Of a JSON object whose members changed places, which no layout does any more."""

    def upgraded(self) -> None:
        return None


class _MoveV1(Struct, frozen=True, array_like=True):
    start: int
    end: int
    place: Place


class _FormV1(Struct, frozen=True):
    moves: tuple[_MoveV1, ...] = ()
    tidy: bool = False
    """If true, the offsets are not those of the text as it was sent."""
    cue: int = 0


class _RequestV1(Struct, frozen=True):
    conversation: int
    history: int
    systems: tuple[int, ...]
    tools: int
    head: int
    form: _FormV1 = _FormV1()
    notes: tuple[int, ...] = ()
    turns: int = 0
    anchor: int = -1


class ConversationRecordV1(Record, tag=1, frozen=True):
    visit: _RequestV1

    def upgraded(self) -> ConversationRecord:
        """Its moves have no approval, so the guard keeps only those that the default allows."""
        old = self.visit
        moves = () if old.form.tidy else tuple(Move(move.start, move.end, move.place) for move in old.form.moves)
        ordering = Ordering(TextOrder(moves, (), old.form.cue))
        changed_at = old.anchor if old.anchor >= 0 else old.turns - 1
        same = old.conversation, old.history, old.systems, old.tools
        return ConversationRecord(LastRequest(*same, Forwarding(ordering, old.head), old.notes, old.turns, changed_at))
