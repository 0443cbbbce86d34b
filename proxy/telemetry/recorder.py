"""Writes request bodies to a private file for `explain`, `bench` and `verify`. A thread does all the work."""

import mmap
import os
import stat
import sys
import threading
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, NamedTuple

import msgspec
from msgspec import Raw, Struct

from proxy.model.recording import RECORD_VERSION, VERSION_FIELD
from proxy.model.wire import decode_fields
from proxy.telemetry.metrics import Metrics

MAX_WAITING_BYTES = 64 << 20
STOP_SECONDS = 2
CREDENTIALS = frozenset(("api_key", "authorization", "authorization_token", "headers", "extra_headers"))
"""Fields that hold keys: at the top of a body for a gateway, and in the entry of an MCP server."""
SERVER_LISTS = ("tools", "mcp_servers")
OPENING = f'{{"{VERSION_FIELD}":'.encode()

_decode_entries = msgspec.json.Decoder(list[dict[str, Raw]]).decode


class _Request(NamedTuple):
    time: datetime
    tenant: str
    path: str
    engine: Struct | None
    body: bytes


class Recorder:
    def __init__(self, file: Path, max_bytes: int, metrics: Metrics) -> None:
        self._file, self._max_bytes = file, max_bytes
        self._waiting: deque[_Request] = deque()
        self._added_bytes = self._taken_bytes = 0  # each is changed by one thread only
        self._wake = threading.Event()
        self._stopping = False
        self._failing = metrics.degradation("record", "requests are not recorded")
        self._full = metrics.degradation("record_full", "requests are not recorded")

    def add(self, tenant: str, path: str, headers: Mapping[str, str], body: bytes, engine: Struct | None) -> None:
        """Record a request unless it says `no-store`. `body` is a JSON object. This never waits."""
        if "no-store" in headers.get("cache-control", "").lower():
            return
        if self._added_bytes - self._taken_bytes > MAX_WAITING_BYTES:
            self._failing.report("the disk does not keep up")
            return
        self._added_bytes += len(body)
        self._waiting.append(_Request(datetime.now(UTC), tenant, path, engine, body))
        self._wake.set()

    @contextmanager
    def running(self) -> Iterator[None]:
        writer = threading.Thread(target=self._write_until_stopped, name="recorder", daemon=True)
        writer.start()
        try:
            yield
        finally:
            self._stopping = True
            self._wake.set()
            writer.join(STOP_SECONDS)

    def _write_until_stopped(self) -> None:
        is_last_round = False
        while not is_last_round:
            self._wake.wait()
            self._wake.clear()
            is_last_round = self._stopping
            while self._waiting:
                request = self._waiting.popleft()
                self._write(request)
                self._taken_bytes += len(request.body)

    def _write(self, request: _Request) -> None:
        try:
            line = _line(request)
            with opened(self._file) as file:  # each time, so that the file can be moved away or emptied
                size = file.seek(0, os.SEEK_END)
                if size + len(line) > self._max_bytes:
                    self._full.report("the file has reached `record_bytes`")
                    return
                if file.write(line) < len(line):
                    file.truncate(size)
                    raise OSError(0, "the disk is full")
        except (OSError, ValueError) as error:
            self._failing.report(getattr(error, "strerror", None) or type(error).__name__)
        else:
            if not self._waiting:
                self._failing.recover()
            if not size:
                self._full.recover()


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    """The recording, which only its owner can read, locked against other workers. Raises `OSError`."""
    no_link = getattr(os, "O_NOFOLLOW", 0)
    with open(path, "a+b", buffering=0, opener=lambda name, flags: os.open(name, flags | no_link, 0o600)) as file:
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode):
            raise OSError(0, "not a regular file")
        if sys.platform != "win32":
            import fcntl

            if status.st_uid != os.geteuid():
                raise OSError(0, "another user owns it")
            fcntl.flock(file, fcntl.LOCK_EX)
        _keep_whole_records(file)
        if stat.S_IMODE(status.st_mode) != 0o600:
            path.chmod(0o600)
        yield file


def _keep_whole_records(file: IO[bytes]) -> None:
    """Refuse a file that holds something else, and drop a last line that a crash has cut short."""
    file.seek(0)
    if not (opening := file.read(len(OPENING))):
        return
    if opening != OPENING:
        raise OSError(0, "it holds something other than a recording")
    file.seek(-1, os.SEEK_END)
    if file.read(1) != b"\n":
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            end = content.rfind(b"\n") + 1
        file.truncate(end)


def _line(request: _Request) -> bytes:
    # In JSON, a line end can only stand between values.
    body = _without_credentials(request.body).replace(b"\n", b" ").replace(b"\r", b" ")
    record = {VERSION_FIELD: RECORD_VERSION, **request._asdict(), "body": Raw(body)}
    return msgspec.json.encode(record) + b"\n"


def _without_credentials(body: bytes) -> bytes:
    fields = decode_fields(body)
    kept = {name: value for name, value in fields.items() if name not in CREDENTIALS}
    for name in kept.keys() & SERVER_LISTS:
        with suppress(msgspec.ValidationError):
            entries = _decode_entries(kept[name])
            if not all(map(CREDENTIALS.isdisjoint, entries)):
                cleaned = [{key: value for key, value in entry.items() if key not in CREDENTIALS} for entry in entries]
                kept[name] = Raw(msgspec.json.encode(cleaned))
    return body if kept == fields else msgspec.json.encode(kept)
