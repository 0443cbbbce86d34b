"""Suggestions: moves that would pay, and that only a person who knows the application can allow."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from hashlib import sha256
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from proxy.config.rewrite import PINS, Approval, MoveName
from proxy.prompt.parts import PIECE_BREAK, Scope
from proxy.rewrite.edits import wrapped
from proxy.rewrite.layout import NAME_LENGTH, Layout
from proxy.rewrite.learn.costs import Forwarded, Replay
from proxy.rewrite.learn.samples import Sample
from proxy.rewrite.ordering import TOOLS_AS_SENT, ToolOrder
from proxy.rewrite.policy import PER_TURN, Name, Permissions, Place
from proxy.rewrite.text.outline import Outline
from proxy.rewrite.tools import in_order, name_of

EXCERPT = 240  # characters
PHRASES = 6  # by which an approval knows its application
TELLING = 24  # characters of a sentence that can stand for its application
RISKS: dict[MoveName, str] = {
    "last-message": (
        "The text leaves the system role. A model may obey it less, take it for the user's words, or repeat it, and a "
        "user can type text that looks like it. Do not approve a limit, a secret or a rule."
    ),
    "first-message": "The text leaves the system role for the first user message, where a model may obey it less.",
    "within-system": "The text stays system text, but parts from what stood around it, which may have explained it.",
    "user-template": "Users' messages are rearranged. That is wrong if a message is a document whose order matters.",
    "list-order": "The list is sorted. That is wrong if its order is a rank or a sequence.",
    "tool-order": "Tools, or the lists in their descriptions, get another order. That is wrong if it is a rank.",
    "json-keys": "Tool calls and results get other spacing and key order. That is wrong if the model must quote them.",
}


class MovedText(Struct, frozen=True):
    text: str
    """Its latest value. The middle of a long text is left out."""
    place: str


class ShownMessage(Struct, frozen=True):
    role: str
    text: str


class Suggestion(Struct, frozen=True, kw_only=True):
    id: str = ""
    tenant: str = ""
    model: str = ""
    application: str = ""
    """The start of its prompt's fixed text."""
    move: MoveName
    texts: tuple[MovedText, ...]
    risks: tuple[str, ...]
    requests: int
    prefill: int
    saved: int
    """Of the `prefill`, which is in characters, on so many recent `requests`."""
    before: tuple[ShownMessage, ...]
    after: tuple[ShownMessage, ...]
    setting: dict[str, object] = {}
    """The entry of `rewrite.approved` that approves it."""

    @property
    def approval(self) -> Approval:
        return Approval.model_validate(self.setting)


class Proposal(NamedTuple):
    """A suggestion as a review finds it, before it is known whose application it is and what is approved."""

    suggestion: Suggestion
    names: tuple[Name, ...]
    phrases: tuple[str, ...]
    """Of the application's fixed text. The first is its title."""


_JSON_KEYS = Suggestion(
    move="json-keys",
    texts=(MovedText("tools' results in JSON", "json-keys"),),
    risks=(RISKS["json-keys"],),
    requests=0,
    prefill=0,
    saved=0,
    before=(ShownMessage("tool", '{"b": …, "a": …}'),),
    after=(ShownMessage("tool", '{"a": …, "b": …}'),),
)


def open_suggestions(scope: Scope, proposals: Sequence[Proposal], permissions: Permissions) -> Iterator[Suggestion]:
    """Those that no approval or pin has decided. An id depends on the application and the text, so replicas agree."""
    pins = [phrase for _, pin in permissions.pins(*PINS) for phrase in pin.text]
    for own, all_names, phrases in proposals:
        names = [name for name in all_names or [None] if not permissions.decides(own.move, name)]
        is_pinned = all_names and own.texts and all(any(pin in one.text for pin in pins) for one in own.texts)
        if is_pinned or not names:
            continue
        title, first = "".join(phrases[:1]), names[0] and (names[0].label or names[0].after)
        id = sha256(msgspec.json.encode([scope, title, own.move, first])).hexdigest()[:8]
        setting = _approval(own.move, phrases, list(filter(None, names)), scope).setting
        yield replace(own, id=id, tenant=scope.tenant, model=scope.model, application=title, setting=setting)


def proposals_for(layout: Layout, replay: Replay) -> list[Proposal]:
    """One for each kind of move. Each saves what it would alone, or beside the others if that is more."""
    keys: defaultdict[MoveName, list[str]] = defaultdict(list)
    for key, part in layout.parts.items():
        if part.suggested:
            keys[layout.move_name(part.suggested)].append(key)
    keys |= {"tool-order": []} if layout.suggested_tools else {}
    names = {move: tuple(layout.parts[key].name for key in own) for move, own in keys.items()}
    approvals = {move: _approval(move, (), own, Scope("", "")) for move, own in names.items()}

    def prefill(*moves: MoveName) -> int:
        return replay.cost(layout, Permissions({move: approvals[move] for move in moves})).prefill

    found, latest = [], replay.outlines[replay.samples[-1].head.text]
    for move in keys:
        now, others = prefill(), [other for other in keys if other != move]
        saved = max(now - prefill(move), prefill(*others) - prefill(*keys) if others else 0)
        if saved > 0:
            suggestion = _suggestion(move, layout, replay, Permissions({move: approvals[move]}), now, min(saved, now))
            found.append(Proposal(suggestion, names[move], phrases_of(latest, layout)))
    return found


