"""Lets the workers of one Warmfront ask each other, over Unix sockets in the folder of their metrics."""

import asyncio
import os
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import closing
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from proxy.telemetry.metrics import Metrics

ASK_SECONDS = 3

Question = TypeVar("Question")
Answer = TypeVar("Answer")


class Workers:
    """Without a folder there is one worker, which only ever asks itself."""

    def __init__(self, folder: str | None, metrics: Metrics) -> None:
        self.name = f"{time.time_ns():x}-{os.getpid()}"
        """The oldest worker's name sorts first."""
        self._folder = Path(folder) if folder else None
        self._topics: dict[str, Topic[Any, Any]] = {}
        self._silent = metrics.degradation("worker_link", "the status page lacks that worker's part")

    def topic(
        self,
        name: str,
        question: type[Question],
        answer: type[Answer],
        respond: Callable[[Question], Awaitable[Answer]],
    ) -> "Topic[Question, Answer]":
        """Say how this worker responds to one kind of question. Every worker must offer the same topics."""
        topic = self._topics[name] = Topic(self, name, question, answer, respond)
        return topic

    def names(self) -> list[str]:
        """The workers that listen, and this one, the oldest first."""
        others = {path.stem for path in self._folder.glob("*.sock")} if self._folder else set()
        return sorted({self.name, *others})

    async def run(self) -> None:
        """Respond to the other workers, until cancelled."""
        if self._folder is None:
            return
        path = self._path(self.name)
        try:
            listener = socket.socket(socket.AF_UNIX)
            listener.bind(str(unlisted := path.with_suffix(".new")))
            unlisted.chmod(0o600)
            listener.listen()
            unlisted.rename(path)  # only now, as others remove a socket that refuses them
        except (OSError, AttributeError) as error:  # too long a path, or no Unix sockets at all
            self._silent.report(f"this worker cannot listen: {type(error).__name__}")
            return
        try:
            with closing(await asyncio.start_unix_server(self._respond, sock=listener)):
                await asyncio.Event().wait()
        finally:
            path.unlink(missing_ok=True)

    async def call(self, worker: str, topic: str, question: object) -> bytes:
        """Returns another worker's answer, which is empty if it gave none."""
        answer = b""
        try:
            async with asyncio.timeout(ASK_SECONDS):
                reader, writer = await asyncio.open_unix_connection(str(self._path(worker)))
                with closing(writer):
                    writer.write(msgspec.msgpack.encode((topic, question)))
                    writer.write_eof()
                    answer = await reader.read()
        except (ConnectionRefusedError, FileNotFoundError):  # it has ended
            self._path(worker).unlink(missing_ok=True)
        except OSError as error:
            self._silent.report(f"a worker does not answer: {type(error).__name__}")
        if answer:
            self._silent.recover()
        return answer

    def _path(self, worker: str) -> Path:
        assert self._folder is not None
        return self._folder / f"{worker}.sock"

    async def _respond(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer):
            try:
                async with asyncio.timeout(ASK_SECONDS):
                    name, question = msgspec.msgpack.decode(await reader.read(), type=tuple[str, msgspec.Raw])
                    topic = self._topics[name]
                    answer = await topic.respond(msgspec.msgpack.decode(question, type=topic.question))
                    writer.write(msgspec.msgpack.encode(answer))
                    await writer.drain()
            except Exception as error:
                self._silent.report(f"another worker got no answer: {type(error).__name__}")


class Topic(Generic[Question, Answer]):
    """One kind of question. An answer is never None, which stands for a worker that gave none."""

    def __init__(
        self,
        workers: Workers,
        name: str,
        question: type[Question],
        answer: type[Answer],
        respond: Callable[[Question], Awaitable[Answer]],
    ) -> None:
        self._workers, self._name, self._answer = workers, name, answer
        self.question, self.respond = question, respond

    async def ask_all(self, question: Question) -> tuple[list[Answer], int]:
        """Returns the answers, the oldest worker's first, and the number of running workers that gave none."""
        names = self._workers.names()
        answers = await asyncio.gather(*(self._ask(name, question) for name in names))
        silent = {name for name, answer in zip(names, answers, strict=True) if answer is None}
        return [answer for answer in answers if answer is not None], len(silent.intersection(self._workers.names()))

    async def ask_oldest(self, question: Question) -> Answer | None:
        """For work that one worker does for all."""
        return await self._ask(self._workers.names()[0], question)

    async def _ask(self, worker: str, question: Question) -> Answer | None:
        if worker == self._workers.name:
            return await self.respond(question)
        data = await self._workers.call(worker, self._name, question)
        try:
            return msgspec.msgpack.decode(data, type=self._answer)
        except msgspec.DecodeError:  # nothing, or the worker ended while it wrote
            return None
