"""Draws each request's time to first token as SVG, with a panel for each workload."""

import math
from collections.abc import Iterator
from html import escape

from proxy.commands.bench.errors import printable
from proxy.commands.bench.figures import Results, WorkloadResult
from proxy.commands.bench.table import duration, verdict

WIDTH, HEADER, PANEL = 760, 56, 220
LEFT, RIGHT, PLOT_TOP, PLOT_HEIGHT = 76, 24, 50, 130
DIRECT, WARMFRONT, INK, GRID = "#2563eb", "#ea580c", "#1f2937", "#e5e7eb"


def chart(results: Results) -> str:
    height = HEADER + PANEL * len(results.workloads)
    title = f"Time to first token: {results.model} ({results.engine})"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}"'
        f' font-family="sans-serif" font-size="12" role="img">',
        f"<title>{escape(printable(title))}</title>",
        '<rect width="100%" height="100%" fill="white"/>',
        _text(16, 26, title, 'font-size="16" font-weight="bold"'),
        _text(16, 46, "● direct", colour=DIRECT),
        _text(90, 46, "● through Warmfront", colour=WARMFRONT),
        _text(240, 46, "○ whole-answer hit", colour=WARMFRONT),
    ]
    for at, workload in enumerate(results.workloads):
        parts += [f'<g transform="translate(0 {HEADER + at * PANEL})">', *_panel(workload), "</g>"]
    return "\n".join([*parts, "</svg>\n"])


def _panel(workload: WorkloadResult) -> Iterator[str]:
    direct, through = workload.direct, workload.warmfront
    medians = direct.ttft_median_seconds, through.ttft_median_seconds
    yield _text(16, 20, f"{workload.name}: {workload.summary}", 'font-weight="bold"')
    yield _text(16, 37, f"median {duration(medians[0])} → {duration(medians[1])}, {verdict(*medians).plain}")

    ceiling = _rounded_up(max(sample.ttft_seconds for sample in direct.samples + through.samples))
    bottom, last = PLOT_TOP + PLOT_HEIGHT, workload.requests - 1

    def x(at: int) -> float:
        return LEFT + (WIDTH - LEFT - RIGHT) * at / max(last, 1)

    def y(seconds: float) -> float:
        return bottom - PLOT_HEIGHT * seconds / ceiling

    for level in (0, ceiling / 2, ceiling):
        yield f'<path d="M{LEFT} {y(level):.1f}H{WIDTH - RIGHT}" stroke="{GRID}"/>'
        yield _text(LEFT - 10, y(level) + 4, duration(level) if level else "0", 'text-anchor="end"')
    yield _text(LEFT, bottom + 20, "request 1")
    yield _text(WIDTH - RIGHT, bottom + 20, str(workload.requests), 'text-anchor="end"')
    for side, colour in ((direct, DIRECT), (through, WARMFRONT)):
        points = [(f"{x(at):.1f}", f"{y(sample.ttft_seconds):.1f}") for at, sample in enumerate(side.samples)]
        yield f'<polyline points="{" ".join(map(",".join, points))}" fill="none" stroke="{colour}"/>'
        for (across, down), sample in zip(points, side.samples, strict=True):
            fill = "white" if sample.hit else colour
            yield f'<circle cx="{across}" cy="{down}" r="3" fill="{fill}" stroke="{colour}"/>'


def _rounded_up(value: float) -> float:
    power = 10.0 ** math.floor(math.log10(value))
    return math.ceil(value / power) * power


def _text(x: float, y: float, text: str, attributes: str = "", colour: str = INK) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" fill="{colour}" {attributes}>{escape(printable(text))}</text>'
