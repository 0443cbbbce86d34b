"""The `rewrite:` section of the settings."""

from typing import Annotated, Literal, Self

from pydantic import StringConstraints, field_validator, model_validator

from proxy.config.base import Options
from proxy.model.mode import Mode

Phrase = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, pattern=r"^[^\r\n]*$")]
PlaceName = Literal["system-end", "late-system", "last-message", "first-message"]
Places = Literal["auto"] | tuple[PlaceName, ...]
Neighbour = Annotated[str, StringConstraints(strip_whitespace=True)]
MoveName = Literal[
    "within-system",
    "last-message",
    "first-message",
    "user-template",
    "list-order",
    "tool-order",
    "json-keys",
    "fixed",
    "volatile",
]
PINS: tuple[MoveName, ...] = ("fixed", "volatile")
ON_TOOLS = ("tool-order", "json-keys")


class Approval(Options):
    """A person's decision on some prompts: a suggestion that was approved, or a pin."""

    move: MoveName
    text: tuple[Phrase, ...] = ()
    """How the changing text starts, as in `Current time:`. For a pin, a phrase anywhere in it."""
    after: tuple[Neighbour, ...] = ()
    """Or the start of the fixed sentence before it. An empty one stands for the start of the prompt."""
    before: tuple[Neighbour, ...] = ()
    """Or the start of the fixed sentence after it. An empty one stands for the end of the prompt."""
    application: tuple[Phrase, ...] = ()
    """Phrases of which a prompt must have at least half. Without any, every prompt is meant."""
    tenant: str | None = None
    """A name or a digest. Without it, every tenant is meant."""
    model: str | None = None

    @property
    def setting(self) -> dict[str, object]:
        """As it would stand in the settings."""
        return self.model_dump(mode="json", exclude_defaults=True)

    @field_validator("text", "after", "before", "application", mode="before")
    @classmethod
    def _one_or_many(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value

    @model_validator(mode="after")
    def _names_its_text(self) -> Self:
        if not (self.text or self.after or self.before or self.move in ON_TOOLS):
            raise ValueError(f"`move: {self.move}` needs `text`, `after` or `before`, to say what is meant")
        return self


class RewriteOptions(Options):
    mode: Mode = "system-only"
    """`system-only` moves whole units within the system role, and what is approved. `full` approves everything."""
    places: Places = "auto"
    """Where changing text may go. `auto` uses a late system message only with a model that passes the probe."""
    documents: Literal["keep", "order"] = "keep"
    """With `order`, retrieved documents that the engine has read come first. This changes their rank."""
    nonces: tuple[Phrase, ...] = ("x-anthropic-billing-header:",)
    """Lines of system text that start with one of these mean nothing to the model, and are dropped."""
    trim: bool = False
    """Remove whitespace from the end of all system and user text."""
    fold_case: tuple[Literal["system", "user"], ...] = ()
    """The roles whose text is put into lower case."""
    approved: tuple[Approval, ...] = ()
    """Suggestions that are approved. `warmfront suggestions` prints the entry for each."""
    fixed: tuple[Phrase, ...] = ()
    """A sentence or block of system text that holds one of these phrases never moves."""
    volatile: tuple[Phrase, ...] = ()
    """A sentence or block of system text that holds one of these phrases goes into the last message."""
