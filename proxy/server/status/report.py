"""The bodies of `/admin/stats`, `savings`, `requests` and `layouts`. Each worker tells its part, and one joins them."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from proxy.config.settings import Settings
from proxy.engines.engine import Engine
from proxy.engines.fleet import Fleet
from proxy.rewrite.service import Rewriter
from proxy.rewrite.suggestions import Suggestion
from proxy.rewrite.views import Listing, joined
from proxy.server.status.ledger import Ledger
from proxy.server.status.summary import Summary, summary_of
from proxy.store.base import Store
from proxy.store.workers import Workers
from proxy.telemetry import request_list
from proxy.telemetry.activity import LATEST_CALLS, Activity, Histogram, merged
from proxy.telemetry.metrics import Metrics
from proxy.telemetry.request_list import MAX_LISTED, Query, RequestView
from proxy.telemetry.statistics import summarize
from proxy.tenants.auth import named_tenant_id
from proxy.traits.service import ModelTraits


class EngineView(Struct, frozen=True):
    url: str
    engine: str
    front: str | None
    """The server before it that loads models on demand."""
    protocol: str | None
    up: bool
    fault: str | None
    in_flight: int
    queued: int
    models: list[str]
    calls: list[tuple[float, bool]]
    """When its latest calls ended, and whether they failed. The oldest comes first."""


class WorkerState(Struct, frozen=True):
    name: str
    store_healthy: bool
    engines: list[EngineView]
    traits: list[dict[str, Any]]
    times: dict[str, Histogram]
    latest: list[RequestView]


class StatusReport:
    def __init__(
        self,
        settings: Settings,
        fleet: Fleet,
        store: Store,
        rewriter: Rewriter,
        traits: ModelTraits,
        activity: Activity,
        ledger: Ledger,
        workers: Workers,
        metrics: Metrics,
    ) -> None:
        self._settings, self._fleet, self._store, self._rewriter = settings, fleet, store, rewriter
        self._traits, self._activity, self._ledger, self._metrics = traits, activity, ledger, metrics
        self._worker = workers.name
        self._names = {named_tenant_id(name): name for name in settings.tenants}
        self._states = workers.topic("state", type(None), WorkerState, self._own_state)
        self._listings = workers.topic("layouts", type(None), Listing, self._own_listing)
        self._requests = workers.topic("requests", Query, list[RequestView], self._own_requests)

    async def stats(self) -> dict[str, Any]:
        totals = await asyncio.to_thread(lambda: summarize(self._metrics.totals()))
        states, _ = await self._states.ask_all(None)
        # A worker that has a model's result in the probe knows more of it than one that has not.
        traits = sorted((view for state in states for view in state.traits), key=lambda view: bool(view["probe"]))
        engines: dict[str, list[EngineView]] = {}  # workers may not yet agree on the engines of a DNS pool
        for view in (view for state in states for view in state.engines):
            engines.setdefault(view.url, []).append(view)
        return totals | {
            "now": time.time(),
            "workers": self._settings.workers,
            "answering": [state.name for state in states],
            "store": {
                "kind": "redis" if self._store.shared else "memory",
                "healthy": all(state.store_healthy for state in states),
            },
            "upstreams": [_joined_engine(views) for views in engines.values()],
            "traits": list({(view["upstream"], view["model"]): view for view in traits}.values()),
            "times": {name: merged(state.times[name] for state in states) for name in self._activity.times},
            "latest": request_list.joined((state.latest for state in states), Query()),
            "settings": self._in_force(),
        }

    async def summary(self, suggestions: Sequence[Suggestion]) -> Summary:
        requests = await self.requests(Query(limit=MAX_LISTED)) if suggestions else []
        return summary_of(*await self._ledger.read(), suggestions, requests, self._names)

    async def requests(self, query: Query) -> list[RequestView]:
        return request_list.joined((await self._requests.ask_all(query))[0], query)

    async def layouts(self) -> Listing:
        listing = joined((await self._listings.ask_all(None))[0])
        return replace(
            listing, layouts=[replace(one, tenant_name=self._names.get(one.tenant)) for one in listing.layouts]
        )

    async def shown_tenants(self, start: str) -> list[str]:
        """Of the tenants that the page shows, the digests that start like this."""
        requests, listing = await self.requests(Query(find=start, limit=MAX_LISTED)), await self.layouts()
        in_requests = {request.tenant for request in requests if request.tenant} - set(self._settings.tenants)
        return [own for own in {layout.tenant for layout in listing.layouts} | in_requests if own.startswith(start)]

    def _in_force(self) -> dict[str, Any]:
        settings, shown = self._settings, {"rewrite"}
        return {
            "rewrite": settings.rewrite.mode,
            "nonces": settings.rewrite.nonces,
            "tenant_names": self._names,
            "models": {name: options.model_dump(include=shown) for name, options in settings.models.items()},
            "tenants": {name: options.model_dump(include=shown) for name, options in settings.tenants.items()},
        }

    async def _own_state(self, _: None) -> WorkerState:
        activity = self._activity
        engines = [_view(engine, list(activity.calls.get(engine.name, ()))) for engine in self._fleet.engines]
        traits = msgspec.to_builtins(self._traits.views())
        latest = activity.requests.select(Query())
        return WorkerState(self._worker, self._store.healthy, engines, traits, activity.times, latest)

    async def _own_requests(self, query: Query) -> list[RequestView]:
        return self._activity.requests.select(query)

    async def _own_listing(self, _: None) -> Listing:
        listing, counts = await self._rewriter.layouts(), self._activity.rewrites
        layouts = [
            replace(own, rewrites=dict(counts.get((own.tenant, own.model, own.family), {}))) for own in listing.layouts
        ]
        return replace(listing, layouts=layouts)


def _view(engine: Engine, calls: list[tuple[float, bool]]) -> EngineView:
    return EngineView(
        engine.name,
        engine.info.profile.kind,
        engine.info.front,
        engine.transport.protocol,
        engine.up,
        engine.fault.message if engine.fault else None,
        engine.limiter.active,
        engine.limiter.waiting,
        list(engine.options.models or engine.info.models),
        calls,
    )


def _joined_engine(views: Sequence[EngineView]) -> EngineView:
    """An engine is up only while it is up for every worker."""
    return replace(
        min(views, key=lambda view: view.up),
        in_flight=sum(view.in_flight for view in views),
        queued=sum(view.queued for view in views),
        calls=sorted(call for view in views for call in view.calls)[-LATEST_CALLS:],
    )
