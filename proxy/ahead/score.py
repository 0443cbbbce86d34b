"""Whether an application's predictions pay."""

from dataclasses import dataclass

DECAY = 0.95
LEAST_CONTINUED = 0.25
LEAST_USED = 0.6
POPULAR_FROM = 2.5  # recent answers
BENEFIT_OF_DOUBT = 2  # answers that count as continued before any was
FIRST_BAR, LONGEST_BAR = 16, 1024  # answers after which nothing is read ahead, once the engine has shown a loss
PROBATION = 3  # right predictions in a row that must follow a loss


@dataclass
class Score:
    """Recent predictions weigh most. Those that were not sent count too, so an application that changes can resume."""

    answers: float = 0
    continued: float = 0
    judged: float = 0
    used: float = 0
    probation: int = 0
    is_confirmed: bool = False
    """Whether the engine's counts have shown that a request resumed from the latest call that was checked."""
    barred: int = 0
    next_bar: int = FIRST_BAR

    def count_answer(self) -> None:
        self.answers, self.continued = DECAY * self.answers + 1, DECAY * self.continued
        self.barred = max(self.barred - 1, 0)

    def count_continued(self) -> None:
        self.continued += 1

    def count_use(self, share: float) -> None:
        """`share` of what a prediction added was in the next request. It is negative if it displaced better text."""
        self.judged, self.used = DECAY * self.judged + 1, DECAY * self.used + max(share, -1)
        if share < 0:
            self.probation = PROBATION
        elif self.probation:
            self.probation = self.probation - 1 if share >= LEAST_USED else PROBATION

    def count_reuse(self, was_reused: bool) -> None:
        """A request had all that was read for it, and the engine's counts tell whether it could use that."""
        self.is_confirmed = was_reused
        if not was_reused:
            self.barred, self.next_bar = self.next_bar, min(4 * self.next_bar, LONGEST_BAR)

    def forget_uses(self) -> None:
        self.judged = self.used = self.probation = 0

    @property
    def continuation_rate(self) -> float:
        return min((self.continued + BENEFIT_OF_DOUBT) / (self.answers + BENEFIT_OF_DOUBT), 1)

    @property
    def rarely_goes_on(self) -> bool:
        """Whether the next request is far likelier to open a conversation than to continue one."""
        return self.answers >= POPULAR_FROM and self.continued < LEAST_CONTINUED * (self.answers - 1)

    @property
    def accuracy(self) -> float:
        return min(max((self.used + BENEFIT_OF_DOUBT) / (self.judged + BENEFIT_OF_DOUBT), 0), 1)

    @property
    def may_destroy(self) -> bool:
        """Whether a prediction may take the place of text that the engine holds."""
        return not self.probation

    @property
    def pays(self) -> bool:
        return not self.barred and self.accuracy >= LEAST_USED and self.continuation_rate >= LEAST_CONTINUED
