"""The command line."""

from typing import Annotated

import msgspec
import typer

from proxy.commands.running import Config, Url, ask, status_link
from proxy.config.settings import load_settings


def status(
    url: Url = None,
    config: Config = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show how much waiting Warmfront has saved each application, and what open suggestions would add."""
    from rich.console import Console

    from proxy.commands.status.display import display
    from proxy.server.status.summary import Summary

    answer = ask("GET", "savings", url, config)
    if as_json:
        typer.echo(msgspec.json.format(answer))
        return
    console = Console(markup=False, emoji=False, highlight=False)
    display(console, msgspec.json.decode(answer, type=Summary))
    console.print(f"\nStatus page: {status_link(load_settings(config), url)}", soft_wrap=True)
