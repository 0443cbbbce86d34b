"""Runs the comparison, with progress on standard error and the results on standard output."""

import asyncio
import logging
from pathlib import Path

import msgspec
from rich.console import Console

from proxy.commands.bench.chart import chart
from proxy.commands.bench.compare import Comparer
from proxy.commands.bench.discovery import reach
from proxy.commands.bench.errors import CommandError, printable
from proxy.commands.bench.exchange import calling
from proxy.commands.bench.figures import Results
from proxy.commands.bench.plan import BenchOptions, built_in, choose_model, from_log, read_options
from proxy.commands.bench.progress import ProgressDisplay
from proxy.commands.bench.table import show
from proxy.config.settings import Settings


def run(settings: Settings, options: BenchOptions, as_json: bool, chart_file: Path | None) -> int:
    """Runs `warmfront bench` and returns the exit status."""
    logging.getLogger("warmfront").addHandler(logging.NullHandler())  # its warnings are for a server's log
    errors = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
    try:
        if chart_file and (chart_file.suffix.lower() != ".svg" or not chart_file.parent.is_dir()):
            raise CommandError(f"The chart cannot go to {chart_file}.", "Name an .svg file in a folder that exists.")
        results = asyncio.run(measure(settings, options, errors))
    except CommandError as error:
        errors.print(str(error))
        return 1
    if as_json:
        print(msgspec.json.format(msgspec.json.encode(results)).decode())
    else:
        show(results, Console(highlight=False))
    if chart_file:
        try:
            chart_file.write_text(chart(results), encoding="utf-8")
        except OSError as error:
            errors.print(f"The chart cannot go to {chart_file}: {error.strerror}.")
            return 1
    return 0


async def measure(settings: Settings, options: BenchOptions, console: Console) -> Results:
    if len(settings.upstream) > 1 or settings.upstream[0].is_dns_pool:
        raise CommandError(
            "The settings name several engines, and one is measured at a time.", "Choose it with --upstream."
        )
    logged = read_options(options)
    [upstream] = settings.upstreams()
    async with calling(upstream, settings) as engine:
        console.print(f"Trying the engine at {upstream.url}")
        kind = (await reach(engine)).profile.kind
        model = await choose_model(engine, options.model, logged)
        console.print(f"Using the model {printable(model)}" + ("" if options.model else "; --model picks another"))
        workloads = (
            [await from_log(engine, model, options, logged)] if logged else await built_in(engine, model, options)
        )

        with ProgressDisplay(console, 2 * sum(len(workload.queries) for workload in workloads)) as display:
            comparer = Comparer(settings, engine, model, display.begin)
            return Results(upstream.url, kind, model, [await comparer.compare(workload) for workload in workloads])
