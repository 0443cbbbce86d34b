"""The routes `/healthz`, `/readyz` and `/metrics`."""

import asyncio
import signal
import threading
from types import FrameType

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from proxy.engines.fleet import Fleet
from proxy.telemetry.metrics import Metrics


class Drain:
    """Records that SIGTERM has arrived. ASGI tells an application only after its requests have ended."""

    def __init__(self) -> None:
        self.begun = False

    def listen(self) -> None:
        servers_handler = signal.getsignal(signal.SIGTERM)
        if not callable(servers_handler) or threading.current_thread() is not threading.main_thread():
            return

        def begin(number: int, frame: FrameType | None) -> None:
            self.begun = True
            servers_handler(number, frame)

        signal.signal(signal.SIGTERM, begin)


def health_routes(fleet: Fleet, metrics: Metrics, drain: Drain) -> APIRouter:
    router = APIRouter()

    @router.api_route("/healthz", methods=["GET", "HEAD"])
    async def healthz() -> Response:
        return JSONResponse({"status": "ok"})

    @router.api_route("/readyz", methods=["GET", "HEAD"])
    async def readyz() -> Response:
        """Fails only while draining. Without Redis or an engine, a replica still serves hits and clear errors."""
        return JSONResponse({"status": "draining"}, 503) if drain.begun else JSONResponse({"status": "ok"})

    @router.get("/metrics")
    async def scrape() -> Response:
        fleet.publish()
        text = await asyncio.to_thread(lambda: generate_latest(metrics.totals()))
        return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return router
