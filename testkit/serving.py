"""An ASGI application on a real socket, in a thread of the test's process."""

import asyncio
import socket
import threading
import time
from concurrent.futures import Future
from contextlib import contextmanager

import uvicorn

GRACE_SECONDS = 0.2


def eventually(condition, seconds=15):
    """Waits for a true value and returns it."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return value


async def until(condition, seconds=15):
    """`eventually` for a test that runs on an event loop."""
    async with asyncio.timeout(seconds):
        while not condition():  # noqa: ASYNC110 (no event signals it)
            await asyncio.sleep(0.002)


class PromptServer(uvicorn.Server):
    """Stops at once. uvicorn's own sleeps twice for a tenth of a second, which is longer than most tests take."""

    def __init__(self, config):
        super().__init__(config)
        self.stopped = Future()

    async def main_loop(self):
        await self.on_tick(0)
        await asyncio.wrap_future(self.stopped)

    async def shutdown(self, sockets=None):
        for server in self.servers:
            server.close()
        for connection in list(self.server_state.connections):
            connection.shutdown()
        if self.server_state.tasks:
            _, unfinished = await asyncio.wait(self.server_state.tasks, timeout=GRACE_SECONDS)
            for task in unfinished:
                task.cancel()
        await self.lifespan.shutdown()


@contextmanager
def served(app, port=0, **options):
    """Serves `app` on loopback in a thread, and yields the port."""
    listener = socket.create_server(("127.0.0.1", port), backlog=2048)
    server = PromptServer(uvicorn.Config(app, ws="none", log_config=None, access_log=False, **options))
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        eventually(lambda: server.started or not thread.is_alive())
        assert server.started
        yield listener.getsockname()[1]
    finally:
        server.stopped.set_result(None)
        thread.join(10)
        listener.close()
