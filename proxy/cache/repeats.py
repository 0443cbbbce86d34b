"""Remembers the cache keys of requests that were hits, so that the same bytes again need not be parsed."""

from collections.abc import Hashable
from hashlib import sha256

import msgspec
from cachetools import LRUCache

from proxy.cache.callers import Callers
from proxy.cache.policy import POLICY_HEADERS
from proxy.cache.revalidation import Subject
from proxy.dialects.identity import CANNOT_CHANGE_THE_ANSWER
from proxy.model.headers import REWRITE_HEADER
from proxy.model.request import RequestHead, Tenant
from proxy.prompt.parts import Json

MAX_REPEATS = 4096
MAX_REPLAY_FIELDS_BYTES = 1024
STEERING_HEADERS = frozenset((*POLICY_HEADERS, REWRITE_HEADER))

_pack = msgspec.msgpack.Encoder().encode


class Repeat(msgspec.Struct, frozen=True, gc=False):
    """What is needed to look a request up again. The answer stays in the store, so expiry and purges apply."""

    key: str
    max_age: float | None
    replay_fields: Json
    """The fields that the key leaves out. They decide the form of the replay, such as `stream`."""
    subject: Subject
    revision: str
    label: str
    output_cap: int | None = None


class Repeats:
    def __init__(self, callers: Callers) -> None:
        self._counts = callers.counts
        self._known: LRUCache[Hashable, Repeat] = LRUCache(MAX_REPEATS)
        self._lengths: LRUCache[int, bool] = LRUCache(MAX_REPEATS)

    def may_know(self, body: bytes) -> bool:
        """False if no body of this length was a hit lately, which spares hashing it."""
        return len(body) in self._lengths

    def name(self, head: RequestHead, tenant: Tenant, body: bytes) -> Hashable:
        """Hash, without parsing, everything that a request's cache key, cache policy and confirmation depend on."""
        name = sha256(body)
        deciding = [pair for pair in head.headers.items() if self._counts(pair[0]) or pair[0] in STEERING_HEADERS]
        name.update(_pack((head.path, head.query, deciding, len(body))))
        return tenant, name.digest()

    def get(self, name: Hashable) -> Repeat | None:
        return self._known.get(name)

    def keep(self, name: Hashable, body: bytes, repeat: Repeat) -> None:
        self._lengths[len(body)] = True
        self._known[name] = repeat


def replay_fields(request: Json) -> Json | None:
    """Return the fields that a replay needs, or None if they are too large to remember."""
    fields = {name: request[name] for name in CANNOT_CHANGE_THE_ANSWER if name in request}
    return fields if len(msgspec.json.encode(fields)) <= MAX_REPLAY_FIELDS_BYTES else None
