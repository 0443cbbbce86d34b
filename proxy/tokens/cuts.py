"""Reads from Ollama's count of prompt tokens whether it may have cut a prompt. Does no I/O.

Ollama drops the oldest messages other than system text until the rest fits, and then shortens what is still too long.
No text has more tokens than bytes, so these checks hold for every language and tokenizer.
"""

import math
from typing import NamedTuple

import msgspec

from proxy.dialects.shapes import as_list, as_object
from proxy.prompt.parts import Json
from proxy.prompt.prefixes import Parts

SMALLEST_CONTEXT = 2048  # of Ollama's defaults, for a model whose context is not known
# What a template or one of Ollama's built-in renderers may add by itself, in tokens.
PREAMBLE_TOKENS = 128
TOOL_INSTRUCTION_TOKENS = 512
MAX_KEPT_TOKENS = 64  # `num_keep`. From 0.30, a shortened prompt has half of the context and half of these

_DIGITS = bytes(48 if 48 <= byte <= 57 else 32 for byte in range(256))


class PromptCount(NamedTuple):
    """A request as Ollama got it, the prompt tokens that it reported, and the length of its context."""

    request: Json
    reported: int
    limit: int

    def may_be_cut(self, model_text: float = 0) -> bool:
        """False if the count proves that the prompt was read whole. `model_text` is what the Modelfile adds."""
        request, reported, limit = self
        messages = [as_object(message) for message in as_list(request.get("messages") or request.get("input"))]
        others = {name: value for name, value in request.items() if not (messages and name in ("messages", "input"))}
        kept = len(msgspec.json.encode(others)) + model_text + PREAMBLE_TOKENS
        kept += TOOL_INSTRUCTION_TOKENS * bool(request.get("tools"))
        kept += sum(_most_tokens(message) for message in messages if message.get("role") == "system")
        for at, message in enumerate(reversed(messages)):
            if message.get("role") == "system":
                continue
            size, has_parts = _most_tokens(message), len(as_list(message.get("content"))) > 1  # a part is a message
            # If this was the last to be dropped, it did not fit beside the rest, and the rest is all that was counted.
            if (at or has_parts) and reported + size > limit and reported <= kept + (size if has_parts else 0):
                return True
            kept += size
        return kept > limit and (reported >= limit or 0 <= reported - limit // 2 <= MAX_KEPT_TOKENS // 2)


def _most_tokens(message: Json) -> float:
    encoded = msgspec.json.encode(message)
    return math.inf if b'"image' in encoded else len(encoded)


def digit_tokens(parts: Parts) -> int:
    """Most current tokenizers make a token of each digit, and of what stands before a number."""
    return sum((text := part.translate(_DIGITS)).count(b"0") + text.count(b" 0") for part in parts)
