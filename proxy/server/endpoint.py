"""The ASGI endpoint of an API route: however its handler ends, the client is told and the outcome reported.

It is plain ASGI: building request objects and pydantic models would add to the cost of every request.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from fastapi import FastAPI
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from proxy.dialects.registry import dialect_for_errors
from proxy.model.errors import EndReason, Failure
from proxy.server.body_budget import BodyBudget
from proxy.server.connection import ClientConnection
from proxy.server.guard import Guard
from proxy.server.timeouts import ClientTimeouts
from proxy.telemetry.reporter import Reporter

logger = logging.getLogger("warmfront")

Handler = Callable[[ClientConnection], Awaitable[None]]


@dataclass(frozen=True)
class Endpoint:
    route: str
    handler: Handler
    guard: Guard
    body_budget: BodyBudget
    client_timeouts: ClientTimeouts
    reporter: Reporter

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        client = ClientConnection(scope, receive, send, self.route, self.body_budget, self.client_timeouts)
        try:
            client.writer.cors = self.guard.admit(client.head.headers)
            await self.handler(client)
        except Failure as failure:
            await _fail(client, failure)
        except asyncio.CancelledError:
            if reason := client.watchdog.why_cancelled():
                await _fail(client, reason)
        except Exception:
            logger.exception("request %s failed", client.outcome.request_id)
            await _fail(client, Failure(500, EndReason.INTERNAL_ERROR, "Warmfront failed. Its log says where."))
        finally:
            client.close()
            self.reporter.request(client.outcome)


async def _fail(client: ClientConnection, failure: Failure) -> None:
    with suppress(asyncio.CancelledError):  # the client has gone, or has stopped reading
        await client.writer.fail(failure, dialect_for_errors(client.head.path))


class EndpointApp(FastAPI):
    """Calls an `Endpoint` directly, past FastAPI's router and error handling, unless middleware has been added."""

    @cached_property
    def _endpoints(self) -> dict[tuple[str | None, str | None], Endpoint]:
        return {}

    def add_endpoint(self, method: str | None, path: str, endpoint: Endpoint) -> None:
        self.router.routes.append(Route(path, endpoint, methods=[method] if method else None))
        if method:
            self._endpoints[method, path] = endpoint

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        endpoint = None if self.user_middleware else self._endpoints.get((scope.get("method"), scope.get("path")))
        await (endpoint or super().__call__)(scope, receive, send)
