"""What the token service returns for a prompt that is about to be sent."""

import asyncio

from msgspec import Struct

from proxy.model.dialect import Changes
from proxy.prompt.prefixes import Parts
from proxy.tokens.encoder import Tokenized
from proxy.tokens.engine_call import EngineCall


class Prepared(Struct, frozen=True):
    engine_call: EngineCall
    """Includes the padding, if there is any."""
    parts: Parts
    """An approximation of the text that the engine reads. Empty if there is no prompt."""
    size: int
    """Of the parts, in bytes."""
    changes: Changes = {}
    """Top-level fields to set in the forwarded body: the padded messages and the token ids."""
    actions: tuple[str, ...] = ()
    carries_ids: bool = False
    counting: asyncio.Task[Tokenized | None] | None = None
    """The task that tokenizes the prompt, if the model has a tokenizer."""
