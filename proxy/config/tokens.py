"""The `tokens` section of the settings."""

from typing import Annotated, Literal

from pydantic import ByteSize, Field

from proxy.config.base import Options
from proxy.config.values import Bytes


class TokenOptions(Options):
    overflow: Literal["flag", "refuse"] = "flag"
    """What a prompt past the model's context gets: a header and a metric, or a 400. To refuse takes a tokenizer."""
    send_ids: bool = False
    """Send token ids to engines that take them (vLLM, SGLang), once they have matched the engine's own."""
    pad: bool = False
    """Fill the system text up to the end of the engine's cache block, so that all of it can be reused."""
    block_size: Annotated[int, Field(ge=1, le=8192)] | None = None
    """The engine's unit of reuse in tokens, for an engine that does not tell it."""
    memory_bytes: Annotated[Bytes, Field(ge=1 << 20)] = ByteSize(32 << 20)
    """What a process keeps of recent prompts to predict reuse. With a tokenizer, their ids take as much again."""
