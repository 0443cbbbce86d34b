"""Whether an application's predictions pay."""

from dataclasses import dataclass

DECAY = 0.95
LEAST_CONTINUED = 0.25
LEAST_USED = 0.6
BENEFIT_OF_DOUBT = 2  # answers that count as continued before any was


@dataclass
class Score:
    """Recent predictions weigh most. Those that were not sent count too, so an application that changes can resume."""

    answers: float = 0
    continued: float = 0
    judged: float = 0
    used: float = 0

    def count_answer(self) -> None:
        self.answers, self.continued = DECAY * self.answers + 1, DECAY * self.continued

    def count_continued(self) -> None:
        self.continued += 1

    def count_use(self, share: float) -> None:
        """`share` of what a prediction added was in the next request. It is negative if it displaced better text."""
        self.judged, self.used = DECAY * self.judged + 1, DECAY * self.used + max(share, -1)

    def forget_uses(self) -> None:
        self.judged = self.used = 0

    @property
    def continuation_rate(self) -> float:
        return min((self.continued + BENEFIT_OF_DOUBT) / (self.answers + BENEFIT_OF_DOUBT), 1)

    @property
    def pays(self) -> bool:
        is_accurate = self.used + BENEFIT_OF_DOUBT >= LEAST_USED * (self.judged + BENEFIT_OF_DOUBT)
        return is_accurate and self.continuation_rate >= LEAST_CONTINUED
