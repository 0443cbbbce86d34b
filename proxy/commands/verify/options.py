"""What the command line asks for."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple


class PlaceChoice(StrEnum):
    DEFAULT = "default"
    """For each shape of prompt, the place that the settings give it."""
    SYSTEM_END = "system-end"
    LATE_SYSTEM = "late-system"
    FIRST_MESSAGE = "first-message"
    LAST_MESSAGE = "last-message"


class VerifyOptions(NamedTuple):
    model: str | None
    requests: int | None
    max_tokens: int | None
    places: Sequence[PlaceChoice]
    seconds: float
    concurrency: int
    suggestion: str | None = None
