"""Runs a server on loopback for the length of a `with` block."""

import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from pathlib import Path

START_SECONDS = 100
STOP_SECONDS = 10


@dataclass(frozen=True)
class Server:
    port: int
    process: subprocess.Popen[bytes]
    log: Path
    seconds_to_ready: float

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"


def free_port() -> int:
    """The port is left in TIME_WAIT. A server can bind it, but the system gives it to no other socket for a minute."""
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()):
        listener.accept()[0].close()
        return int(listener.getsockname()[1])


@contextmanager
def running(
    command: Sequence[object], port: int, ready_path: str | None = None, env: Mapping[str, str] | None = None
) -> Iterator[Server]:
    """Starts `command` and waits for a 200 on `ready_path` or, without one, until `port` takes connections."""
    if _answers(port, None):
        raise SystemExit(f"Port {port} is in use.")
    with (
        tempfile.NamedTemporaryFile(prefix="warmfront-server-", suffix=".log") as output,
        tempfile.TemporaryDirectory(prefix="warmfront-state-", ignore_cleanup_errors=True) as state,
    ):
        log = Path(output.name)
        started = time.monotonic()
        process = subprocess.Popen(
            [str(part) for part in command],
            env={**os.environ, "WARMFRONT_STATE_DIR": state, **(env or {})},  # never the user's own
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
        try:
            while not _answers(port, ready_path):
                if process.poll() is not None or time.monotonic() - started > START_SECONDS:
                    raise RuntimeError(f"{command[0]} did not start:\n{log.read_text(errors='replace')[-4000:]}")
                time.sleep(0.02)
            yield Server(port, process, log, time.monotonic() - started)
        finally:
            process.terminate()
            try:
                process.wait(STOP_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


def _answers(port: int, path: str | None) -> bool:
    connection = HTTPConnection("127.0.0.1", port, timeout=5)
    try:
        connection.connect()
        if path is None:
            return True
        connection.request("GET", path)
        return connection.getresponse().status == 200
    except (OSError, HTTPException):
        return False
    finally:
        connection.close()
