"""Replays a log through the rewriter, and keeps the requests that it changes."""

from collections.abc import Iterator, Mapping, Sequence
from random import Random
from typing import NamedTuple

import msgspec

from proxy.commands.bench.errors import printable
from proxy.commands.bench.exchange import ApiRequest
from proxy.commands.explain.dry_run import DryRun, ReplayedRequest, Setup
from proxy.commands.explain.log import Logged
from proxy.prompt.parts import Scope
from proxy.rewrite.observe import Text
from proxy.rewrite.suggestions import Suggestion, phrases_of

FAMILY_NAME_LENGTH = 60

Log = Sequence[tuple[int, str, Logged]]
"""Each request with its number and its model."""


class Group(NamedTuple):
    """A kind of move in a family."""

    scope: Scope
    family: str
    """Empty for requests with no system text and no template."""
    title: str
    move: str


class RewrittenRequest(NamedTuple):
    number: int
    model: str
    sent: ApiRequest
    rewritten: ApiRequest
    groups: tuple[Group, ...]


def suggestions_for(log: Log, setups: Mapping[Scope, Setup]) -> list[Suggestion]:
    dry_run = DryRun()
    for _ in _served(log, setups, dry_run):
        pass
    return dry_run.suggestions()


def rewritten_cases(log: Log, setups: Mapping[Scope, Setup], approval: str | None = None) -> list[RewrittenRequest]:
    """Equal requests make one case. With the id of an approval, only the requests that it changes count."""
    found: dict[int, tuple[int, str, Logged, ReplayedRequest]] = {}
    for number, model, logged, forwarded in _served(log, setups, DryRun()):
        is_meant = approval is None or approval in forwarded.plan.forwarding.ordering.approvals
        if is_meant and forwarded.request != logged.request:
            key = hash((logged.tenant, msgspec.json.encode([logged.request, forwarded.request])))
            found.setdefault(key, (number, model, logged, forwarded))
    cases = []
    for number, model, logged, (plan, moves, _, request, _) in found.values():  # only now are the families final
        assert logged.dialect is not None
        texts = list(plan.seen.texts) if plan.seen else []
        scope = Scope(logged.tenant, model)
        groups = tuple(
            Group(scope, *_family(texts[::-1] if move == "user-template" else texts), move) for move in moves
        )
        cases.append(
            RewrittenRequest(
                number, model, ApiRequest(logged.dialect, logged.request), ApiRequest(logged.dialect, request), groups
            )
        )
    return cases


def in_fair_order(cases: Sequence[RewrittenRequest]) -> list[RewrittenRequest]:
    """One of each group comes first, and the rest at random. So a run that is cut short is still a fair sample."""
    shuffled = Random(0).sample(cases, len(cases))
    firsts = {group: case.number for case in reversed(shuffled) for group in case.groups}
    leading = set(firsts.values())
    return sorted(shuffled, key=lambda case: case.number not in leading)


def _served(
    log: Log, setups: Mapping[Scope, Setup], dry_run: DryRun
) -> Iterator[tuple[int, str, Logged, ReplayedRequest]]:
    for number, model, logged in log:
        prompt = logged.dialect.prompt(logged.request) if logged.dialect else None
        if prompt is not None and (setup := setups.get(Scope(logged.tenant, model))):
            yield number, model, logged, dry_run.serve(logged, prompt, setup)


def _family(texts: Sequence[Text]) -> tuple[str, str]:
    """The name of the first text's family, and the start of its static text."""
    if not texts or (application := texts[0].application) is None:
        return "", ""
    phrases = phrases_of(texts[0].parsed.outline, application.layout)
    return application.name, printable("".join(phrases[:1]))[:FAMILY_NAME_LENGTH]
