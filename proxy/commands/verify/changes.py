"""Sends each rewritten request of a log three times, and counts how its answers differ."""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from proxy.commands.bench.errors import Refused
from proxy.commands.explain.dry_run import Setup
from proxy.commands.verify.answers import ModelAnswer, breaks_json, differs, has_json, similarity
from proxy.commands.verify.asking import OUT_OF_TIME, Asker, LeftOut
from proxy.commands.verify.cases import Group, RewrittenRequest
from proxy.commands.verify.intervals import paired_difference, share
from proxy.commands.verify.report import ChangeRate, Changes, MoveReport, Pair
from proxy.prompt.parts import Scope
from proxy.rewrite.policy import Place

WORST_PAIRS = 5
SHOWN_CHARACTERS = 300
SWITCHES = {
    "document-order": "rewrite: {documents: keep}",
    "nonce": "rewrite: {nonces: []}",
    "trim": "rewrite: {trim: false}",
    "fold-case": "rewrite: {fold_case: []}",
}

Test = Callable[[ModelAnswer, ModelAnswer], bool]


class AnswerTrial(NamedTuple):
    case: RewrittenRequest
    first: ModelAnswer
    again: ModelAnswer
    rewritten: ModelAnswer


def _calls_differ(one: ModelAnswer, other: ModelAnswer) -> bool:
    return one.calls != other.calls


FAULTS: Mapping[str, Test] = {"broken JSON": breaks_json, "changed tool call": _calls_differ, "changed text": differs}
"""The worst first."""


async def run_trials(
    asker: Asker, cases: Sequence[RewrittenRequest], max_tokens: int, left_out: LeftOut, on_case: Callable[[], None]
) -> list[AnswerTrial]:
    trials, unfinished = [], len(cases)

    async def compare(case: RewrittenRequest) -> None:
        nonlocal unfinished
        on_case()
        answers = []
        try:
            for query in (case.sent, case.sent, case.rewritten):
                answers.append(await asker.ask(query, case.model, max_tokens))
        except Refused as refusal:
            side = "rewritten" if len(answers) == 2 else "as sent"
            left_out.add(f"no answer {side}: {refusal.cause.rstrip('.')}")
        else:
            if all(answer.cut and not answer.shown() for answer in answers):
                left_out.add("the model was still reasoning at the limit on tokens; see --max-tokens")
            else:
                trials.append(AnswerTrial(case, *answers))
        unfinished -= 1

    await asker.each(cases, compare)
    left_out.add(OUT_OF_TIME, unfinished)
    return trials


def changes_in(trials: Sequence[AnswerTrial]) -> Changes | None:
    if (answers := _rate(trials, differs)) is None:
        return None
    with_calls = [trial for trial in trials if trial.first.calls or trial.again.calls or trial.rewritten.calls]
    with_json = [trial for trial in trials if has_json(trial.first) or breaks_json(trial.first, trial.rewritten)]
    return Changes(len(trials), answers, _rate(with_calls, _calls_differ), _rate(with_json, breaks_json))


def move_reports(
    cases: Sequence[RewrittenRequest], trials: Sequence[AnswerTrial], setups: Mapping[Scope, Setup]
) -> list[MoveReport]:
    """The busiest comes first."""
    by_number = {trial.case.number: trial for trial in trials}
    members: defaultdict[Group, list[AnswerTrial | None]] = defaultdict(list)
    for case in cases:
        for group in case.groups:
            members[group].append(by_number.get(case.number))
    return [
        MoveReport(
            group.scope.tenant,
            group.scope.model,
            family=group.title,
            move=group.move,
            requests=len(own),
            changes=changes_in(list(filter(None, own))),
            switch_off=switch_off(group.move, setups[group.scope]),
        )
        for group, own in sorted(members.items(), key=lambda member: -len(member[1]))
    ]


def switch_off(move: str, setup: Setup) -> str:
    """The narrowest setting that stops a move."""
    if move in SWITCHES:
        return SWITCHES[move]
    places = list(
        dict.fromkeys(place.setting for place in Place if place in setup.policy.places - {Place.STAY, Place.SORTED})
    )
    place = "late-system" if move == "note" else move
    own = f"places: [{', '.join(name for name in places if name != place)}]" if place in places else 'rewrite: "off"'
    return f"models: {{{json.dumps(setup.model)}: {{{own}}}}}"


def worst_pairs(trials: Sequence[AnswerTrial]) -> list[Pair]:
    """Those that noise does not explain come first, then the gravest faults, then the least alike."""
    changed = [trial for trial in trials if differs(trial.first, trial.rewritten)]
    changed.sort(
        key=lambda trial: (
            differs(trial.first, trial.again),
            list(FAULTS).index(_fault(trial)),
            similarity(trial.first, trial.rewritten),
        )
    )
    return [_pair(trial) for trial in changed[:WORST_PAIRS]]


def _rate(trials: Sequence[AnswerTrial], happens: Test) -> ChangeRate | None:
    marks = [(happens(trial.first, trial.rewritten), happens(trial.first, trial.again)) for trial in trials]
    if not marks:
        return None
    rewritten, noise = (share(sum(side), len(marks)) for side in zip(*marks, strict=True))
    return ChangeRate(
        rewritten, noise, paired_difference(marks.count((True, False)), marks.count((False, True)), len(marks))
    )


def _fault(trial: AnswerTrial) -> str:
    return next(name for name, happens in FAULTS.items() if happens(trial.first, trial.rewritten))


def _pair(trial: AnswerTrial) -> Pair:
    dialect, request = trial.case.sent
    prompt = dialect.prompt(request)
    last_message = prompt.turns[-1].text[-SHOWN_CHARACTERS:] if prompt and prompt.turns else ""
    moves = tuple(group.move for group in trial.case.groups)
    return Pair(trial.case.number, moves, _fault(trial), last_message, trial.first.shown(), trial.rewritten.shown())
