"""Warmfront in a process of its own, on loopback."""

import json
import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager

from scripts.testbed.servers import Server, free_port, running


def python(module: str, *arguments: object) -> list[object]:
    return [sys.executable, "-m", module, *arguments]


def warmfront(
    *flags: object,
    command: Sequence[object] = (),
    env: Mapping[str, str] | None = None,
    ready: str = "/readyz",
    **settings: object,
) -> AbstractContextManager[Server]:
    """Runs `COMMAND serve FLAGS` until `ready` answers. Each of the `settings` becomes a `WARMFRONT_*` variable."""
    port = settings["port"] = free_port()
    variables = {
        f"WARMFRONT_{name.upper()}": v if isinstance(v, str) else json.dumps(v) for name, v in settings.items()
    }
    return running([*(command or python("proxy")), "serve", *flags], port, ready, variables | dict(env or {}))
