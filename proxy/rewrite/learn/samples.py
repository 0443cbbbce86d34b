"""What is kept of a request, so that layouts can be tried on it."""

from dataclasses import dataclass
from typing import NamedTuple
from weakref import ref

from proxy.rewrite.policy import Place
from proxy.rewrite.text.outline import Outline
from proxy.rewrite.tools import NO_TOOLS, ToolList


class PromptHead(NamedTuple):
    """What the engine reads before the turns. For a template in a user message, that message."""

    text: str
    tools: ToolList = NO_TOOLS
    first_message: int = 1
    """How many pieces of the text are in the first system message."""
    before: int = 0
    """For a user message, a digest of all that comes before it."""


@dataclass(eq=False, slots=True)
class Sample:
    """A request that opens a conversation, or whose head differs from the one that its conversation had.

    Sizes are in characters.
    """

    head: PromptHead
    conversation: int
    earlier: PromptHead | None = None
    """The head that its conversation had."""
    closed: frozenset[Place] = frozenset()
    ends_with_result: bool = False
    history: int = 0
    """The turns that the engine has read before."""
    since_change: int = 0
    """Of those, the ones from the turn with which the earlier head came."""
    since_user: int = 0
    """The same, but from the user's last message at or before that turn."""
    new: int = 0
    outline: ref[Outline] | None = None
    """Of a text of its shape, for as long as that is cached."""
    steady_steps: int = 0
    """How many requests followed it in which nothing changed."""
    steady_turns: int = 0
    """Those of them that a user made, and not a tool."""