def results_proposal(earlier: Proposal | None, outline: Outline, layout: Layout, prefill: int, lost: int) -> Proposal:
    """Counts one more request whose tools' results came back with their keys in another order."""
    old, _, phrases = earlier or (_JSON_KEYS, (), phrases_of(outline, layout))
    new = replace(old, requests=old.requests + 1, prefill=old.prefill + prefill, saved=old.saved + lost)
    return Proposal(new, (), phrases)


def phrases_of(outline: Outline, layout: Layout) -> tuple[str, ...]:
    """Fixed sentences from all over the text, so that an edit in one place leaves most of them."""
    fixed = [sentence for _, sentence in outline.sentences if sentence in layout.fixed]
    fixed = list(dict.fromkeys([sentence for sentence in fixed if len(sentence) >= TELLING] or fixed))
    spread = fixed[:: max(len(fixed) // PHRASES, 1)][:PHRASES]
    return tuple(sentence[:NAME_LENGTH].strip() for sentence in spread)


def excerpt(text: str) -> str:
    if len(text) > EXCERPT:
        text = f"{text[: EXCERPT // 2]} […] {text[-EXCERPT // 2 :]}"
    return text.replace(PIECE_BREAK, "\n")


def _approval(move: MoveName, phrases: Sequence[str], names: Sequence[Name], scope: Scope) -> Approval:
    unlabelled = [name for name in names if not name.label]
    return Approval(
        move=move,
        text=tuple(name.label for name in names if name.label),
        after=tuple(dict.fromkeys(name.after for name in unlabelled)),
        before=tuple(dict.fromkeys(name.before for name in unlabelled)),
        application=tuple(phrases),
        tenant=scope.tenant or None,
        model=scope.model or None,
    )


def _suggestion(
    move: MoveName, layout: Layout, replay: Replay, granted: Permissions, prefill: int, saved: int
) -> Suggestion:
    sample = replay.samples[-1]
    text, outline = sample.head.text, replay.outlines[sample.head.text]
    after = replay.forwarded(sample.head, sample, layout, granted)
    moves = [(own.start, own.end, own.place) for own in after.order.moves if own.approval]
    moves += [(min(own.items)[0], max(own.items)[1], Place.SORTED) for own in after.order.lists]
    texts = [MovedText(excerpt(text[start:end]), place_name(place, layout)) for start, end, place in moves]
    tools = layout.tool_order(granted)
    if move == "tool-order":
        texts = [MovedText(f"the tool {name}", "list-order") for name in sorted(tools.sorted_lists)]
        texts = texts or [MovedText("the tools", "tool-order")]
    veto = (outline.veto.tools or sample.head.tools.veto) if move == "tool-order" else outline.veto.text
    return Suggestion(
        move=move,
        texts=tuple(texts),
        risks=tuple(filter(None, (RISKS[move], veto))),
        requests=replay.requests,
        prefill=prefill,
        saved=saved,
        before=_shown(sample, replay.forwarded(sample.head, sample, Layout(), Permissions()), layout, TOOLS_AS_SENT),
        after=_shown(sample, after, layout, tools),
    )


def place_name(place: Place, layout: Layout) -> str:
    return "message-end" if layout.in_message and place is Place.TEXT_END else place.setting


def _shown(sample: Sample, forwarded: Forwarded, layout: Layout, tools: ToolOrder) -> tuple[ShownMessage, ...]:
    """The request in outline. Of its conversation, no text is kept."""
    moved = forwarded.text.moved
    if layout.in_message:
        return (ShownMessage("user", excerpt(forwarded.text.text)),)
    names = ", ".join(map(name_of, in_order(sample.head.tools.decoded(), tools)))
    last_role = "tool" if sample.ends_with_result else "user"
    last = ["[the last message]"]
    if Place.LAST_MESSAGE in moved:
        last.insert(sample.ends_with_result, wrapped(excerpt(moved[Place.LAST_MESSAGE])))
    beside = next((own for place, own in moved.items() if place in PER_TURN - {Place.LAST_MESSAGE}), "")
    messages = [
        ShownMessage("system", excerpt(forwarded.text.text)),
        ShownMessage("tools", excerpt(names)),
        ShownMessage("system", excerpt(moved.get(Place.AFTER_TOOLS, ""))),
        ShownMessage("user", wrapped(excerpt(moved[Place.FIRST_MESSAGE])) if Place.FIRST_MESSAGE in moved else ""),
        ShownMessage("...", "[earlier turns]" if sample.history else ""),
        ShownMessage("system", excerpt(beside)),
        ShownMessage(last_role, "\n\n".join(last)),
    ]
    return tuple(message for message in messages if message.text)
