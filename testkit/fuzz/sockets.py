"""A transport without a network, so that a protocol gets exactly the pieces that it is given."""

import asyncio
from types import SimpleNamespace

MAX_TURNS = 2000  # of the event loop; what waits for longer than this hangs

SOCKET = SimpleNamespace(
    fileno=lambda: 3,
    getpeername=lambda: ("127.0.0.1", 1),
    getsockname=lambda: ("127.0.0.1", 2),
)


async def turns_until(condition):
    for _ in range(MAX_TURNS):
        if condition():
            return
        await asyncio.sleep(0)
    raise AssertionError("it hangs")


class FakeTransport(asyncio.Transport):
    def __init__(self, protocol):
        super().__init__({"socket": SOCKET})
        self.written = b""
        self.reading = True
        self._protocol = protocol
        self._closing = False
        protocol.connection_made(self)

    async def deliver(self, random, pieces, turns_before_end=0):
        """Hands over the pieces, with random pauses, and then the end of the input."""
        for piece in [*pieces, b""]:
            for _ in range(random.choice([0, 0, 1, 5]) + (0 if piece else turns_before_end)):
                await asyncio.sleep(0)
            await turns_until(lambda: self.reading or self._closing)
            if self._closing:
                return
            if piece:
                self._protocol.data_received(piece)
            elif not self._protocol.eof_received():
                self.close()

    def write(self, data):
        assert not (self._closing and data), "a write after the close"
        self.written += data

    def close(self):
        if not self._closing:
            self._closing = True
            asyncio.get_running_loop().call_soon(self._protocol.connection_lost, None)

    abort = close

    def is_closing(self):
        return self._closing

    def get_write_buffer_size(self):
        return 0

    def pause_reading(self):
        self.reading = False

    def resume_reading(self):
        self.reading = True
