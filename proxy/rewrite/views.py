"""Applications as people see them, in the admin routes and in `warmfront explain`."""

from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from proxy.config.rewrite import Approval
from proxy.model.mode import Mode
from proxy.prompt.parts import Scope
from proxy.rewrite.guard import guarded, guarded_message
from proxy.rewrite.layout import NAME_LENGTH, Layout, Marks, Rate, order_of, pinned_moves
from proxy.rewrite.learn.applications import Application
from proxy.rewrite.ordering import TOOLS_AS_SENT, Move, TextOrder
from proxy.rewrite.policy import Permissions, Place, Policy, open_places
from proxy.rewrite.suggestions import excerpt, place_name
from proxy.rewrite.text.outline import Outline, Span

MAX_LISTED = 50
PINNED = "is pinned"
BEHIND_CUT = "comes after the first changing unit, where the text is cut in two"
REASONS = {
    Rate.RARE: "has not changed often enough",
    Rate.PER_CONVERSATION: "differs between conversations",
    Rate.SOME_TURNS: "changes within a conversation",
    Rate.MOST_TURNS: "changes in most turns",
}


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
            found[key] = replace(known, requests=known.requests + layout.requests) if known else layout
    layouts = sorted(found.values(), key=lambda layout: (layout.rewritten, layout.requests), reverse=True)
    left_out = max(len(layouts) - MAX_LISTED, *(listing.left_out for listing in listings))
    return Listing(layouts[:MAX_LISTED], left_out)


def view(
    scope: Scope, application: Application, policy: Policy, approvals: dict[str, Approval], mode: Mode
) -> LayoutView:
    """Of its latest text, with the places that the guard lets its parts have. It must have a sample."""
    layout, sample = application.layout, application.samples[-1]
    text, outline = sample.head.text, Outline(sample.head.text)
    permissions, marks = Permissions.for_text(text, approvals, policy), layout.marks(outline)
    pinned = [] if layout.in_message else pinned_moves(outline, text, permissions)
    order = order_of(outline, marks, layout.placements(permissions), len(sample.head.tools.encoded), pinned)
    if layout.in_message:
        order = guarded_message(order, text, outline, permissions, policy)
    else:
        places = open_places(policy, sample.closed, at_result=sample.ends_with_result)
        order = guarded(order, text, outline, places, permissions, policy)
    parts = list(_parts(outline, layout, marks, order, permissions))
    orders_tools = layout.tool_order(permissions) != TOOLS_AS_SENT
    role, is_rewritten = "user" if layout.in_message else "system", bool(order.moves or order.lists) or orders_tools
    return LayoutView(*scope, application.name, application.requests, parts, role, mode, is_rewritten, orders_tools)


def _parts(
    outline: Outline, layout: Layout, marks: Marks, order: TextOrder, permissions: Permissions
) -> Iterator[PartView]:
    """Runs of sentences that go to one place. In text that stays or is only cut off, what changes stands alone."""
    keys = {start: key for key, spans in marks.items() for start, end in spans if start < end}
    pins = permissions.pins("fixed") + permissions.pins("volatile")
    runs: list[tuple[tuple[Move | None, bool], list[Span]]] = []
    for start, sentence in outline.sentences:
        move = max(
            (own for own in order.moves if own.start <= start < own.end), key=lambda own: own.start, default=None
        )
        is_cut = move is not None and move.place is Place.AFTER_TOOLS and move.end == len(outline.text)
        kind = move, start in keys or not (move is None or is_cut)
        if not runs or runs[-1][0] != kind:
            runs.append((kind, []))
        runs[-1][1].append((start, start + len(sentence)))
    for (move, changes), spans in runs:
        text = outline.text[spans[0][0] : spans[-1][1]]
        parts = [layout.parts[keys[start]] for start, _ in spans if keys.get(start) in layout.parts]
        fixed = (outline.text[start:end][:NAME_LENGTH].strip() for start, end in spans if start not in keys)
        pin = next((phrase for _, phrase in pins if phrase in text), None)
        phrase = pin or next((part.name.label for part in parts if part.name.label), None) or next(fixed, None)
        reason = PINNED if pin else REASONS[max((part.rate for part in parts), key=list(Rate).index, default=Rate.RARE)]
        if changes:
            yield PartView(
                excerpt(text), len(text), True, place_name(move.place if move else Place.STAY, layout), reason, phrase
            )
        else:
            place, why = (move.place.setting, BEHIND_CUT) if move else (None, None)
            yield PartView(excerpt(text), len(text), False, place, why, phrase)
