"""Builds the request that one engine gets, and sends it."""

from collections.abc import Mapping, Set
from time import perf_counter
from typing import Any

from msgspec import Struct
from msgspec.structs import replace
from pydantic import SecretStr

from proxy.conversations.linking import Link
from proxy.engines.engine import Engine
from proxy.engines.exchange import EngineResponse, Outgoing
from proxy.engines.headers import to_engine
from proxy.model.body import RequestBody
from proxy.model.dialect import Changes, Dialect
from proxy.model.errors import Failure
from proxy.model.outcome import UpstreamTrace
from proxy.model.request import ParsedRequest
from proxy.model.yielding import yield_if_large
from proxy.pipeline.rewrite import RewrittenPrompt
from proxy.prompt.template import TemplateShape
from proxy.telemetry.metrics import Metrics
from proxy.tenants.auth import salt_for
from proxy.tokens.engine_call import EngineCall, TargetModel, facts_of
from proxy.tokens.prepared import Prepared
from proxy.tokens.service import TokenService
from proxy.traits.service import ModelTraits

REFUSALS = (400, 413, 422, 500)  # llama.cpp answers 500 when its template rejects a prompt


class EngineRequest(Struct, frozen=True):
    """A client's request, made ready for one engine."""

    parsed: ParsedRequest
    engine: Engine
    headers: Mapping[str, str]
    required: Changes
    """Edits that are always sent: the cache salt, and the request for usage."""
    rewritten: RewrittenPrompt
    prepared: Prepared | None = None
    """What the token service made of the prompt, which may include padding and token ids."""
    uncut: Changes = {}
    """Edits that make the engine refuse a prompt that it would cut, which is the only way to learn of a cut."""
    was_cut: bool = False
    """True if the engine refused the prompt whole, so that this request lets it cut."""
    read_ahead: int = 0
    """How many of its tokens the engine has read ahead."""
    read_before: int = 0
    """How many it read while the client waited, in the calls that placed checkpoints."""

    @property
    def link(self) -> Link[Any] | None:
        return self.rewritten.link

    @property
    def optional(self) -> Changes:
        """Edits that only make the request faster. They are dropped if the engine refuses it."""
        return {**self.rewritten.changes, **self.prepared.changes} if self.prepared else self.rewritten.changes

    @property
    def body(self) -> RequestBody:
        return self.parsed.body.edited({**self.required, **self.uncut, **self.optional})

    @property
    def actions(self) -> tuple[str, ...]:
        """The names of all edits to the prompt."""
        return self.parsed.actions + self.rewritten.actions + (self.prepared.actions if self.prepared else ())

    def without_optional_edits(self) -> "EngineRequest":
        return replace(self, rewritten=RewrittenPrompt(self.parsed.prompt, link=self.link), prepared=None)


