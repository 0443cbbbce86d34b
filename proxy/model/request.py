"""A client's request and its tenant. All of these values are frozen."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from msgspec import Raw, Struct

from proxy.model.body import RequestBody
from proxy.model.dialect import Dialect
from proxy.model.mode import Mode
from proxy.prompt.parts import Prompt, Scope


class Tenant(Struct, frozen=True):
    id: str
    """A digest. Cache keys, layouts, salts and stored responses are all kept apart by it."""
    name: str | None = None
    """None unless the tenant is named in the settings."""
    models: frozenset[str] | None = None
    rewrite: Mode | None = None
    requests_per_minute: int | None = None
    tokens_per_minute: int | None = None
    max_output_tokens: int | None = None

    def may_use(self, model: str) -> bool:
        return self.models is None or model in self.models


class ModelSettings(Protocol):
    """What a request needs of its model's entry in the settings."""

    @property
    def revision(self) -> str: ...

    @property
    def context_length(self) -> int | None: ...

    @property
    def rewrite(self) -> Mode | None: ...

    @property
    def max_output_tokens(self) -> int | None: ...


class RequestHead(Struct, frozen=True):
    """The request line and the headers."""

    method: str
    path: str
    """As the client spelled it, with its percent signs."""
    query: str
    headers: Mapping[str, str]
    """Names are in lower case."""

    @property
    def target(self) -> str:
        """The path with its query."""
        return f"{self.path}?{self.query}" if self.query else self.path

    @property
    def no_store(self) -> bool:
        """True if nothing that is derived from the request's content may leave this process's memory."""
        return "no-store" in self.headers.get("cache-control", "").lower()


class ParsedRequest(Struct, frozen=True):
    """What the parser read from a request. No later step changes it."""

    head: RequestHead
    body: RequestBody
    """With the edits that come before the cache key: restored ids, normalized text and the output cap."""
    tenant: Tenant
    scope: Scope
    options: ModelSettings
    understood: bool = False
    """True if the body was read exactly, so that the request may be cached and rewritten."""
    state_ids: Sequence[str] = ()
    """The ids of the engine's stored responses that the request names."""
    dialect: Dialect | None = None
    """None on a route that generates no text."""
    prompt: Prompt | None = None
    mode: Mode = "off"
    """How far the prompt may be rewritten."""
    actions: tuple[str, ...] = ()
    """The names of the normalizations that changed the body."""
    packed: Mapping[str, list[Raw]] = {}
    """The field with the messages as the cache key hashes them, if they are at hand in that form."""
    output_cap: int | None = None
    """The cap on output tokens, if the body had to be edited to keep it."""

    @property
    def streamed(self) -> bool:
        return self.dialect is not None and self.dialect.streams(self.body.fields)

    @property
    def may_be_resent(self) -> bool:
        """True if it does no harm when an engine gets the request twice."""
        return self.understood or self.head.method in ("GET", "HEAD")
