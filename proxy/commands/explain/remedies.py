"""Adds up the avoidable prefill by cause, and says what would help.

All that a request loses counts for its first cause. A setting is suggested only if a second replay with it saved
enough.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from proxy.commands.explain.engine import RequestCost
from proxy.commands.explain.report import LossReport, figures
from proxy.rewrite.causes import Cause
from proxy.rewrite.choose import moving_notes
from proxy.rewrite.planner import Plan

WORTH_A_SETTING = 0.05  # of the prefill that the cause's requests still need
WORTH_A_CHANGE = 0.1  # of what they lose

IN_THE_CLIENT = {
    Cause.NEW_PROMPT: "Where system prompts share text, put that text first, in the same order and spelling.",
    Cause.VOLATILE_SPAN: "Keep the system text the same, and send what changes at the end of the conversation.",
    Cause.TOOL_ORDER: "Send the tools, their keys and the lists in their descriptions in one fixed order.",
    Cause.CHANGED_TOOL: "Send the same tools with every request, and keep changing values out of their descriptions.",
    Cause.HISTORY_EDIT: "Send earlier messages back unchanged, and add what has changed as a new message.",
    Cause.VOLATILE_MESSAGE: "Put the text that requests share first, and the item or question after it.",
}
FOR_A_WINDOW = "The history is a sliding window. Drop many turns at once, and rarely."
FOR_A_NOTE = "A system message among the turns moves or changes. Send it beside the last message."


class Served(NamedTuple):
    before: RequestCost
    after: RequestCost
    cause: str | None
    at: str | None
    advice: str | None
    """The change to make in the client."""
    savings: dict[str, int]
    """By the name of an alternative, the prefill that it would save."""


def advice_for(plan: Plan) -> str | None:
    if plan.rewrite.cause is None or plan.seen is None:
        return None
    cause, link = Cause(plan.rewrite.cause), plan.seen.link
    if cause is Cause.HISTORY_EDIT and link.previous:
        if moving_notes(plan.seen.prompt.system_turns, len(plan.seen.prompt.turns), link):
            return FOR_A_NOTE
        # A window drops the oldest turns, though it may keep the opening exchange.
        if link.new_from < link.previous.turns and plan.rewrite.cause_at in ("turns[0]", "turns[1]", "turns[2]"):
            return FOR_A_WINDOW
    return IN_THE_CLIENT[cause]


def loss_reports(served: Sequence[Served]) -> list[LossReport]:
    """The cause that costs most comes first."""
    by_cause: defaultdict[str | None, list[Served]] = defaultdict(list)
    for one in served:
        if one.cause or one.before.avoidable:
            by_cause[one.cause].append(one)
    total = sum(one.before.prefill for one in served)
    return sorted((_report(own, total) for own in by_cause.values()), key=lambda loss: -loss.before.avoidable)


def _report(served: Sequence[Served], total: int) -> LossReport:
    before, after = figures([one.before for one in served]), figures([one.after for one in served])
    positions: Counter[str | None] = Counter()
    advice: Counter[str | None] = Counter()
    savings: Counter[str] = Counter()
    for one in served:
        positions[one.at] += one.before.avoidable
        advice[one.advice] += one.before.avoidable
        savings.update(one.savings)
    remedies = [
        f"{name} would save {saved:,} more characters."
        for name, saved in savings.most_common()
        if saved > WORTH_A_SETTING * after.prefill
    ]
    remedies += [
        f"In the client: {text}"
        for text, lost in advice.most_common()
        if text and lost > WORTH_A_CHANGE * before.avoidable
    ]
    share = round(before.avoidable / max(total, 1), 4)
    return LossReport(served[0].cause, len(served), positions.most_common(1)[0][0], share, before, after, remedies)
