"""Applications and their requests as people see them, in the admin routes and in `warmfront explain`."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence, Set
from itertools import chain
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from proxy.config.rewrite import PINS, Approval
from proxy.model.mode import Mode
from proxy.model.outcome import PromptFacts
from proxy.prompt.parts import Scope
from proxy.rewrite.guard import guarded, guarded_message, guarded_tools
from proxy.rewrite.layout import NAME_LENGTH, Layout, Marks, Rate, order_of
from proxy.rewrite.learn.applications import Application
from proxy.rewrite.learn.samples import Sample
from proxy.rewrite.observe import Observation
from proxy.rewrite.ordering import TOOLS_AS_SENT, Move, TextOrder
from proxy.rewrite.pins import is_pinned, pinned_moves
from proxy.rewrite.policy import ALL, Permissions, Place, Policy, open_places
from proxy.rewrite.suggestions import excerpt, phrases_of, place_name
from proxy.rewrite.text.outline import Outline, Span, shape_of

MAX_LISTED = 50
MAX_NOTED_MOVES = 8  # of one request
COMPARED_VALUES = 4
PINNED = "is pinned"
BEHIND_CUT = "comes after the first changing unit, where the text is cut in two"
REASONS = {
    Rate.RARE: "has not changed often enough",
    Rate.PER_CONVERSATION: "differs between conversations",
    Rate.SOME_TURNS: "changes within a conversation",
    Rate.MOST_TURNS: "changes in most turns",
}
_WORD_OR_SIGN = re.compile(r"[^\W\d]{2,40}|[^\w\s\x00-\x1f]")


class PartView(Struct, frozen=True):
    text: str
    """Of a changing part, its latest value. The middle of a long text is left out."""
    length: int
    changes: bool = False
    place: str | None = None
    """Where it goes: `stay`, `message-end` or one of `rewrite.places`."""
    reason: str | None = None
    phrase: str | None = None
    """Words that it had each time, by which it can be pinned."""
    is_vague: bool = False
    """True if it has no label or fixed sentence, so that the phrase is only a word or a sign."""
    approval: str | None = None
    """The id of the approval or pin that decides its place."""


class LayoutView(Struct, frozen=True):
    tenant: str
    model: str
    family: str
    """The application's name."""
    requests: int
    """Those that this process has seen."""
    parts: list[PartView]
    role: str = "system"
    """`user` for a template in user messages."""
    mode: Mode = "system-only"
    """With `observe`, the places are where the parts would go."""
    rewritten: bool = False
    """True if a part moves, or a list or the tools get another order."""
    orders_tools: bool = False
    tenant_name: str | None = None
    phrases: tuple[str, ...] = ()
    """Of its fixed text. The first is its title."""
    tools: int = 0
    rewrites: dict[str, int] = {}
    """How many of its requests got each kind of rewrite."""
    other_names: tuple[str, ...] = ()
    """What other workers call it."""


class Listing(Struct, frozen=True):
    layouts: list[LayoutView]
    """Those that are rewritten come first, and then the busiest."""
    left_out: int
    """Of several workers' applications, at least so many."""


def joined(listings: Sequence[Listing]) -> Listing:
    """Workers name an application differently, so it counts as the same where its fixed text and its places are."""
    found: dict[object, LayoutView] = {}
    for listing in listings:
        for layout in listing.layouts:
            shape = tuple(part.place if part.changes else (part.text, part.length) for part in layout.parts)
            key = layout.tenant, layout.model, layout.role, shape if len(listings) > 1 else layout.family
            known = found.get(key)
            found[key] = _merged(known, layout) if known else layout
    layouts = sorted(found.values(), key=lambda own: (own.rewritten or bool(own.rewrites), own.requests), reverse=True)
    left_out = max(len(layouts) - MAX_LISTED, *(listing.left_out for listing in listings))
    return Listing(layouts[:MAX_LISTED], left_out)


