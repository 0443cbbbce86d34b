"""Prints the summary for people."""

import re
from datetime import datetime

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from proxy.commands.suggestions.display import count_of, plain
from proxy.server.status.summary import ApplicationSummary, Offer, Summary

UNKNOWN = (
    "A time is unknown until the engine's speed has been measured on enough streamed requests, and for answers in "
    "which the engine reported no usage."
)
_DIGEST = re.compile(r"[0-9a-f]{32}")


def display(console: Console, summary: Summary) -> None:
    if not summary.requests:
        console.print("No request has been answered yet.")
        return
    period = f"{count_of(summary.requests)} since {datetime.fromtimestamp(summary.since):%Y-%m-%d %H:%M}"
    known = ", as far as known" * (summary.is_partial and summary.seconds is not None)
    console.print(Text.assemble("Waiting: ", _change(summary.seconds), f"{known}, in {period}.\n"), soft_wrap=True)
    figures = Column("Requests", justify="right"), Column("Waiting", justify="right", no_wrap=True)
    table = Table(Column("Application", overflow="fold"), *figures, box=None, pad_edge=False)
    for own in summary.applications:
        table.add_row(_name(own), f"{own.requests:,}" if own.requests else "", _change(own.seconds))
    if summary.other_seconds:
        table.add_row("Other requests", "", _change(summary.other_seconds))
    if summary.hits:
        table.add_row("Answers from the cache", f"{summary.hits:,}", _change(summary.cache_seconds))
    table.add_row("Warmfront's own delay", "", _change(summary.proxy_seconds))
    console.print(table)
    console.print(f"\nThese are estimates. {UNKNOWN * summary.is_partial}".rstrip(), soft_wrap=True)
    offers = [(own, offer) for own in summary.applications for offer in own.suggestions]
    if offers:
        console.print("\nOpen suggestions. `warmfront suggestions` shows the text and the risk of each.", style="bold")
    for own, offer in offers:
        console.print(f'  {offer.id}  {offer.move} for "{plain(own.title or "")}": {_gain(offer)}', soft_wrap=True)


def _name(own: ApplicationSummary) -> Text:
    tenant = own.tenant[:8] if _DIGEST.fullmatch(own.tenant) else own.tenant
    title = "No request since the last start" if own.title is None else own.title or "A prompt without fixed text"
    return Text.assemble(plain(title), (f"\n  {plain(own.model)}, tenant {plain(tenant)}", "dim"))


def _gain(offer: Offer) -> str:
    share, seconds = f"{offer.share:.0%} less prefill", offer.seconds_per_request
    return share if seconds is None else f"about {_duration(seconds)} less for each request ({share})"


def _change(seconds: float | None) -> Text:
    if not seconds:
        return Text("unknown" if seconds is None else "no change")
    return Text(f"{_duration(abs(seconds))} {'less' if seconds > 0 else 'more'}", "green" if seconds > 0 else "red")


def _duration(seconds: float) -> str:
    """As the status page writes it."""
    if seconds >= 180:
        return f"{seconds / 3600:.1f} h" if seconds >= 7200 else f"{seconds / 60:.1f} min"
    if seconds >= 0.9995:
        return f"{seconds:.{2 if seconds < 10 else 1 if seconds < 100 else 0}f} s"
    return f"{seconds * 1000:.{1 if seconds < 0.01 else 0}f} ms"
