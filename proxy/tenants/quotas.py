"""Rate limits, counted per minute of the clock in the store that replicas share."""

import math
import time
from typing import NamedTuple

from proxy.model.errors import EndReason, Failure
from proxy.model.outcome import Usage
from proxy.model.request import ParsedRequest, Tenant
from proxy.prompt.parts import Scope
from proxy.store.background import BackgroundTasks
from proxy.store.base import Store, key_for
from proxy.store.memory import MemoryStore

WINDOW = 60
CHARACTERS_PER_TOKEN = 4
LOCAL_BYTES = 8 << 20


class Charge(NamedTuple):
    """Tokens charged on an estimate before the call, so that concurrent requests count against the limit."""

    tenant: Tenant
    window: int
    tokens: int


class Quotas:
    def __init__(self, store: Store, background: BackgroundTasks) -> None:
        self._shared = store if store.shared else None
        self._local = MemoryStore(LOCAL_BYTES)  # while Redis is down, each process holds the limit by itself
        self._background = background

    async def count_request(self, tenant: Tenant) -> None:
        limit = tenant.requests_per_minute
        if limit is not None and await self._add(tenant, "requests", _window(), 1) > limit:
            raise _exceeded(limit, "requests")

    async def charge(self, parsed: ParsedRequest) -> Charge | None:
        """Charges a request's estimated tokens. Raises a 429 only if the minute's tokens were already used up."""
        limit = parsed.tenant.tokens_per_minute
        if limit is None:
            return None
        charge = Charge(parsed.tenant, _window(), _characters(parsed) // CHARACTERS_PER_TOKEN)
        if await self._add(parsed.tenant, "tokens", charge.window, charge.tokens) - charge.tokens >= limit:
            self.settle(charge, Usage(prompt=0), 0)
            raise _exceeded(limit, "tokens")
        return charge

    def settle(self, charge: Charge, usage: Usage, token_events: int) -> None:
        """Replace the estimate with the engine's count, as far as it gave one."""
        if usage.prompt is not None:
            self._background.start(self._add(charge.tenant, "tokens", charge.window, usage.prompt - charge.tokens))
        if output := token_events if usage.output is None else usage.output:
            self._background.start(self._add(charge.tenant, "tokens", _window(), output))

    async def _add(self, tenant: Tenant, unit: str, window: int, amount: int) -> int:
        key = key_for("rate", Scope(tenant.id, ""), f"{unit}:{window}")
        here = await self._local.add(key, amount, 2 * WINDOW)
        everywhere = None if self._shared is None else await self._shared.add(key, amount, 2 * WINDOW)
        return here if everywhere is None else everywhere


def _window() -> int:
    return int(time.time() // WINDOW)


def _characters(parsed: ParsedRequest) -> int:
    if parsed.prompt is None:
        return len(parsed.body.raw) if parsed.body.fields else 0  # an upload is no text
    return parsed.prompt.characters()


def _exceeded(limit: int, unit: str) -> Failure:
    wait = math.ceil(WINDOW - time.time() % WINDOW)
    message = f"This tenant has used its {limit:,} {unit} a minute. Try again in {wait} s."
    return Failure(429, EndReason.RATE_LIMITED, message, retry_after=wait)
