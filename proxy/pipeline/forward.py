"""A request that the cache does not answer. `Forwarder.forward` shows its steps in order."""

from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from proxy.cache.keys import CompletionKey
from proxy.cache.revalidation import Revalidator
from proxy.cache.vetting import FinishedAnswer, Vetting
from proxy.config.upstream import Timeouts
from proxy.engines.dispatch import AdmittedResponse, Dispatcher
from proxy.engines.engine import Engine
from proxy.engines.exchange import EngineResponse
from proxy.engines.fleet import Pool
from proxy.engines.idle import IdleQueues
from proxy.engines.observers import ExchangeObserver, FinishedExchange
from proxy.engines.profiles import LOCKED
from proxy.engines.relay import relay
from proxy.model.headers import REUSE_HEADER
from proxy.model.outcome import Outcome, UpstreamTrace, Usage
from proxy.model.request import ParsedRequest
from proxy.model.response import BufferedResponse, End, ResponseChunk, ResponseChunks
from proxy.model.yielding import yield_if_large
from proxy.pipeline.rewrite import RewriteStep, RewrittenPrompt
from proxy.pipeline.send import EngineRequest, EngineSender
from proxy.prompt.parts import Prompt, Tail, Turn
from proxy.rewrite.service import Rewriter
from proxy.telemetry.reporter import Reporter
from proxy.tenants.ownership import Ownership
from proxy.tenants.quotas import Quotas
from proxy.tokens.prediction import ReusePrediction
from proxy.tokens.service import TokenService


class Destination(NamedTuple):
    """The engines that serve a request's model, and that model's label in the metrics."""

    pool: Pool
    model_label: str


class Ahead(Protocol):
    """Prepares an engine's cache for requests. No method raises."""

    async def prepare(self, request: EngineRequest, model_label: str) -> EngineRequest:
        """Returns when the request should be sent, with the counts of what the engine has read for it."""

    def answering(self, request: EngineRequest) -> None:
        """The engine's response has begun."""

    def ended(self, parsed: ParsedRequest) -> None:
        """The request has left its engine, in whatever way. It may be called again."""


