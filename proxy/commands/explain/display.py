"""Prints a report for people. Colour only repeats what the words say."""

from collections.abc import Iterator

from msgspec.structs import asdict
from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from proxy.commands.check.template import LATE_SYSTEM, TOOLS
from proxy.commands.explain.report import ApplicationReport, Figures, LossReport, ModelReport, Report, TokensByPart
from proxy.commands.suggestions.display import PLACES, count_of, display_suggestion, plain
from proxy.engines.info import Retention
from proxy.prompt.template import TemplateShape
from proxy.rewrite.views import PartView

MAX_LISTED = 20


def display(report: Report) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    for model in report.models[:MAX_LISTED]:
        console.print(f"Model: {plain(model.model) or 'none named'}{model.for_whom}", style="bold")
        console.print(*(f"  {line}\n" for line in _assumptions(model)), sep="", soft_wrap=True)
    names_tenants = len({application.tenant for application in report.families}) > 1
    for number, application in enumerate(report.families[:MAX_LISTED], start=1):
        _display_application(console, number, application, names_tenants)
    for name, listed in (
        ("models", report.models),
        ("applications", report.families),
        ("suggestions", report.suggestions),
    ):
        if len(listed) > MAX_LISTED:
            console.print(f"{len(listed) - MAX_LISTED} more {name} are listed with --json.\n")
    for suggestion in report.suggestions[:MAX_LISTED]:
        display_suggestion(console, suggestion)
    for loss in report.losses:
        _display_loss(console, loss)
    skipped = f", and {report.skipped} that would only be passed on" if report.skipped else ""
    console.print(f"In all: {count_of(report.requests)}{skipped}", style="bold")
    for title, counts in (("Prefix lost to", report.causes), ("Rewrites", report.actions)):
        listed_counts = ", ".join(f"{name} {count}" for name, count in counts.items())
        console.print(f"  {title}: {listed_counts or 'none'}", soft_wrap=True)
    console.print(f"  {_avoidable(report.before, report.after)}", soft_wrap=True)
    console.print(f"  {_saving(report.before, report.after)}", soft_wrap=True)
    if saved := report.before.prefill_tokens - report.after.prefill_tokens:
        console.print(f"  That is about {abs(saved):,} tokens {'fewer' if saved > 0 else 'more'}.")
    if report.ahead.read:
        waited, read = f"clients wait for {report.ahead.waited:,} characters", f"{report.ahead.read:,} are read"
        console.print(f"  With reading ahead, {waited}, and {read} in the pauses.", soft_wrap=True)


def _assumptions(model: ModelReport) -> Iterator[str]:
    shape, source = model.template, plain(model.template_source)
    if shape == TemplateShape():
        yield f"Template: unknown ({source}). It is assumed that it {TOOLS[shape.tools]}."
    else:
        late = f", and {LATE_SYSTEM[shape.late_system]}" if shape.late_system in LATE_SYSTEM else ""
        yield f"Template, {source}: it {TOOLS[shape.tools]}{late}."
    yield f"Cache: {_cache(model.retention)}."
    yield f"Mode: {model.mode}. Places: {', '.join(model.places) or 'none'}."
    if model.mode == "observe":
        yield "In this mode serving moves nothing. The moves and figures below are those of the default mode."
    if model.awaits_probe:
        yield "A later system message depends on the probe, which `warmfront check` runs. The figures have none."
    elif "late-system" in model.places and model.passed_probe:
        yield "The model has passed the probe, so text may go into a later system message."
    elif "late-system" in model.places:
        yield "A later system message does not depend on the probe, since `rewrite.places` lists it."
    else:
        yield "No text goes into a later system message, whatever the probe would say."


def _cache(retention: Retention) -> str:
    if retention == Retention():
        return "taken to keep everything"
    size = "" if retention.capacity is None else f" of {retention.capacity:,} tokens"
    room = f"{retention.slots} slot{'s' * (retention.slots != 1)}" if retention.slots else f"a pool{size}"
    parks = " and a cache in RAM" if retention.parks_prompts else ""
    return f"{room}{parks}, from which it resumes {'only at checkpoints' if retention.checkpoints else 'anywhere'}"


def _display_application(console: Console, number: int, application: ApplicationReport, names_tenant: bool) -> None:
    kind = ", a template in user messages" if application.role == "user" else ""
    model = plain(application.model) or "no model"
    tenant = f" of tenant {plain(application.tenant)}" if names_tenant else ""
    console.print(f"Application {number}: {count_of(application.requests)}{tenant} to {model}{kind}", style="bold")
    for part in application.parts:
        label, colour = _describe(part)
        console.print(Text(f"  {label}", style=f"bold {colour}"), soft_wrap=True)
        console.print(Padding.indent(Text(plain(part.text), style=colour), 6))
    console.print(f"  {_tokens(application.tokens)}", soft_wrap=True)
    console.print(f"  {_saving(application.before, application.after)}\n", soft_wrap=True)


def _display_loss(console: Console, loss: LossReport) -> None:
    title = f"Lost to {loss.cause}" if loss.cause else "Read again, with no cause found"
    where = f", most at {loss.at}" if loss.at else ""
    share = f"{loss.share:.1%} of the prefill, in {count_of(loss.requests)}{where}"
    console.print(f"{title}: {share}", style="bold", soft_wrap=True)
    lines = [_avoidable(loss.before, loss.after), *loss.remedies]
    if loss.cause and not loss.before.avoidable:
        lines = ["Nothing to remedy: the engine had not read this text before."]
    console.print(*(f"  {line}\n" for line in lines), sep="", soft_wrap=True)


def _describe(part: PartView) -> tuple[str, str]:
    static = f"static, {part.length:,} characters"
    if part.place is None:
        return static, "green"
    where, colour = PLACES[part.place]
    return f"{'changing' if part.changes else static}, {where}: it {part.reason}", colour


def _tokens(tokens: TokensByPart) -> str:
    counts = {part.replace("_", " "): count for part, count in asdict(tokens).items() if part != "exact" and count}
    total = sum(counts.values())
    parts = [
        f"{part} {counts[part]:,} ({counts[part] / total:.0%})" for part in sorted(counts, key=lambda p: -counts[p])
    ]
    estimated = "" if tokens.exact else ", estimated without a tokenizer"
    return f"Tokens in a mean request{estimated}: {', '.join(parts) or 'none'}."


def _avoidable(before: Figures, after: Figures) -> str:
    return f"Avoidable: {before.avoidable:,} characters before, {after.avoidable:,} after."


def _saving(before: Figures, after: Figures) -> str:
    prefill = f"Prefill: {before.prefill:,} characters before, {after.prefill:,} after."
    return f"{prefill} Reuse: {before.reuse:.1%} before, {after.reuse:.1%} after."
