"""Verifies the requests of a log."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from functools import partial

from rich.console import Console

from proxy.commands.bench.discovery import first_that_chats
from proxy.commands.bench.errors import CommandError, Refused, printable
from proxy.commands.bench.plan import choose_model
from proxy.commands.bench.progress import ProgressDisplay
from proxy.commands.explain.dry_run import Setup, setup_scope
from proxy.commands.explain.log import Logged
from proxy.commands.explain.templates import MAX_ASKED
from proxy.commands.verify.asking import Asker, LeftOut, has_effects
from proxy.commands.verify.cases import Log, in_fair_order, rewritten_cases, suggestions_for
from proxy.commands.verify.changes import changes_in, move_reports, run_trials, worst_pairs
from proxy.commands.verify.options import VerifyOptions
from proxy.commands.verify.report import LogReport
from proxy.commands.verify.setups import find_setups
from proxy.config.rewrite import Approval
from proxy.config.settings import Settings
from proxy.dialects.shapes import as_text
from proxy.prompt.parts import Scope
from proxy.rewrite.approvals import id_of

MAX_TOKENS = 256


async def verify_log(
    asker: Asker, log: Sequence[Logged], settings: Settings, options: VerifyOptions, console: Console
) -> LogReport:
    numbered = [
        (number, options.model or as_text(logged.request.get("model")), logged)
        for number, logged in enumerate(log, start=1)
        if logged.dialect
    ]
    if any(not model for _, model, _ in numbered):
        usual = await choose_model(asker.caller, None, [])
        numbered = [(number, model or usual, logged) for number, model, logged in numbered]
    setups: dict[Scope, Setup] = {}
    models = []
    for rank, (model, count) in enumerate(Counter(model for _, model, _ in numbered).most_common()):
        try:
            if rank >= MAX_ASKED:
                raise Refused(f"Only the {MAX_ASKED} busiest models are verified.", status=0)
            await first_that_chats(asker.caller, [model])
        except Refused as refusal:
            console.print(f"Leaving out {count:,} for the model {printable(model)}. {refusal}")
        else:
            tenants = {logged.tenant for _, asked, logged in numbered if asked == model}
            found = await find_setups(asker, model, tenants, settings, console)
            by_scope = {Scope(setup.tenant, model): setup for setup, _ in found}
            setups |= {Scope(tenant, model): by_scope[setup_scope(tenant, model, settings)] for tenant in tenants}
            models += [report for _, report in found]
    if not setups:
        raise CommandError("The engine answers for no model of the log.", "Name one of its own with --model.")

    approval = (
        await asyncio.to_thread(_approval_for, options.suggestion, numbered, setups) if options.suggestion else None
    )
    if approval:
        setups = {scope: setup.approving(approval) for scope, setup in setups.items()}
    cases = in_fair_order(
        await asyncio.to_thread(rewritten_cases, numbered, setups, id_of(approval) if approval else None)
    )
    harmless = [case for case in cases if not has_effects(case.sent)]
    chosen, left_out = harmless[: options.requests], LeftOut()
    left_out.add("they need state in the engine, or have it run a tool", len(cases) - len(harmless))
    left_out.add("more than --requests", len(harmless) - len(chosen))
    with ProgressDisplay(console, len(chosen)) as progress:
        on_case = partial(progress.begin, "Comparing answers")
        trials = await run_trials(asker, chosen, options.max_tokens or MAX_TOKENS, left_out, on_case)
    return LogReport(
        models=models,
        requests=len(log),
        rewritten=len(cases),
        left_out=dict(left_out),
        changes=changes_in(trials),
        moves=move_reports(cases, trials, setups),
        worst=worst_pairs(trials),
    )


def _approval_for(id: str, log: Log, setups: dict[Scope, Setup]) -> Approval:
    found = {suggestion.id: suggestion for suggestion in suggestions_for(log, setups)}
    if id not in found:
        others = f"It gives {', '.join(found)}." if found else "Record more requests of that application."
        raise CommandError(f"The log does not give the suggestion {printable(id)}.", others)
    return found[id].approval
