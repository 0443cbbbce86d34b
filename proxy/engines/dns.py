"""Follows the upstreams that are written `dns+http://NAME`: each address of that name is an engine."""

import asyncio
import logging
import socket
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import urlsplit

from proxy.config.upstream import UpstreamOptions
from proxy.engines.engine import Engine
from proxy.engines.fleet import Fleet
from proxy.telemetry.metrics import Metrics

logger = logging.getLogger("warmfront")

LOOKUP_SECONDS = 2.0
FIRST_LOOKUP_SECONDS = 2.0  # that the start waits
MAX_ADDRESSES = 128


async def addresses_of(upstream: UpstreamOptions) -> list[str]:
    """Asks the system's resolver. Raises `OSError` if the name has no address.

    A pod with an address of each family is one engine, so IPv6 counts only where there is no IPv4.
    """
    name = urlsplit(upstream.base_url).hostname
    found = await asyncio.to_thread(socket.getaddrinfo, name, None, type=socket.SOCK_STREAM)
    for wanted in (socket.AF_INET, socket.AF_INET6):
        if addresses := {str(address[0]) for family, *_, address in found if family == wanted}:
            return sorted(addresses)
    raise socket.gaierror(socket.EAI_NONAME, "No address")


class DnsPools:
    """Until a name has resolved once, the fleet holds one engine under that name, which fails as any unknown host."""

    def __init__(self, fleet: Fleet, make_engine: Callable[[UpstreamOptions], Engine], metrics: Metrics) -> None:
        self._fleet, self._make_engine = fleet, make_engine
        self._upstreams = [engine.options for engine in fleet if engine.options.is_dns_pool]
        self._looked_up = {upstream.url: asyncio.Event() for upstream in self._upstreams}
        self._faulty: set[str] = set()
        self._degraded = metrics.degradation("dns", "the pool may differ from the engines that run")

    async def wait_for_first_lookup(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(FIRST_LOOKUP_SECONDS):
                for event in self._looked_up.values():
                    await event.wait()

    async def run(self) -> None:
        await asyncio.gather(*map(self._follow, self._upstreams))

    async def _follow(self, upstream: UpstreamOptions) -> None:
        """A lookup ends by the resolver's own timeout. Giving up sooner would only pile up its threads."""
        while True:
            if fault := await self._look_up(upstream):
                self._faulty.add(upstream.url)
                self._degraded.report(f"{upstream.url} {fault}")
            else:
                self._faulty.discard(upstream.url)
            if not self._faulty:
                self._degraded.recover()
            self._looked_up[upstream.url].set()
            await asyncio.sleep(LOOKUP_SECONDS)

    async def _look_up(self, upstream: UpstreamOptions) -> str | None:
        """Makes the pool what the name now says, and returns what is wrong, if anything."""
        try:
            addresses = await addresses_of(upstream)
        except (OSError, UnicodeError) as error:
            return f"does not resolve ({error})"
        known = {engine.options.address: engine for engine in self._fleet.of_upstream(upstream.url)}
        if (used := addresses[:MAX_ADDRESSES]) != list(known):
            engines = [known.get(address) or self._make_engine(upstream.at(address)) for address in used]
            self._fleet.replace(upstream.url, engines)
            logger.info("%s is now %s", upstream.url, ", ".join(used))
        return f"has {len(addresses)} addresses, of which {len(used)} are used" if used != addresses else None
