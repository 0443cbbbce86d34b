"""Flags or refuses prompts that are longer than the model's context."""

import asyncio
import logging
import re
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from cachetools import LRUCache, TTLCache

from proxy.dialects.content import pieces
from proxy.engines.info import ModelFacts
from proxy.engines.profiles import probe_engine
from proxy.model.errors import EndReason, Failure
from proxy.store.background import BackgroundTasks
from proxy.telemetry.metrics import Metrics
from proxy.tokens.encoder import Encoder, Tokenized
from proxy.tokens.engine_call import EngineCall
from proxy.tokens.ids import ID_BYTES

if TYPE_CHECKING:
    from proxy.tokens.tokenizer import Tokenizer

logger = logging.getLogger("warmfront")

ESTIMATE_MARGIN = 1.25
PROBE_FROM_BYTES = 1024
PROBE_SECONDS = 0.25
RELOADED_SECONDS = 1
FRESH_SECONDS = 15
WARN_AGAIN_SECONDS = 3600
MAX_REMEMBERED = 1024
# By how much two templates for one tokenizer may differ, in tokens.
PREAMBLE_TOKENS = 100
MARKUP_TOKENS = 8


class Overflow:
    def __init__(self, encoder: Encoder, background: BackgroundTasks, metrics: Metrics) -> None:
        self._encoder = encoder
        self._background = background
        self._count = metrics.counter("overflows", "Prompts that are longer than the context.", "model", "action")
        self._miscount = metrics.degradation("token_count", "no prompt of this model is refused for its length")
        self._limits: TTLCache[Hashable, int | None] = TTLCache(MAX_REMEMBERED, FRESH_SECONDS)
        self._probes: TTLCache[Hashable, asyncio.Task[None] | None] = TTLCache(MAX_REMEMBERED, FRESH_SECONDS)
        self._confirmed: LRUCache[Hashable, bool] = LRUCache(MAX_REMEMBERED)
        """By model and request shape: True if the engine's last count equalled the tokenizer's."""
        self._contradicted: LRUCache[Hashable, bool] = LRUCache(MAX_REMEMBERED)
        self._warned: TTLCache[Hashable, bool] = TTLCache(MAX_REMEMBERED, WARN_AGAIN_SECONDS)

    def limit(self, engine_call: EngineCall) -> int | None:
        return self._current_limit(engine_call) or engine_call.model.facts.context_length

    def _current_limit(self, engine_call: EngineCall) -> int | None:
        """The context length, if it is known to be current. An unloaded model may load with a different one."""
        if engine_call.model.context_length or engine_call.model.facts.loaded:
            return engine_call.model.context_length or engine_call.model.facts.context_length
        return self._limits.get(engine_call.served)

    async def learn_limit(self, engine_call: EngineCall, size: int) -> None:
        """Probes the context length after the engine has accepted a prompt.

        Ollama reports it only for a loaded model.
        """
        if size < PROBE_FROM_BYTES or not self._lacks_limit(engine_call):
            return
        if (probe := self._probes.get(engine_call.served)) is None:
            probe = self._probes[engine_call.served] = self._background.start(self._probe(engine_call))
        if probe and not probe.done():
            await asyncio.wait([probe], timeout=PROBE_SECONDS)

    def _lacks_limit(self, engine_call: EngineCall) -> bool:
        return (
            not engine_call.model.facts.loaded
            and engine_call.model.info.profile.cuts_long_prompts
            and not self._current_limit(engine_call)
        )

    async def _probe(self, engine_call: EngineCall) -> None:
        if facts := await _loaded(engine_call):
            self._limits[engine_call.served] = facts.context_length

    async def as_loaded(self, engine_call: EngineCall) -> EngineCall:
        """The call with the context that its model has now. Ollama reloads a model when a request needs another."""
        facts = None
        if not engine_call.model.context_length:
            with suppress(TimeoutError):
                facts = await asyncio.wait_for(_loaded(engine_call), RELOADED_SECONDS)
        return replace(engine_call, model=replace(engine_call.model, facts=facts)) if facts else engine_call

    async def limit_to_enforce(self, engine_call: EngineCall, size: int) -> int | None:
        """Returns the context length to enforce, or None if a prompt of `size` bytes cannot be refused."""
        if self._lacks_limit(engine_call) and size >= PROBE_FROM_BYTES:
            await self._probe(engine_call)
        limit = self._current_limit(engine_call)
        return limit if limit and size > limit and engine_call.served not in self._contradicted else None

    async def enforce(self, engine_call: EngineCall, tokenizer: "Tokenizer", tokenized: Tokenized, limit: int) -> None:
        """Raises a 400 if the prompt is certain to have more than `limit` tokens."""
        if not tokenized.exact or tokenized.tokens <= limit:
            return
        # The engine may use another template. Until its counts have matched ours, count only the text without markup.
        confirmed = self._confirmed.get((engine_call.served, engine_call.shape()))
        if not confirmed and await self._encoder.in_thread(lambda: _fewest_tokens(engine_call, tokenizer)) <= limit:
            return
        if not engine_call.has_fallback:
            self._count.labels(engine_call.model.label, "refused").inc()
        message = f"This model's maximum context length is {limit} tokens. The prompt has {tokenized.tokens} tokens."
        raise Failure(400, EndReason.CONTEXT_LENGTH_EXCEEDED, message)

    def flag(self, engine_call: EngineCall, tokens: int, *, exact: bool, was_cut: bool = False) -> str | None:
        """Returns the value of `X-Warmfront-Overflow` for an accepted prompt that is too long, or else None."""
        limit = self.limit(engine_call)
        if was_cut and limit:  # the engine has said so, whatever the estimate is
            tokens = max(tokens, limit + 1)
        if limit is None or tokens <= limit:
            return None
        exact = exact and engine_call.served not in self._contradicted
        plausible = engine_call.model.info.profile.cuts_long_prompts or engine_call.model.context_length
        if not (exact or was_cut) and not (plausible and tokens > limit * ESTIMATE_MARGIN):
            return None
        self._count.labels(engine_call.model.label, "flagged").inc()
        if engine_call.model.info.profile.cuts_long_prompts:
            self._warn(engine_call.model.label, limit)
        return f"tokens={tokens}, limit={limit}" + ("" if exact else ", estimated")

    def _warn(self, model: str, limit: int) -> None:
        """Few clients show the header, and a stream's may have left before the cut was seen."""
        if (model, limit) not in self._warned:
            self._warned[model, limit] = True
            advice = "Raise OLLAMA_CONTEXT_LENGTH, or the request's num_ctx."
            logger.warning("Ollama seems to have cut a prompt for %s to %d tokens. %s", model, limit, advice)

    def compare(self, engine_call: EngineCall, tokenized: Tokenized, reported: int) -> None:
        """Compares the engine's token count with the tokenizer's, and records whether the tokenizer can be trusted."""
        limit = engine_call.model.facts.context_length or self.limit(engine_call)
        if not tokenized.exact or not limit or tokenized.tokens > limit:
            return
        self._confirmed[engine_call.served, engine_call.shape()] = reported == tokenized.tokens
        if engine_call.prompt and engine_call.prompt.tools:  # templates differ widely in how they write tools
            return
        turns = len(engine_call.prompt.turns) if engine_call.prompt else 0
        if reported == tokenized.tokens and reported > PREAMBLE_TOKENS:
            self._contradicted.pop(engine_call.served, None)
        elif reported < tokenized.tokens - PREAMBLE_TOKENS - MARKUP_TOKENS * turns:
            self._contradicted[engine_call.served] = True
            self._miscount.report(f"{engine_call.model.upstream} counts far fewer tokens than the configured tokenizer")


async def _loaded(engine_call: EngineCall) -> ModelFacts | None:
    """Asks the engine for the model's facts. None unless it is loaded, and so shows its context."""
    with suppress(Failure):
        model = engine_call.model
        facts = (await probe_engine(model.ask, model.info.profile.kind, model.info)).model(engine_call.scope.model)
        if facts and facts.loaded and facts.context_length:
            return facts
    return None


def _fewest_tokens(engine_call: EngineCall, tokenizer: "Tokenizer") -> int:
    """A lower bound of the prompt's tokens. It leaves out tools, reasoning and late system messages."""
    texts = [engine_call.raw_prompt or ""]
    for at, message in enumerate(engine_call.request["messages"] if engine_call.raw_prompt is None else ()):
        if at == 0 or message["role"] in ("user", "tool"):
            texts += pieces(message.get("content"))
        elif message["role"] == "assistant":
            texts += [re.split(r"</think>|<channel\|>", text)[-1] for text in pieces(message.get("content"))]
    # A token at either end may merge with the markup.
    return sum(max(len(tokenizer.encode(text.strip())) // ID_BYTES - 2, 0) for text in texts)
