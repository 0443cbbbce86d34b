"""Prints the results as tables."""

from collections.abc import Iterator
from statistics import median

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from proxy.commands.bench.errors import printable
from proxy.commands.bench.figures import Results, Side, WorkloadResult

NOTICEABLE = 1.25  # a ratio of times below this is within the noise of a short run
NOTICEABLE_SECONDS = 0.005


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "unknown"
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1000:.{0 if seconds >= 0.01 else 1}f} ms"


def verdict(direct: float, through: float) -> Text:
    ratio = max(direct, through) / min(direct, through)
    if ratio < NOTICEABLE or abs(direct - through) < NOTICEABLE_SECONDS:
        return Text("about the same", "dim")
    times = f"{ratio:.{0 if ratio >= 10 else 1}f}×"
    return Text(f"{times} faster", "bold green") if through < direct else Text(f"{times} slower", "bold red")


def show(results: Results, console: Console) -> None:
    console.print(Text(f"{printable(results.model)} at {results.upstream} ({results.engine})", "bold"))
    for workload in results.workloads:
        console.print(Text.assemble("\n", (printable(workload.name), "bold cyan"), f": {_headline(workload)}"))
        console.print(Padding(_table(workload), (0, 0, 0, 2), expand=False))
        for note in _notes(workload):
            console.print(Padding(Text(note, "dim"), (0, 0, 0, 2), expand=False))
    if any(side.predicted for workload in results.workloads for side in (workload.direct, workload.warmfront)):
        console.print("\n~ Predicted: the engine does not report cached tokens. Times are measured.")


def _headline(workload: WorkloadResult) -> str:
    sizes = [sample.prompt_tokens for sample in workload.direct.samples if sample.prompt_tokens]
    size = f" of {median(sizes):,.0f} tokens" if sizes else ""
    return f"{workload.summary} ({workload.requests:,} requests{size})"


def _table(workload: WorkloadResult) -> Table:
    direct, through = workload.direct, workload.warmfront
    table = Table(box=None, pad_edge=False, header_style="dim")
    table.add_column(min_width=22)
    table.add_column("direct", justify="right", min_width=9)
    table.add_column("Warmfront", justify="right", min_width=9)
    table.add_column()

    def add_times(label: str, before: float, after: float) -> None:
        table.add_row(label, duration(before), duration(after), verdict(before, after))

    add_times("TTFT, median", direct.ttft_median_seconds, through.ttft_median_seconds)
    if through.hits and through.engine_ttft_median_seconds:  # compare the same requests on both sides
        missed = [a.ttft_seconds for a, b in zip(direct.samples, through.samples, strict=True) if not b.hit]
        add_times("  without the hits", median(missed), through.engine_ttft_median_seconds)
    add_times("TTFT, p95", direct.ttft_p95_seconds, through.ttft_p95_seconds)
    table.add_row("prefill tokens", *(_figure(side, side.prefill_tokens, ",") for side in (direct, through)))
    table.add_row("prefix reuse", *(_figure(side, side.prefix_reuse, ".0%") for side in (direct, through)))
    table.add_row("whole-answer hits", "-", f"{through.hits / workload.requests:.0%}")
    return table


def _figure(side: Side, value: float | None, form: str) -> str:
    return "unknown" if value is None else f"{'~' * side.predicted}{value:{form}}"


def _notes(workload: WorkloadResult) -> Iterator[str]:
    first = next((number for number, sample in enumerate(workload.warmfront.samples, 1) if sample.rewritten), None)
    if first:
        yield f"Rewritten from request {first} on. The cold requests until then count too."
    if workload.warmfront.hits:
        yield "Hits never reach the engine, so they are left out of prefix reuse."
    if read := sum(sample.ahead_tokens for sample in workload.warmfront.samples):
        used = sum(sample.ahead_used_tokens for sample in workload.warmfront.samples)
        yield f"The engine read {read:,} tokens in the pauses. {used:,} were used, and count as prefill, not as reuse."
    if not workload.steady:
        yield "The engine's speed changed between the sides: distrust these times, and run again when it is idle."
    if workload.refusals:
        yield f"Refused and left out: {len(workload.refusals):,}. {workload.refusals[0]}"
