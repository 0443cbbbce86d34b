"""Prints a report for people."""

from collections.abc import Iterator, Mapping, Sequence

from rich import box
from rich.console import Console
from rich.table import Table

from proxy.commands.explain.display import MAX_LISTED
from proxy.commands.explain.report import ModelReport
from proxy.commands.suggestions.display import count_of, plain
from proxy.commands.verify.intervals import Estimate
from proxy.commands.verify.report import Changes, LogReport, MoveReport, Pair, PairedScore, QuestionsReport
from proxy.prompt.template import TemplateShape

SHOWN_CHARACTERS = 600
SCORE_COLUMNS = ("as sent", "moved", "points")


def display(report: LogReport | QuestionsReport) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    for model in report.models if isinstance(report, LogReport) else [report.model]:
        console.print(*_setup(model), sep="\n", end="\n\n", soft_wrap=True)
    if isinstance(report, LogReport):
        _display_log(console, report)
    elif report.places:
        _display_questions(console, report)
    for reason, count in report.left_out.items():
        console.print(f"Left out {count:,}: {plain(reason)}.", soft_wrap=True)


def _setup(model: ModelReport) -> Iterator[str]:
    places = ", ".join(model.places) or "none"
    yield f"Model: {plain(model.model)}{model.for_whom}. Mode: {model.mode}. Places: {places}."
    if model.mode == "observe":
        yield "In this mode serving moves nothing. What follows is what mode full would do."
    if model.template == TemplateShape():
        yield f"Its template is unknown ({plain(model.template_source)}), so no later system message is used."
    elif model.awaits_probe:
        yield "It has not passed the probe, so no later system message is used."


def _display_log(console: Console, report: LogReport) -> None:
    names_tenants = len({move.tenant for move in report.moves}) > 1
    for move in report.moves[:MAX_LISTED]:
        _display_move(console, move, names_tenants)
    if len(report.moves) > MAX_LISTED:
        console.print(f"{len(report.moves) - MAX_LISTED} more are listed with --json.\n")
    for pair in report.worst:
        _display_pair(console, pair)
    compared = report.changes.compared if report.changes else 0
    counts = f"{report.rewritten:,} would be rewritten, {compared:,} compared"
    console.print(f"In all: {count_of(report.requests)}, {counts}", style="bold")
    if report.changes:
        console.print(_changes(report.changes))
        console.print("In brackets are 95% intervals. Noise is what changed when a request was only sent again.")
        console.print("A changed answer need not be a worse one.")


def _display_move(console: Console, move: MoveReport, names_tenant: bool) -> None:
    family = f'"{plain(move.family)}"' if move.family else "requests without system text"
    owner = plain(move.model + f", tenant {move.tenant}" * names_tenant)
    compared = move.changes.compared if move.changes else 0
    console.print(f"{move.move} in {family} ({owner})", style="bold", soft_wrap=True)
    console.print(f"  Compared: {compared:,} of {count_of(move.requests)}")
    if move.changes:
        console.print(_changes(move.changes))
    console.print(f"  To switch it off: {move.switch_off}\n", soft_wrap=True)


def _display_pair(console: Console, pair: Pair) -> None:
    console.print(f"Request {pair.request}: {pair.fault}, after {', '.join(pair.moves)}", style="bold")
    console.print(f"  Last message: {' '.join(plain(pair.last_message).split())}")
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, expand=True, padding=(0, 2))
    for title in ("as sent", "rewritten"):
        table.add_column(title, ratio=1, overflow="fold")
    # Long answers are shown from near the place where they part.
    same = next((at for at, (a, b) in enumerate(zip(pair.as_sent, pair.rewritten, strict=False)) if a != b), None)
    start = max((min(len(pair.as_sent), len(pair.rewritten)) if same is None else same) - SHOWN_CHARACTERS // 2, 0)
    table.add_row(*(_excerpt(text, start) for text in (pair.as_sent, pair.rewritten)))
    console.print(table, "")


def _excerpt(text: str, start: int) -> str:
    end = start + SHOWN_CHARACTERS
    return plain("…" * (start > 0) + text[start:end] + "…" * (end < len(text)))


def _changes(changes: Changes) -> Table:
    rates = {
        "changed answers": changes.answers,
        "changed calls": changes.tool_calls,
        "broken JSON": changes.broken_json,
    }
    rows = [
        (name, _share(rate.rewritten), _share(rate.noise), _points(rate.beyond_noise))
        for name, rate in rates.items()
        if rate
    ]
    return _table(("", "rewritten", "noise", "points beyond noise"), rows)


def _display_questions(console: Console, report: QuestionsReport) -> None:
    default = report.places[0]
    console.print(f"Right answers to {default.score.asked:,} questions, by where the changing text goes", style="bold")
    console.print(_table(("place", *SCORE_COLUMNS), [(one.place, *_score(one.score)) for one in report.places]), "")
    console.print("With these settings (default), by the shape of the prompt", style="bold")
    console.print(_by_shape(default.shapes, report.default_places), "")
    console.print("In brackets are 95% intervals. * marks a loss that chance does not explain.")


def _by_shape(scores: Mapping[str, PairedScore], places: Mapping[str, str]) -> Table:
    rows = [(name, place.partition(",")[0], *_score(scores[name])) for name, place in places.items() if name in scores]
    return _table(("shape", "place", *SCORE_COLUMNS), rows)


def _score(score: PairedScore) -> tuple[str, str, str]:
    mark = " *" * (score.difference.high < 0)
    return f"{score.right_as_sent}/{score.asked}", f"{score.right}/{score.asked}", _points(score.difference) + mark


def _table(titles: Sequence[str], rows: Sequence[Sequence[str]]) -> Table:
    table = Table(*titles, box=None, header_style="dim", padding=(0, 0, 0, 2))
    for row in rows:
        table.add_row(*row)
    return table


def _share(share: Estimate) -> str:
    return f"{share.value:.0%} ({100 * share.low:.0f} to {100 * share.high:.0f})"


def _points(difference: Estimate) -> str:
    return f"{100 * difference.value:+.1f} ({100 * difference.low:+.1f} to {100 * difference.high:+.1f})"