def _merged(one: LayoutView, other: LayoutView) -> LayoutView:
    rewrites, names = dict(Counter(one.rewrites) + Counter(other.rewrites)), (*one.other_names, other.family)
    return replace(one, requests=one.requests + other.requests, rewrites=rewrites, other_names=names)


def facts_of(seen: Observation, order: TextOrder) -> PromptFacts:
    """Of one request, whose system text gets this order."""
    prompt, link, system = seen.prompt, seen.link, seen.system
    known = [(text, text.application) for text in seen.texts if text.application and text.application.requests > 1]
    repeated = sum(min(own.layout.size, len(text.head.text)) + len(text.head.tools.encoded) for text, own in known)
    sizes, head = prompt.turn_sizes(), len(system.head.text) + len(system.head.tools.encoded)
    if link.previous:
        repeated = (head if link.same_head else min(repeated, head)) + sum(sizes[: link.new_from])
    application = system.application or (seen.template and seen.template.application)
    moves = tuple((move.place.setting, move.end - move.start) for move in order.moves[:MAX_NOTED_MOVES])
    share = min(repeated / (head + sum(sizes) or 1), 1)
    name, is_first = (application.name, application.requests == 1) if application else ("", False)
    return PromptFacts(seen.scope.tenant, seen.scope.model, name, is_first, share, moves)


class Ordered(NamedTuple):
    """A sample, with the order that the guard lets it have."""

    sample: Sample
    outline: Outline
    marks: Marks
    permissions: Permissions
    order: TextOrder

    @property
    def moved_parts(self) -> int:
        spans = [(move.start, move.end) for move in self.order.moves]
        spans += [item for own in self.order.lists for item in own.items]
        return sum(any(start <= own[0][0] < end for start, end in spans) for own in self.marks.values())


def view(
    scope: Scope, application: Application, policy: Policy, approvals: dict[str, Approval], mode: Mode
) -> LayoutView:
    """It must have a sample."""
    layout, samples = application.layout, list(application.samples)
    shown = _typical(samples, layout, policy, approvals)
    order, tools = shown.order, shown.sample.head.tools
    tool_order = guarded_tools(layout.tool_order(shown.permissions), tools, shown.outline, shown.permissions)
    return LayoutView(
        scope.tenant,
        scope.model,
        application.name,
        application.requests,
        list(_parts(shown, layout, samples)),
        role="user" if layout.in_message else "system",
        mode=mode,
        rewritten=bool(order.moves or order.lists) or tool_order != TOOLS_AS_SENT,
        orders_tools=tool_order != TOOLS_AS_SENT,
        phrases=phrases_of(shown.outline, layout),
        tools=len(tools.tools),
    )


def _typical(samples: Sequence[Sample], layout: Layout, policy: Policy, approvals: dict[str, Approval]) -> Ordered:
    """The latest sample in which the most parts move. An odd request may lack a part, or a place for it."""
    kinds: dict[object, Sample] = {}
    for sample in reversed(samples):
        kinds.setdefault((shape_of(sample.head.text), sample.closed, sample.ends_with_result), sample)
    found = []
    for sample in kinds.values():
        found.append(own := _ordered(sample, layout, policy, approvals))
        if not sample.closed and own.moved_parts >= len(layout.placements(own.permissions)):
            break
    return max(found, key=lambda own: (own.moved_parts, -len(own.sample.closed)))


def _ordered(sample: Sample, layout: Layout, policy: Policy, approvals: dict[str, Approval]) -> Ordered:
    text, outline = sample.head.text, Outline(sample.head.text)
    permissions, marks = Permissions.for_text(text, approvals, policy), layout.marks(outline)
    pinned = [] if layout.in_message else pinned_moves(outline, text, permissions)
    order = order_of(outline, marks, layout.placements(permissions), len(sample.head.tools.encoded), pinned)
    if layout.in_message:
        order = guarded_message(order, text, outline, permissions, policy)
    else:
        places = open_places(policy, sample.closed, at_result=sample.ends_with_result)
        order = guarded(order, text, outline, places, permissions, policy)
    return Ordered(sample, outline, marks, permissions, order)


