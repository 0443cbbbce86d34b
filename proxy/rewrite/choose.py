"""Chooses a request's ordering. What the engine may hold keeps its order, and new text gets that of its layout."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from msgspec.structs import replace

from proxy.conversations.linking import Link
from proxy.prompt.parts import digest_of, last_said
from proxy.rewrite.guard import guarded, guarded_message, guarded_tools
from proxy.rewrite.layout import Layout, order_of
from proxy.rewrite.observe import Observation, Text
from proxy.rewrite.ordering import (
    AS_SENT,
    Arrangement,
    Forwarding,
    ListOrder,
    Ordering,
    TextOrder,
    ToolOrder,
    arrange,
)
from proxy.rewrite.pins import pinned_moves
from proxy.rewrite.policy import ALL, PER_TURN, Permissions, Place, open_places
from proxy.rewrite.text.veto import veto_of

NO_LAYOUT = Layout()


def choose(seen: Observation, *, will_change: bool = False) -> tuple[Ordering, Arrangement]:
    """The guarded ordering, and the system text in it. `will_change` is for a request that is yet to come."""
    prompt, previous = seen.prompt, seen.link.previous
    keeps = previous is not None and seen.link.same_head and not (will_change and _changes_each_turn(seen.system))
    anchor = last_said(prompt.turns)
    if previous and keeps and seen.link.exact and previous.forwarded.ordering.system.moves_each_turn:
        anchor = previous.changed_at  # while moved text stands still it stays at its turn, so nothing is read again
    at_result = bool(prompt.turns) and prompt.turns[anchor].role == "tool"
    places = open_places(seen.policy, seen.closed, at_result=at_result)
    order, arranged, tools = _system(seen, places, keeps=keeps, will_change=will_change)
    ordering = Ordering(
        system=order,
        tools=tools,
        template_at=(seen.template_at.turn or 0, seen.template_at.piece) if seen.template_at else None,
        template=_template(seen, seen.template) if seen.template else AS_SENT,
        notes=_notes(seen) if Place.BESIDE_LAST in places else (),
        anchor=anchor,
        json_keys=_json_keys(seen),
    )
    return ordering, arranged


def head_digest(arranged: Arrangement) -> int:
    """A digest of what the engine reads of the system text before the turns."""
    late = "".join(text for place, text in arranged.moved.items() if place not in PER_TURN)
    return digest_of(late, digest_of(arranged.text))


def moving_notes(notes: Sequence[int], turns: int, link: Link[Forwarding]) -> tuple[int, ...]:
    """The system messages among the turns that kept their distance from the end as the conversation grew."""
    if link.previous is None or link.exact or len(notes) != len(link.previous.notes):
        return ()
    before, now = _depths(link.previous.notes, link.previous.turns), _depths(notes, turns)
    # A client that adds a note to each turn has them at the same distances too, once its window slides.
    earlier = [note for note in notes if note < link.new_from]
    if 0 < len(earlier) < len(notes) and set(_depths(earlier, link.new_from)) <= set(before):
        return ()
    return tuple(note for note, old, new in zip(notes, before, now, strict=True) if new > 1 and abs(old - new) <= 1)


def _system(
    seen: Observation, places: frozenset[Place], *, keeps: bool, will_change: bool
) -> tuple[TextOrder, Arrangement, ToolOrder]:
    system, previous = seen.system, seen.link.previous
    text, outline = system.head.text, system.parsed.outline
    pinned = pinned_moves(outline, text, system.permissions)

    def checked(order: TextOrder, tools: ToolOrder) -> tuple[TextOrder, Arrangement, ToolOrder]:
        order = guarded(order, text, outline, places, system.permissions, seen.policy)
        arranged = arrange(text, order)
        if not (seen.prompt.takes_system_messages or arranged.text.strip()):
            order, arranged = AS_SENT, Arrangement(text, {})  # Anthropic's API refuses a block that is only a space
        return order, arranged, guarded_tools(tools, system.head.tools, outline, system.permissions)

    def from_layout(layout: Layout, permissions: Permissions) -> tuple[TextOrder, ToolOrder]:
        marks = system.parsed.marks(layout) if layout.acts else {}
        order = order_of(outline, marks, layout.placements(permissions), len(system.head.tools.encoded), pinned)
        if previous and previous.tools == seen.prompt.tools_digest:
            return order, previous.forwarded.ordering.tools
        return order, layout.tool_order(permissions)

    if previous and keeps:
        known: tuple[TextOrder, ToolOrder] | None = (
            previous.forwarded.ordering.system,
            previous.forwarded.ordering.tools,
        )
    else:
        # Text that goes behind the history saves more than a text that the engine holds from another conversation.
        is_foreign = previous is not None and (will_change or seen.prompt.system_digest not in previous.systems)
        known = None if is_foreign and _changes_each_turn(system) else seen.known.orders.get(system.digest)
    if known and {(move.start, move.end) for move in pinned} <= {(move.start, move.end) for move in known[0].moves}:
        return checked(*known)
    order, tools = from_layout(system.application.layout if system.application else NO_LAYOUT, system.permissions)
    fresh = checked(_with_documents(seen, system, order), tools)
    if previous and head_digest(fresh[1]) != previous.forwarded.head:
        # A new layout or approval waits for a request of this conversation whose prefix is lost anyway.
        for layout, permissions in _earlier_choices(system, previous.forwarded.ordering.system):
            if head_digest((other := checked(*from_layout(layout, permissions)))[1]) == previous.forwarded.head:
                return other
    return fresh


def _earlier_choices(system: Text, order: TextOrder) -> Iterator[tuple[Layout, Permissions]]:
    """They can give the head that the conversation had only if some of its text went behind the history."""
    if system.application and order.moves_each_turn:
        used = {move.approval for move in order.moves}
        approvals = {id: approval for id, approval in system.permissions.approvals.items() if id in used}
        for layout in (system.application.layout, *system.application.retired):
            yield layout, Permissions(approvals, system.permissions.approves_all)


def _changes_each_turn(system: Text) -> bool:
    """True if its layout puts text behind the history."""
    layout = system.application.layout if system.application else NO_LAYOUT
    return any(own.place in PER_TURN for own in layout.placements(system.permissions).values())


def _template(seen: Observation, template: Text) -> TextOrder:
    """A message comes back as history in the order that it was first sent in."""
    previous, outline = seen.link.previous, template.parsed.outline
    if previous and (previous.forwarded.template == template.digest or previous.forwarded.ordering.template == AS_SENT):
        order = previous.forwarded.ordering.template
    elif known := seen.known.orders.get(template.digest):
        order = known[0]
    elif template.application:
        placements = template.application.layout.placements(template.permissions)
        order = order_of(outline, template.marks, placements, 0) if placements else AS_SENT
        order = _with_documents(seen, template, order)
    else:
        return AS_SENT
    return guarded_message(order, template.head.text, outline, template.permissions, seen.policy)


def _with_documents(seen: Observation, text: Text, order: TextOrder) -> TextOrder:
    """Documents beside the last message come after a prefix that no other request has, so their order is kept."""
    if not seen.policy.orders_documents or text.application is None or order.lists:
        return order
    lists = []
    for index, run in enumerate(_changing_runs(text.parsed.outline.sentences, text.application.fixed)):
        start, end = run[0][0], run[-1][0] + len(run[-1][1])
        if not any(move.place in PER_TURN and move.start <= start < move.end for move in order.moves):
            items = seen.known.documents.order(text.head.text, (start, end), digest_of(text.application.name, index))
            lists += [ListOrder(items)] if items else []
    return replace(order, lists=tuple(lists))


def _changing_runs(sentences: Sequence[tuple[int, str]], fixed: frozenset[str]) -> Iterator[list[tuple[int, str]]]:
    """A tag that comes again and again, such as `</doc>`, belongs to the documents, though it never changes."""
    tags = Counter(sentence for _, sentence in sentences if sentence.startswith(("<", "[")))
    for is_end, group in groupby(sentences, lambda own: own[1] in fixed and tags[own[1]] < 2):
        run = [] if is_end else list(group)
        if any(sentence not in fixed for _, sentence in run):
            yield run


def _notes(seen: Observation) -> tuple[int, ...]:
    turns, pins = seen.prompt.turns, [own for _, pin in seen.system.permissions.pins("fixed") for own in pin.text]
    notes = moving_notes(seen.prompt.system_turns, len(turns), seen.link)
    held = any(veto_of(turns[at].text).text or any(pin in turns[at].text for pin in pins) for at in notes)
    return () if held else notes


def _depths(notes: Sequence[int], end: int) -> list[int]:
    """For each note, how many other turns stand between it and this one."""
    return [max(end - note - sum(note <= other < end for other in notes), 0) for note in notes]


def _json_keys(seen: Observation) -> str:
    """A conversation whose results come back as they were keeps them so."""
    system, previous = seen.system, seen.link.previous
    approval = system.permissions.approval_of("json-keys")
    if previous and previous.forwarded.ordering.json_keys:
        return approval
    is_needed = approval != ALL or (system.application is not None and system.application.respelled is not None)
    return approval if is_needed and not seen.link.exact else ""
