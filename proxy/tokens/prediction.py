"""Predicts how much of a prompt an engine had cached, for the response headers and the metrics."""

import math
from collections.abc import Callable, Hashable
from functools import cache

from cachetools import LRUCache

from proxy.config.tokens import TokenOptions
from proxy.engines.prefix_cache import FEWEST_BYTES_PER_TOKEN, MOST_BYTES_PER_TOKEN, USUAL_BYTES_PER_TOKEN, Held
from proxy.model.headers import OVERFLOW_HEADER, REUSE_HEADER
from proxy.model.outcome import Usage
from proxy.prompt.parts import Scope
from proxy.telemetry.metrics import Metrics
from proxy.tokens import overflow
from proxy.tokens.cuts import SMALLEST_CONTEXT, PromptCount, digit_tokens
from proxy.tokens.encoder import Tokenized
from proxy.tokens.engine_call import sender_of
from proxy.tokens.prepared import Prepared

CALIBRATE_FROM_BYTES = 512
MAX_SCOPES = 4096


class ReusePredictor:
    """Knows how many bytes a token has in each scope."""

    def __init__(self, options: TokenOptions, limits: overflow.Overflow, metrics: Metrics) -> None:
        self.block_size = options.block_size
        self.limits = limits
        self.bytes_per_token: LRUCache[Scope, float] = LRUCache(MAX_SCOPES)
        self.last_cut: LRUCache[Hashable, tuple[int, int]] = LRUCache(MAX_SCOPES)
        """The number and the hash of the parts of the latest prompt that a count has shown to be cut."""
        self.fault = metrics.degradation("reuse_prediction", "some responses lack the prediction")
        self.prompt_tokens = metrics.prompt_tokens
        cached = metrics.counter(
            "predicted_cached_tokens", "Prompt tokens that Warmfront expected an engine to have cached.", "model"
        )
        whole = metrics.counter(
            "predicted_prompt_tokens", "Prompt tokens of the requests whose cached share was predicted.", "model"
        )
        self.predicted = cache(lambda model: (cached.labels(model), whole.labels(model)))  # labels are bounded

    async def predict(self, prepared: Prepared, was_cut: bool) -> "ReusePrediction":
        """Record a prompt that the engine has accepted, and predict its reuse. A fault only costs the headers."""
        prediction = ReusePrediction(prepared, self, was_cut)
        try:
            await self.limits.learn_limit(prepared.engine_call, prepared.size)
            if prepared.size:
                prediction.headers = prediction.record_prompt()
        except Exception as error:
            self.fault.report(type(error).__name__)
        return prediction


