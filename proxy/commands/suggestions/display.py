"""Prints suggestions and approvals for people."""

import json
import re
from collections.abc import Mapping, Sequence

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from proxy.rewrite.suggestions import ShownMessage, Suggestion

PLACES = {
    "stay": ("stays", "yellow"),
    "system-end": ("goes to the end of the system text", "cyan"),
    "late-system": ("goes into a later system message", "cyan"),
    "first-message": ("goes into the first user message", "magenta"),
    "message-end": ("goes to the end of its message", "cyan"),
    "last-message": ("goes into the last message", "magenta"),
    "list-order": ("has its list sorted", "magenta"),
    "tool-order": ("get one order", "magenta"),
    "json-keys": ("get one order of their keys", "magenta"),
}
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def display_suggestion(console: Console, own: Suggestion) -> None:
    def line(text: str) -> None:
        console.print(f"  {plain(text)}", soft_wrap=True)

    console.print(f"Suggestion {own.id}: {own.move}", style="bold")
    whose = [f"model {own.model}"] * bool(own.model) + [f"tenant {own.tenant[:8]}"] * bool(own.tenant)
    line(f"Application: {', '.join([json.dumps(own.application, ensure_ascii=False), *whose])}")
    for moved in own.texts:
        words, colour = PLACES[moved.place]
        line(f"This {words}:" if own.move not in ("tool-order", "json-keys") else f"{moved.text.capitalize()} {words}.")
        if own.move not in ("tool-order", "json-keys"):
            console.print(Padding.indent(Text(plain(moved.text), style=colour), 6))
    share = f"{own.saved:,} of {own.prefill:,} characters of prefill ({own.saved / own.prefill:.0%})"
    line(f"It would have saved {share} in {count_of(own.requests)}.")
    line(f"What could go wrong: {' '.join(own.risks)}")
    for title, messages in (("Before", own.before), ("After", own.after)):
        line(f"{title}:")
        _display_messages(console, messages)
    line(f"To allow it: warmfront approve {own.id}")
    line(f"Or in the settings, under rewrite.approved: - {as_yaml(own.setting)}\n")


def as_yaml(setting: Mapping[str, object]) -> str:
    """JSON in ASCII is YAML too, once pairs of surrogates are written as one character."""
    return re.sub(r"\\ud[89ab]..\\ud...", lambda pair: json.loads(f'"{pair[0]}"'), json.dumps(setting))


def count_of(requests: int) -> str:
    return f"{requests:,} request{'' if requests == 1 else 's'}"


def plain(text: str) -> str:
    """A prompt must not be able to command the terminal."""
    return _CONTROL.sub("\ufffd", text.replace("\r\n", "\n").replace("\r", "\n"))


def _display_messages(console: Console, messages: Sequence[ShownMessage]) -> None:
    for message in messages:
        lines = plain(message.text).split("\n")
        for role, text in zip([message.role, *[""] * len(lines)], lines, strict=False):
            console.print(f"      {role:8}{text}".rstrip(), soft_wrap=True)
