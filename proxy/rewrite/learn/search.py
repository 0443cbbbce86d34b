"""Chooses a place for each changing part, by trying layouts on recent requests. The least change that pays wins."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace as with_fields

from msgspec.structs import replace

from proxy.rewrite.layout import Layout, Rate
from proxy.rewrite.learn.changes import tool_orders
from proxy.rewrite.learn.costs import Cost, Replay
from proxy.rewrite.ordering import TOOLS_AS_SENT
from proxy.rewrite.policy import Permissions, Place
from proxy.rewrite.prefill import BLOCK
from proxy.rewrite.text.outline import Outline

BY_DEFAULT, WITH_ALL = Permissions(), Permissions(approves_all=True)
ABOUT_AS_MUCH = 0.9  # of the best saving
LEAST_SHARE = 0.03  # of the prefill
LEAST_SUGGESTED_SHARE = 0.1
LEAST_SHARE_OF_MOVED = 0.2  # since some of the text that a first move takes will come back, and be read again
TRIAL = 4  # samples

CHANGING = (Rate.PER_CONVERSATION, Rate.SOME_TURNS, Rate.MOST_TURNS)
WITHIN_CONVERSATIONS = ((Rate.MOST_TURNS,), (Rate.SOME_TURNS, Rate.MOST_TURNS))


def default_layout(changes: Layout, replay: Replay) -> Layout:
    """Tools come first, since moving text from before them pays only if they are shared."""
    if changes.in_message:
        return changes
    orders = (replace(changes, tools=order) for order in tool_orders(replay.samples, sorts_lists=False))
    layout = _best(changes, orders, _tools_alone(replay), BY_DEFAULT)
    # Cutting keeps the text's order, so it comes first.
    places = [place for place in (Place.CUT, Place.TEXT_END, Place.AFTER_TOOLS) if place in replay.policy.places]
    layout = _best(layout, [_placing(layout, _at(layout, CHANGING, place)) for place in places], replay, BY_DEFAULT)
    if Place.BESIDE_LAST in replay.policy.places:
        late = [_placing(layout, _at(layout, rates, Place.BESIDE_LAST)) for rates in WITHIN_CONVERSATIONS]
        layout = _best(layout, late, replay, BY_DEFAULT)
    return _best(replace(layout, tools=TOOLS_AS_SENT), [layout], replay, BY_DEFAULT)


def with_suggestions(layout: Layout, replay: Replay) -> Layout:
    """Adds what pays beyond the default, one kind of move after the other."""
    places = frozenset({Place.TEXT_END}) if layout.in_message else replay.policy.places

    def improved(candidates: Iterable[Layout]) -> Layout:
        return _best(layout, candidates, replay, WITH_ALL)

    orders = tool_orders(replay.samples, sorts_lists=True)
    layout = improved(replace(layout, suggested_tools=order) for order in orders)
    shuffled = {key: Place.SORTED for key, part in layout.parts.items() if part.is_shuffled and part.rate in CHANGING}
    layout = improved([_suggesting(layout, shuffled)])
    return improved(_suggested_places(layout, places, len(replay.samples)))


def _best(current: Layout, candidates: Iterable[Layout], replay: Replay, permissions: Permissions) -> Layout:
    """The first candidate that pays and saves about as much as any. Without one, the current layout."""
    distinct: list[Layout] = []
    for candidate in candidates:
        distinct += [] if candidate == current or candidate in distinct else [candidate]
    if not distinct:
        return current
    base = replay.cost(current, permissions)
    costs = [replay.cost(candidate, permissions) for candidate in distinct]
    share = LEAST_SUGGESTED_SHARE if permissions.approves_all else LEAST_SHARE
    savings = [base.expected - cost.expected if pays(base, cost, replay, share) else 0 for cost in costs]
    good = (own for own, saving in zip(distinct, savings, strict=True) if saving >= ABOUT_AS_MUCH * max(savings) > 0)
    return next(good, current)


def pays(before: Cost, after: Cost, replay: Replay, share: float = LEAST_SHARE) -> bool:
    is_worth_the_move = before.prefill - after.prefill > max(LEAST_SHARE_OF_MOVED * (after.moved - before.moved), 0)
    return is_worth_the_move and before.expected - after.expected >= max(
        BLOCK * replay.requests, share * before.expected
    )


def _suggested_places(layout: Layout, places: frozenset[Place], samples: int) -> Iterator[Layout]:
    """Only what changes in most turns may go into the last message."""
    # Small parts fit what has changed so far, and whole units also what changes next. So those get a longer trial.
    is_early = samples < TRIAL and any(part.place is not Place.STAY for part in layout.parts.values())
    places = places & {Place.LAST_MESSAGE} if is_early else places
    per_turn: list[dict[str, Place]] = [{}]
    if Place.BESIDE_LAST in places:
        per_turn += [_at(layout, rates, Place.BESIDE_LAST) for rates in WITHIN_CONVERSATIONS]
    if Place.LAST_MESSAGE in places:
        per_turn.append(_at(layout, (Rate.MOST_TURNS,), Place.LAST_MESSAGE))
    late = {key for key, part in layout.parts.items() if part.place is Place.BESIDE_LAST}
    for others in (None, Place.TEXT_END, Place.AFTER_TOOLS, Place.FIRST_MESSAGE):
        for chosen in per_turn if others is None or others in places else ():
            rest = {key: others for key in _at(layout, CHANGING, others) if key not in late} if others else {}
            yield _suggesting(layout, {k: own for k, own in (rest | chosen).items() if not layout.parts[k].suggested})


def _at(layout: Layout, rates: Iterable[Rate], place: Place) -> dict[str, Place]:
    return {key: place for key, part in layout.parts.items() if part.rate in rates}


def _suggesting(layout: Layout, places: Mapping[str, Place]) -> Layout:
    parts = {key: replace(layout.parts[key], suggested=place) for key, place in places.items()}
    return replace(layout, parts=layout.parts | parts)


def _placing(layout: Layout, places: Mapping[str, Place]) -> Layout:
    parts = {key: replace(layout.parts[key], place=place) for key, place in places.items()}
    return replace(layout, parts=layout.parts | parts)


def _tools_alone(replay: Replay) -> Replay:
    samples = [
        with_fields(one, head=one.head._replace(text=""), earlier=one.earlier and one.earlier._replace(text=""))
        for one in replay.samples
    ]
    return Replay(samples, {"": Outline("")}, replay.policy)
