"""Refuses values that would be taken literally, though they were meant as something else."""

import re
from collections.abc import Iterator
from pathlib import PurePath
from typing import Annotated, Any

from pydantic import BeforeValidator, ByteSize, Field

_SIZE = re.compile(r"\d+(?:_\d+)*|\d*\.?\d+ ?[a-zA-Z]+", re.ASCII)
# As shells, Compose, Kubernetes, Helm, Windows, LiteLLM and examples write them.
_PLACEHOLDER = re.compile(
    r"\$\{\w+[^}]*\}|\$\(\w[^)]*\)|\{\{.*\}\}|^replace-with-"
    r"|^(?:\$[A-Z_][A-Z0-9_]*|%[A-Z_]\w*%|<[\w -]+>|os\.environ/\w+)(?:$|[/\\])"
)
_QUOTED = re.compile(r"""(["']).*\1""")
_SWITCHES = frozenset(("true", "false", "on", "off", "yes", "no", "none", "null", "disabled", "0"))
NOT_SWITCHES = ("admin_token", "record", "salt_secret", "state_dir", "tenant_header", "tokenizer")
"""Any text turns these on, even `off`."""


def _whole_size(value: Any) -> Any:
    if isinstance(value, str) and not _SIZE.fullmatch(value.strip()):  # pydantic ignores what follows a comma
        raise ValueError("must be a number of bytes, or one number and a unit, such as 1500MB or 1.5GiB")
    return value


Bytes = Annotated[ByteSize, BeforeValidator(_whole_size)]
Size = Annotated[Bytes, Field(gt=0)]


def check_literal(values: dict[str, Any]) -> None:
    """Raise `ValueError` for the first such value. The message does not quote it."""
    for name in NOT_SWITCHES:
        if isinstance(value := values.get(name), str | PurePath) and str(value).strip().lower() in _SWITCHES:
            raise ValueError(f"{name}: is not a switch, and would take this word as its value. Leave it out for off.")
    for name, value in values.items():
        for place, text in _texts(name, value) if name != "rewrite" else ():  # its phrases may be any text
            if _PLACEHOLDER.search(text):
                raise ValueError(
                    f"{place}: holds a placeholder. Give the value itself, here or in a WARMFRONT_ variable."
                )
            if _QUOTED.fullmatch(text):
                raise ValueError(f"{place}: its quotes would be part of the value. Remove them.")


def _texts(place: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, str | PurePath):
        yield place, str(value).strip()
    elif isinstance(value, dict | list | tuple):
        for name, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield f"{place}.{name}", str(name)
            yield from _texts(f"{place}.{name}", inner)