def _runs(shown: Ordered, changing: Set[int]) -> list[tuple[tuple[Move | None, bool], list[Span]]]:
    """Runs of sentences that go to one place. In text that stays or is only cut off, what changes stands alone."""
    runs: list[tuple[tuple[Move | None, bool], list[Span]]] = []
    for start, sentence in shown.outline.sentences:
        around = (own for own in shown.order.moves if own.start <= start < own.end)
        move = max(around, key=lambda own: own.start, default=None)
        is_cut = move is not None and move.place is Place.AFTER_TOOLS and move.end == len(shown.outline.text)
        kind = move, start in changing or not (move is None or is_cut)
        if not runs or runs[-1][0] != kind:
            runs.append((kind, []))
        runs[-1][1].append((start, start + len(sentence)))
    return runs


def _parts(shown: Ordered, layout: Layout, samples: Sequence[Sample]) -> Iterator[PartView]:
    whole = shown.outline.text
    keys = {start: key for key, spans in shown.marks.items() for start, end in spans if start < end}
    pins = sorted(shown.permissions.pins(*PINS), key=lambda own: own[1].move)  # fixed ones win
    sorted_items = [(*item, own.approval) for own in shown.order.lists for item in own.items]
    for (move, changes), spans in _runs(shown, keys.keys()):
        text = whole[spans[0][0] : spans[-1][1]]
        parts = {keys[start]: layout.parts[keys[start]] for start, _ in spans if keys.get(start) in layout.parts}
        sorted_by = next((id for start, end, id in sorted_items if start < spans[-1][1] and spans[0][0] < end), None)
        pinning = ((id, own) for id, own in pins if is_pinned(own, spans[0][0], spans[-1][1], whole, shown.outline))
        pin_id, pin = next(pinning, (None, None))
        labels = (part.name.label for part in parts.values())
        fixed = (whole[start:end][:NAME_LENGTH].strip() for start, end in spans if start not in keys)
        pinned = (own for own in (pin.text if pin else ()) if own in text)
        phrase = next(filter(None, chain(pinned, labels, fixed)), None)
        is_vague = phrase is None and (move is not None or sorted_by is not None)
        phrase = _in_every_value(text, parts.keys(), shown, layout, samples) if is_vague else phrase
        approval = pin_id or (move.approval if move else sorted_by)
        place: str | None
        reason: str | None
        if changes:
            rate = max((part.rate for part in parts.values()), key=list(Rate).index, default=Rate.RARE)
            stays = Place.STAY if sorted_by is None else Place.SORTED
            place, reason = place_name(move.place if move else stays, layout), PINNED if pin else REASONS[rate]
        else:
            place, reason = (move.place.setting, BEHIND_CUT) if move else (None, PINNED if pin else None)
        approval = None if approval in ("", ALL) else approval
        yield PartView(excerpt(text), len(text), changes, place, reason, phrase, is_vague, approval)


def _in_every_value(text: str, keys: Set[str], shown: Ordered, layout: Layout, samples: Sequence[Sample]) -> str | None:
    """A sign or a short word that these parts always had. A long word, such as the month, may be due to change."""
    shared = set(_WORD_OR_SIGN.findall(text))
    for own in list(dict.fromkeys(sample.head.text for sample in samples))[-COMPARED_VALUES:]:
        marks = layout.marks(Outline(own))
        if values := [own[start:end] for key in keys for start, end in marks.get(key, ()) if start < end]:
            shared.intersection_update(_WORD_OR_SIGN.findall(" ".join(values)))
    moved = " ".join(shown.outline.text[move.start : move.end] for move in shown.order.moves)
    return min(shared, key=lambda word: (moved.count(word) > text.count(word), len(word), word), default=None)