class ReusePrediction:
    """The predicted reuse of one prompt. Once the answer has ended, `finished` calibrates later predictions."""

    def __init__(self, prepared: Prepared, predictor: ReusePredictor, was_cut: bool) -> None:
        self.headers: list[tuple[str, str]] = []
        """The predicted reuse or the overflow, as response headers."""
        self.held: Held | None = None
        """The prompt in the engine's `PrefixCache`."""
        self._prepared = prepared
        self._was_cut = was_cut
        self._call = prepared.engine_call
        self._predictor = predictor
        self._overflow: str | None = None

    def finished(self, usage: Usage) -> None:
        """Learn from the usage that the engine reported."""
        try:
            self._learn(usage)
        except Exception as error:
            self._predictor.fault.report(type(error).__name__)

    def prompt_fits(self) -> bool:
        """False if the engine may have cut the prompt. An estimate must fit with room to spare."""
        if self._overflow or not self._call.model.info.profile.cuts_long_prompts:
            return not self._overflow
        if (tokenized := self._tokenized()) and tokenized.exact:
            return tokenized.tokens <= self._limit()
        return self._estimate() * overflow.ESTIMATE_MARGIN <= self._limit()

    async def count_to_check(self, usage: Usage, *, for_cache: bool) -> PromptCount | None:
        """The engine's count, unless the prompt is known to have been read whole."""
        if not self._call.model.info.profile.cuts_long_prompts:
            return None
        if (tokenized := self._tokenized()) and tokenized.exact and tokenized.tokens == usage.prompt:
            return None
        is_low = self._estimate() > (usage.prompt or math.inf) * overflow.ESTIMATE_MARGIN
        if self._prepared.size >= overflow.PROBE_FROM_BYTES and (for_cache or is_low) and not self._overflow:
            self._call = await self._predictor.limits.as_loaded(self._call)
        return PromptCount(self._call.request, usage.prompt or 0, self._limit())

    def flag_if_cut(self, count: PromptCount) -> list[tuple[str, str]]:
        """Return the header for a cut that only the count shows: one that it allows, and is also far too low for."""
        if self._overflow or not count.reported or not self._prepared.size:
            return []
        tokens = self._estimate()
        is_likely = count.reported >= count.limit or tokens > count.reported * overflow.ESTIMATE_MARGIN
        if not (is_likely and self._predictor.limits.limit(self._call) and count.may_be_cut()):
            return []
        self._overflow = self._predictor.limits.flag(self._call, tokens, exact=False, was_cut=True)
        parts = tuple(self._prepared.parts[:-1])
        self._predictor.last_cut[self._place()] = len(parts), hash(parts)
        return [(OVERFLOW_HEADER, self._overflow)] if self._overflow else []

    def _limit(self) -> int:
        return self._predictor.limits.limit(self._call) or SMALLEST_CONTEXT

    def _place(self) -> Hashable:
        return self._call.served, self._call.scope, self._limit()

    def _extends_cut_prompt(self) -> bool:
        """A stream's headers go out before its count comes, so it is flagged by what an earlier count showed."""
        length, name = self._predictor.last_cut.get(self._place(), (0, 0))
        return length > 0 and hash(tuple(self._prepared.parts[:length])) == name

    def _estimate(self) -> int:
        if tokenized := self._tokenized():
            return tokenized.tokens
        size, limit = self._prepared.size, self._limit()
        tokens = max(round(size / self._predictor.bytes_per_token.get(self._call.scope, USUAL_BYTES_PER_TOKEN)), 1)
        if self._call.model.info.profile.cuts_long_prompts and tokens <= limit * overflow.ESTIMATE_MARGIN:
            digits = digit_tokens(self._prepared.parts) if size > limit else 0
            return max(tokens, digits + round((size - digits) / MOST_BYTES_PER_TOKEN))
        return tokens

    def record_prompt(self) -> list[tuple[str, str]]:
        """Add the prompt to the model of the engine's cache, and return the headers."""
        cache, scope, size = self._call.model.cache, self._call.scope, self._prepared.size
        self.held, reuse = cache.insert(self._prepared.parts, sender_of(scope, self._call.request))
        self._was_cut = self._was_cut or self._extends_cut_prompt()
        if tokenized := self._tokenized():
            tokens = tokenized.tokens
        else:
            tokens = max(round(size / self._predictor.bytes_per_token.get(scope, USUAL_BYTES_PER_TOKEN)), 1)
            self._flag(self._estimate(), exact=False)
        self._when_tokenized(lambda tokenized: self._flag(tokenized.tokens, exact=tokenized.exact))
        if self._overflow:  # what the engine made of the prompt is unknown, and so is its reuse
            return [(OVERFLOW_HEADER, self._overflow)]

        # A prediction reveals what was asked before, so it never crosses tenants, even where the engine's cache does.
        reused = cache.own_reuse(self.held) if reuse.source and reuse.source.scope != scope else reuse.size
        warm = min(round(tokens * reused / size), tokens - 1)
        warm -= warm % (self._predictor.block_size or 1)
        cached, whole = self._predictor.predicted(self._call.model.label)
        cached.inc(warm)
        whole.inc(tokens)
        return [(REUSE_HEADER, f"{warm / tokens:.2f}")]

    def _learn(self, usage: Usage) -> None:
        if self.held:
            is_whole = not self._may_be_cut(usage.prompt or 0)
            self._call.model.cache.correct(self.held, usage if is_whole else Usage(output=usage.output))
        if (reported := usage.prompt) is None:
            self._when_tokenized(self._count)
            return
        if reported and self._prepared.size >= CALIBRATE_FROM_BYTES and not self._may_be_cut(reported):
            ratio = self._prepared.size / reported
            if FEWEST_BYTES_PER_TOKEN <= ratio <= MOST_BYTES_PER_TOKEN:
                self._predictor.bytes_per_token[self._call.scope] = ratio
        if self._prepared.counting and not self._prepared.carries_ids:
            self._when_tokenized(lambda tokenized: self._predictor.limits.compare(self._call, tokenized, reported))

    def _tokenized(self) -> Tokenized | None:
        task = self._prepared.counting
        return task.result() if task and task.done() and not task.cancelled() else None

    def _when_tokenized(self, use: Callable[[Tokenized], object]) -> None:
        """Call `use` with the prompt's tokens, now or once they are ready."""
        if self._prepared.counting and not self._prepared.counting.done():
            self._prepared.counting.add_done_callback(lambda _: self._when_tokenized(use))
        elif tokenized := self._tokenized():
            use(tokenized)

    def _flag(self, tokens: int, *, exact: bool) -> None:
        limits = self._predictor.limits
        self._overflow = self._overflow or limits.flag(self._call, tokens, exact=exact, was_cut=self._was_cut)

    def _count(self, tokenized: Tokenized) -> None:
        self._predictor.prompt_tokens.labels(self._call.model.label).inc(tokenized.tokens)

    def _may_be_cut(self, reported: int) -> bool:
        """True if the engine may have truncated the prompt, so that its count is too low."""
        if not self._call.model.info.profile.cuts_long_prompts:
            return False
        limit = self._predictor.limits.limit(self._call)
        is_known = self._was_cut or self._overflow is not None
        return is_known or limit is None or max(reported, self._prepared.size / USUAL_BYTES_PER_TOKEN) >= limit
