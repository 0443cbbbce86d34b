"""The processes of a run, all on loopback."""

import resource
import sys
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager

from scripts.testbed.servers import Server, free_port, running
from testkit import processes
from testkit.processes import python

WATCHED = python("loadtests.gateway.watched")


def engine(port: int | None = None) -> AbstractContextManager[Server]:
    port = port or free_port()
    return running(python("loadtests.gateway.engine", port), port, "/health")


def warmfront(
    engines: Iterable[Server], redis: Server, command: Sequence[object] = (), **settings: object
) -> AbstractContextManager[Server]:
    upstream = [engine.url for engine in engines]
    return processes.warmfront(command=command, upstream=upstream, redis=f"redis://127.0.0.1:{redis.port}", **settings)


def allow_many_sockets() -> None:
    """For this process and those that it starts."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def conclude(checks: dict[str, bool]) -> None:
    for claim, holds in checks.items():
        print(f"{'ok    ' if holds else 'FAILED'}  {claim}")
    sys.exit(not all(checks.values()))
