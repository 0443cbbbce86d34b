"""Stores a finished answer only if nothing says that it is partial or private.

The dialect has checked the answer's own fields. These checks need the engine, or the response's headers.
"""

import asyncio
import math
from collections.abc import Mapping
from itertools import compress
from typing import NamedTuple

import msgspec

from proxy.cache.completions import CompletionCache
from proxy.cache.keys import CompletionKey
from proxy.cache.purges import Purges
from proxy.cache.revalidation import asking_as
from proxy.cache.sharing import may_share
from proxy.dialects.shapes import as_count
from proxy.engines.engine import Engine
from proxy.engines.idle import IdleQueues
from proxy.engines.info import Ask
from proxy.engines.model_defaults import Modelfiles, ended_below_slot_limit
from proxy.engines.serving import GENERATE_SECONDS, is_serving
from proxy.model.outcome import Usage
from proxy.model.request import ParsedRequest
from proxy.model.response import Head
from proxy.store.background import BackgroundTasks
from proxy.telemetry.metrics import Metrics
from proxy.tokens.cuts import SMALLEST_CONTEXT, PromptCount

PAUSE_SECONDS = 0.1  # between two checks of one engine; the answers that end meanwhile share the next
MAX_WAITING_BYTES = 64 << 20
TICKET_SECONDS = 3 * GENERATE_SECONDS  # outlasts the check that is under way, and the answer's own


class FinishedAnswer(NamedTuple):
    """The arguments of `CompletionCache.store`, after the key."""

    head: Head
    body: bytes
    usage: Usage


class _Waiting(NamedTuple):
    key: str
    answer: FinishedAnswer
    model: str
    credentials: Mapping[str, str]
    ticket: str


class _Response(msgspec.Struct):
    store: object = None


