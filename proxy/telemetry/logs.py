"""The log on standard error: JSON, or plain lines on a terminal. A thread writes it, so no request waits for it."""

import logging
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any

import msgspec

from proxy.telemetry.metrics import Metrics
from proxy.telemetry.readable import readable

MAX_LINES = 20_000
FLUSH_SECONDS = 0.05
ATOMIC_WRITE = 4096  # PIPE_BUF: workers share the pipe, and longer writes may interleave
LOGGERS = ("warmfront", "uvicorn.error", "asyncio")


class Log(logging.Handler):
    def __init__(self, metrics: Metrics) -> None:
        super().__init__()
        self._lines: deque[bytes] = deque()
        self._stream = sys.stderr
        self._format = readable if sys.stderr.isatty() else msgspec.json.Encoder().encode
        self._overflow = metrics.degradation("log", "request lines are dropped")

    def request(self, line: dict[str, Any]) -> None:
        if len(self._lines) >= MAX_LINES:
            self._overflow.report("standard error is not being read")
            return
        if not self._lines:
            self._overflow.recover()
        self._lines.append(self._format(line))

    def emit(self, record: logging.LogRecord) -> None:
        line = {"time": datetime.now(UTC), "level": record.levelname.lower(), "event": record.getMessage().strip()}
        if record.exc_info and record.exc_info[0]:  # without the exception's message, which may quote a prompt
            line["error"] = record.exc_info[0].__name__
            frames = traceback.walk_tb(record.exc_info[2])
            line["trace"] = [f"{frame.f_code.co_filename}:{number}" for frame, number in frames]
        if len(self._lines) < 2 * MAX_LINES:
            self._lines.append(self._format(line))

    @contextmanager
    def running(self) -> Iterator[None]:
        stop = threading.Event()
        writer = threading.Thread(target=self._write_until, args=(stop,), name="log", daemon=True)
        writer.start()
        logging.getLogger("warmfront").setLevel(logging.INFO)
        for name in LOGGERS:
            logging.getLogger(name).addHandler(self)
        try:
            yield
        finally:
            for name in LOGGERS:
                logging.getLogger(name).removeHandler(self)
            stop.set()
            writer.join(1)

    def _write_until(self, stop: threading.Event) -> None:
        while not stop.is_set():
            time.sleep(FLUSH_SECONDS)
            self._write_waiting()
        self._write_waiting()

    def _write_waiting(self) -> None:
        lines = self._lines
        while lines:
            batch = lines.popleft() + b"\n"
            while lines and len(batch) + len(lines[0]) < ATOMIC_WRITE:
                batch += lines.popleft() + b"\n"
            with suppress(OSError, ValueError):  # standard error is closed, so this cannot be reported
                self._stream.write(batch.decode())
                self._stream.flush()
