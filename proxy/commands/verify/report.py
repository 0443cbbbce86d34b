"""What `warmfront verify` found, as `--json` prints it. Shares are from 0 to 1."""

from msgspec import Struct

from proxy.commands.explain.report import ModelReport
from proxy.commands.verify.intervals import Estimate


class ChangeRate(Struct):
    """How often something happened to an answer."""

    rewritten: Estimate
    noise: Estimate
    """When the request was only sent again."""
    beyond_noise: Estimate


class Changes(Struct):
    compared: int
    answers: ChangeRate
    tool_calls: ChangeRate | None
    """Among the requests with a call in any of their answers."""
    broken_json: ChangeRate | None
    """Among those whose first answer was JSON or a call."""


class MoveReport(Struct):
    tenant: str
    model: str
    family: str
    """The start of its static text."""
    move: str
    requests: int
    changes: Changes | None
    """None if none of them was compared."""
    switch_off: str
    """As YAML for the settings."""


class Pair(Struct):
    request: int
    """Its number in the log."""
    moves: tuple[str, ...]
    fault: str
    last_message: str
    as_sent: str
    rewritten: str


class LogReport(Struct, tag="log", tag_field="source"):
    models: list[ModelReport]
    requests: int
    rewritten: int
    """Equal requests count once, here and below."""
    left_out: dict[str, int]
    """By the reason, the rewritten requests that were not compared."""
    changes: Changes | None
    moves: list[MoveReport]
    worst: list[Pair]

    @property
    def harm(self) -> float | None:
        if not self.rewritten:
            return 0
        return self.changes.answers.beyond_noise.value if self.changes else None


class PairedScore(Struct):
    asked: int
    right_as_sent: int
    right: int
    lost: int
    gained: int
    difference: Estimate


class PlaceReport(Struct):
    place: str
    score: PairedScore
    shapes: dict[str, PairedScore]
    topics: dict[str, PairedScore]


class QuestionsReport(Struct, tag="questions", tag_field="source"):
    model: ModelReport
    default_places: dict[str, str]
    """By the shape of the prompt, where these settings put its changing text."""
    left_out: dict[str, int]
    places: list[PlaceReport]
    """The first is `default`."""

    @property
    def harm(self) -> float | None:
        return -self.places[0].score.difference.value if self.places else None
