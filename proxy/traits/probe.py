"""Which question the probe asks next, and what the answers prove. It does no I/O, so it can stop and go on any time."""

import re
from collections import Counter
from enum import StrEnum
from fractions import Fraction
from typing import Literal, NamedTuple, get_args

import msgspec

from proxy.traits.questions import FIRST_TEXT, HISTORY, MOVED_TEXT, QUESTIONS, Question, Topic

MIN_RIGHT = Fraction(2, 3)  # of a topic's questions, as sent; with fewer, too little is left to lose
MAX_LOST = Fraction(1, 8)  # of a topic's right answers, in one late position; any rewording flips a few

Position = Literal["as-sent", "second", "before-last"]
"""Where the moved text stands: atop the first system message, or in a system message of its own."""

POSITIONS: tuple[Position, ...] = get_args(Position)
TOPIC_SIZES = Counter(question.topic for question in QUESTIONS)


class Verdict(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    INCONCLUSIVE = "inconclusive"


class ProbeScore(msgspec.Struct, frozen=True):
    """The answers about one topic in one position. It is stored."""

    position: Position
    topic: Topic
    right: int
    asked: int


class Trial(NamedTuple):
    """One question in one position."""

    position: Position
    question: Question

    def messages(self) -> list[dict[str, str]]:
        asking = {"role": "user", "content": self.question.text}
        if self.position == "as-sent":
            return [{"role": "system", "content": f"{MOVED_TEXT}\n\n{FIRST_TEXT}"}, *HISTORY, asking]
        first, moved = {"role": "system", "content": FIRST_TEXT}, {"role": "system", "content": MOVED_TEXT}
        return [first, moved, *HISTORY, asking] if self.position == "second" else [first, *HISTORY, moved, asking]


class Probe:
    """Asks every question as sent, and then those that were answered rightly in each late position.

    A position's questions come in a row, so the engine reads their shared prefix once.
    """

    def __init__(self) -> None:
        self._right: dict[Trial, bool] = {}

    def next_trial(self) -> Trial | None:
        """None once the verdict stands."""
        if self._proves_nothing():
            return None
        for position in POSITIONS:
            for question in QUESTIONS:
                is_due = position == "as-sent" or self._right[Trial("as-sent", question)]
                if is_due and Trial(position, question) not in self._right:
                    return Trial(position, question)
        return None

    def record(self, trial: Trial, answer: str) -> None:
        # An engine without a reasoning parser leaves the reasoning in the answer, and it may quote the whole prompt.
        said = answer.rpartition("</think>")[2].partition("<think>")[0]
        self._right[trial] = trial.question.answer.lower() in re.findall(r"[^\W_]+", said.lower())

    def scores(self) -> tuple[ProbeScore, ...]:
        asked = Counter((trial.position, trial.question.topic) for trial in self._right)
        right = Counter((trial.position, trial.question.topic) for trial, is_right in self._right.items() if is_right)
        return tuple(ProbeScore(*group, right[group], count) for group, count in asked.items())

    def verdict(self) -> Verdict:
        """Call it once `next_trial` gives None."""
        if self._proves_nothing():
            return Verdict.INCONCLUSIVE
        late = [score for score in self.scores() if score.position != "as-sent"]
        loses = any(score.asked - score.right > MAX_LOST * score.asked for score in late)
        return Verdict.FAILED if loses else Verdict.PASSED

    def _proves_nothing(self) -> bool:
        return any(
            score.asked - score.right > (1 - MIN_RIGHT) * TOPIC_SIZES[score.topic]
            for score in self.scores()
            if score.position == "as-sent"
        )
