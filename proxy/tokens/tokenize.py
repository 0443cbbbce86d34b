"""Answers `POST /tokenize`."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from proxy.dialects.shapes import is_objects
from proxy.engines.info import EngineInfo
from proxy.model.errors import EndReason, Failure
from proxy.prompt.parts import Json, Scope
from proxy.tokens import rendering
from proxy.tokens.counting import TokenCounter
from proxy.tokens.encoder import Encoder
from proxy.tokens.ids import unpack
from proxy.tokens.registry import TokenizerRegistry

if TYPE_CHECKING:
    from proxy.tokens.tokenizer import Tokenizer

LOAD_SECONDS = 30  # how long a request waits for its tokenizer to load


class TokenizeService:
    def __init__(self, registry: TokenizerRegistry, encoder: Encoder, counter: TokenCounter) -> None:
        self._registry = registry
        self._encoder = encoder
        self._counter = counter

    async def tokenize(
        self, scope: Scope, request: Json, info: EngineInfo | None = None, *, no_store: bool = False
    ) -> Json:
        """Render and tokenize the request's prompt in the way of the engine that `info` describes."""
        _check_tokenize(request)
        info = info or EngineInfo()
        rendering_rules, facts = info.profile.rendering_rules, info.model(scope.model)
        tokenizer = await self._tokenizer_for(scope.model, facts.name if facts else "")
        if rendering_rules.rebuilds_tokenizer:
            tokenizer = tokenizer.rebuilt
        if request.get("messages") is None:
            render = partial(rendering.render_raw, request)
        else:
            render = partial(rendering.render_chat, tokenizer, request, rendering_rules)
        with self._counter.place_in_queue():
            try:
                tokenized = await self._encoder.encode(scope, tokenizer, render, no_store=no_store)
            except OverflowError as error:
                raise Failure(413, EndReason.REQUEST_TOO_LARGE, f"The prompt cannot be tokenized: {error}.") from None
            except Exception as error:
                raise _invalid(f"The prompt cannot be tokenized: {str(error)[:300].rstrip('.')}.") from None
        ids = await self._encoder.in_thread(unpack(tokenized.ids).tolist)
        answer: Json = {"count": len(ids), "tokens": ids}
        if request.get("return_token_strs") is True:
            answer["token_strs"] = await self._encoder.in_thread(partial(tokenizer.spell, ids))
        return answer

    async def _tokenizer_for(self, *names: str) -> "Tokenizer":
        source = self._registry.source(*names)
        if source is None:
            message = "No tokenizer is configured for this model. Start Warmfront with --tokenizer."
            raise Failure(400, EndReason.TOKENIZER_UNAVAILABLE, message)
        with suppress(TimeoutError):
            await asyncio.wait_for(source.settled.wait(), LOAD_SECONDS)
        if source.tokenizer is None:
            state = "failed to load; the log says why" if source.settled.is_set() else "is still loading"
            raise Failure(503, EndReason.TOKENIZER_UNAVAILABLE, f"The model's tokenizer {state}.", retry_after=5)
        return source.tokenizer


def _invalid(message: str) -> Failure:
    return Failure(400, EndReason.INVALID_REQUEST, message)


def _check_tokenize(request: Json) -> None:
    if (request.get("messages") is None) == (request.get("prompt") is None):
        raise _invalid("Give either `messages` or `prompt`.")
    if request.get("messages") is None:
        if type(request["prompt"]) is not str:
            raise _invalid("`prompt` must be a string.")
    elif not rendering.is_text_chat(request):
        raise _invalid("`messages` must be a list of at least one message, each with a role and only text as content.")
    if request.get("tools") is not None and not is_objects(request["tools"]):
        raise _invalid("`tools` must be a list of objects.")
    if not isinstance(request.get("chat_template_kwargs"), dict | None):
        raise _invalid("`chat_template_kwargs` must be an object.")
    if request.get("chat_template") is not None:
        raise _invalid("`chat_template` is not supported: only the model's own template is used.")
    for name in ("add_special_tokens", "add_generation_prompt", "continue_final_message", "return_token_strs"):
        if not isinstance(request.get(name), bool | None):
            raise _invalid(f"`{name}` must be true or false.")
