"""Checks where a model's template puts tools and late system messages, and whether the model reads the latter."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING

from proxy.commands.bench.errors import printable
from proxy.commands.check.findings import Finding, Findings, ok, warning
from proxy.config.redis_address import parse_address
from proxy.config.redis_client import connect
from proxy.config.settings import Settings
from proxy.dialects.ollama.fields import options_for
from proxy.engines.activity import Hidden
from proxy.engines.engine import Engine
from proxy.engines.idle import IdleQueue, Work
from proxy.engines.own_calls import Priority, Skipped, Unavailable
from proxy.prompt.template import LateSystem, TemplateShape, ToolsAt
from proxy.store.base import Store
from proxy.store.redis import RedisStore
from proxy.store.sqlite import SqliteStore
from proxy.telemetry.metrics import Metrics
from proxy.traits import asking
from proxy.traits.probe import POSITIONS, Probe, Verdict
from proxy.traits.render import RENDERERS, shape_for_command, shape_from_tokenizer
from proxy.traits.results import ProbeResult, ProbeResults, result_key

if TYPE_CHECKING:
    from proxy.tokens.tokenizer import Tokenizer

START_SECONDS = 5.0
ANSWER_SECONDS = 0.3  # each answer earns so much more time, so a slow engine is given up on early
TOOLS = {
    ToolsAt.FIRST: "puts tools before the system text",
    ToolsAt.AFTER_FIRST_SYSTEM: "puts tools after the first system message",
    ToolsAt.AFTER_SYSTEM: "puts tools after the system text",
    ToolsAt.LAST_USER: "puts tools beside the last user message",
    ToolsAt.NOWHERE: "shows no tools",
}
LATE_SYSTEM = {
    LateSystem.IN_PLACE: "leaves a later system message in place",
    LateSystem.GATHERED: "moves a later system message to the top",
    LateSystem.REFUSED: "has no place for a later system message",
}
VERDICTS = {
    Verdict.PASSED: "It passed the probe, so text can move into a later system message",
    Verdict.FAILED: "It failed the probe, so no text moves into a later system message",
    Verdict.INCONCLUSIVE: "Its answers to the probe prove nothing, so no text moves into a later system message",
}
POSITION_NAMES = {"as-sent": "as sent", "second": "with a second one", "before-last": "with one before the question"}


async def check_template(engine: Engine, model: str, tokenizer: "Tokenizer | None", settings: Settings) -> Findings:
    """Reports the template's shape and the probe's verdict. Neither can be a fault, as Warmfront adapts to both."""
    subject, cause = f"The template of {printable(model)}", "it does not render a plain chat with a system message"
    try:
        shape = await shape_for_command(engine, model)
    except Unavailable as error:
        shape, cause = shape_from_tokenizer(tokenizer) if tokenizer else TemplateShape(), str(error)
    if shape.late_system is LateSystem.UNKNOWN:
        yield ok(f"{subject} is unknown, so no text moves into a later system message: {cause}.")
        return
    yield ok(f"{subject} {TOOLS[shape.tools]}, and {LATE_SYSTEM[shape.late_system]}.")
    if shape.late_system is not LateSystem.IN_PLACE:
        return
    own = options_for(model, settings.models)
    places = settings.rewrite.places if own is None or own.places is None else own.places
    if places != "auto":
        moves = "text can move" if "late-system" in places else "no text moves"
        yield ok(f"The list in `rewrite.places` overrides the probe, so {moves} into a later system message.")
    elif engine.info.profile.kind in RENDERERS:
        async with stored_results(settings) as results:
            key = result_key(engine, model)
            stored = await results.load(key)
            yield _describe(stored) if stored else await _probe(engine, model, results, key)


@asynccontextmanager
async def stored_results(settings: Settings) -> AsyncIterator[ProbeResults]:
    metrics = Metrics()
    store: Store
    if settings.redis is None:
        store = SqliteStore.of(settings, metrics)
    else:
        store = RedisStore(connect(parse_address(settings.redis.get_secret_value())), settings.timeouts.redis, metrics)
    running = asyncio.create_task(store.run())
    await asyncio.sleep(0)  # a task that is cancelled before it starts would not close the connection
    try:
        yield ProbeResults(store, metrics)
    finally:
        running.cancel()
        await asyncio.wait([running])


async def _probe(engine: Engine, model: str, results: ProbeResults, key: str) -> Finding:
    probe, work = Probe(), Work(asking.PURPOSE, model, Priority.SPARE)
    deadline = asyncio.get_running_loop().time() + START_SECONDS
    try:
        with suppress(TimeoutError, Skipped):
            async with asyncio.timeout_at(deadline) as timeout, IdleQueue(engine, for_command=True).turn(work) as turn:
                while trial := probe.next_trial():
                    probe.record(trial, await asking.ask(turn, trial))
                    timeout.reschedule(deadline := deadline + ANSWER_SECONDS)
    except Hidden as error:
        return ok(f"It is not probed, so no text moves into a later system message: {error}.")
    except Unavailable as error:
        return warning(f"It could not be probed: {error}.", "The engine's log should say why.")
    if probe.next_trial():
        return ok("The engine is too busy or slow to be probed now. Warmfront probes it when a layout needs that.")
    return _describe(await results.save(key, probe))


def _describe(result: ProbeResult) -> Finding:
    counts = []
    for position in POSITIONS:
        if scores := [score for score in result.scores if score.position == position]:
            right, asked = sum(score.right for score in scores), sum(score.asked for score in scores)
            counts.append(f"{right} of {asked} {POSITION_NAMES[position]}")
    return ok(f"{VERDICTS[result.verdict]}. Right answers: {', '.join(counts)}.")
