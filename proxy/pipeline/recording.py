"""What a recording says of the engine, so that `explain` can do without one."""

from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta, Struct

from proxy.engines.engine import Engine
from proxy.engines.info import Retention
from proxy.engines.prefix_cache import FEWEST_BYTES_PER_TOKEN, MOST_BYTES_PER_TOKEN
from proxy.prompt.template import TemplateShape
from proxy.traits.service import ModelTraits


class EngineFacts(Struct, frozen=True):
    """What was known of a request's model when the request came."""

    kind: str
    template: TemplateShape
    passed_probe: bool
    retention: Retention
    bytes_per_token: Annotated[float, Meta(ge=FEWEST_BYTES_PER_TOKEN, le=MOST_BYTES_PER_TOKEN)]

    def __post_init__(self) -> None:
        if (self.retention.slots or 0) < 0:
            raise ValueError("the number of slots is negative")


def engine_facts(traits: ModelTraits, engines: Sequence[Engine], model: str) -> EngineFacts:
    """Of several engines, the first stands for all, except in the traits."""
    known, kind, cache = traits.of(engines, model), engines[0].info.profile.kind, engines[0].prefix_cache(model)
    return EngineFacts(kind, known.template, known.late_system_passed, cache.retention, round(cache.bytes_per_token, 2))
