"""What happens just before a request is sent: it may wait for an equal prefix, and have checkpoints placed in it."""

from dataclasses import dataclass
from typing import Any

from cachetools import LRUCache

from proxy.ahead.checkpoints import LEAST_TOKENS, Placement, depth_of, has_answer_after, is_hidden, most_held
from proxy.ahead.cold_prefixes import ColdPrefix, ColdPrefixes
from proxy.ahead.exchange import is_harmless
from proxy.ahead.latest_call import LatestCall
from proxy.ahead.predict import Predictor
from proxy.ahead.reader import PLACING, Counters, Reader
from proxy.ahead.sent_prefixes import SentPrefixes
from proxy.conversations.linking import Link
from proxy.dialects.caps import own_limit
from proxy.engines.idle import Work
from proxy.engines.observers import FinishedExchange
from proxy.engines.own_calls import Priority
from proxy.engines.resuming import as_measured
from proxy.model.request import ParsedRequest
from proxy.pipeline.send import EngineRequest
from proxy.prompt.parts import Scope
from proxy.prompt.prefixes import Parts, size_of
from proxy.tokens.engine_call import sender_of

MAX_APPLICATIONS = 1024
# The tokens of an answer, until an application's are known. Only a stream shows in time that its answer is longer.
STREAMED_ANSWER, WHOLE_ANSWER = 64, 512
ANSWER_WEIGHT = 0.25  # of the latest, in the mean


@dataclass(eq=False)
class Sent:
    cold: ColdPrefix | None
    after: LatestCall | None = None
    """The call that the request should resume from."""
    depth: int = 0
    """Or how far back it should resume from the engine's latest prompt."""
    known_share: float | None = None
    """If it seems to have begun without Warmfront, how much of it the engine is known to hold."""
    is_alone: bool = False
    """Whether it has had the engine to itself. Otherwise its counts prove nothing."""


