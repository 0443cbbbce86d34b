"""Finds out how `serve` would treat a model: by its settings, its template and the probe."""

import asyncio
from collections.abc import Iterable

from msgspec.structs import replace
from rich.console import Console

from proxy.commands.bench.errors import CommandError, printable
from proxy.commands.bench.exchange import ApiRequest
from proxy.commands.check.template import stored_results
from proxy.commands.explain.analysis import model_report
from proxy.commands.explain.dry_run import Setup, setup_of, setup_scope
from proxy.commands.explain.report import ModelReport
from proxy.commands.explain.templates import Templates
from proxy.commands.verify.asking import Asker
from proxy.config.settings import Settings
from proxy.dialects.registry import CHAT
from proxy.traits.asking import ANSWER_TOKENS, without_thinking
from proxy.traits.probe import Probe, Verdict
from proxy.traits.render import RENDERERS
from proxy.traits.results import result_key


async def find_setups(
    asker: Asker, model: str, tenants: Iterable[str], settings: Settings, console: Console
) -> list[tuple[Setup, ModelReport]]:
    """One for each tenant with a mode of its own, and one for the others. In mode `observe`, what `full` would do.

    The model must be loaded.
    """
    template = await asyncio.to_thread(Templates(settings, None, asks_engine=True).find, model)
    scopes = sorted({setup_scope(tenant, model, settings) for tenant in tenants})
    setups, engine = [setup_of(scope, settings, None, template) for scope in scopes], asker.caller.engine
    needs_probe = any(setup.options.mode != "off" and setup.policy.awaits_probe for setup in setups)
    if needs_probe and engine.info.profile.kind in RENDERERS:
        async with stored_results(settings) as results:
            stored = await results.load(result_key(engine, model))
        if stored is None:
            console.print(f"Probing whether {printable(model)} reads a later system message")
        verdict = stored.verdict if stored else await _probe(asker, model)
        setups = [replace(setup, passed_probe=verdict is Verdict.PASSED) for setup in setups]
    return [(setup, model_report(setup, template.source)) for setup in setups]


async def _probe(asker: Asker, model: str) -> Verdict:
    probe, fields = Probe(), without_thinking(asker.caller.engine)
    try:
        async with asyncio.timeout_at(asker.deadline):
            while trial := probe.next_trial():
                answer = await asker.ask(
                    ApiRequest(CHAT, {"messages": trial.messages(), **fields}), model, ANSWER_TOKENS
                )
                probe.record(trial, answer.text)
    except TimeoutError:
        fix = "Raise --seconds, or list the places in `rewrite.places`."
        raise CommandError("The time ran out during the probe.", fix) from None
    return probe.verdict()
