"""One upstream: what is known of it, whether it is up, and how busy it is."""

import asyncio
import random
import time
from collections.abc import Mapping
from contextlib import suppress

import msgspec

from proxy.config.upstream import Limits, Timeouts, UpstreamOptions
from proxy.engines.admission import ConcurrencyLimiter
from proxy.engines.exchange import UNAVAILABLE, EngineResponse, Outgoing
from proxy.engines.fronts import Front
from proxy.engines.headers import CREDENTIALS
from proxy.engines.info import EngineInfo
from proxy.engines.prefix_cache import PrefixCache, PrefixCaches
from proxy.engines.profiles import PROFILES, probe_engine
from proxy.engines.transport import Transport
from proxy.model import descriptors
from proxy.model.errors import EndReason, Failure
from proxy.model.response import BufferedResponse
from proxy.prompt.parts import Json
from proxy.telemetry.metrics import Metrics

CHECK_SECONDS = 5
RECHECK_SECONDS = 1  # while it is down
ASK_SECONDS = 5
FIRST_PROBE_SECONDS = 1
FAILURES_TO_TRIP = 3


class Engine:
    """One engine. While it is marked down, requests prefer other engines, but still come here if there is no other."""

    def __init__(self, options: UpstreamOptions, timeouts: Timeouts, limits: Limits, metrics: Metrics) -> None:
        self.name = options.url
        self.options = options
        self.transport = Transport(options, timeouts, limits)
        self.limiter = ConcurrencyLimiter(limits.in_flight, limits.queue, timeouts.queue)
        self.info = EngineInfo(PROFILES[options.engine or "generic"])
        self.prefix_caches = PrefixCaches()
        self.front = Front(self.ask, lambda: self.limiter.load > 0)
        self.attached: dict[object, object] = {}
        """What services keep for it, through `PerEngine`."""
        self.joined = time.time()
        self.probed = False
        self.fault: Failure | None = None
        """The failure that marked it down, or None while it is up."""
        self.outages = 0
        """Grows whenever it may have got other weights unseen: it was out of reach, or an unknown kind lost a model."""
        self._timeouts = timeouts
        self._failures = 0
        self._answered_at = self._checked_at = 0.0
        self._checking: asyncio.Task[None] | None = None
        self._down = metrics.degradation("engine_down", "other engines are preferred")
        self._no_descriptors = metrics.degradation("descriptors", "requests that need a new connection get a 503")

    @property
    def up(self) -> bool:
        return self.fault is None

    def prefix_cache(self, model: str) -> PrefixCache:
        return self.prefix_caches.of(self.info, model)

    async def send(self, outgoing: Outgoing) -> EngineResponse:
        """Sends a client's request, and counts a failure against the engine's health."""
        if self.options.key is not None:
            outgoing = msgspec.structs.replace(outgoing, headers=self._authorize(outgoing.headers))
        try:
            response = await self.transport.send(outgoing, self._timeouts.first_byte)
        except Failure as failure:
            self._failed(failure)
            raise
        if response.status in UNAVAILABLE:
            self._failed(Failure(response.status, EndReason.ENGINE_ERROR, f"It answers {response.status}."))
        else:
            self._failures, self._answered_at = 0, time.monotonic()
        return response

    async def ask(
        self, path: str, body: Json | None = None, headers: Mapping[str, str] | None = None
    ) -> BufferedResponse:
        """Sends a request of Warmfront's own, a GET or with `body` a POST, and returns the whole response."""
        headers = self._authorize(headers or {})
        outgoing = Outgoing("GET", path, headers, b"", repeatable=True)
        if body is not None:
            headers = {**headers, "content-type": "application/json"}
            outgoing = Outgoing("POST", path, headers, msgspec.json.encode(body), repeatable=True)
        response = await self.transport.send(outgoing, ASK_SECONDS)
        try:
            await response.read_rest(ASK_SECONDS)
        finally:
            await response.close()
        return BufferedResponse(response.status, dict(response.headers), response.body)

    def _authorize(self, headers: Mapping[str, str]) -> Mapping[str, str]:
        if self.options.key is None:
            return headers
        others = {name: value for name, value in headers.items() if name not in CREDENTIALS}
        return {**others, "authorization": f"Bearer {self.options.key.get_secret_value()}"}

    def _failed(self, failure: Failure) -> None:
        if failure.end_reason not in (EndReason.ENGINE_UNREACHABLE, EndReason.OVERLOADED):
            self._failures += 1
            if self._failures < FAILURES_TO_TRIP:
                return
        self._trip(failure)

    def _trip(self, failure: Failure) -> None:
        if failure.end_reason is EndReason.OVERLOADED:  # Warmfront's own limit, which says nothing of the engine
            self._no_descriptors.report(f"no file descriptor is left for {self.name}")
            return
        self.fault = failure
        self.outages += failure.end_reason is EndReason.ENGINE_UNREACHABLE
        self._down.report(f"{self.name}: {failure.message.rstrip('.')}")

    def check(self) -> asyncio.Task[None]:
        """Starts a probe of the engine, or returns the one in progress."""
        if self._checking is None or self._checking.done():
            self._checking, self._checked_at = asyncio.create_task(self._check()), time.monotonic()
        return self._checking

    async def refresh(self) -> None:
        """Waits briefly for a probe that starts now."""
        with suppress(TimeoutError):
            async with asyncio.timeout(FIRST_PROBE_SECONDS):
                if self._checking is not None:
                    await asyncio.shield(self._checking)
                await asyncio.shield(self.check())

    async def wait_for_first_probe(self) -> None:
        """Waits up to a second for a probe, unless the engine was reachable and failed its last one."""
        if self.fault is None or (self.fault.status, self.fault.end_reason) == (502, EndReason.ENGINE_UNREACHABLE):
            check = self.check()
            await asyncio.wait([check], timeout=max(self._checked_at + FIRST_PROBE_SECONDS - time.monotonic(), 0))

    async def _check(self) -> None:
        # After an outage another program may be listening, so nothing from earlier probes is reused.
        known = self.info if self.probed and self.up else None
        try:
            if known is None:
                await self.transport.negotiate(self.info.profile.health_path, self._authorize({}))
            self.info = await self.front.described(await probe_engine(self.ask, self.options.engine, known))
        except Failure as failure:
            is_just_busy = failure.end_reason is EndReason.ENGINE_TIMEOUT and self._answered_at > self._checked_at
            if not (is_just_busy and self.probed):
                self._trip(failure)
        except Exception as error:  # an engine that describes itself oddly may still serve
            self._trip(Failure(502, EndReason.ENGINE_ERROR, f"Its probe failed with {type(error).__name__}."))
        else:
            if known and known.profile.kind == "generic" and known.models.keys() - self.info.models.keys():
                self.outages += 1
            self.probed, self.fault, self._failures = True, None, 0
            self._down.recover()
            if not descriptors.are_scarce():
                self._no_descriptors.recover()

    async def watch(self) -> None:
        """Check its health until cancelled."""
        try:
            while True:
                await self.check()
                await asyncio.sleep(RECHECK_SECONDS * random.uniform(0.8, 1))
                for _ in range(round(CHECK_SECONDS / RECHECK_SECONDS) - 1):
                    if self.up:
                        await asyncio.sleep(RECHECK_SECONDS)
        finally:
            with suppress(Exception):
                await self.transport.close()
