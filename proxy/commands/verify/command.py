"""The command line of `warmfront verify`."""

import math
from pathlib import Path
from typing import Annotated

import typer

from proxy.commands.verify.options import PlaceChoice, VerifyOptions
from proxy.config.settings import load_settings


def verify(
    log: Annotated[
        typer.FileBinaryRead | None,
        typer.Argument(metavar="[LOG]", help="A log as `explain` reads it. Without one, built-in questions are asked."),
    ] = None,
    upstream: Annotated[str | None, typer.Option(metavar="URL", help="The engine.")] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="The model to ask.", show_default="those of the log")
    ] = None,
    max_changed: Annotated[
        float | None,
        typer.Option(min=0, max=1, metavar="SHARE", help="Exit with 1 if more, such as 0.1, changes beyond the noise."),
    ] = None,
    seconds: Annotated[int, typer.Option(min=1, max=10**7, help="Stop after so long, and report what there is.")] = 600,
    requests: Annotated[
        int | None,
        typer.Option(min=1, max=10**6, help="How many to compare.", show_default="the whole log, or 360 questions"),
    ] = None,
    max_tokens: Annotated[
        int | None, typer.Option(min=16, help="Where answers are cut off.", show_default="256 for a log")
    ] = None,
    concurrency: Annotated[int, typer.Option(min=1, max=64, help="Requests at a time.")] = 1,
    place: Annotated[
        list[PlaceChoice] | None,
        typer.Option(help="A place for the built-in questions. Repeat the flag for several.", show_default="all"),
    ] = None,
    suggestion: Annotated[
        str | None, typer.Option(metavar="ID", help="Try this suggestion on the log, as if it were approved.")
    ] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE.yaml", envvar="WARMFRONT_CONFIG", help="A file of settings.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
) -> None:
    """Find out whether rewriting changes the answers of your model."""
    from proxy.commands.verify.run import run

    if log and place:
        raise typer.BadParameter("it is for the built-in questions; a log follows the settings", param_hint="--place")
    if suggestion and not log:
        raise typer.BadParameter("it needs a log of that application's requests", param_hint="--suggestion")
    if max_changed is not None and math.isnan(max_changed):
        raise typer.BadParameter("give a share from 0 to 1", param_hint="--max-changed")
    settings = load_settings(config, upstream=upstream)
    settings.check_servable()
    options = VerifyOptions(model, requests, max_tokens, place or (), seconds, concurrency, suggestion)
    raise typer.Exit(run(settings, log, options, max_changed, as_json))
