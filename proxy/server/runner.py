"""Runs the application on uvicorn, in one process or several."""

import errno
import gc
import os
import socket
import sys
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

import uvicorn
from fastapi import FastAPI
from prometheus_client import values
from pydantic_settings import SettingsError
from uvicorn.config import STARTUP_FAILURE

from proxy.config.settings import Settings
from proxy.server.protocol import SCARCITY, protocol_for
from proxy.server.supervisor import HUNG_SECONDS, Supervisor
from proxy.telemetry.logs import Log
from proxy.telemetry.metrics import MULTIPROCESS_FOLDER, Metrics

LAME_DUCK_SECONDS = 1  # new requests are still served while a load balancer learns of the failing /readyz
KEEP_ALIVE_SECONDS = 75  # longer than clients and load balancers keep a connection, so that they close it first
SWITCH_SECONDS = 0.0003  # the event loop waits this long for a learning thread after each of its system calls
YOUNG_OBJECTS = 10_000  # at the default of 700, the collector scans the requests in flight again and again


def check_port_is_free(settings: Settings) -> None:
    """uvicorn finds that out only after the application has started and has said that it serves."""
    try:
        with socket.socket(socket.AF_INET6 if ":" in settings.host else socket.AF_INET) as trial:
            trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
            trial.bind((settings.host, settings.port))
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise SettingsError(
                f"port: {settings.port} is in use. If Warmfront runs already, see `warmfront status`. "
                "Otherwise choose another --port."
            ) from None


def run(factory: Callable[[], FastAPI], settings: Settings) -> None:
    _allow_many_sockets()
    config = uvicorn.Config(
        partial(_in_a_process_of_its_own, factory),
        factory=True,
        host=settings.host,
        port=settings.port,
        workers=settings.workers,
        http=protocol_for(settings.timeouts.client),
        lifespan="on",
        ws="none",
        log_config=None,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_lame_duck=LAME_DUCK_SECONDS,
        timeout_graceful_shutdown=settings.timeouts.drain,
        timeout_worker_healthcheck=HUNG_SECONDS,  # how long SIGHUP waits for each new worker
    )
    if settings.workers == 1:
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run()
        return
    with tempfile.TemporaryDirectory(prefix="warmfront-metrics-") as folder:
        os.environ[MULTIPROCESS_FOLDER] = folder
        values.ValueClass = values.get_value_class()  # type: ignore[no-untyped-call]  # so the parent counts there too
        metrics = Metrics()
        with Log(metrics).running():
            supervisor = Supervisor(config, [config.bind_socket()], metrics)
            supervisor.run()
    if supervisor.failed:
        sys.exit(STARTUP_FAILURE)


def _in_a_process_of_its_own(factory: Callable[[], FastAPI]) -> FastAPI:
    app = factory()
    lifespan = app.router.lifespan_context

    @asynccontextmanager
    async def frozen_once_started(app: FastAPI) -> AsyncIterator[dict[str, object]]:
        async with lifespan(app):
            gc.freeze()  # a full collection would hold the event loop while it walks every module, a tokenizer's too
            metrics: Metrics = app.state.metrics
            yield {SCARCITY: metrics.degradation("descriptors", "new connections get one answer, or a 503")}

    app.router.lifespan_context = frozen_once_started
    gc.set_threshold(YOUNG_OBJECTS)
    sys.setswitchinterval(SWITCH_SECONDS)
    return app


def _allow_many_sockets() -> None:
    """Each stream takes two descriptors, and the usual soft limit is 1,024."""
    if sys.platform != "win32":
        import resource

        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):  # macOS refuses its own "unlimited"
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