class OpenRequests:
    """The requests on one engine that keeps prompts in slots, or reads equal cold prefixes once each."""

    def __init__(
        self, reader: Reader, predictor: Predictor, prefixes: SentPrefixes, counters: Counters, call_seconds: float
    ) -> None:
        self._reader, self._predictor, self._prefixes, self._counters = reader, predictor, prefixes, counters
        self._call_seconds = call_seconds
        self._placement, self._cold_prefixes = Placement(), ColdPrefixes()
        self._answer_tokens: LRUCache[tuple[Scope, str], float] = LRUCache(MAX_APPLICATIONS)
        self._writes_history: LRUCache[tuple[Scope, str], bool] = LRUCache(MAX_APPLICATIONS)
        """The applications that make up earlier turns, as examples or to pass on files."""
        self._sent: dict[int, Sent] = {}

    async def prepare(self, request: EngineRequest, model: str, label: str, *, on_any_server: bool) -> int:
        """Returns when the request should be sent, with the tokens that the engine has just read for it."""
        parsed, reader, link = request.parsed, self._reader, request.link
        if request.prepared is None or not (parts := request.prepared.parts):
            return 0
        cache = reader.engine.prefix_cache(parsed.scope.model)
        cold, has_waited = await self._wait_for_prefix(request, parts)
        if has_waited:
            self._counters.waited.labels(label).inc()
        for other in self._sent.values():
            other.is_alone = False
        sent = self._sent[id(parsed)] = Sent(cold, is_alone=not self._sent)
        tokens = 0
        if link and reader.engine.info.profile.places_checkpoints and is_harmless(parsed):
            known = most_held(cache, parts, cache.match(parts))
            was_sent = await self._prefixes.add(model, parts, known)
            has_unknown_history = link.previous is None and has_answer_after(parts, known)
            began_elsewhere = has_unknown_history and not self._writes_history.get((parsed.scope, link.application))
            if began_elsewhere:
                sent.known_share = known / size_of(parts)
            has_free_slot = len(self._sent) <= (cache.retention.slots or 0)
            # If the engine may hold more of the request than is known, a call could only cut that short.
            if has_free_slot and reader.can_place(request, model) and not (was_sent or began_elsewhere):
                work = reader.work(PLACING, model, Priority.FOR_REQUEST, parsed, on_any_server=on_any_server)
                work.seconds = self._call_seconds
                tokens = await self._place(request, parts, link, sent, work, label)
        sent.after = reader.latest_call and reader.latest_call.before(parts)
        return tokens

    async def _place(
        self, request: EngineRequest, parts: Parts, link: Link[Any], sent: Sent, work: Work, label: str
    ) -> int:
        parsed, reader = request.parsed, self._reader
        cache, opens = reader.engine.prefix_cache(parsed.scope.model), link.previous is None or not link.certain
        reuse, transient = cache.match(parts), self._predictor.transient(parsed, link)
        if opens and cache.slots[-1:] == [reuse.source]:
            sent.depth = depth_of(cache, reuse)
        if reader.engine.info.profile.kind == "llamacpp" and is_hidden(cache, parts, reuse):
            await reader.park(work)
        chosen = self._placement.choose(cache, parts, reuse, parsed.scope, opens=opens, transient=transient)
        return await reader.place(request, parts, chosen, work, label) if chosen else 0

    def answering(self, parsed: ParsedRequest) -> None:
        if (sent := self._sent.get(id(parsed))) and sent.cold:
            self._cold_prefixes.is_read(sent.cold)

    def observe(self, exchange: FinishedExchange) -> None:
        parsed, usage = exchange.parsed, exchange.usage
        if (sent := self._sent.get(id(parsed))) is None:
            return
        key = (parsed.scope, exchange.link.application if exchange.link else "")
        if sent.known_share is not None:  # if the engine did not have that history either, it never wrote it
            expected = sent.known_share * (usage.prompt or 0)
            self._writes_history[key] = (exchange.reported_cached or 0) <= expected + LEAST_TOKENS
        if usage.output is not None:
            mean = self._answer_tokens.get(key, usage.output)
            self._answer_tokens[key] = mean + ANSWER_WEIGHT * (usage.output - mean)
        if sent.is_alone and exchange.reported_cached is not None:
            self._check(sent, exchange, exchange.reported_cached)

    def _check(self, sent: Sent, exchange: FinishedExchange, cached: int) -> None:
        engine, held, tokens = exchange.engine, exchange.held, exchange.usage.prompt
        if sent.after and sent.after.check_request(engine.info.profile, cached):
            self._counters.unplaced.recover()
        elif sent.after:
            self._counters.unplaced.report(f"{engine.name} did not reuse what it had just read")
        elif sent.depth and held and tokens:
            cache, expected = engine.prefix_cache(exchange.parsed.scope.model), tokens * held.reuse.size / held.size
            if expected > max(LEAST_TOKENS, tokens / 4, 2 * cached):
                cache.retention = as_measured(cache.retention, engine.info.profile, sent.depth, resumed=False)

    def ended(self, parsed: ParsedRequest) -> None:
        if (sent := self._sent.pop(id(parsed), None)) and sent.cold:
            self._cold_prefixes.leave(sent.cold)

    async def _wait_for_prefix(self, request: EngineRequest, parts: Parts) -> tuple[ColdPrefix | None, bool]:
        parsed, engine, fields = request.parsed, request.engine, request.body.fields
        cache = engine.prefix_cache(parsed.scope.model)
        if not engine.info.profile.repeats_cold_prefixes or cache.retention.slots == 1:
            return None, False
        usual = self._answer_tokens.get((parsed.scope, request.link.application if request.link else ""))
        tokens = usual if usual is not None else STREAMED_ANSWER if parsed.streamed else WHOLE_ANSWER
        warm = cache.match(parts, sender_of(parsed.scope, fields)).size
        answer = min(tokens, own_limit(fields) or tokens)
        return await self._cold_prefixes.join(cache, parsed.scope, parts, warm, answer, streamed=parsed.streamed)
