"""What may be done to one request: where text may go, and which moves a person has approved."""

from collections.abc import Sequence
from enum import StrEnum

from msgspec import Struct

from proxy.config.rewrite import PINS, Approval, MoveName, Places, RewriteOptions
from proxy.model.mode import Mode
from proxy.prompt.parts import Prompt, Tail
from proxy.prompt.template import LateSystem, TemplateShape
from proxy.rewrite.text.outline import label_of


class Place(StrEnum):
    """Where text goes, in the order in which the engine reads it."""

    STAY = "stay"
    SORTED = "list-order"
    """It stays, and its list is sorted."""
    TEXT_END = "system-end"
    """The end of the system text. For a template in a user message, the end of that message."""
    CUT = "cut"
    """The text is cut in two before it, and the second half goes behind the tools."""
    AFTER_TOOLS = "after-tools"
    """A system message of its own, before the first turn."""
    FIRST_MESSAGE = "first-message"
    BESIDE_LAST = "beside-last"
    """A system message of its own, next to the last message."""
    LAST_MESSAGE = "last-message"

    @property
    def setting(self) -> str:
        """Its name in `rewrite.places`, in the header and in metrics."""
        return "late-system" if self in LATE_SYSTEM else self.value


LATE_SYSTEM = frozenset({Place.CUT, Place.AFTER_TOOLS, Place.BESIDE_LAST})
PER_TURN = frozenset({Place.BESIDE_LAST, Place.LAST_MESSAGE})
OUTSIDE_SYSTEM = frozenset({Place.FIRST_MESSAGE, Place.LAST_MESSAGE})
ALL = "all"
"""Stands for the approval of everything by the mode `full`."""


class Policy(Struct, frozen=True, cache_hash=True):
    """What the settings and the model allow, whoever approves."""

    places: frozenset[Place]
    template: TemplateShape = TemplateShape()
    approves_all: bool = False
    orders_documents: bool = False
    awaits_probe: bool = False
    """True if the template leaves a late system message in place, and the model has not passed the probe."""
    system_after_results: bool = False
    """True if a system message may follow a tool's result. That confuses models which pass the probe, so it takes a
    list of places without `last-message`."""


class Name(Struct, frozen=True, array_like=True):
    """How an approval knows a changing text: by its label, or else by the fixed sentences around it."""

    label: str = ""
    after: str = ""
    before: str = ""


class Permissions(Struct, frozen=True):
    """The approvals and pins that apply to one text."""

    approvals: dict[str, Approval] = {}
    """By their ids."""
    approves_all: bool = False

    @classmethod
    def for_text(cls, text: str, approvals: dict[str, Approval], policy: Policy) -> "Permissions":
        own = {id: approval for id, approval in approvals.items() if _has_half(text, approval.application)}
        return cls(own, policy.approves_all)

    def approval_of(self, move: MoveName, name: Name | None = None) -> str:
        """The id of the approval that allows this move, or an empty string. One that allows more will do."""
        if self.approves_all:
            return ALL
        moves = (move, "last-message", "first-message") if move == "within-system" else (move,)
        fitting = (id for id, own in self.approvals.items() if own.move in moves and (not name or _names(own, name)))
        return next(fitting, "")

    def holds(self, approval: str) -> bool:
        return approval in self.approvals or (self.approves_all and approval == ALL)

    def decides(self, move: MoveName, name: Name | None) -> bool:
        """True if the move is approved, or the text is pinned by its name."""
        return bool(self.approval_of(move, name) or (name and any(_names(pin, name) for _, pin in self.pins(*PINS))))

    def pins(self, *kinds: MoveName) -> list[tuple[str, Approval]]:
        return [(id, own) for id, own in self.approvals.items() if own.move in kinds]


def policy_for(
    options: RewriteOptions, mode: Mode, listed: Places, template: TemplateShape, *, passed_probe: bool
) -> Policy:
    """`listed` is the setting `places` of the model."""
    names = ("system-end", "late-system", "last-message") if listed == "auto" else listed
    places = {Place.STAY, Place.SORTED, *(place for place in Place if place.setting in names)}
    in_place = template.late_system is LateSystem.IN_PLACE
    awaits_probe = in_place and listed == "auto" and not passed_probe
    if awaits_probe or not in_place:
        places -= LATE_SYSTEM
    documents, after_results = options.documents == "order", "last-message" not in names
    return Policy(frozenset(places), template, mode == "full", documents, awaits_probe, after_results)


def closed_places(prompt: Prompt, *, continues: bool) -> frozenset[Place]:
    """The places that this request does not have. `continues` says that it repeats an earlier one's turns."""
    closed: frozenset[Place] = frozenset() if prompt.takes_system_messages else LATE_SYSTEM
    if prompt.tail is Tail.CLOSED:
        closed |= PER_TURN
    if not prompt.turns or not prompt.pieces_of(0):
        closed |= {Place.FIRST_MESSAGE}
    # An engine that stores the turns would keep moved text among them, unless the client sends them all again.
    if not prompt.turns or prompt.stored is True or (prompt.stored is None and not continues):
        closed |= LATE_SYSTEM | OUTSIDE_SYSTEM
    return closed


def open_places(policy: Policy, closed: frozenset[Place], *, at_result: bool) -> frozenset[Place]:
    """Text leaves the system role only if no system message can stand right beside the last message."""
    places = policy.places - closed
    has_better = Place.BESIDE_LAST in places and (policy.system_after_results or not at_result)
    return places - {Place.LAST_MESSAGE} if has_better else places


def _has_half(text: str, phrases: Sequence[str]) -> bool:
    return 2 * sum(phrase in text for phrase in phrases) >= len(phrases)


def _names(approval: Approval, name: Name) -> bool:
    if name.label:
        return any(name.label.startswith(phrase) or name.label == label_of(phrase) for phrase in approval.text)
    sides = ((name.after, approval.after), (name.before, approval.before))
    return any(own.startswith(phrase) if phrase else not own for own, phrases in sides for phrase in phrases)
