"""Serving without an engine: the rewriter that serving uses, and a model of the engine behind it."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from proxy.commands.explain.engine import EngineModel, RequestCost
from proxy.commands.explain.log import Logged
from proxy.commands.explain.templates import Template
from proxy.config.rewrite import Approval, RewriteOptions
from proxy.config.settings import Settings
from proxy.dialects.ollama.fields import options_for
from proxy.model import wire
from proxy.model.mode import Mode, own_mode
from proxy.prompt.parts import Json, Prompt, Scope
from proxy.prompt.template import TemplateShape
from proxy.rewrite.approvals import configured, for_scope
from proxy.rewrite.normalize import Normalizer
from proxy.rewrite.planner import Plan, Planner
from proxy.rewrite.policy import Policy, policy_for
from proxy.rewrite.suggestions import Suggestion
from proxy.tenants.auth import tenant_ids


class Setup(Struct, frozen=True, dict=True):
    """All that decides how one model's requests are rewritten, for one tenant or for all others."""

    model: str
    options: RewriteOptions
    """With the model's own places, and its own mode or the tenant's."""
    engine: Template
    passed_probe: bool = False
    reads_ahead: bool = False
    tenant: str = ""
    """Empty for all tenants that have no mode of their own."""

    @property
    def template(self) -> TemplateShape:
        return self.engine.shape

    @cached_property
    def policy(self) -> Policy:
        options = self.options
        return policy_for(options, options.mode, options.places, self.template, passed_probe=self.passed_probe)

    @cached_property
    def _configured(self) -> dict[str, Approval]:
        return configured(self.options)

    def approvals(self, scope: Scope) -> dict[str, Approval]:
        return for_scope(self._configured, scope)

    def approving(self, approval: Approval) -> "Setup":
        return self._with(approved=(*self.options.approved, approval))

    def alternatives(self) -> Iterator[tuple[str, "Setup"]]:
        """The changes that are worth a trial, each with a name that a remedy can start with."""
        setting = f"tenants.{self.tenant}.rewrite" if self.tenant else "rewrite.mode"
        for mode in {"off": ("system-only", "full"), "system-only": ("full",)}.get(self.options.mode, ()):
            yield f"`{setting}: {mode}`", self._with(mode=mode)
        if self.options.mode == "off":
            return
        if self.policy.awaits_probe:
            yield "A passed probe, or `late-system` in `rewrite.places`,", replace(self, passed_probe=True)
        if self.options.places != "auto":
            yield "`rewrite.places: auto`", self._with(places="auto")
        if self.options.documents == "keep":
            yield "`rewrite.documents: order`, which changes the documents' rank,", self._with(documents="order")

    def _with(self, **options: object) -> "Setup":
        return replace(self, options=self.options.model_copy(update=options))


def scope_of(logged: Logged, model: str) -> Scope:
    """As in serving, so that suggestions have the same ids."""
    return Scope(logged.tenant and tenant_ids(logged.tenant)[-1], model)


def setup_scope(tenant: str, model: str, settings: Settings) -> Scope:
    """Requests for which this is equal share a setup."""
    own = settings.tenants.get(tenant)
    return Scope(tenant if own and own.rewrite else "", model)


def setup_of(scope: Scope, settings: Settings, mode: Mode | None, template: Template) -> Setup:
    """`scope` is from `setup_scope`. `mode` overrides the settings."""
    model, tenant = scope.model, settings.tenants.get(scope.tenant)
    own, options = options_for(model, settings.models), settings.rewrite
    places = options.places if own is None or own.places is None else own.places
    mode = mode or own_mode(tenant.rewrite if tenant else None, own.rewrite if own else None) or options.mode
    ahead = (own and own.ahead) or settings.ahead
    reads_ahead = mode != "off" and (ahead == "on" or (ahead == "auto" and not template.on_unknown_server))
    options = options.model_copy(update={"mode": mode, "places": places})
    return Setup(model, options, template, template.passed_probe, reads_ahead, scope.tenant)


class ReplayedRequest(NamedTuple):
    plan: Plan
    """In mode `off` it was not applied, and serves to name the cause."""
    actions: tuple[str, ...]
    cost: RequestCost
    request: Json
    """As the engine gets it."""
    normalized: Json
    """As the rewriter got it."""


class DryRun:
    def __init__(self, *, finds_avoidable: bool = False) -> None:
        self.planner, self._engine = Planner(), EngineModel(finds_avoidable=finds_avoidable)
        self._requests = 0
        self.setups: dict[Scope, Setup] = {}

    def suggestions(self) -> list[Suggestion]:
        """Those that are open now that all is learned. The greatest saving comes first."""
        found = [
            suggestion
            for scope, known in self.planner.scopes
            for application in known
            for suggestion in self.planner.suggestions(scope, application, self.setups[scope].approvals(scope))
        ]
        return sorted(found, key=lambda suggestion: -suggestion.saved)

    def serve(self, logged: Logged, prompt: Prompt, setup: Setup) -> ReplayedRequest:
        request, dialect = logged.request, logged.dialect
        assert dialect is not None
        is_on, normalizer = setup.options.mode != "off", Normalizer(setup.options)
        if is_on and (changes := dialect.edit_text(request, normalizer.edit)):
            request = wire.overlay(request, changes)
            prompt = dialect.prompt(request) or prompt
        normalized = request
        self._requests += 1
        self.setups[scope := scope_of(logged, setup.model)] = setup
        plan = self.planner.step(scope, prompt, setup.policy, setup.approvals(scope), self._requests)
        if is_on and plan.rewrite.edits:
            request = wire.overlay(request, dialect.apply(request, plan.rewrite))
            prompt = prompt.after(plan.rewrite)
        actions = (*normalizer.actions, *plan.rewrite.actions) if is_on else ()
        link = plan.link if setup.reads_ahead else None
        cost = self._engine.read(setup.model, prompt, setup.engine, logged.answer, link)
        return ReplayedRequest(replace(plan, applied=is_on), actions, cost, request, normalized)
