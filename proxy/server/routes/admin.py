"""`/admin/`: the status page, and statistics, requests, approvals and purging for the holder of the admin token."""

import hmac
import re
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from fastapi import APIRouter, Depends, Request, Response
from pydantic import ValidationError

from proxy.cache.purges import Purges
from proxy.config.rewrite import Approval
from proxy.config.settings import Settings
from proxy.dialects.ollama.fields import spellings
from proxy.model.errors import EndReason, Failure
from proxy.server.status import page_routes
from proxy.server.status.decisions import DecisionDesk
from proxy.server.status.report import StatusReport
from proxy.store.base import Purge, Store
from proxy.store.folder import admin_token
from proxy.store.workers import Workers
from proxy.telemetry.request_list import Query
from proxy.tenants.auth import credentials, tenant_ids

MAX_BODY = 1 << 16
ANSWER_KINDS = ("completion", "embedding")
SHORTENED_DIGEST = re.compile(r"[0-9a-f]{8,31}")


class Purged(NamedTuple):
    answers: int
    deleted: int
    """The answers, and the records of what was learned."""


class PurgeOrder(msgspec.Struct, forbid_unknown_fields=True):
    """The body of `/admin/purge`. Unknown fields are errors, so that a typo cannot purge everything."""

    tenant: str | None = None
    model: str | None = None
    everything: bool = False


def admin_routes(
    settings: Settings, report: StatusReport, desk: DecisionDesk, store: Store, purges: Purges, workers: Workers
) -> APIRouter:
    token = (admin_token(settings) or "").encode()

    async def check_on() -> None:
        if not token:
            raise Failure(404, EndReason.NOT_FOUND, "/admin/ is off. The setting `admin_token` turns it on.")

    async def authorize(request: Request) -> None:
        if not any(hmac.compare_digest(key.encode(), token) for key in credentials(request.headers)):
            raise Failure(401, EndReason.INVALID_API_KEY, "Send the admin token as `Authorization: Bearer TOKEN`.")

    router = APIRouter(prefix="/admin", dependencies=[Depends(authorize)])

    @router.get("/stats")
    async def stats() -> Response:
        return _json(await report.stats())

    @router.get("/savings")
    async def savings() -> Response:
        return _json(await report.summary((await desk.listing()).suggestions))

    @router.get("/layouts")
    async def layouts() -> Response:
        return _json(await report.layouts())

    @router.get("/requests")
    async def requests(request: Request) -> Response:
        try:
            query = msgspec.convert(dict(request.query_params), Query, strict=False)
        except msgspec.ValidationError as error:
            raise Failure(400, EndReason.INVALID_REQUEST, f"The query is not understood: {error}.") from None
        return _json({"requests": await report.requests(query)})

    admin = APIRouter(dependencies=[Depends(check_on)])
    admin.include_router(page_routes())
    router.include_router(_decision_routes(desk, settings, report))
    router.include_router(_purge_route(settings, report, store, purges, workers))
    admin.include_router(router)
    return admin


def _purge_route(settings: Settings, report: StatusReport, store: Store, purges: Purges, workers: Workers) -> APIRouter:
    async def purge_here(purge: Purge) -> Purged:
        answers = await store.purge(purge, ANSWER_KINDS)
        return Purged(answers, answers + await purges.purge(purge))

    in_every_worker = workers.topic("purge", Purge, Purged, purge_here)

    async def carry_out(purge: Purge) -> list[Purged]:
        if store.shared:  # the other workers hear of it through Redis, as replicas do
            return [await purge_here(purge)]
        purged, silent = await in_every_worker.ask_all(purge)
        if silent:
            raise Failure(503, EndReason.STORE_UNAVAILABLE, "A worker did not answer, and may not be purged.")
        return purged

    router = APIRouter()

    @router.post("/purge")
    async def purge(request: Request) -> Response:
        order = await _read_order(request)
        tenants: Sequence[str | None] = [None]
        if order.tenant is not None:
            tenants = [*tenant_ids(order.tenant), *await _in_full(order.tenant, settings, report)]
        # The page offers Ollama's name of a model, and answers are stored under the one that the client wrote.
        models: Sequence[str | None] = spellings(order.model) if order.model else [order.model]
        purged = [own for tenant in tenants for model in models for own in await carry_out(Purge(tenant, model))]
        return _json({"answers": sum(own.answers for own in purged), "deleted": sum(own.deleted for own in purged)})

    return router


def _decision_routes(desk: DecisionDesk, settings: Settings, report: StatusReport) -> APIRouter:
    router = APIRouter()

    @router.get("/suggestions")
    async def suggestions() -> Response:
        return _json(await desk.listing())

    @router.put("/approvals/{id}")
    async def approve(id: str) -> Response:
        return _json(await desk.approve(id))

    @router.delete("/approvals/{id}")
    async def revoke(id: str) -> Response:
        await desk.revoke(id)
        return _json({"id": id})

    @router.post("/approvals")
    async def add(request: Request) -> Response:
        try:
            approval = Approval.model_validate_json(await _read_body(request))
        except ValidationError as error:
            fault = error.errors()[0]
            problem = ": ".join([*map(str, fault["loc"][:1]), fault["msg"].removeprefix("Value error, ")])
            raise Failure(400, EndReason.INVALID_REQUEST, f"The body is not an approval: {problem}.") from None
        if approval.tenant and (digests := await _in_full(approval.tenant, settings, report)):
            approval = approval.model_copy(update={"tenant": digests[0]})
        return _json(await desk.add(approval))

    return router


async def _read_body(request: Request) -> bytes:
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > MAX_BODY:
            raise Failure(413, EndReason.REQUEST_TOO_LARGE, f"The body is larger than {MAX_BODY:,} bytes.")
    return body


async def _read_order(request: Request) -> PurgeOrder:
    try:
        order = msgspec.json.decode(await _read_body(request) or b"{}", type=PurgeOrder)
    except ValueError as error:
        raise Failure(400, EndReason.INVALID_REQUEST, f"The body is not a purge: {error}.") from None
    if order.everything == (order.tenant is not None or order.model is not None):
        raise Failure(400, EndReason.INVALID_REQUEST, 'Give a "tenant", a "model", both, or else "everything": true.')
    return order


async def _in_full(tenant: str, settings: Settings, report: StatusReport) -> list[str]:
    """The page shortens a tenant's digest, and what it shows must do for a purge or a pin."""
    if tenant in settings.tenants or not SHORTENED_DIGEST.fullmatch(tenant):
        return []
    found = await report.shown_tenants(tenant)
    if len(found) > 1:
        raise Failure(400, EndReason.INVALID_REQUEST, "Several tenants' digests start like that. Give more of it.")
    return found


def _json(content: object) -> Response:
    return Response(msgspec.json.encode(content), media_type="application/json", headers={"cache-control": "no-store"})