class EngineSender:
    def __init__(
        self,
        tokens: TokenService,
        traits: ModelTraits,
        salt_secret: SecretStr | None,
        private_headers: Set[str],
        metrics: Metrics,
    ) -> None:
        self._tokens = tokens
        self._traits = traits
        self._salt_secret = salt_secret
        self._private_headers = private_headers
        self._refused = metrics.degradation("rewrite_refused", "such requests are sent again as they came")

    def headers_for(self, parsed: ParsedRequest) -> dict[str, str]:
        """Return those of the client's headers that an engine may see."""
        return to_engine(parsed.head.headers, self._private_headers)

    async def build(
        self, parsed: ParsedRequest, rewritten: RewrittenPrompt, engine: Engine, model_label: str, *, for_cache: bool
    ) -> EngineRequest:
        """Collect the edits for this engine. Raises `Failure` if the prompt is too long for the model."""
        required = self._required_edits(parsed, engine, for_cache=for_cache)
        headers, prepared = self.headers_for(parsed), None
        uncut: Changes = {}
        if parsed.dialect is not None and parsed.understood:
            facts = facts_of(engine.info, parsed.scope.model)
            limit = parsed.dialect.context_length(parsed.body.fields) or parsed.options.context_length
            if for_cache or self._tokens.refuses_overflow:
                uncut = parsed.dialect.forbid_cutting(parsed.body.fields)
            template = self._traits.of([engine], parsed.scope.model).template if parsed.prompt else TemplateShape()
            cache = engine.prefix_cache(parsed.scope.model)
            model = TargetModel(
                engine.name, engine.info, facts, engine.ask, headers, limit, model_label, cache, template
            )
            try:
                prepared = await self._prepare(parsed, parsed.dialect, rewritten, model)
            except Failure:  # too long, perhaps only because of the text that the rewrite adds
                if not rewritten.changes:
                    raise
                rewritten = RewrittenPrompt(parsed.prompt, link=rewritten.link)
                prepared = await self._prepare(parsed, parsed.dialect, rewritten, model)
        return EngineRequest(parsed, engine, headers, required, rewritten, prepared, uncut)

    async def send(self, request: EngineRequest, trace: UpstreamTrace) -> tuple[EngineRequest, EngineResponse]:
        """Return the request that was sent last, and its response.

        An optimisation never fails a request: if the engine refuses it, it goes again without the optional edits.
        """
        request, response = await self._post_whole_or_cut(request, trace)
        if response.status in REFUSALS and request.optional:
            await response.close()
            refused = request
            request, response = await self._post_whole_or_cut(request.without_optional_edits(), trace)
            if response.status == 200:
                self._report_refusal(refused)
        key = request.engine.options.key
        if response.status >= 400 and key:  # some servers quote the key that they refuse
            response.body = response.body.replace(key.get_secret_value().encode(), b"[key]")
        return request, response

    async def _post_whole_or_cut(
        self, request: EngineRequest, trace: UpstreamTrace
    ) -> tuple[EngineRequest, EngineResponse]:
        """If the engine refuses a prompt that it may not cut, let it cut, unless the settings refuse long prompts."""
        response = await _post(request, trace)
        is_too_long = response.status in REFUSALS and request.uncut and b"context" in response.body
        if is_too_long and not self._tokens.refuses_overflow:
            await response.close()
            request = replace(request, uncut={}, was_cut=True)
            response = await _post(request, trace)
        return request, response

    def _required_edits(self, parsed: ParsedRequest, engine: Engine, *, for_cache: bool) -> Changes:
        edits: dict[str, Any] = {}
        fields, profile = parsed.body.fields, engine.info.profile
        # Every kind of engine gets the salt, so that a failed probe cannot open one tenant's cache to another.
        if self._salt_secret and fields:
            edits["cache_salt"] = salt_for(self._salt_secret, parsed.tenant, fields.get("cache_salt"))
        # Asking llama.cpp for usage moves its `timings` into the chunk that is withheld, so ask only when needed.
        asks = profile.takes_include_usage and (for_cache or not profile.counts_unasked)
        if asks and parsed.dialect is not None and parsed.understood:
            edits.update(parsed.dialect.ask_for_usage(fields))
        return edits

    async def _prepare(
        self, parsed: ParsedRequest, dialect: Dialect, rewritten: RewrittenPrompt, model: TargetModel
    ) -> Prepared:
        fields = parsed.body.edited(rewritten.changes).fields
        call = EngineCall(
            parsed.scope, dialect, fields, rewritten.prompt, model, parsed.head.no_store, bool(rewritten.changes)
        )
        return await self._tokens.prepare(call, may_edit=parsed.mode not in ("off", "observe"))

    def _report_refusal(self, refused: EngineRequest) -> None:
        if refused.prepared is not None and refused.prepared.changes:
            self._tokens.refused(refused.prepared)
        else:
            self._refused.report("an engine refused a rewritten request")


async def _post(request: EngineRequest, trace: UpstreamTrace) -> EngineResponse:
    parsed = request.parsed
    trace.actions = request.actions
    await yield_if_large(parsed.body.raw)
    head = parsed.head
    outgoing = Outgoing(head.method, head.target, request.headers, request.body.encode(), parsed.may_be_resent)
    started = trace.sent_at = perf_counter()
    try:
        return await request.engine.send(outgoing)
    finally:
        trace.steps["engine"] = trace.steps.get("engine", 0) + perf_counter() - started
