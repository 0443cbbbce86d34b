"""A request for a completion, up to the point where the cache answers it or it is forwarded."""

from contextlib import aclosing
from dataclasses import dataclass
from time import perf_counter

from msgspec.structs import replace

from proxy.cache.completions import CompletionCache, Hit, Miss, lasting_headers, replay
from proxy.cache.flights import Flights
from proxy.cache.keys import CompletionKey
from proxy.cache.policy import CachePlan, plan_for, why_uncacheable
from proxy.cache.repeats import Repeat, Repeats, replay_fields
from proxy.cache.revalidation import Revalidation, Revalidator
from proxy.cache.sharing import may_share
from proxy.config.cache import CacheMode
from proxy.dialects.ids import IdMarker
from proxy.dialects.ollama.fields import is_ollama_path, spellings
from proxy.engines.fleet import Fleet
from proxy.model.dialect import Dialect
from proxy.model.errors import EndReason, Failure
from proxy.model.headers import OVERFLOW_HEADER
from proxy.model.outcome import CacheResult, Lookup, Outcome
from proxy.model.request import ParsedRequest, RequestHead, Tenant
from proxy.model.response import Head, RelayedResponse, ResponseChunk, ResponseChunks
from proxy.model.yielding import yield_if_large
from proxy.pipeline.forward import Destination, Forwarder
from proxy.pipeline.parse import RequestParser
from proxy.pipeline.recording import EngineFacts, engine_facts
from proxy.telemetry.recorder import Recorder
from proxy.tenants.auth import Authenticator
from proxy.tenants.quotas import Quotas
from proxy.traits.service import ModelTraits


@dataclass(frozen=True)
class Pipeline:
    """The steps write what happened to `outcome`, and decide nothing by it."""

    cache_mode: CacheMode
    authenticator: Authenticator
    quotas: Quotas
    parser: RequestParser
    fleet: Fleet
    completions: CompletionCache
    revalidator: Revalidator
    repeats: Repeats
    flights: Flights
    forwarder: Forwarder
    traits: ModelTraits
    recorder: Recorder | None = None

    async def serve(
        self, head: RequestHead, tenant: Tenant, body: bytes, dialect: Dialect, outcome: Outcome
    ) -> ResponseChunk | RelayedResponse:
        """Return the whole response on a hit. Otherwise return chunks, which call the engine once they are read."""
        # 1. If these very bytes were a hit before, their key is known and they need no parsing.
        name = self.repeats.name(head, tenant, body) if self.repeats.may_know(body) else None
        repeat = self.repeats.get(name)
        found = await self._look_up_repeat(repeat, dialect, outcome) if repeat else None
        if isinstance(found, Hit):
            self._record(head, tenant, dialect, body)
            return found.response

        # 2. Parse the request, and find the engines that have its model.
        parsed = await self.parse(head, tenant, body, outcome, dialect)
        destination = await self.destination(parsed, outcome)
        if self.recorder and parsed.understood:
            model = parsed.scope.model
            self._record(head, tenant, dialect, body, engine_facts(self.traits, destination.pool.serving(model), model))

        # 3. Look it up, if the policy allows that.
        started, fields = perf_counter(), parsed.body.fields
        plan = self.plan(parsed, why_uncacheable(parsed, dialect), outcome)
        key, flight = None, None
        if plan.writes:
            subject = self.revalidator.subject(parsed, destination.pool)
            identity = dialect.identity({**fields, **parsed.packed})
            key = CompletionKey(parsed, identity, await self.revalidator.begin(subject))
        if key is not None and plan.reads:
            known = {repeat.key: found} if repeat and found else {}
            found, revision = await self._look_up(key, plan, parsed, dialect, known)
            outcome.cache = found.result
            outcome.steps["lookup"] = outcome.steps.get("lookup", 0) + perf_counter() - started
            if isinstance(found, Hit):
                if (kept := replay_fields(fields)) is not None:
                    label = destination.model_label
                    repeat = Repeat(found.key, plan.max_age, kept, subject, revision, label, parsed.output_cap)
                    self.repeats.keep(name or self.repeats.name(head, tenant, body), body, repeat)
                return found.response
            if found.reason is not Lookup.UNCONFIRMED:
                flight = _flight_key(key.under(revision), parsed, dialect)
        outcome.steps.setdefault("lookup", perf_counter() - started)
        if plan.only_if_cached:
            raise not_cached()

        # 4. Forward it. Equal requests that may read the cache share one call.
        chunks = self.forwarder.forward(parsed, destination, outcome, key)
        if flight:
            shared = self.flights.join(flight)
            chunks = _follow(parsed, dialect, shared, chunks, outcome) if shared else self.flights.lead(flight, chunks)
        return RelayedResponse(chunks, wants_usage=not parsed.understood or dialect.wants_usage(fields))

    async def authenticate(self, head: RequestHead, outcome: Outcome) -> Tenant:
        """Find the tenant, and count the request against its rate limit."""
        tenant = self.authenticator.authenticate(head.headers)
        outcome.tenant = tenant.name or tenant.id
        await self.quotas.count_request(tenant)
        if tenant.models and is_ollama_path(head.path):
            return replace(tenant, models=frozenset(name for model in tenant.models for name in spellings(model)))
        return tenant

    async def parse(
        self, head: RequestHead, tenant: Tenant, body: bytes, outcome: Outcome, dialect: Dialect | None = None
    ) -> ParsedRequest:
        await yield_if_large(body)
        started = perf_counter()
        parsed = self.parser.parse(head, tenant, body, dialect)
        outcome.steps["parse"] = perf_counter() - started
        outcome.output_cap = parsed.output_cap
        await yield_if_large(body)
        return parsed

    async def destination(self, parsed: ParsedRequest, outcome: Outcome) -> Destination:
        outcome.asked_model = parsed.scope.model
        if is_ollama_path(parsed.head.path):
            pool = await self.fleet.ollama_pool(parsed.scope.model)
        else:
            pool = self.fleet.pool(parsed.scope.model) if parsed.scope.model else self.fleet.everything
            await pool.wait_for_first_probe()
        label = outcome.model = self.parser.label(parsed.scope.model)
        return Destination(pool, label)

    def plan(self, parsed: ParsedRequest, obstacle: Lookup | None, outcome: Outcome) -> CachePlan:
        """Decide how the request may use the cache. Until a look-up finds something, it is reported as absent."""
        plan = plan_for(self.cache_mode, parsed.head.headers, obstacle)
        outcome.cache = CacheResult(plan.skip or Lookup.ABSENT)
        return plan

    def _record(
        self, head: RequestHead, tenant: Tenant, dialect: Dialect, body: bytes, engine: EngineFacts | None = None
    ) -> None:
        if self.recorder:
            self.recorder.add(tenant.name or tenant.id, dialect.path, head.headers, body, engine)

    async def _look_up_repeat(self, repeat: Repeat, dialect: Dialect, outcome: Outcome) -> Hit | Miss | None:
        """None if the key that the request had before is not confirmed."""
        started, found = perf_counter(), None
        outcome.model, outcome.output_cap = repeat.label, repeat.output_cap
        outcome.asked_model = repeat.subject.models[0]
        revision = self.revalidator.fresh(repeat.subject)
        if revision is None:
            revision = await Revalidation(self.revalidator, repeat.subject).confirmed()
        if revision == repeat.revision:
            found = await self.completions.look_up(repeat.key, repeat.max_age, repeat.replay_fields, dialect)
            outcome.cache = found.result
        outcome.steps["lookup"] = perf_counter() - started
        return found

    async def _look_up(
        self, key: CompletionKey, plan: CachePlan, parsed: ParsedRequest, dialect: Dialect, known: dict[str, Miss]
    ) -> tuple[Hit | Miss, str]:
        """Return what the store has, and the revision of its key. `known` has what was just looked up, by key.

        Only a request that has found an answer, or a call to share, waits for the engine to confirm it.
        """

        async def under(revision: str) -> Hit | Miss:
            name, fields = key.under(revision), parsed.body.fields
            return known.pop(name, None) or await self.completions.look_up(name, plan.max_age, fields, dialect)

        expected = key.revalidation.expected
        found = await under(expected)
        if isinstance(found, Miss) and _flight_key(key.under(expected), parsed, dialect) not in self.flights:
            return found, expected
        revision = await key.revalidation.confirmed()
        if revision is None:
            return Miss(Lookup.UNCONFIRMED), expected
        if revision != expected:
            found = await under(revision)
            return found if isinstance(found, Hit) else Miss(Lookup.STALE), revision
        if isinstance(found, Miss) and _flight_key(key.under(revision), parsed, dialect) not in self.flights:
            found = await under(revision)  # the call ended during the wait
        return found, revision