@dataclass(frozen=True)
class Forwarder:
    rewriter: Rewriter
    quotas: Quotas
    dispatcher: Dispatcher
    sender: EngineSender
    idle_queues: IdleQueues
    ahead: Ahead
    tokens: TokenService
    vetting: Vetting
    ownership: Ownership
    revalidator: Revalidator
    reporter: Reporter
    observers: Sequence[ExchangeObserver]
    timeouts: Timeouts

    async def forward(
        self, parsed: ParsedRequest, destination: Destination, outcome: Outcome, cache_key: CompletionKey | None = None
    ) -> ResponseChunks:
        """Yield an engine's response as it arrives. With `cache_key`, store the answer under that key."""
        trace = outcome.trace = UpstreamTrace()
        label, for_cache = destination.model_label, cache_key is not None
        rewriting = RewriteStep(self.rewriter)
        charge, usage, token_events = None, Usage(prompt=0), 0  # nothing is spent until an engine accepts
        try:
            # 1. Rewrite the prompt for the engines that may get it.
            engines = await self._candidates(parsed, destination.pool)
            await yield_if_large(parsed.body.raw)
            rewritten = await rewriting.apply(parsed, engines, trace)
            await yield_if_large(parsed.body.raw)

            # 2. Reserve an estimate of the tokens from the tenant's quota.
            charge = await self.quotas.charge(parsed)

            # 3. Choose an engine, wait to be admitted, and send. If the engine is unavailable, try another.
            sent, response = await self._send(parsed, rewritten, engines, label, trace, for_cache=for_cache)
            async with AdmittedResponse(sent.engine, response):
                # 4. Act on the status. Only a request that was accepted is learned from.
                prediction = None
                if response.status == 200:
                    usage = Usage()
                    await yield_if_large(parsed.body.raw)
                    rewriting.accepted(as_sent=bool(rewritten.changes) and not sent.rewritten.changes)
                    prediction = await self._accepted(sent, trace)
                elif response.status in LOCKED and parsed.understood:
                    self.revalidator.refused(sent.engine, parsed)

                # 5. Relay the response.
                keep = for_cache or any(observer.wants_answer(parsed) for observer in self.observers)
                fields, added = parsed.body.fields, prediction.headers if prediction else ()
                chunks = relay(response, trace, parsed.dialect, fields, self.timeouts, keep=keep, added_headers=added)
                needs_owner = fields.get("store") is not False
                async with aclosing(chunks):
                    async for chunk in chunks:
                        token_events += chunk.tokens
                        if chunk.response_id and needs_owner:
                            self.ownership.claim(chunk.response_id, parsed.tenant.id, sent.engine.name)
                            needs_owner = False
                        # 6. Store the answer and tell the observers first: a client may hang up on the last chunk.
                        if chunk.end is not None and response.status == 200:
                            chunk = await self._finished(sent, outcome, prediction, chunk, chunk.end, cache_key)
                            usage = chunk.end.usage if chunk.end else usage
                        yield chunk
        finally:
            # 7. However the request ended, replace the estimate with what it used.
            rewriting.close()
            self.ahead.ended(parsed)
            if charge is not None:
                self.quotas.settle(charge, usage, token_events)

    async def fetch(self, parsed: ParsedRequest, destination: Destination, outcome: Outcome) -> BufferedResponse:
        """Forward the request, and read the response to its end."""
        async with aclosing(self.forward(parsed, destination, outcome)) as stream:
            chunks = [chunk async for chunk in stream]
        head = chunks[0].head
        return BufferedResponse(head.status, dict(head.headers), b"".join(chunk.data for chunk in chunks))

    async def _candidates(self, parsed: ParsedRequest, pool: Pool) -> Sequence[Engine]:
        """Return the engine that holds the stored response that the request names, or else all that have the model."""
        holder = await self.ownership.locate(parsed) if parsed.state_ids else None
        return [engine for engine in pool.engines if engine.name == holder] or pool.serving(parsed.scope.model)

    async def _send(
        self,
        parsed: ParsedRequest,
        rewritten: RewrittenPrompt,
        engines: Sequence[Engine],
        model_label: str,
        trace: UpstreamTrace,
        *,
        for_cache: bool,
    ) -> tuple[EngineRequest, EngineResponse]:
        """Try engines until one answers. The caller must leave that engine's limiter."""
        prompt = rewritten.prompt or _text_prompt(parsed)
        attempts = await self.dispatcher.attempts(
            parsed.scope, prompt, engines, may_be_resent=parsed.may_be_resent, no_store=parsed.head.no_store
        )
        while True:
            engine = await attempts.enter_next(trace)
            try:
                request = await self.sender.build(parsed, rewritten, engine, model_label, for_cache=for_cache)
                rewritten = request.rewritten  # a rewrite that made the prompt too long is not tried again
                await self.idle_queues[engine].make_way(parsed, rewritten.prompt)
                sent, response = await self.sender.send(await self.ahead.prepare(request, model_label), trace)
                if not attempts.retry_after_status(response.status):
                    self.ahead.answering(sent)
                    return sent, response
                await response.close()
            except BaseException as error:
                if not attempts.retry_after_error(error):
                    engine.limiter.leave()
                    raise
            engine.limiter.leave()
            self.ahead.ended(parsed)

    async def _accepted(self, sent: EngineRequest, trace: UpstreamTrace) -> ReusePrediction | None:
        """Count the rewrite, and predict how much of the prompt the engine had cached."""
        self.reporter.rewrite(trace)
        return None if sent.prepared is None else await self.tokens.accepted(sent.prepared, was_cut=sent.was_cut)

    async def _finished(
        self,
        sent: EngineRequest,
        outcome: Outcome,
        prediction: ReusePrediction | None,
        chunk: ResponseChunk,
        end: End,
        key: CompletionKey | None,
    ) -> ResponseChunk:
        """Hand a finished answer to the predictor, the cache and the observers. Return the client's last chunk."""
        head, usage = chunk.head, end.usage
        if not sent.engine.info.profile.reports_cached_tokens:
            usage = Usage(usage.prompt, None, usage.output)
        count = None
        if prediction and not (sent.was_cut or sent.uncut):
            count = await prediction.count_to_check(usage, for_cache=key is not None)
            if count and (flag := prediction.flag_if_cut(count)) and not head.streamed:
                head = replace(head, headers=[*(header for header in head.headers if header[0] != REUSE_HEADER), *flag])
        stored = False
        if key is not None and end.answer is not None and _was_read_whole(sent, prediction):
            stored = await self.vetting.offer(
                key, FinishedAnswer(head, end.answer, usage), sent.parsed, sent.engine, count
            )
        if prediction is not None:
            prediction.finished(usage)
        exchange = FinishedExchange(
            sent.parsed,
            sent.engine,
            sent.headers,
            sent.body,
            outcome.model,
            replace(usage, cached=max(usage.cached - sent.read_before, 0)) if usage.cached else usage,
            end.answer,
            sent.rewritten.changes,
            sent.read_ahead,
            outcome,
            sent.link,
            sent.rewritten.prompt,
            prediction.held if prediction else None,
            usage.cached,
        )
        for observer in self.observers:
            observer.observe(exchange)
        return replace(chunk, head=head, end=End(usage, end.answer, stored))


def _was_read_whole(sent: EngineRequest, prediction: ReusePrediction | None) -> bool:
    """False if the engine may have cut the prompt to fit its context."""
    if sent.was_cut or sent.uncut:
        return not sent.was_cut
    return prediction.prompt_fits() if prediction else not sent.engine.info.profile.cuts_long_prompts


def _text_prompt(parsed: ParsedRequest) -> Prompt | None:
    """Return a text completion's prompt as one turn, so that it too can be routed by its prefix."""
    text = parsed.body.fields.get("prompt") if parsed.understood else None
    return Prompt((), (), [Turn("user", text)], Tail.CLOSED) if isinstance(text, str) else None
