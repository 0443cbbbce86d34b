"""A review finds the layout for an application's recent requests. It touches no shared state, and runs in a thread."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from proxy.rewrite.layout import Layout
from proxy.rewrite.learn.changes import changes_in
from proxy.rewrite.learn.costs import Replay
from proxy.rewrite.learn.samples import Sample
from proxy.rewrite.learn.search import BY_DEFAULT, WITH_ALL, default_layout, pays, with_suggestions
from proxy.rewrite.policy import LATE_SYSTEM, Policy
from proxy.rewrite.suggestions import Proposal, proposals_for
from proxy.rewrite.text.outline import Outline, shape_of

WINDOW = 16  # samples
NEAR_COPIES = 4  # texts that are nearly equal, and so another application than the rest
NEARLY_EQUAL = 0.9
OWN_SHARE = 0.7  # of a text; with more fixed text than that, it is surely of this application


class Review(NamedTuple):
    samples: Sequence[Sample]
    layout: Layout
    policy: Policy


class ReviewResult(NamedTuple):
    layout: Layout
    proposals: Sequence[Proposal] = ()
    known_parts: frozenset[str] = frozenset()
    """The keys of all parts that were seen, which the layout may lack."""
    wants_probe: bool = False
    outliers: Sequence[Sample] = ()
    """Samples that are of another application. Nothing else was decided then."""
    fixed: frozenset[str] = frozenset()
    """The sentences that all samples had. A layout that is kept may have others, which were equal by chance."""


def conduct(review: Review) -> ReviewResult:
    samples, current, policy = review
    outlines = _outlines(samples)
    changes = changes_in(samples, outlines, in_message=current.in_message)
    if outliers := _outliers(samples, outlines, changes):
        return ReviewResult(current, outliers=outliers)
    replay = Replay(samples, outlines, policy)
    found = with_suggestions(default_layout(changes, replay), replay)
    layout = found if _replaces(found, current, replay) else current
    wants_probe = False
    if policy.awaits_probe:
        passed = Replay(samples, outlines, replace(policy, places=policy.places | LATE_SYSTEM))
        wants_probe = any(part.place in LATE_SYSTEM for part in default_layout(changes, passed).parts.values())
    return ReviewResult(layout, proposals_for(layout, replay), frozenset(changes.parts), wants_probe, (), changes.fixed)


def _outlines(samples: Sequence[Sample]) -> dict[str, Outline]:
    """The oldest text comes first. Texts of one shape are parsed once."""
    outlines: dict[str, Outline] = {}
    cached = filter(None, (one.outline() for one in samples if one.outline))
    shapes = {shape_of(outline.text): outline for outline in cached}
    for text in dict.fromkeys(head.text for one in samples for head in (one.earlier, one.head) if head):
        like = shapes.setdefault(shape_of(text), Outline(text))
        outlines[text] = like if like.text == text else Outline(text, like)
    return outlines


def _replaces(found: Layout, current: Layout, replay: Replay) -> bool:
    """A new layout must pay for the prefix that it loses. One that loses none must be as good, on a full window."""
    if not current.acts:
        return True
    costs = [(replay.cost(current, own), replay.cost(found, own)) for own in (BY_DEFAULT, WITH_ALL)]
    switching = [replay.cost_of_switching(current, found, own) for own in (BY_DEFAULT, WITH_ALL)]
    if not (replay.policy.approves_all or current.suggests):  # so far, no request was sent in an approved order
        switching[1] = switching[0]
    if any(
        pays(old, new._replace(prefill=new.prefill + once), replay)
        for (old, new), once in zip(costs, switching, strict=True)
    ):
        return True
    is_informed = len(replay.samples) >= WINDOW and len({sample.head for sample in replay.samples}) > 2
    return is_informed and max(switching) <= 0 and all(new.expected <= old.expected for old, new in costs)


def _outliers(samples: Sequence[Sample], outlines: dict[str, Outline], changes: Layout) -> list[Sample]:
    """Two applications were taken for one, if several conversations share much more of the latest text than all do."""
    latest = outlines[samples[-1].head.text]
    size = sum(map(len, latest.distinct))
    if changes.size > OWN_SHARE * size:
        return []

    def is_near(other: Outline) -> bool:
        shared = latest.distinct & other.distinct
        orders = [[sentence for _, sentence in own.sentences if sentence in shared] for own in (latest, other)]
        return sum(map(len, shared)) >= NEARLY_EQUAL * size and orders[0] == orders[1]

    near = [one for one in samples if is_near(outlines[one.head.text])]
    is_enough = len({one.head.text for one in near}) >= NEAR_COPIES and len({one.conversation for one in near}) > 2
    return near if is_enough and len(near) < len(samples) - 1 else []
