"""The interface of the store, and the format of its keys."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from hashlib import sha256
from typing import NamedTuple, Protocol

from proxy.prompt.parts import Scope

PREFIX = "warmfront:v1"


def digest(text: str) -> str:
    """A 128-bit hash of a client's text, for keys and logs, where the text itself must not appear."""
    return sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]


_model_digest = lru_cache(256)(digest)


def key_for(kind: str, scope: Scope, name: str) -> str:
    return f"{PREFIX}:{kind}:{scope.tenant}:{_model_digest(scope.model)}:{name}"


class Purge(NamedTuple):
    """Selects the data to delete. None stands for every tenant, or every model."""

    tenant: str | None = None
    model: str | None = None

    def covers(self, scope: Scope) -> bool:
        return self.tenant in (None, scope.tenant) and self.model in (None, scope.model)

    def pattern(self, kind: str) -> str:
        """A glob over the keys of one kind."""
        if self.tenant is None and self.model is None:
            return f"{PREFIX}:{kind}:*"
        model = "*" if self.model is None else digest(self.model)
        return f"{PREFIX}:{kind}:{self.tenant or '*'}:{model}:*"


class Store(Protocol):
    """A key-value store whose values expire. Waits are short, and while it is down it reads as empty.

    Only `purge` raises.
    """

    @property
    def shared(self) -> bool:
        """Whether other processes see it."""

    @property
    def healthy(self) -> bool: ...

    async def get(self, key: str) -> bytes | None: ...

    async def get_many(self, keys: Sequence[str]) -> list[bytes | None]: ...

    def put(self, key: str, value: bytes, ttl: float) -> None:
        """Write in the background. This process can read the value at once. Under load the write may be dropped."""

    async def replace(self, key: str, expected: bytes | None, value: bytes, ttl: float) -> bool:
        """Write only if the key holds `expected` (None: nothing). False if it does not, or the store is down."""

    async def add(self, key: str, amount: int, ttl: float) -> int | None:
        """Add to a counter and return its total. None if the store is down."""

    async def purge(self, purge: Purge, kinds: Sequence[str]) -> int:
        """Delete the keys of these kinds and return their number. Raises `Failure` if the store is down."""

    async def run(self) -> None:
        """Do the store's background work until cancelled."""


Forget = Callable[[Purge], None]
"""A callback that deletes the purged data from a component's own memory."""
