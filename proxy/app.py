"""Builds the application: creates each service and connects them."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, nullcontext, suppress
from functools import partial

from fastapi import Depends, FastAPI, Request, Response

from proxy.ahead.service import ReadAhead
from proxy.cache.callers import Callers
from proxy.cache.completions import CompletionCache
from proxy.cache.embeddings.embedder import Embedder
from proxy.cache.flights import Flights
from proxy.cache.marks import Marks
from proxy.cache.purges import Purges
from proxy.cache.repeats import Repeats
from proxy.cache.revalidation import Revalidator
from proxy.cache.vetting import Vetting
from proxy.config.redis_address import parse_address
from proxy.config.redis_client import connect
from proxy.config.settings import Settings
from proxy.dialects.registry import CHAT, DIALECTS
from proxy.engines.dispatch import Dispatcher
from proxy.engines.dns import DnsPools
from proxy.engines.engine import Engine
from proxy.engines.fleet import Fleet
from proxy.engines.idle import IdleQueues
from proxy.engines.observers import UsageObserver
from proxy.engines.routing import Router
from proxy.model.errors import Failure
from proxy.pipeline.forward import Forwarder
from proxy.pipeline.parse import RequestParser
from proxy.pipeline.recent import RecentRequests
from proxy.pipeline.send import EngineSender
from proxy.pipeline.serve import Pipeline
from proxy.rewrite.service import Rewriter
from proxy.savings.service import Savings
from proxy.server.body_budget import BodyBudget
from proxy.server.endpoint import Endpoint, EndpointApp, Handler
from proxy.server.guard import Guard
from proxy.server.routes.admin import admin_routes
from proxy.server.routes.completions import CompletionsRoute
from proxy.server.routes.discovery import DiscoveryRoutes
from proxy.server.routes.embeddings import EmbeddingsRoute
from proxy.server.routes.health import Drain, health_routes
from proxy.server.routes.ollama.table import ollama_routes
from proxy.server.routes.side import SideRoutes
from proxy.server.status.decisions import DecisionDesk
from proxy.server.status.ledger import Ledger
from proxy.server.status.report import StatusReport
from proxy.server.timeouts import ClientTimeouts
from proxy.server.writer import CHALLENGE
from proxy.store.background import BackgroundTasks
from proxy.store.base import Store
from proxy.store.memory import MemoryStore
from proxy.store.redis import RedisStore
from proxy.store.sqlite import SqliteStore
from proxy.store.workers import Workers
from proxy.telemetry.logs import Log
from proxy.telemetry.metrics import MULTIPROCESS_FOLDER, Metrics
from proxy.telemetry.recorder import Recorder
from proxy.telemetry.reporter import Reporter
from proxy.telemetry.traces import Traces, traces_wanted
from proxy.tenants.auth import Authenticator
from proxy.tenants.ownership import Ownership
from proxy.tenants.quotas import Quotas
from proxy.tokens.service import TokenService
from proxy.traits.service import ModelTraits

logger = logging.getLogger("warmfront")

TOKENIZER_WAIT = 5  # seconds at the start; a slower download continues in the background
STOP_SECONDS = 3


def create_app(settings: Settings | None = None) -> FastAPI:
    """Warmfront as an ASGI application, which needs its lifespan run. Without settings, it reads `WARMFRONT_*`."""
    settings = settings or Settings()
    settings.check_servable()
    metrics = Metrics()
    log = Log(metrics)
    traces = Traces(metrics) if traces_wanted() else None
    reporter = Reporter(metrics, log, settings.models, traces)
    recorder = Recorder(settings.record, settings.record_bytes, metrics) if settings.record else None
    background = BackgroundTasks(metrics)
    workers = Workers(os.environ.get(MULTIPROCESS_FOLDER), metrics)
    drain = Drain()
    client_timeouts = ClientTimeouts(settings.timeouts.client)

    store = open_store(settings, metrics)
    state = store if store.shared else SqliteStore.of(settings, metrics)  # for what is learned
    make_engine = partial(Engine, timeouts=settings.timeouts, limits=settings.limits, metrics=metrics)
    fleet = Fleet([make_engine(upstream) for upstream in settings.upstreams()], settings.tokens.memory_bytes, metrics)
    dns_pools = DnsPools(fleet, make_engine, metrics)
    idle_queues = IdleQueues(fleet, store)
    tokenizers = {name: model.tokenizer for name, model in settings.models.items() if model.tokenizer}
    traits = ModelTraits(idle_queues, tokenizers, settings.tokenizer, state, metrics)
    rewriter = Rewriter(settings, traits, store, state, workers, background, metrics)
    tokens = TokenService(settings.tokens, tokenizers, settings.tokenizer, store, metrics)
    authenticator = Authenticator(settings.tenants, settings.tenant_header)
    sender = EngineSender(tokens, traits, settings.salt_secret, authenticator.private_headers, metrics)
    ahead = ReadAhead(settings, fleet, idle_queues, rewriter, traits, sender, store, state, metrics)
    savings = Savings(fleet, traits, workers, metrics)
    ledger = Ledger(savings, state, workers, metrics)
    recent = RecentRequests()
    callers = Callers(authenticator.private_headers, settings.cache_ignores_headers)
    revalidator = Revalidator(callers, Marks(store, settings.cache_ttl, metrics), background, metrics)
    holders = [recent.forget, rewriter.forget, tokens.forget, ahead.forget, savings.forget, revalidator.forget]
    purges = Purges(store, state, [*holders, fleet.forget], metrics)
    quotas = Quotas(store, background)
    completions = CompletionCache(store, settings.cache_ttl, metrics)
    pipeline = Pipeline(
        cache_mode=settings.cache,
        authenticator=authenticator,
        quotas=quotas,
        parser=RequestParser(settings, fleet, rewriter, recent),
        fleet=fleet,
        completions=completions,
        revalidator=revalidator,
        repeats=Repeats(callers),
        flights=Flights(),
        traits=traits,
        recorder=recorder,
        forwarder=Forwarder(
            rewriter=rewriter,
            quotas=quotas,
            dispatcher=Dispatcher(
                fleet, Router(state, metrics, has_replicas=store.shared), settings.limits.in_flight, metrics
            ),
            sender=sender,
            idle_queues=idle_queues,
            ahead=ahead,
            tokens=tokens,
            vetting=Vetting(completions, purges, idle_queues, background, metrics),
            ownership=Ownership(store, metrics, guarded=settings.guards_engines),
            revalidator=revalidator,
            reporter=reporter,
            observers=[UsageObserver(reporter), idle_queues, ahead, savings],
            timeouts=settings.timeouts,
        ),
    )

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        drain.listen()
        with (
            log.running(),
            traces.running() if traces else nullcontext(),
            recorder.running() if recorder else nullcontext(),
        ):
            async with (
                _running([savings.run, workers.run, *{store.run, state.run}, rewriter.approvals.run]),
                _running([dns_pools.run, idle_queues.run, ledger.run]),
                _running([fleet.run, traits.run, rewriter.run, tokens.run, ahead.run, purges.run, client_timeouts.run]),
            ):
                await rewriter.approvals.refresh()
                await dns_pools.wait_for_first_lookup()
                await fleet.everything.wait_for_first_probe()
                with suppress(TimeoutError):
                    await asyncio.wait_for(asyncio.gather(tokens.settle(), traits.settle()), TOKENIZER_WAIT)
                logger.info("serving on %s:%d in front of %s", settings.host, settings.port, fleet.everything.name)
                yield

    guard = Guard(settings)
    app = EndpointApp(
        lifespan=lifespan,
        dependencies=[Depends(guard.admit_to_page)],
        openapi_url=None,
        redirect_slashes=False,
        exception_handlers={Failure: _failure_response},
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    app.state.metrics = metrics
    if traces:
        app.add_middleware(traces.middleware)
    body_budget = BodyBudget(settings.limits)

    def add(path: str, name: str, handler: Handler, method: str | None) -> None:
        app.add_endpoint(method, path, Endpoint(name, handler, guard, body_budget, client_timeouts, reporter))

    embedder = Embedder(settings.embeddings, store, metrics)
    embeddings = EmbeddingsRoute(pipeline, embedder, reporter, settings.cache_ttl)
    side = SideRoutes(pipeline, tokens.tokenize_service, settings.pass_through if settings.guards_engines else None)
    for dialect in DIALECTS.values():
        add(dialect.path, dialect.name, CompletionsRoute(pipeline, dialect).serve, "POST")
    add("/v1/embeddings", "embeddings", embeddings.serve, "POST")
    add("/v1/models", "models", side.list_models, "GET")
    add("/tokenize", "tokenize", side.tokenize, "POST")
    for route in ollama_routes(pipeline, embeddings, settings.manage_models):
        add(*route)
    for page in DiscoveryRoutes(side, settings.guards_engines).routes():
        add(*page)
    app.include_router(health_routes(fleet, metrics, drain))
    report = StatusReport(settings, fleet, store, rewriter, traits, reporter.activity, ledger, workers, metrics)
    app.include_router(admin_routes(settings, report, DecisionDesk(rewriter, store, workers), store, purges, workers))
    add("/{path:path}", "other", side.pass_on, None)
    return app


def open_store(settings: Settings, metrics: Metrics) -> Store:
    if settings.redis is None:
        return MemoryStore(settings.cache_memory)
    return RedisStore(connect(parse_address(settings.redis.get_secret_value())), settings.timeouts.redis, metrics)


async def _failure_response(_: Request, failure: Failure) -> Response:
    headers = dict([CHALLENGE]) if failure.status == 401 else None
    return Response(CHAT.error_body(failure), failure.status, headers, media_type="application/json")


@asynccontextmanager
async def _running(jobs: Sequence[Callable[[], Awaitable[None]]]) -> AsyncIterator[None]:
    async def guarded(job: Callable[[], Awaitable[None]]) -> None:
        try:
            await job()
        except Exception:
            logger.exception("%s stopped", job.__qualname__)

    tasks = [asyncio.create_task(guarded(job)) for job in jobs]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks, timeout=STOP_SECONDS)
