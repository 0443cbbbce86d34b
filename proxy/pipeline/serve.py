"""A request for a completion, up to the point where the cache answers it or it is forwarded."""

from contextlib import aclosing
from dataclasses import dataclass
from time import perf_counter

from msgspec.structs import replace

from proxy.cache.completions import CompletionCache, Hit, Miss, lasting_headers, replay
from proxy.cache.flights import Flights
from proxy.cache.keys import completion_key, revision_of, variant
from proxy.cache.policy import CachePlan, plan_for, why_uncacheable
from proxy.cache.repeats import Repeat, Repeats, replay_fields
from proxy.cache.sharing import may_share
from proxy.config.cache import CacheMode
from proxy.dialects.ids import IdMarker
from proxy.dialects.ollama.fields import is_ollama_path, spellings
from proxy.model.dialect import Dialect
from proxy.model.errors import EndReason, Failure
from proxy.model.headers import OVERFLOW_HEADER
from proxy.model.outcome import CacheResult, Lookup, Outcome
from proxy.model.request import ParsedRequest, RequestHead, Tenant
from proxy.model.response import Head, RelayedResponse, ResponseChunk, ResponseChunks
from proxy.model.yielding import yield_if_large
from proxy.pipeline.forward import Destination, Forwarder
from proxy.pipeline.parse import RequestParser, fingerprint
from proxy.telemetry.recorder import Recorder
from proxy.tenants.auth import Authenticator
from proxy.tenants.quotas import Quotas
from proxy.upstream.fleet import Fleet


@dataclass(frozen=True)
class Pipeline:
    """The steps write what happened to `outcome`, and decide nothing by it."""

    cache_mode: CacheMode
    authenticator: Authenticator
    quotas: Quotas
    parser: RequestParser
    fleet: Fleet
    completions: CompletionCache
    repeats: Repeats
    flights: Flights
    forwarder: Forwarder
    recorder: Recorder | None = None

    async def serve(
        self, head: RequestHead, tenant: Tenant, body: bytes, dialect: Dialect, outcome: Outcome
    ) -> ResponseChunk | RelayedResponse:
        """Return the whole response on a hit. Otherwise return chunks, which call the engine once they are read."""
        # 1. If these very bytes were a hit before, their key is known and they need no parsing.
        name = fingerprint(head, tenant, body) if self.repeats.may_know(body) else None
        repeat = self.repeats.take(name)
        found = await self._look_up_repeat(repeat, dialect, outcome) if repeat else None
        if repeat and isinstance(found, Hit):
            self.repeats.keep(name, body, repeat)
            self._record(head, tenant, dialect, body)
            return found.response

        # 2. Parse the request, and find the engines that have its model.
        parsed = await self.parse(head, tenant, body, outcome, dialect)
        destination = await self.destination(parsed, outcome)
        if parsed.understood:
            self._record(head, tenant, dialect, body)

        # 3. Look it up, if the policy allows that and step 1 has not just missed the same key.
        started, fields, (pool, label) = perf_counter(), parsed.body.fields, destination
        plan = self.plan(parsed, why_uncacheable(parsed, dialect), outcome)
        revision, key = revision_of(parsed, pool), None
        if plan.writes:
            identity = dialect.identity({**fields, **parsed.packed})
            key = completion_key(parsed, variant(parsed, pool.name, revision), identity)
        if key is None or not plan.reads:
            found = Miss(plan.skip or Lookup.ABSENT)
        elif found is None or repeat is None or repeat.key != key:
            found = await self.completions.look_up(key, plan.max_age, fields, dialect)
        outcome.cache = found.result
        outcome.steps["lookup"] = outcome.steps.get("lookup", 0) + perf_counter() - started
        if isinstance(found, Hit):
            if (kept := replay_fields(fields)) is not None:
                repeat = Repeat(
                    found.key, plan.max_age, kept, pool, parsed.scope.model, revision, label, parsed.output_cap
                )
                self.repeats.keep(name or fingerprint(head, tenant, body), body, repeat)
            return found.response
        if plan.only_if_cached:
            raise not_cached()

        # 4. Forward it. Equal requests that may read the cache share one call.
        chunks = self.forwarder.forward(parsed, destination, outcome, key)
        if key is not None and plan.reads:
            chunks = self._share(key, parsed, dialect, chunks, outcome)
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

    def _record(self, head: RequestHead, tenant: Tenant, dialect: Dialect, body: bytes) -> None:
        if self.recorder:
            self.recorder.add(tenant.name or tenant.id, dialect.path, head.headers, body)

    async def _look_up_repeat(self, repeat: Repeat, dialect: Dialect, outcome: Outcome) -> Hit | Miss:
        started = perf_counter()
        outcome.model, outcome.output_cap = repeat.label, repeat.output_cap
        found = await self.completions.look_up(repeat.key, repeat.max_age, repeat.replay_fields, dialect)
        outcome.cache, outcome.steps["lookup"] = found.result, perf_counter() - started
        return found

    def _share(
        self, key: str, parsed: ParsedRequest, dialect: Dialect, own: ResponseChunks, outcome: Outcome
    ) -> ResponseChunks:
        """Join the call of an equal request that is in flight, or else let others join this request's `own`."""
        flight = key + repr(list(map(parsed.body.fields.get, dialect.echoed)))
        shared = self.flights.join(flight)
        return self.flights.lead(flight, own) if shared is None else _follow(parsed, dialect, shared, own, outcome)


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
