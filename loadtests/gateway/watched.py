"""Warmfront with a route that tells what the process holds. It reads its settings from `WARMFRONT_*`.

With `--small`, the caches whose bounds are no settings are made small, so that they fill early in a run.
"""

import asyncio
import ctypes
import gc
import sys
from unittest.mock import patch

import psutil
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from starlette.routing import Route

from proxy import Settings, create_app
from proxy.server.runner import run

SMALL_BOUNDS = {
    "proxy.ahead.predict.MAX_APPLICATIONS": 16,
    "proxy.ahead.predict.MAX_PREDICTIONS": 16,
    "proxy.ahead.requests.MAX_APPLICATIONS": 16,
    "proxy.cache.repeats.MAX_REPEATS": 32,
    "proxy.cache.revalidation.MAX_CALLERS": 64,
    "proxy.pipeline.recent.RecentRequests.__init__.__defaults__": (1_000_000,),
    "proxy.rewrite.knowledge.MAX_ORDERS": 64,
    "proxy.rewrite.knowledge.MAX_PARSED": 500_000,
    "proxy.rewrite.knowledge.MAX_TOOL_LISTS": 500_000,
    "proxy.rewrite.knowledge.MAX_SCOPES": 64,
    "proxy.rewrite.knowledge.MAX_SIZE": 2_000_000,
    "proxy.rewrite.causes.MAX_SEEN": 128,
    "proxy.conversations.linking.MAX_KEYS": 1000,
    "proxy.conversations.linking.MAX_TEXT_SIZE": 1_000_000,
    "proxy.rewrite.documents.MAX_PARAGRAPHS": 256,
    "proxy.rewrite.documents.MAX_SEQUENCES": 64,
    "proxy.rewrite.learn.reviewer.MAX_TENANTS": 64,
    "proxy.rewrite.announcing.MAX_ANNOUNCED": 16,
    "proxy.rewrite.approvals.MAX_SCOPES": 64,
    "proxy.savings.comparison.MEMORY": 200_000,
    "proxy.savings.totals.MAX_APPLICATIONS": 32,
    "proxy.server.status.ledger.MAX_APPLICATIONS": 32,
    "proxy.telemetry.activity.MAX_APPLICATIONS": 32,
    "proxy.tokens.overflow.MAX_REMEMBERED": 64,
    "proxy.tokens.prediction.MAX_SCOPES": 64,
    "proxy.engines.routing.LOCAL_BYTES": 200_000,
    "proxy.engines.route_keys.MAX_REMEMBERED": 16,
}


class Heap(ctypes.Structure):
    """The `mallinfo2` of glibc."""

    _fields_ = (
        ("_", ctypes.c_size_t * 4),
        ("mapped", ctypes.c_size_t),
        ("__", ctypes.c_size_t * 2),
        ("used", ctypes.c_size_t),
        ("___", ctypes.c_size_t * 2),
    )


def heap_bytes() -> int:
    """What is allocated and not yet freed. Resident memory also counts what the allocator keeps for later."""
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = Heap
    heap = mallinfo()
    return heap.mapped + heap.used


async def vitals(_: Request) -> JSONResponse:
    gc.collect()
    process = psutil.Process()
    return JSONResponse(
        {
            "resident MB": round(process.memory_info().rss / 1e6, 1),
            "heap MB": round(heap_bytes() / 1e6, 1),
            "objects": sys.getallocatedblocks(),
            "tasks": len(asyncio.all_tasks()),
            "descriptors": process.num_fds(),
        }
    )


def watched_app() -> FastAPI:
    app = create_app()
    app.router.routes.insert(0, Route("/vitals", vitals))
    return app


if __name__ == "__main__":
    if "--small" in sys.argv:
        for name, bound in SMALL_BOUNDS.items():
            patch(name, bound).start()
    run(watched_app, Settings())
