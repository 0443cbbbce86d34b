"""Identical requests in flight share one engine call, which lasts until the last of them has left.

A stream and a JSON request can share a call. A request that joins gets its own id, and none of the first client's
cookies. It goes to the engine by itself if the shared answer is an error status, is private, cannot be converted, or
broke off before this client had any of it.
"""

import asyncio
from collections import deque

from proxy.model.errors import EndReason, Failure
from proxy.model.response import ResponseChunk, ResponseChunks

MAX_BACKLOG = 16 << 20  # about 60,000 tokens as events; it bounds the history, and what each reader has not read


class _Reader:
    __slots__ = ("backlog", "chunks", "failure", "waiter")

    def __init__(self, chunks: list[ResponseChunk], backlog: int) -> None:
        self.chunks = deque(chunks)
        self.backlog = backlog
        self.failure: Exception | None = None
        self.waiter: asyncio.Future[None] | None = None

    def wake(self) -> None:
        if self.waiter is not None and not self.waiter.done():
            self.waiter.set_result(None)

    def fail(self, failure: Exception) -> None:
        self.failure = failure
        self.wake()


class Flight:
    """One engine call and its readers. It is listed in `directory` for as long as new readers may join."""

    def __init__(self, source: ResponseChunks, key: str, directory: dict[str, "Flight"], max_backlog: int) -> None:
        self._source = source
        self._key = key
        self._directory = directory
        self._max_backlog = max_backlog
        self._history: list[ResponseChunk] | None = []  # None once nobody may join
        self._size = 0
        self._readers: set[_Reader] = set()
        self._progress: asyncio.Event | None = None  # set while the engine waits for the readers
        self._pump: asyncio.Task[None] | None = None
        self._ended = False

    async def follow(self) -> ResponseChunks:
        """Yield every chunk from the first on. Start iterating before any other `await`, or the flight may close."""
        assert self._history is not None
        loop = asyncio.get_running_loop()
        reader = _Reader(self._history, self._size)
        self._readers.add(reader)
        if self._pump is None:
            self._directory[self._key] = self
            self._pump = loop.create_task(self._run())
        try:
            while True:
                while reader.chunks:
                    chunk = reader.chunks.popleft()
                    reader.backlog -= len(chunk.data)
                    if self._progress is not None:
                        self._progress.set()
                    yield chunk
                    if chunk.end is not None:
                        return
                if reader.failure is not None:
                    raise reader.failure
                reader.waiter = loop.create_future()
                await reader.waiter
        finally:
            self._readers.discard(reader)
            if self._progress is not None:
                self._progress.set()
            if not self._readers and not self._ended:
                self._close()
                self._pump.cancel()

    def _close(self) -> None:
        """Take no more readers. Those who have joined go on."""
        if self._history is not None:
            self._history = None
            del self._directory[self._key]

    async def _run(self) -> None:
        try:
            async for chunk in self._source:
                self._hand_out(chunk)
                if self._size > self._max_backlog and not self._ended:
                    self._close()
                    await self._keep_pace()
        except Exception as failure:
            for reader in self._readers:
                reader.fail(failure)
        except asyncio.CancelledError:  # usually because no reader is left
            for reader in self._readers:
                reader.fail(Failure(503, EndReason.OVERLOADED, "The shared call was cancelled.", retry_after=1))
            raise
        finally:
            self._close()
            await self._source.aclose()

    def _hand_out(self, chunk: ResponseChunk) -> None:
        self._size += len(chunk.data)
        if self._history is not None:
            self._history.append(chunk)
        self._ended = chunk.end is not None
        if self._ended or chunk.failed:  # a client that retries at once must not join the failure
            self._close()
        for reader in self._readers:
            reader.chunks.append(chunk)
            reader.backlog += len(chunk.data)
            reader.wake()

    async def _keep_pace(self) -> None:
        """Go no faster than the fastest reader, and cut off those that fall too far behind it."""
        while self._readers and min(reader.backlog for reader in self._readers) > self._max_backlog // 2:
            self._progress = asyncio.Event()
            await self._progress.wait()
        self._progress = None
        fastest = min((reader.backlog for reader in self._readers), default=0)
        for reader in [reader for reader in self._readers if reader.backlog - fastest > self._max_backlog]:
            self._readers.remove(reader)
            reader.chunks.clear()
            reader.fail(Failure(408, EndReason.SLOW_READER, "The client fell too far behind a shared answer."))


class Flights:
    """The flights that may be joined, by key. The engines' slots and queues bound their number."""

    def __init__(self, max_backlog: int = MAX_BACKLOG) -> None:
        self._open: dict[str, Flight] = {}
        self._max_backlog = max_backlog

    def __contains__(self, key: str) -> bool:
        return key in self._open

    def join(self, key: str) -> ResponseChunks | None:
        """Return the chunks of the flight with this key, or None if there is none."""
        flight = self._open.get(key)
        return None if flight is None else flight.follow()

    def lead(self, key: str, source: ResponseChunks) -> ResponseChunks:
        """Start a flight that reads from `source`, and return its chunks."""
        return Flight(source, key, self._open, self._max_backlog).follow()