def _flight_key(key: str, parsed: ParsedRequest, dialect: Dialect) -> str:
    return key + repr(list(map(parsed.body.fields.get, dialect.echoed)))


async def _follow(
    parsed: ParsedRequest, dialect: Dialect, shared: ResponseChunks, own: ResponseChunks, outcome: Outcome
) -> ResponseChunks:
    """Yield the shared answer, as a stream or as JSON as this request asked. If that cannot be done, yield `own`."""
    outcome.collapsed = True
    is_waiting = False  # the shared call has the other form, so this client gets nothing until it ends
    ids, head = IdMarker(), None
    try:
        async with aclosing(shared):
            async for chunk in shared:
                head, end = head or _for_follower(chunk.head), chunk.end
                if head is None:
                    break
                if end is not None and end.answer is not None and not (head.streamed and parsed.streamed):
                    headers = [*lasting_headers(head), *(h for h in head.headers if h[0] == OVERFLOW_HEADER)]
                    yield replay(parsed.body.fields, dialect, end.answer, end.usage, headers, head.trace)
                    return
                is_waiting = head.streamed != parsed.streamed
                if not is_waiting:
                    without_usage = chunk.without_usage and ids.marked(chunk.without_usage)
                    yield replace(chunk, head=head, data=ids.marked(chunk.data), without_usage=without_usage)
                    if end is not None:
                        return
    except Failure as failure:
        if not (is_waiting and failure.end_reason is EndReason.ENGINE_DISCONNECTED):
            raise
    outcome.collapsed = False
    async with aclosing(own):
        async for chunk in own:
            yield chunk


def _for_follower(head: Head) -> Head | None:
    """Return the head of a shared call without the leader's cookies, or None if the answer is for the leader alone."""
    if head.status != 200 or not may_share(head.headers):  # an error may be due to a field that the key leaves out
        return None
    return replace(head, headers=[header for header in head.headers if header[0] != "set-cookie"])


def not_cached() -> Failure:
    return Failure(504, EndReason.NOT_CACHED, "The answer is not in the cache, and the request said only-if-cached.")
