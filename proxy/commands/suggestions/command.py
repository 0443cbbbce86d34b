"""The command lines."""

from enum import StrEnum
from typing import Annotated
from urllib.parse import quote

import msgspec
import typer

from proxy.commands.running import Config, Url, ask

Id = Annotated[str, typer.Argument(metavar="ID", help="As the log and `warmfront suggestions` show it.")]


class PinKind(StrEnum):
    FIXED = "fixed"
    VOLATILE = "volatile"


def suggestions(
    url: Url = None,
    config: Config = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show the moves that would pay and need your approval, and those that have it."""
    from rich.console import Console

    from proxy.commands.suggestions.display import as_yaml, display_suggestion, plain
    from proxy.server.status.decisions import Decisions

    answer = ask("GET", "suggestions", url, config)
    if as_json:
        typer.echo(msgspec.json.format(answer))
        return
    decisions = msgspec.json.decode(answer, type=Decisions)
    console = Console(markup=False, emoji=False, highlight=False)
    for suggestion in decisions.suggestions:
        display_suggestion(console, suggestion)
    if not decisions.suggestions:
        console.print("No suggestion is open. One takes a few requests of an application.")
    for own in decisions.approvals:
        source = " in the settings" if own.in_settings else ""
        console.print(f"Approved{source}, {own.id}: {plain(as_yaml(own.setting))}", soft_wrap=True)


def approve(id: Id, url: Url = None, config: Config = None) -> None:
    """Allow a suggested move. It takes effect at once."""
    _confirm(ask("PUT", f"approvals/{quote(id, safe='')}", url, config), "Approved")


def revoke(id: Id, url: Url = None, config: Config = None) -> None:
    """Take back an approval or a pin."""
    ask("DELETE", f"approvals/{quote(id, safe='')}", url, config)
    typer.echo(f"Revoked {id}.")


def pin(
    kind: Annotated[PinKind, typer.Argument(help="Fixed text never moves. Volatile text goes to the last message.")],
    phrase: Annotated[str | None, typer.Argument(help="Words that the text has in every request.")] = None,
    after: Annotated[str | None, typer.Option(help="Or the start of the sentence that it comes after.")] = None,
    before: Annotated[str | None, typer.Option(help="Or the start of the sentence that it comes before.")] = None,
    tenant: Annotated[str | None, typer.Option(help="A name or a digest.", show_default="all")] = None,
    model: Annotated[str | None, typer.Option(show_default="all")] = None,
    url: Url = None,
    config: Config = None,
) -> None:
    """Keep some system text in its place, or always move it. It takes effect at once."""
    fields = {"move": kind.value, "text": phrase, "after": after, "before": before, "tenant": tenant, "model": model}
    setting = {name: value for name, value in fields.items() if value is not None}
    _confirm(ask("POST", "approvals", url, config, setting), "Pinned as")


def _confirm(answer: bytes, what: str) -> None:
    given = msgspec.json.decode(answer)
    typer.echo(f"{what} {given['id']}. To take it back: warmfront revoke {given['id']}")
    if not given["is_stored"]:
        typer.echo("It lasts until Warmfront stops. `warmfront suggestions` shows its entry for the settings.")
