"""Turns the ordering of a request into the edits that a dialect carries out."""

import re
from itertools import count

from proxy.prompt.parts import (
    PIECE_BREAK,
    AddContext,
    Address,
    Edit,
    InsertSystem,
    MoveMessage,
    Prompt,
    Rewrite,
    SetText,
    SetTools,
    last_said,
)
from proxy.rewrite.ordering import AS_SENT, TOOLS_AS_SENT, Arrangement, Ordering, TextOrder, arrange
from proxy.rewrite.policy import Place, Policy
from proxy.rewrite.results import respelled
from proxy.rewrite.tools import in_order

WRAPPER_MARK = re.compile(r"\[[\s/]*+(?:end\s++(?:of\s++)?)?context[\s-]*+(\d{0,9})", re.IGNORECASE)


def rewrite_of(prompt: Prompt, ordering: Ordering, system: Arrangement, policy: Policy) -> Rewrite:
    """`system` is the prompt's system text in that ordering."""
    edits, actions = _system_edits(prompt, ordering.system, system, policy)
    texts = {}
    if ordering.template_at and ordering.template != AS_SENT:
        at = Address(*ordering.template_at)
        texts[at] = arrange(prompt.text_at(at), ordering.template).text
        actions += ["user-template"] * bool(ordering.template.moves) + _list_actions(ordering.template)
    if moved := system.moved.get(Place.FIRST_MESSAGE):
        words = texts.get(Address(0, 0), prompt.text_at(Address(0, 0)))
        texts[Address(0, 0)] = f"{wrapped(moved, prompt.turns[0].text)}\n\n{words}"
    edits += [SetText(at, text) for at, text in texts.items()]
    if ordering.json_keys and (results := respelled(prompt)):
        edits += results
        actions.append("json-keys")
    edits += _late_edits(prompt, ordering, system.moved, policy)
    actions += ["note"] * bool(ordering.notes)
    if ordering.tools != TOOLS_AS_SENT and (tools := in_order(prompt.tools, ordering.tools)) is not prompt.tools:
        edits.append(SetTools(tools))
        actions.append("list-order" if ordering.tools.sorted_lists else "tool-order")
    return Rewrite(tuple(edits), tuple(dict.fromkeys(actions))) if edits else Rewrite()


def wrapped(text: str, *beside: str) -> str:
    """The text between marks that neither it nor the messages beside it have: `[Context]`, else `[Context 2]` and on.

    They are not tags, which small models copy into their answers.
    """
    taken = {number for own in (text, *beside) for number in WRAPPER_MARK.findall(own)}
    suffix = next(f" {number}" for number in count(2) if str(number) not in taken) if taken else ""
    return f"[Context{suffix}]\n{text}\n[End of context{suffix}]"


def beside(prompt: Prompt, turn: int, policy: Policy) -> int:
    """The turn before which a system message goes that belongs with this one. None parts a call from its result."""
    turn %= len(prompt.turns)
    if prompt.turns[turn].role != "user" and policy.system_after_results:
        return turn + 1
    return next((at for at in range(turn, -1, -1) if _is_users_own(prompt, at)), 0)


def _is_users_own(prompt: Prompt, at: int) -> bool:
    """Some clients send a tool's result as a user message."""
    return prompt.turns[at].role == "user" and not prompt.turns[at].text.startswith("<tool_response>")


def _system_edits(
    prompt: Prompt, order: TextOrder, system: Arrangement, policy: Policy
) -> tuple[list[Edit], list[str]]:
    actions = [place.setting for place in Place if place in system.moved] + _list_actions(order)
    pieces = system.text.split(PIECE_BREAK) if actions else list(prompt.system)
    if policy.template.one_system_message and any(pieces[prompt.first_message :]):
        pieces = ["\n\n".join(piece.strip("\n") for piece in pieces if piece), *[""] * (len(pieces) - 1)]
        actions.append("join-system")
    changed = ((at, new) for at, (old, new) in enumerate(zip(prompt.system, pieces, strict=True)) if new != old)
    return [SetText(Address(None, at), new) for at, new in changed], actions


def _late_edits(prompt: Prompt, ordering: Ordering, moved: dict[Place, str], policy: Policy) -> list[Edit]:
    edits: list[Edit] = []
    if Place.AFTER_TOOLS in moved:
        edits.append(InsertSystem(0, moved[Place.AFTER_TOOLS]))
    edits += [MoveMessage(note, beside(prompt, last_said(prompt.turns), policy)) for note in ordering.notes]
    if Place.BESIDE_LAST in moved:
        edits.append(InsertSystem(beside(prompt, ordering.anchor, policy), moved[Place.BESIDE_LAST]))
    if Place.LAST_MESSAGE in moved:
        later = [turn.text for turn in prompt.turns[ordering.anchor :] if turn.role != "assistant"]
        text = wrapped(moved[Place.LAST_MESSAGE], moved.get(Place.FIRST_MESSAGE, ""), *later)
        edits.append(AddContext(text, ordering.anchor))
    return edits


def _list_actions(order: TextOrder) -> list[str]:
    return ["list-order" if own.approval else "document-order" for own in order.lists]
