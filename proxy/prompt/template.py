"""What a model's chat template does with the tools and with a system message that is not the first."""

from enum import StrEnum

import msgspec


class ToolsAt(StrEnum):
    """Where the tools stand in the rendered prompt."""

    FIRST = "first"
    """Before all system text."""
    AFTER_FIRST_SYSTEM = "after-first-system"
    """After the first system message, and so before a second one."""
    AFTER_SYSTEM = "after-system"
    """After all leading system text."""
    LAST_USER = "last-user"
    """Beside the last user message."""
    NOWHERE = "nowhere"
    """The template leaves them out, or the engine refuses them."""


class LateSystem(StrEnum):
    """What becomes of a system message that is not the first message."""

    IN_PLACE = "in-place"
    """It is rendered where it stands, in the system role: right after the first, just before the last message, and
    after a tool result."""
    GATHERED = "gathered"
    """It joins the system text at the top."""
    REFUSED = "refused"
    """It is an error, is dropped, or is not rendered in the system role."""
    UNKNOWN = "unknown"


class TemplateShape(msgspec.Struct, frozen=True):
    """The default value means that the template is unknown."""

    tools: ToolsAt = ToolsAt.AFTER_SYSTEM
    late_system: LateSystem = LateSystem.UNKNOWN
    one_system_message: bool = False
    """Whether two leading system messages are an error, as they are for Qwen3.5."""