class Vetting:
    def __init__(
        self,
        completions: CompletionCache,
        purges: Purges,
        queues: IdleQueues,
        background: BackgroundTasks,
        metrics: Metrics,
    ) -> None:
        self._completions = completions
        self._purges = purges
        self._queues = queues
        self._background = background
        self._waiting: dict[Engine, list[_Waiting]] = {}
        self._waiting_bytes = 0
        self._modelfiles = Modelfiles()
        self._private = metrics.degradation("answer_private", "such answers are not cached")
        self._unrevised = metrics.degradation("revision_unknown", "such answers are not cached")
        self._unconfirmed = metrics.degradation("answer_unconfirmed", "answers that may be aborted are not cached")

    async def offer(
        self,
        key: CompletionKey,
        answer: FinishedAnswer,
        parsed: ParsedRequest,
        engine: Engine,
        count: PromptCount | None,
    ) -> bool:
        """Store the answer now, later or never. Return True if now. `count` is given if only it can rule out a cut."""
        route = parsed.dialect.name if parsed.dialect else ""
        if not may_share(answer.head.headers):
            self._private.report(f"{engine.name} sends `private`, `no-store`, or a `Vary` that the key does not cover")
            return False
        if _fills_context(parsed, engine, answer.usage):
            return False
        if route == "responses" and not engine.info.profile.misreports_store and _is_kept_by_engine(answer.body):
            return False
        revision = await key.revalidation.answered_by()
        if revision is None:
            self._unrevised.report(
                f"{engine.name} did not confirm the caller of an answer, or things changed meanwhile"
            )
            return False
        profile = key.revalidation.revalidator.profile(engine)
        if profile.cuts_long_prompts and not engine.info.profile.cuts_long_prompts:  # so its context is not shown
            limit = parsed.options.context_length or SMALLEST_CONTEXT
            count = PromptCount(parsed.body.fields, answer.usage.prompt or 0, limit)
        ask = asking_as(key.revalidation.subject.caller, engine)
        if count and not await self._was_read_whole(count, ask, parsed.scope.model, revision):
            return False
        has_call = route in profile.hides_limits_with_calls and b'"tool_calls"' in answer.body
        may_hide_limit = (route in profile.hides_limits or has_call) and not _has_own_limit(parsed)
        if may_hide_limit and not await self._ended_freely(engine, ask, parsed.scope.model, revision, answer.usage):
            return False
        is_json_with_tools = not answer.head.streamed and parsed.body.fields.get("tools")
        if route in profile.hides_aborts or (is_json_with_tools and route in profile.hides_aborts_with_tools):
            credentials = key.revalidation.subject.caller.headers
            ticket = self._purges.ticket(parsed.scope, TICKET_SECONDS)
            waiting = _Waiting(key.under(revision), answer, parsed.scope.model, credentials, ticket)
            self._store_once_confirmed(waiting, engine)
            return False
        self._completions.store(key.under(revision), *answer)
        return True

    async def _was_read_whole(self, count: PromptCount, ask: Ask, model: str, revision: str) -> bool:
        """A Modelfile's own text could stand in the count for a dropped message. It is read only if that matters."""
        if not count.may_be_cut(model_text=math.inf):
            return True
        if count.may_be_cut():
            return False
        modelfile = await self._modelfiles.of(ask, model, revision)
        return modelfile is not None and not count.may_be_cut(modelfile.text_tokens)

    async def _ended_freely(self, engine: Engine, ask: Ask, model: str, revision: str, usage: Usage) -> bool:
        """Whether the answer is known to be shorter than the engine's own limit."""
        if usage.output is None:
            return False
        if engine.info.profile.kind == "llamacpp":
            return await ended_below_slot_limit(ask, usage.output)
        modelfile = await self._modelfiles.of(ask, model, revision)
        return modelfile is not None and usage.output < (modelfile.output_limit or math.inf)

    def _store_once_confirmed(self, waiting: _Waiting, engine: Engine) -> None:
        if self._waiting_bytes > MAX_WAITING_BYTES:
            self._unconfirmed.report("too many answers wait for a check of their engine")
            return
        if engine not in self._waiting:
            if self._background.start(self._confirm(engine)) is None:
                return
            self._waiting[engine] = []
        self._waiting[engine].append(waiting)
        self._waiting_bytes += len(waiting.answer.body)

    async def _confirm(self, engine: Engine) -> None:
        """Check the engine until no answer waits. A check covers the answers that ended before it began."""
        try:
            while batch := self._waiting[engine]:
                self._waiting[engine] = []
                await self._store_if_serving(engine, batch)
                await asyncio.sleep(PAUSE_SECONDS)
        finally:
            self._release(self._waiting.pop(engine))

    async def _store_if_serving(self, engine: Engine, batch: list[_Waiting]) -> None:
        try:
            if await is_serving(self._queues[engine], batch[-1].model, batch[-1].credentials):
                self._unconfirmed.recover()
                for waiting in compress(batch, await self._purges.spared([waiting.ticket for waiting in batch])):
                    self._completions.store(waiting.key, *waiting.answer)
            else:
                self._unconfirmed.report(f"{engine.name} was not seen to serve just after an answer")
        finally:
            self._release(batch)

    def _release(self, batch: list[_Waiting]) -> None:
        self._waiting_bytes -= sum(len(waiting.answer.body) for waiting in batch)


def _fills_context(parsed: ParsedRequest, engine: Engine, usage: Usage) -> bool:
    """An engine whose context is full stops, or forgets part of the prompt, and may report a normal end."""
    fields, facts = parsed.body.fields, engine.info.model(parsed.scope.model)
    if fields.get("n") not in (None, 1) or type(fields.get("prompt")) is list:  # usage may add up several answers
        return False
    asked = parsed.dialect.context_length(fields) if parsed.dialect else None
    limit = asked or parsed.options.context_length or (facts.context_length if facts else None)
    return limit is not None and (usage.prompt or 0) + (usage.output or 0) >= limit


def _has_own_limit(parsed: ParsedRequest) -> bool:
    """A request's limit replaces the engine's. Ollama ignores `max_completion_tokens`."""
    is_response = parsed.dialect is not None and parsed.dialect.name == "responses"
    return bool(as_count(parsed.body.fields.get("max_output_tokens" if is_response else "max_tokens")))


def _is_kept_by_engine(response: bytes) -> bool:
    """If so, the client may ask for it by its id, which it could not do with a hit."""
    return bool(msgspec.json.decode(response, type=_Response).store)
