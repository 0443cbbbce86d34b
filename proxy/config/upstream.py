"""The settings of upstreams, and of the limits and waits around them."""

import re
from typing import Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    ByteSize,
    FilePath,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from proxy.config.base import Options, Secret
from proxy.config.values import Size

EngineKind = Literal["vllm", "sglang", "llamacpp", "ollama", "generic"]
DNS_POOL = "dns+"
_TWO_URLS = re.compile(r"\S\s+\S|[,;](?:dns\+)?https?:|//[^/@]*[,;][^/@]*(?:/|$)")


class UpstreamOptions(Options):
    url: str
    """The engine's address, with or without `/v1` at its end. After `dns+`, each address of the name is an engine."""
    key: Secret | None = None
    """Sent to this engine in place of the client's credential."""
    models: tuple[str, ...] = ()
    """The models that go here. Upstreams that list none share all other models."""
    engine: EngineKind | None = None
    """The kind of engine. By default it is detected."""
    http: Literal["auto", "1.1", "2"] = "auto"
    """The HTTP version."""
    ca_file: FilePath | None = None
    """PEM certificates to trust besides the system's."""

    def at(self, address: str) -> Self:
        """The options of the engine at one address of a DNS pool. Its `url` ends in `#ADDRESS`."""
        return self.model_copy(update={"url": f"{self.url}#{address}"})

    @property
    def address(self) -> str | None:
        """Where to connect, for an engine of a DNS pool."""
        return self.url.partition("#")[2] or None

    @property
    def configured_url(self) -> str:
        """The URL as in the settings. All engines of a DNS pool share it."""
        return self.url.partition("#")[0]

    @property
    def base_url(self) -> str:
        """What requests are addressed to. Its name is the one in `Host` and in the certificate."""
        return self.configured_url.removeprefix(DNS_POOL)

    @property
    def is_dns_pool(self) -> bool:
        return self.url.startswith(DNS_POOL)

    @property
    def tls(self) -> bool:
        return self.base_url.startswith("https:")

    @model_validator(mode="before")
    @classmethod
    def _from_bare_url(cls, value: Any) -> Any:
        return {"url": value} if isinstance(value, str) else value

    @field_validator("url")
    @classmethod
    def _engine_root(cls, url: str) -> str:
        parts = urlsplit(url.strip())
        scheme = parts.scheme.removeprefix(DNS_POOL)
        if scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or _TWO_URLS.search(url):
            raise ValueError("must be a URL such as http://localhost:11434")
        if parts.username or parts.password or parts.query or parts.fragment:
            raise ValueError("must hold no credential, query or fragment; an API key goes into `key`")
        if scheme != parts.scheme and re.fullmatch(r"[\d.]+|.*:.*", parts.hostname):
            raise ValueError(f"{DNS_POOL} needs a name, not an address")
        return f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/').removesuffix('/v1')}"


class Timeouts(Options):
    connect: PositiveFloat = 5
    """Seconds to open a connection to an engine."""
    first_byte: PositiveFloat = 900
    """Seconds that an engine may be silent before its first token, or before the whole of a JSON answer."""
    idle: PositiveFloat = 300
    """Seconds that an engine may be silent once its answer has begun."""
    keepalive: NonNegativeFloat = 45
    """Seconds of silence after which a stream that an engine has accepted gets a comment. 0 sends none."""
    client: PositiveFloat = 120
    """Seconds that a client may take to send its body, or leave an answer unread."""
    queue: PositiveFloat = 30
    """Seconds that a request may wait for a busy engine."""
    redis: PositiveFloat = 0.2
    """Seconds that a request waits for Redis."""
    drain: PositiveInt = 60
    """Seconds that open requests get to finish after SIGTERM."""


class Limits(Options):
    request_bytes: Size = ByteSize(64 << 20)
    """The largest request body."""
    held_bytes: Size = ByteSize(1 << 30)
    """All request bodies that a process holds at once."""
    in_flight: PositiveInt = 512
    """Requests that a process has open to one upstream."""
    queue: NonNegativeInt = 1024
    """Requests that may wait for one upstream."""

    @model_validator(mode="after")
    def _holds_one_request(self) -> Self:
        if self.held_bytes < self.request_bytes:
            raise ValueError("held_bytes must be at least request_bytes")
        return self
