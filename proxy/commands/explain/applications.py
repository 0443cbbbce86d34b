"""Reports each application: its system text or its template in user messages, and what moves in it."""

from dataclasses import dataclass, field

from proxy.commands.explain.dry_run import DryRun
from proxy.commands.explain.engine import RequestCost
from proxy.commands.explain.report import ApplicationReport, figures
from proxy.commands.explain.sizes import Sizes, tokens_by_part
from proxy.prompt.parts import Scope
from proxy.rewrite.learn.applications import Application
from proxy.rewrite.planner import Plan
from proxy.rewrite.policy import Policy
from proxy.rewrite.views import view

TEMPLATE_USES = 3


@dataclass
class ApplicationUsage:
    """The requests of one application."""

    scope: Scope
    tenant: str
    costs: list[tuple[RequestCost, RequestCost]] = field(default_factory=list)
    """Before and after."""
    texts: list[tuple[str, Sizes]] = field(default_factory=list)
    """The text, and the sizes of the rest."""


class ApplicationTally:
    def __init__(self) -> None:
        self._usages: dict[Application, ApplicationUsage] = {}

    def add(self, tenant: str, plan: Plan, before: RequestCost, after: RequestCost, sizes: Sizes) -> None:
        for text in plan.seen.texts if plan.seen else ():
            if plan.seen and text.application and text.head.text:
                usage = self._usages.setdefault(text.application, ApplicationUsage(plan.seen.scope, tenant))
                usage.costs.append((before, after))
                usage.texts.append((text.head.text, sizes))

    def reports(self, dry_run: DryRun) -> list[ApplicationReport]:
        """The busiest comes first."""
        reports = [_report(own, usage, dry_run) for own, usage in self._usages.items() if _is_shown(own, usage)]
        return sorted(reports, key=lambda report: -report.requests)


def _is_shown(application: Application, usage: ApplicationUsage) -> bool:
    is_template = bool(application.layout.parts) and len(usage.costs) >= TEMPLATE_USES
    return bool(application.samples) and (is_template or not application.layout.in_message)


def _report(application: Application, usage: ApplicationUsage, dry_run: DryRun) -> ApplicationReport:
    scope, layout, setup = usage.scope, application.layout, dry_run.setups[usage.scope]
    is_on = setup.options.mode != "off"
    policy, approvals = (setup.policy, setup.approvals(scope)) if is_on else (Policy(frozenset()), {})
    shown = view(scope, application, policy, approvals, setup.options.mode)
    return ApplicationReport(
        model=scope.model,
        role=shown.role,
        requests=len(usage.costs),
        before=figures([before for before, _ in usage.costs]),
        after=figures([after for _, after in usage.costs]),
        parts=shown.parts,
        tokens=tokens_by_part(usage.texts, layout, in_message=layout.in_message),
        tenant=usage.tenant,
    )
