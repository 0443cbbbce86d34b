"""The request, response and errors that both HTTP clients use."""

import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Protocol

from msgspec import Struct

from proxy.model import descriptors
from proxy.model.compression import coding_of
from proxy.model.errors import EndReason, Failure
from proxy.model.wire import joined

UNAVAILABLE = (502, 503, 504)
STALE_SECONDS = 1
MAX_ANSWER_BYTES = 512 << 20


class Outgoing(Struct, frozen=True):
    method: str
    target: str
    headers: Mapping[str, str]
    """Header values, here and in responses, are their bytes decoded as Latin-1."""
    body: bytes
    repeatable: bool
    """Whether it does no harm to send it twice."""

    def met_stale_connection(self, failure: Failure, sent: float) -> bool:
        """Whether a pooled connection seems to have closed before the request reached it, and it may go again."""
        is_soon = time.monotonic() - sent < STALE_SECONDS
        return self.repeatable and is_soon and failure.end_reason is EndReason.ENGINE_DISCONNECTED


class EngineResponse(ABC):
    """A response that has begun: `body` is the whole of a JSON document, or the first chunk of anything else.

    The `body` of a stream is empty if the stream has been silent until a comment is due.
    """

    def __init__(self, status: int, headers: list[tuple[str, str]]) -> None:
        self.status = status
        self.headers = headers
        fields = dict(headers)
        self.content_type = fields.get("content-type", "").lower()
        self.coding = coding_of(fields.get("content-encoding", ""))
        self.is_framed = "content-length" in fields or "transfer-encoding" in fields
        """False if only the end of the connection may say where the body ends."""
        self.body = b""
        self.complete = False
        self.sent = 0.0
        """When the request was sent, by `time.monotonic`."""

    @abstractmethod
    async def read(self, timeout: float) -> bytes:
        """The next chunk. Empty at the end. After a timeout it may be called again, and nothing is lost."""

    @abstractmethod
    async def close(self) -> None:
        """Closing an unfinished response is how an engine is told to stop."""

    async def read_rest(self, timeout: float) -> None:
        """Make `body` the whole body."""
        chunks, size = [self.body], len(self.body)
        while not self.complete:
            chunks.append(await self.read(timeout))
            if (size := size + len(chunks[-1])) > MAX_ANSWER_BYTES:
                message = f"The engine's answer is over {MAX_ANSWER_BYTES >> 20} MiB."
                raise Failure(502, EndReason.ANSWER_TOO_LARGE, message)
        self.body = await joined(chunks)


class HttpClient(Protocol):
    async def execute(self, outgoing: Outgoing, timeout: float) -> EngineResponse:
        """Returns once the headers have come. Raises one of the failures below."""

    async def close(self) -> None: ...


def unreachable(cause: str) -> Failure:
    if descriptors.are_scarce():  # then the fault is not the engine's, whatever the resolver or TLS made of it
        return descriptors.exhausted()
    return Failure(502, EndReason.ENGINE_UNREACHABLE, f"Warmfront could not connect to the engine: {cause}.")


def disconnected(cause: str) -> Failure:
    return Failure(502, EndReason.ENGINE_DISCONNECTED, f"The connection to the engine broke: {cause}.")


def silent(timeout: float) -> Failure:
    return Failure(504, EndReason.ENGINE_TIMEOUT, f"The engine was silent for {timeout:g} seconds.")
