"""The client's side of one request, in plain ASGI: its head, its body, and the way back to it."""

import re
from random import randbytes

from starlette.types import Receive, Scope, Send

from proxy.model.compression import CODINGS, Unpacker, coding_of
from proxy.model.errors import EndReason, Failure
from proxy.model.outcome import Outcome
from proxy.model.request import RequestHead
from proxy.model.response import RelayedResponse
from proxy.model.wire import joined
from proxy.model.yielding import yielding
from proxy.server.body_budget import BodyBudget
from proxy.server.timeouts import ClientTimeouts
from proxy.server.watchdog import ClientWatchdog
from proxy.server.writer import ResponseWriter

_REQUEST_ID = re.compile(r"[\w.:=/+-]{1,128}", re.ASCII)
_CHECKSUMS = ("content-digest", "content-md5", "repr-digest")


class ClientConnection:
    __slots__ = (
        "_budget",
        "_coding",
        "_held",
        "_receive",
        "_unweighed",
        "head",
        "outcome",
        "watchdog",
        "writer",
    )

    def __init__(
        self, scope: Scope, receive: Receive, send: Send, route: str, budget: BodyBudget, timeouts: ClientTimeouts
    ) -> None:
        self._receive = receive
        self._budget = budget
        self._held = 0  # bytes of the budget
        self._unweighed = b""  # the body, until the objects that it is decoded to count too
        self.head, self._coding = _read_head(scope)
        given = self.head.headers.get("x-request-id")
        self.outcome = Outcome(given if given and _REQUEST_ID.fullmatch(given) else randbytes(12).hex(), route)
        self.watchdog = ClientWatchdog(timeouts, self.outcome.delivery)
        self.writer = ResponseWriter(send, self.head, self.outcome, self.watchdog)

    async def read_body(self) -> bytes:
        """Read the whole body and unpack it, within the limits on its size and on the time that it takes."""
        body = await self._receive_body()
        if self._coding and body:
            body = await self._unpack(body)
        self._unweighed = body
        return body

    async def _receive_body(self) -> bytes:
        declared = self.head.headers.get("content-length", "")
        if declared.isdecimal():
            self._budget.check_size(int(declared))
        chunks = []
        self.watchdog.waiting = self.outcome.started, EndReason.REQUEST_TIMEOUT
        while True:
            message = await self._receive()
            if message["type"] != "http.request":
                raise self.watchdog.client_left()
            chunks.append(chunk := message.get("body", b""))
            self._budget.check_size(self._held + len(chunk))
            self._hold(len(chunk))
            if not message.get("more_body"):
                self.watchdog.waiting = None
                return b"".join(chunks)

    async def _unpack(self, packed: bytes) -> bytes:
        if self._coding not in CODINGS:
            message = f"The body's Content-Encoding must be one of {', '.join(CODINGS)}."
            raise Failure(415, EndReason.INVALID_REQUEST, message)
        unpacker, slices, size = Unpacker(self._coding), [], 0
        try:
            async for unpacked in yielding(unpacker.feed(packed)):
                if unpacked:
                    self._budget.check_size(size := size + len(unpacked))
                    self._hold(max(size - self._held, 0))  # the larger of the two forms counts
                    slices.append(unpacked)
        except ValueError as error:
            raise Failure(400, EndReason.INVALID_REQUEST, f"The body is not valid {self._coding}: {error}.") from None
        if not unpacker.complete:
            raise Failure(400, EndReason.INVALID_REQUEST, f"The body is not valid {self._coding}: it is cut short.")
        return await joined(slices)

    def _hold(self, size: int) -> None:
        self._budget.hold(size)
        self._held += size

    def watch_for_disconnect(self) -> None:
        """From now on, cancel the request if the client leaves."""
        self.watchdog.watch_for_disconnect(self._receive)

    def check_room_to_wait(self) -> None:
        """Raise `Failure` if there is no memory to hold this body for the length of an engine call."""
        self._held += self._budget.hold_decoded(self._unweighed)
        self._unweighed = b""
        self._budget.check_room_to_wait(self._held)

    async def relay(self, response: RelayedResponse) -> None:
        """Write the chunks as they come. If the client leaves or stops reading, close them, which stops the engine."""
        self.check_room_to_wait()
        self.watch_for_disconnect()
        chunks, wants_usage, write = response.chunks, response.wants_usage, self.writer.write
        try:
            async for chunk in chunks:
                await write(chunk, wants_usage)
        finally:
            await chunks.aclose()

    def close(self) -> None:
        self._budget.release(self._held)
        self.watchdog.close()


def _read_head(scope: Scope) -> tuple[RequestHead, str]:
    """Return the head as it fits the unpacked body, and the coding that the body comes in."""
    headers: dict[str, str] = {}
    for raw_name, raw_value in scope["headers"]:
        name, value = raw_name.decode("latin-1"), raw_value.decode("latin-1")
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    if coding := coding_of(headers.pop("content-encoding", "")):
        headers = {name: value for name, value in headers.items() if name not in _CHECKSUMS}
    # If the application is mounted under a prefix, the engine must not see that prefix.
    path = scope["raw_path"].decode("latin-1").removeprefix(scope.get("root_path", ""))
    return RequestHead(scope["method"], path, scope["query_string"].decode("latin-1"), headers), coding
