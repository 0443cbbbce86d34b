"""What `warmfront explain` found, as `--json` prints it. Sizes are in characters, unless they are named tokens."""

from collections.abc import Sequence

from msgspec import Struct

from proxy.commands.explain.engine import RequestCost
from proxy.engines.info import Retention
from proxy.model.mode import Mode
from proxy.prompt.template import TemplateShape
from proxy.rewrite.suggestions import Suggestion
from proxy.rewrite.views import PartView


class Figures(Struct):
    characters: int
    prefill: int
    """The characters that the engine has to read."""
    prefill_tokens: int
    """An estimate, at the bytes per token that a recording tells."""
    reuse: float
    avoidable: int
    """The part of the prefill that is text which the engine has read before."""


class ModelReport(Struct):
    model: str
    mode: Mode
    template: TemplateShape
    template_source: str
    places: list[str]
    """Where text may go in these figures."""
    awaits_probe: bool
    """True if `late-system` is left out only because the model has yet to pass the probe."""
    tenant: str = ""
    """A tenant that has a mode of its own. Empty for all others."""
    passed_probe: bool = False
    retention: Retention = Retention()
    """What its engine keeps. Only a recording tells that."""

    @property
    def for_whom(self) -> str:
        return f", for the tenant {self.tenant}" if self.tenant else ""


class TokensByPart(Struct, kw_only=True):
    """The mean for a request, without the template's markup."""

    instructions: int = 0
    examples: int = 0
    tools: int = 0
    documents: int = 0
    history: int = 0
    last_message: int = 0
    exact: bool
    """False if they are estimated from characters."""


class ApplicationReport(Struct):
    model: str
    role: str
    """`system`, or `user` for a template in user messages."""
    requests: int
    before: Figures
    after: Figures
    parts: list[PartView]
    tokens: TokensByPart
    tenant: str
    """Empty unless the log names tenants."""


class LossReport(Struct):
    cause: str | None
    """None for the requests with avoidable prefill and no cause."""
    requests: int
    at: str | None
    """The position where most was lost."""
    share: float
    """What was avoidable in these requests as sent, as a share of all prefill as sent."""
    before: Figures
    after: Figures
    remedies: list[str]


class AheadReport(Struct):
    """The prefill through Warmfront if the engine reads ahead in every pause."""

    waited: int
    """What clients wait for."""
    read: int
    """What is read in the pauses."""


class Report(Struct):
    requests: int
    skipped: int
    """Requests with no prompt that Warmfront rewrites, such as embeddings."""
    before: Figures
    after: Figures
    actions: dict[str, int]
    causes: dict[str, int]
    families: list[ApplicationReport]
    """The applications, under the name that `--json` was released with."""
    suggestions: list[Suggestion]
    models: list[ModelReport]
    losses: list[LossReport]
    ahead: AheadReport


def figures(costs: Sequence[RequestCost]) -> Figures:
    characters, prefill = sum(cost.characters for cost in costs), sum(cost.prefill for cost in costs)
    reuse = round(1 - prefill / characters, 4) if characters else 0.0
    return Figures(
        characters, prefill, round(sum(cost.tokens for cost in costs)), reuse, sum(cost.avoidable for cost in costs)
    )
