"""An ASGI application on a real socket, in a thread of the test's process."""

import asyncio
import socket
import threading
import time
from contextlib import contextmanager

import uvicorn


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


@contextmanager
def served(app, port=0, host="127.0.0.1", **options):
    """Serves `app` on loopback in a thread, and yields the port."""
    listener = socket.create_server(
        (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
    )
    config = uvicorn.Config(app, ws="none", log_config=None, access_log=False, timeout_graceful_shutdown=0.2, **options)
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        eventually(lambda: server.started or not thread.is_alive())
        assert server.started
        yield listener.getsockname()[1]
    finally:
        server.should_exit = True
        thread.join(10)
        listener.close()
