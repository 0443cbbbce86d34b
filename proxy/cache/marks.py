"""Voids stored answers after the two changes that an engine's pages may not show: a restart, and a refused key.

Each event writes a new random mark, which becomes part of the cache key. The store carries it to the other replicas.
"""

import secrets
from weakref import WeakKeyDictionary

from proxy.cache.callers import Caller
from proxy.engines.engine import Engine
from proxy.store.base import PREFIX, Store, digest
from proxy.store.records import Record, RecordDecoder, encode
from proxy.telemetry.metrics import Metrics

LONGEST_ANSWER_SECONDS = 3600  # a mark must outlive the answers that were under way when it was written


class Mark(Record, tag=1, frozen=True):
    value: str = ""


class Joined(Record, tag=1, frozen=True):
    at: float


class Marks:
    def __init__(self, store: Store, ttl: float, metrics: Metrics) -> None:
        self._store = store
        self._ttl = ttl + LONGEST_ANSWER_SECONDS
        self._records = RecordDecoder(Mark, metrics)
        self._joins = RecordDecoder(Joined, metrics)
        self._outages: WeakKeyDictionary[Engine, int] = WeakKeyDictionary()

    def refused(self, caller: Caller) -> None:
        self._write(_key("caller", caller.digest()))

    async def read(self, engine: Engine, caller: Caller) -> list[str]:
        """The marks of an engine that has just answered, and of a caller. Each is empty if there is none."""
        of_engine = _key("engine", digest(engine.name))
        if self._outages.get(engine, 0) != engine.outages:
            self._outages[engine] = engine.outages
            self._write(of_engine)
        stored = await self._store.get_many([of_engine, _key("caller", caller.digest())])
        return [mark.value if mark else "" for mark in map(self._records.open, stored)]

    async def joined(self, engine: Engine, restart: str) -> float:
        """When this run of an engine joined its pool, by the replica that first asked it."""
        key = _key("joined", digest(engine.name + restart))
        if joined := self._joins.open(await self._store.get(key)):
            self._store.put(key, encode(joined), self._ttl)
            return joined.at
        await self._store.replace(key, None, encode(Joined(engine.joined)), self._ttl)
        return engine.joined

    def _write(self, key: str) -> None:
        self._store.put(key, encode(Mark(secrets.token_hex(8))), self._ttl)


def _key(kind: str, name: str) -> str:
    return f"{PREFIX}:mark:{kind}:{name}"
