"""Replays a log as it was sent, through the rewriter, and through the rewriter with other settings."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache

from proxy.commands.explain.ahead import AheadRun
from proxy.commands.explain.applications import ApplicationTally
from proxy.commands.explain.dry_run import DryRun, Setup, setup_of, setup_scope
from proxy.commands.explain.engine import EngineModel
from proxy.commands.explain.log import BadLog, Logged
from proxy.commands.explain.remedies import Served, advice_for, loss_reports
from proxy.commands.explain.report import ModelReport, Report, figures
from proxy.commands.explain.returned import with_returned_answers
from proxy.commands.explain.sizes import TextCounter, sizes_of, token_counter
from proxy.commands.explain.templates import Templates
from proxy.config.settings import Settings
from proxy.model.mode import Mode
from proxy.prompt.parts import Json, Prompt, Scope
from proxy.rewrite.policy import Place


def analyse(log: Sequence[Logged], settings: Settings, mode: Mode | None, templates: Templates) -> Report:
    replay, skipped = LogReplay(), 0
    setups: dict[Scope, Setup] = {}
    models, counter_for = [], cache(token_counter)
    template_of = cache(templates.find)
    for logged, returned in with_returned_answers(log):
        prompt = logged.dialect.prompt(logged.request) if logged.dialect else None
        if prompt is None:
            skipped += 1
            continue
        model = logged.model
        scope = setup_scope("" if mode else logged.tenant, model, settings)
        if scope not in setups:
            setups[scope] = setup_of(scope, settings, mode, template_of(model))
            models.append(model_report(setups[scope], template_of(model).source))
        replay.add(logged, returned, prompt, setups[scope], counter_for(templates.tokenizer(model)))
    if not (served := replay.served):
        raise BadLog("holds no chat, Responses or Messages request")
    return Report(
        requests=len(served),
        skipped=skipped,
        before=figures([one.before for one in served]),
        after=figures([one.after for one in served]),
        actions=dict(replay.actions.most_common()),
        causes=dict(Counter(one.cause for one in served if one.cause).most_common()),
        families=replay.applications.reports(replay.proxied),
        suggestions=replay.proxied.suggestions(),
        models=models,
        losses=loss_reports(served),
        ahead=replay.ahead.report,
    )


class LogReplay:
    def __init__(self) -> None:
        self._direct, self.proxied = EngineModel(finds_avoidable=True), DryRun(finds_avoidable=True)
        self.ahead = AheadRun(self.proxied.planner)
        self._trials: defaultdict[str, DryRun] = defaultdict(DryRun)
        self.served: list[Served] = []
        self.actions: Counter[str] = Counter()
        self.applications = ApplicationTally()

    def add(self, logged: Logged, returned: list[Json], prompt: Prompt, setup: Setup, counter: TextCounter) -> None:
        before = self._direct.read(setup.model, prompt, setup.engine, logged.answer)
        self.ahead.pause_before(prompt)
        forwarded = self.proxied.serve(logged, prompt, setup)
        self.ahead.serve(logged, returned, setup, forwarded)
        plan, after = forwarded.plan, forwarded.cost
        savings = {
            name: after.prefill - self._trials[name].serve(logged, prompt, other).cost.prefill
            for name, other in setup.alternatives()
        }
        self.actions.update(forwarded.actions)
        self.applications.add(logged.tenant, plan, before, after, sizes_of(prompt, counter))
        self.served.append(Served(before, after, plan.rewrite.cause, plan.rewrite.cause_at, advice_for(plan), savings))


def model_report(setup: Setup, template_source: str) -> ModelReport:
    is_on, policy = setup.options.mode != "off", setup.policy
    places = dict.fromkeys(
        place.setting for place in Place if is_on and place in policy.places - {Place.STAY, Place.SORTED}
    )
    awaits_probe = is_on and policy.awaits_probe
    return ModelReport(
        setup.model,
        setup.options.mode,
        setup.template,
        template_source,
        list(places),
        awaits_probe,
        setup.tenant,
        setup.passed_probe,
        setup.engine.retention,
    )
