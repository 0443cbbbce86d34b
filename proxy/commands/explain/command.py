"""The command line of `warmfront explain`."""

from pathlib import Path
from typing import Annotated

import msgspec
import typer

from proxy.commands.explain.analysis import analyse
from proxy.commands.explain.log import BadLog, read_log
from proxy.commands.explain.templates import Templates, parse_shape
from proxy.config.settings import load_settings
from proxy.model.mode import Mode


def explain(
    file: Annotated[
        typer.FileBinaryRead,
        typer.Argument(metavar="FILE", help="A recording, or request bodies or batch lines in JSON. - is stdin."),
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print the report as JSON.")] = False,
    min_reuse: Annotated[
        float | None,
        typer.Option(min=0, max=1, metavar="SHARE", help="Exit with 1 if less than this, such as 0.8, is reused."),
    ] = None,
    mode: Annotated[
        Mode | None,
        typer.Option(help="The rewrite mode. `off` judges the requests as sent.", show_default="system-only"),
    ] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE.yaml", envvar="WARMFRONT_CONFIG", help="A file of settings.")
    ] = None,
    upstream: Annotated[
        str | None, typer.Option(metavar="URL", help="An engine to ask for each model's chat template.")
    ] = None,
    tokenizer: Annotated[
        str | None, typer.Option(metavar="NAME", help="For token counts and the chat template: a folder or a hub name.")
    ] = None,
    template: Annotated[
        str | None, typer.Option(metavar="SHAPE", help="The template's shape, as in after-first-system,in-place.")
    ] = None,
) -> None:
    """Show what changes in logged prompts, where it would go, and how much prefill that saves."""
    try:
        shape = None if template is None else parse_shape(template)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--template") from None
    settings = load_settings(config, upstream=upstream, tokenizer=tokenizer)
    try:
        log = list(read_log(file))
        report = analyse(log, settings, mode, Templates(settings, shape, asks_engine=bool(upstream), log=log))
    except BadLog as error:
        typer.echo(f"{getattr(file, 'name', 'stdin')}: {error}", err=True)
        raise typer.Exit(2) from None
    if as_json:
        typer.echo(msgspec.json.format(msgspec.json.encode(report)))
    else:
        from proxy.commands.explain.display import display

        display(report)
    if min_reuse is not None and not report.after.reuse >= min_reuse:
        typer.echo(f"Reuse is {report.after.reuse:.1%}, under the {min_reuse:.1%} asked for.", err=True)
        raise typer.Exit(1)
