"""The token work of a miss: counting, padding, sending ids, refusing long prompts and predicting reuse."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec.structs import replace

from proxy.config.tokens import TokenOptions
from proxy.dialects.shapes import as_count
from proxy.model.errors import Failure
from proxy.prompt.prefixes import size_of
from proxy.store.background import BackgroundTasks
from proxy.store.base import Purge, Store
from proxy.telemetry.metrics import Metrics
from proxy.tokens.counting import TokenCounter
from proxy.tokens.encoder import Encoder, Tokenized
from proxy.tokens.engine_call import EngineCall, parts_of
from proxy.tokens.overflow import Overflow
from proxy.tokens.padding import Padder
from proxy.tokens.prediction import ReusePrediction, ReusePredictor
from proxy.tokens.prepared import Prepared
from proxy.tokens.registry import Source, TokenizerRegistry
from proxy.tokens.sender import IdSender
from proxy.tokens.tokenize import TokenizeService

if TYPE_CHECKING:
    from proxy.tokens.tokenizer import Tokenizer

WAIT_SECONDS = 2
SETTLE_SECONDS = 30


class TokenService:
    """Call `prepare` before a request is sent, then `accepted` or `refused` as the engine answers."""

    def __init__(
        self,
        options: TokenOptions,
        tokenizers: Mapping[str, str],
        default_tokenizer: str | None,
        store: Store,
        metrics: Metrics,
    ) -> None:
        self._options = options
        self.refuses_overflow = options.overflow == "refuse"
        self._waits = options.send_ids or options.pad or self.refuses_overflow
        self._registry = TokenizerRegistry(tokenizers, default_tokenizer, metrics)
        self._encoder = Encoder(options.memory_bytes, store, metrics)
        background = BackgroundTasks(metrics)
        self._limits = Overflow(self._encoder, background, metrics)
        self._sender = IdSender(self._encoder, metrics)
        self._padder = Padder(self._encoder)
        self._counter = TokenCounter(self._encoder, self._sender, background, metrics)
        self._predictor = ReusePredictor(options, self._limits, metrics)
        self._padding_refused = metrics.degradation("padding", "such requests are sent again without it")
        self.tokenize_service = TokenizeService(self._registry, self._encoder, self._counter)

    async def run(self) -> None:
        await self._registry.load()
        await asyncio.Event().wait()

    async def settle(self) -> None:
        """Waits until each tokenizer has loaded or failed."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._registry.settled(), SETTLE_SECONDS)

    def forget(self, purge: Purge) -> None:
        self._encoder.forget(purge)

    async def prepare(self, engine_call: EngineCall, *, may_edit: bool) -> Prepared:
        """Start counting the prompt, and make the configured edits. Raises `Failure` only if it is too long."""
        prepared = self._unedited(engine_call)
        if not prepared.size:
            return prepared
        source = self._registry.source(engine_call.scope.model, engine_call.model.facts.name)
        if source is None or (source.settled.is_set() and source.tokenizer is None):
            return prepared
        if not self._counter.has_room(prepared.size):
            return prepared
        if self._waits and source.tokenizer:
            prepared = await self._edit_or_refuse(prepared, source, source.tokenizer, may_edit)
        return self._counted(prepared, source)

    async def accepted(self, prepared: Prepared, *, was_cut: bool = False) -> ReusePrediction:
        """The engine answered 200. Predict how much of the prompt it had cached."""
        if prepared.carries_ids:
            self._sender.accepted(prepared.engine_call)
        return await self._predictor.predict(prepared, was_cut)

    def refused(self, prepared: Prepared) -> None:
        """The engine refused the request with `prepared.changes`, and accepted it without them."""
        if prepared.carries_ids:
            self._sender.bar(prepared.engine_call, "refused a request with ids, and took it without")
        else:
            self._padding_refused.report(f"{prepared.engine_call.model.upstream} refused a padded request")

    async def _edit_or_refuse(
        self, prepared: Prepared, source: Source, tokenizer: "Tokenizer", may_edit: bool
    ) -> Prepared:
        """Pad the prompt, check its length and add its ids. On a timeout or a fault, return what is done so far."""
        options, engine_call, size = self._options, prepared.engine_call, prepared.size
        try:
            async with asyncio.timeout(WAIT_SECONDS):
                sends_ids = options.send_ids and may_edit and self._sender.applies(engine_call, tokenizer)
                sends_ids = sends_ids and await self._sender.probe(engine_call, tokenizer)
                tokenizer = self._sender.variant_for(engine_call, tokenizer)
                if options.pad and may_edit:
                    prepared = await self._padded(prepared, source, tokenizer)
                    engine_call = prepared.engine_call

                limit = await self._limits.limit_to_enforce(engine_call, size) if options.overflow == "refuse" else None
                if not limit and not sends_ids:
                    return prepared
                prepared = self._counted(prepared, source)
                if not prepared.counting or not (tokenized := await asyncio.shield(prepared.counting)):
                    return prepared
                if limit:
                    await self._limits.enforce(engine_call, tokenizer, tokenized, limit)
                if sends_ids and (ids := await self._sender.changes(engine_call, tokenized)):
                    prepared = replace(prepared, changes={**prepared.changes, **ids}, carries_ids=True)
        except Failure:
            raise
        except Exception as error:
            self._counter.failed.report(type(error).__name__)
        return prepared

    async def _padded(self, prepared: Prepared, source: Source, tokenizer: "Tokenizer") -> Prepared:
        """Pad the system text to a whole cache block, if the prompt still fits then."""
        block_size = self._options.block_size or prepared.engine_call.model.info.profile.retention.block_size or 1
        if block_size <= 1:
            return prepared
        padded, changes = await self._padder.pad(prepared.engine_call, tokenizer, block_size)
        if changes and (counting := self._counter.start(padded, source, prepared.size)):
            tokenized = await asyncio.shield(counting)
            if tokenized and self._fits(padded, tokenized):
                return replace(self._unedited(padded), changes=changes, actions=("pad",), counting=counting)
        return prepared

    def _counted(self, prepared: Prepared, source: Source) -> Prepared:
        """Start tokenizing the prompt, unless that has begun."""
        if prepared.counting:
            return prepared
        return replace(prepared, counting=self._counter.start(prepared.engine_call, source, prepared.size))

    def _fits(self, engine_call: EngineCall, tokenized: Tokenized) -> bool:
        """True if the prompt and its answer are known to fit the model's context."""
        request, limit = engine_call.request, self._limits.limit(engine_call)
        answer = as_count(request.get("max_completion_tokens")) or as_count(request.get("max_tokens")) or 1
        return tokenized.exact and (limit is None or tokenized.tokens + answer <= limit)

    def _unedited(self, engine_call: EngineCall) -> Prepared:
        try:
            parts = parts_of(engine_call.dialect, engine_call.request, engine_call.prompt, engine_call.model.template)
        except ValueError as error:  # tools that hold half a surrogate pair
            self._predictor.fault.report(type(error).__name__)
            parts = ()
        return Prepared(engine_call, parts, size_of(parts))
