"""The `warmfront` command. Each subcommand imports its code when it runs, to keep the start quick."""

import sys
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from io import TextIOWrapper
from pathlib import Path
from typing import Annotated

import typer
from pydantic_settings import SettingsError

from proxy.commands.explain.command import explain
from proxy.commands.running import Config, status_link
from proxy.commands.status.command import status
from proxy.commands.suggestions.command import approve, pin, revoke, suggestions
from proxy.commands.verify.command import verify
from proxy.config.settings import Settings, load_settings
from proxy.config.upstream import UpstreamOptions

cli = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

Upstreams = Annotated[
    list[str] | None,
    typer.Option(metavar="URL", help="An engine. Repeat the flag for a pool.", show_default="one on this machine"),
]
Host = Annotated[str | None, typer.Option(help="The address to listen on.", show_default="127.0.0.1")]
Port = Annotated[int | None, typer.Option(help="The port to listen on.", show_default="8400")]
Redis = Annotated[str | None, typer.Option(metavar="URL", help="Keep the cache in Redis, not in memory.")]
Cache = Annotated[
    str | None, typer.Option(metavar="repeatable|all|off", help="Which answers are cached.", show_default="repeatable")
]
Tokenizer = Annotated[str | None, typer.Option(metavar="HUB_NAME_OR_FOLDER", help="For exact token counts.")]
Workers = Annotated[int | None, typer.Option(help="Processes that serve.", show_default="1")]
Record = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Add request bodies to this file, for explain, bench and verify.")
]


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"warmfront {version('warmfront')}")
        raise typer.Exit


@cli.callback()
def warmfront(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """A caching reverse proxy that keeps the prefix cache of an OpenAI-compatible server warm."""


def _command_with_serve_flags(action: Callable[[Settings], None]) -> None:
    """Registers `action` as a subcommand that takes the flags of `serve`, and calls it with the settings."""

    @cli.command(action.__name__, help=action.__doc__)
    def command(
        upstream: Upstreams = None,
        host: Host = None,
        port: Port = None,
        redis: Redis = None,
        cache: Cache = None,
        tokenizer: Tokenizer = None,
        workers: Workers = None,
        record: Record = None,
        config: Config = None,
    ) -> None:
        settings = load_settings(
            config,
            upstream=upstream,
            host=host,
            port=port,
            redis=redis,
            cache=cache,
            tokenizer=tokenizer,
            workers=workers,
            record=record,
        )
        if not settings.upstream and settings.host in ("127.0.0.1", "localhost", "::1"):
            settings = _with_local_engine(settings)
        settings.check_servable()
        action(settings)


def _with_local_engine(settings: Settings) -> Settings:
    """Only for a Warmfront on loopback, so that no engine is opened to the network unless it is named."""
    from proxy.commands.local_engine import find_local_engine

    url, name = find_local_engine(settings.port)
    if sys.stderr.isatty():
        typer.echo(f"Found an engine on the usual port of {name}. --upstream names another.", err=True)
    return settings.model_copy(update={"upstream": (UpstreamOptions(url=url),)})


@_command_with_serve_flags
def serve(settings: Settings) -> None:
    """Serve in front of one engine or several."""
    from proxy.app import create_app
    from proxy.server.greeting import greeting
    from proxy.server.runner import check_port_is_free, run
    from proxy.telemetry.recorder import opened

    check_port_is_free(settings)
    try:
        with opened(settings.record) if settings.record else nullcontext():
            pass
    except OSError as error:
        raise SettingsError(f"record: {settings.record}: {error.strerror}") from None
    if sys.stderr.isatty():
        typer.echo(greeting(settings, status_link(settings)), err=True)
    run(partial(create_app, settings), settings)


@_command_with_serve_flags
def check(settings: Settings) -> None:
    """Test what `serve` would use with the same flags, and say how to fix what is wrong."""
    from proxy.commands.check.command import run

    raise typer.Exit(run(settings))


@cli.command()
def bench(
    upstream: Annotated[str | None, typer.Option(metavar="URL", help="The engine.")] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="The model to ask.", show_default="one that the engine lists")
    ] = None,
    workload: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="clock, conversation, pauses, tools, repeats or well-ordered. Repeat the flag for several.",
            show_default="clock, repeats, well-ordered",
        ),
    ] = None,
    log: Annotated[Path | None, typer.Option(metavar="FILE", help="Send your own log of requests instead.")] = None,
    requests: Annotated[
        int | None,
        typer.Option(min=1, max=100_000, help="For each workload and side.", show_default="fitted to the engine"),
    ] = None,
    prompt_tokens: Annotated[
        int | None,
        typer.Option(min=100, max=1_000_000, help="The system prompt's size.", show_default="fitted to the engine"),
    ] = None,
    ollama_api: Annotated[bool, typer.Option("--ollama-api", help="Send the workloads to /api/chat.")] = False,
    cache: Cache = None,
    config: Config = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON in place of the table.")] = False,
    chart: Annotated[Path | None, typer.Option(metavar="FILE.svg", help="Draw each request's TTFT.")] = None,
) -> None:
    """Send the same traffic to an engine directly and through Warmfront, and compare."""
    from proxy.commands.bench.command import run
    from proxy.commands.bench.plan import BenchOptions

    settings = load_settings(config, upstream=upstream, cache=cache)
    settings.check_servable()
    options = BenchOptions(model, workload or (), log, requests, prompt_tokens, ollama_api)
    raise typer.Exit(run(settings, options, as_json, chart))


for command in (status, explain, verify, suggestions, approve, revoke, pin):
    cli.command()(command)


def main() -> None:
    if isinstance(sys.stdout, TextIOWrapper):  # reports quote prompts, and a pipe on Windows is not UTF-8
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        cli()
    except SettingsError as error:
        typer.echo(f"Bad settings:\n{error}", err=True)
        raise SystemExit(2) from None
