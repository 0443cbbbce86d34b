"""Starts a fresh Warmfront for `bench`, in its own process so that it does not disturb the timing."""

import asyncio
import multiprocessing
import os
import socket
import tempfile
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import httpx

from proxy.commands.bench.errors import CommandError
from proxy.commands.bench.exchange import EngineClient, calling
from proxy.config.settings import Settings
from proxy.config.upstream import UpstreamOptions

START_SECONDS = 60


@asynccontextmanager
async def own_proxy(settings: Settings) -> AsyncIterator[EngineClient]:
    """Yields a client of a new Warmfront with these settings, but on loopback, with no tenants, Redis or state."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    private = {"host": "127.0.0.1", "port": port, "workers": 1, "redis": None, "tenants": {}, "tenant_header": None}
    private["record"] = None  # the log that is being sent may be that very file
    state = tempfile.TemporaryDirectory(prefix="warmfront-bench-")
    private["state_dir"] = Path(state.name)
    process = multiprocessing.get_context("spawn").Process(target=_serve, args=(settings.model_copy(update=private),))
    process.start()
    try:
        async with calling(UpstreamOptions(url=f"http://127.0.0.1:{port}", http="1.1"), settings) as caller:
            deadline = asyncio.get_running_loop().time() + START_SECONDS
            while not await _is_up(caller):
                if not process.is_alive() or asyncio.get_running_loop().time() > deadline:
                    raise CommandError("Warmfront did not start.", "`warmfront serve` with the same settings says why.")
                await asyncio.sleep(0.05)
            yield caller
    finally:
        process.kill()
        process.join()
        state.cleanup()


async def _is_up(caller: EngineClient) -> bool:
    with suppress(httpx.HTTPError):
        return (await caller.http.get("/healthz", timeout=5)).status_code == 200
    return False


def _serve(settings: Settings) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # its log would land in the progress bar
    threading.Thread(target=_end_with_parent, daemon=True).start()

    from proxy.app import create_app
    from proxy.server.runner import run

    run(partial(create_app, settings), settings)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(0)
