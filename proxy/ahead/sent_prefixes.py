"""Remembers in the store which prefixes an engine was sent, as digests.

`PrefixCache` knows nothing of other workers or of the time before a restart, and may take a prompt for overwritten that
the engine has parked. A call that ends inside such a prompt would cut it short, or hide it from the request.
"""

from proxy.ahead.digests import prefix_digests
from proxy.engines.engine import Engine
from proxy.prompt.parts import Scope
from proxy.prompt.prefixes import Parts, size_of
from proxy.store.base import Store, digest, key_for
from proxy.store.records import Record, RecordDecoder, encode
from proxy.telemetry.metrics import Metrics

LENGTHS = [round(2048 * 1.125**step) for step in range(60)]  # of the prefixes, in bytes; up to 2 MiB
MAX_DIGESTS = 2048
LIFETIME = 24 * 3600.0


class SentRecord(Record, tag=1, frozen=True):
    started: str
    """The model's `started`. An engine that has restarted holds nothing."""
    digests: list[int]
    """The latest last."""


class SentPrefixes:
    """For one engine. The tenants share a record, as they share its slots."""

    def __init__(self, engine: Engine, store: Store, metrics: Metrics) -> None:
        self._engine, self._store = engine, store
        self._records = RecordDecoder(SentRecord, metrics)

    async def add(self, model: str, parts: Parts, known: int) -> bool:
        """Note a prompt. Returns whether more than its first `known` bytes were sent before."""
        size = size_of(parts)
        lengths = [length for length in LENGTHS if length <= size]
        if not lengths or lengths[-1] <= known:
            return False
        key = key_for("route", Scope("", model), f"sent-{digest(self._engine.name)}")
        digests = {one: length for length, one in prefix_digests(b"".join(parts), lengths)}
        started, record = self._engine.prefix_cache(model).started, self._records.open(await self._store.get(key))
        earlier = record.digests if record and record.started == started else []
        kept = [one for one in earlier if one not in digests]
        self._store.put(key, encode(SentRecord(started, [*kept, *digests][-MAX_DIGESTS:])), LIFETIME)
        return any(digests.get(one, 0) > known for one in earlier)
