"""Fills the system text so that the part of a prompt that conversations share ends with a whole cache block.

Without it, each new conversation reads half a block again on average. A block of vLLM has 128 tokens on a CPU, and
about 1,000 for hybrid models. Later turns gain nothing.
"""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import TYPE_CHECKING

import msgspec
from cachetools import LRUCache

from proxy.dialects.conversation import SYSTEM_ROLES
from proxy.model.dialect import Changes
from proxy.prompt.parts import Address, Json, Prompt, Rewrite, SetText
from proxy.prompt.prefixes import common_length
from proxy.store.base import digest
from proxy.tokens.encoder import Encoder
from proxy.tokens.engine_call import EngineCall
from proxy.tokens.ids import ID_BYTES
from proxy.tokens.rendering import is_text_chat, render_chat

if TYPE_CHECKING:
    from proxy.tokens.tokenizer import Tokenizer

# Whitespace will not do: templates trim it, and tokenizers merge it.
FILLER = " ."
ATTEMPTS = 4
MAX_REMEMBERED = 4096
HEAD_FIELDS = ("tools", "tool_choice", "chat_template_kwargs", "reasoning_effort", "documents")


class Padder:
    def __init__(self, encoder: Encoder) -> None:
        self._encoder = encoder
        self._fillers: LRUCache[Hashable, int] = LRUCache(MAX_REMEMBERED)
        """Touched only in the encoder's thread."""

    async def pad(self, engine_call: EngineCall, tokenizer: "Tokenizer", block_size: int) -> tuple[EngineCall, Changes]:
        """The amount depends on the system text and the tools alone, so it is the same in every turn."""
        prompt = engine_call.prompt
        if engine_call.dialect.name != "chat" or not prompt or not prompt.system or not prompt.turns:
            return engine_call, {}
        fillers = await self._encoder.in_thread(lambda: self._fillers_for(engine_call, prompt, tokenizer, block_size))
        if not fillers:
            return engine_call, {}
        rewrite = _padded(prompt, fillers)
        changes = engine_call.dialect.apply(engine_call.request, rewrite)
        return replace(engine_call, request={**engine_call.request, **changes}, prompt=prompt.after(rewrite)), changes

    def _fillers_for(self, engine_call: EngineCall, prompt: Prompt, tokenizer: "Tokenizer", block_size: int) -> int:
        head: Json = {name: engine_call.request.get(name) for name in HEAD_FIELDS}
        head["messages"] = engine_call.request["messages"][: -len(prompt.turns)]
        if not is_text_chat(head) or any(message["role"] not in SYSTEM_ROLES for message in head["messages"]):
            return 0
        rendering_rules = engine_call.model.info.profile.rendering_rules

        def shared_tokens(fillers: int) -> int:
            messages = engine_call.dialect.apply(head, _padded(prompt, fillers)).get("messages", head["messages"])
            chats = [{**head, "messages": [*messages, {"role": "user", "content": words}]} for words in ("A", "b")]
            one, other = (tokenizer.encode(render_chat(tokenizer, chat, rendering_rules).text) for chat in chats)
            return common_length(one, other) // ID_BYTES

        key = (
            engine_call.scope.tenant,
            tokenizer.digest,
            rendering_rules,
            block_size,
            digest(msgspec.json.encode(head).decode()),
        )
        if key not in self._fillers:
            self._fillers[key] = _fillers_needed(shared_tokens, block_size)
        return self._fillers[key]


def _padded(prompt: Prompt, fillers: int) -> Rewrite:
    return Rewrite((SetText(Address(None, len(prompt.system) - 1), prompt.system[-1] + FILLER * fillers),))


def _fillers_needed(shared_tokens: Callable[[int], int], block_size: int) -> int:
    """0 if none are needed, or if they do not lengthen the shared part, as when system text is put last."""
    tokens = shared_tokens(0)
    goal = tokens + -tokens % block_size
    fillers = 0
    for _ in range(ATTEMPTS):
        if tokens >= goal:
            return fillers
        fillers += goal - tokens
        tokens = shared_tokens(fillers)
    return 0
