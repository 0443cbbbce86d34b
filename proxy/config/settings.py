"""Declares and loads the settings. Flags override environment variables, which override the file."""

import re
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    ByteSize,
    Field,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, PydanticBaseSettingsSource, SettingsConfigDict, SettingsError

from proxy.config.access import check_not_blank
from proxy.config.ahead import AheadMode
from proxy.config.base import Options, Secret
from proxy.config.cache import CacheMode
from proxy.config.embeddings import EmbeddingOptions
from proxy.config.file import read_config_file
from proxy.config.models import ModelOptions
from proxy.config.redis_address import parse_address
from proxy.config.redis_client import check_options
from proxy.config.rewrite import RewriteOptions
from proxy.config.sites import Hosts, Origins, one_or_many
from proxy.config.tenants import TenantOptions
from proxy.config.tokens import TokenOptions
from proxy.config.upstream import Limits, Timeouts, UpstreamOptions
from proxy.config.values import Bytes, Size, check_literal
from proxy.config.variables import NESTING, PREFIX, Variables, overlay


class Settings(BaseSettings, Options):
    """Arguments override `WARMFRONT_*` variables. docs/reference/settings.md describes each field."""

    model_config = SettingsConfigDict(env_prefix=PREFIX, env_nested_delimiter=NESTING)

    upstream: Annotated[tuple[UpstreamOptions, ...], NoDecode] = ()
    """The engines: each a URL, or a mapping."""
    upstream_key: Secret | None = None
    """The `key` of every upstream that has none of its own."""
    host: str = "127.0.0.1"
    """The address to listen on."""
    port: Annotated[int, Field(ge=0, le=65535)] = 8400
    """The port to listen on."""
    workers: PositiveInt = 1
    """Processes that serve."""
    redis: SecretStr | None = None
    """The URL of Redis. Without it, answers are kept in memory, and what is learned in `state_dir`."""
    state_dir: Path | None = None
    """The folder for what outlives a restart. By default, the platform's place for state."""
    record: Path | None = None
    """A file to which request bodies are added, for `explain`, `bench` and `verify`."""
    record_bytes: Size = ByteSize(256 << 20)
    """The size at which that file stops growing."""

    cache: CacheMode = "repeatable"
    """Which answers are cached."""
    cache_ttl: PositiveFloat = 3600
    """Seconds for which an answer is kept."""
    cache_memory: Size = ByteSize(256 << 20)
    """What a process stores in memory when there is no Redis."""
    cache_ignores_headers: Annotated[tuple[str, ...], BeforeValidator(one_or_many), NoDecode] = ()
    """Further request headers that say nothing of the caller or the model, and so stay out of the cache key."""
    ahead: AheadMode = "auto"
    """Whether an idle engine reads each conversation's next prefix. `auto` means on recognised engines only."""
    saved_slots: Bytes = ByteSize(10**10)
    """What llama.cpp may keep of a model in its `--slot-save-path`, and write there in an hour. 0 turns that off."""
    tokenizer: str | None = None
    """The tokenizer of every model that has none of its own."""

    admin_token: Secret | None = None
    """Opens `/admin/`. Without it, one is made on loopback, and elsewhere `/admin/` is off."""
    allowed_hosts: Hosts = ()
    """The public names under which clients reach Warmfront. Addresses and private names need no entry."""
    allowed_origins: Origins = None
    """The web pages that may use the API, besides those of this machine."""
    tenant_header: str | None = None
    """A header, set by a gateway that you trust, that names the tenant."""
    salt_secret: Secret | None = None
    """Turns on a `cache_salt` for each tenant, derived from this secret."""
    pass_through: tuple[str, ...] = (
        "/v1/audio/*",
        "/v1/messages/count_tokens",
        "/v1/models/*",
        "/v1/rerank",
        "/v1/responses/*",
        "/v1/score",
    )
    """The other paths that reach an engine when Warmfront holds its key or has tenants."""
    manage_models: tuple[Literal["pull", "push", "create", "copy", "delete"], ...] = ()
    """The routes of Ollama's own API that change an engine, and are open. `create` includes its blobs."""

    models: dict[str, ModelOptions] = {}
    tenants: dict[str, TenantOptions] = {}
    rewrite: RewriteOptions = RewriteOptions()
    tokens: TokenOptions = TokenOptions()
    embeddings: EmbeddingOptions = EmbeddingOptions()
    timeouts: Timeouts = Timeouts()
    limits: Limits = Limits()

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return init_settings, Variables(settings_cls)

    @model_validator(mode="before")
    @classmethod
    def _meant_literally(cls, values: dict[str, Any]) -> dict[str, Any]:
        check_literal(values)
        return values

    @field_validator("host")
    @classmethod
    def _not_every_address(cls, host: str) -> str:
        if not host.strip():
            raise ValueError("is empty. To listen on every address, give 0.0.0.0")
        return host.strip()

    @field_validator("state_dir", "record", mode="before")
    @classmethod
    def _not_the_working_folder(cls, path: Any) -> Any:
        return None if path == "" else path

    @field_validator("tenant_header")
    @classmethod
    def _header_name(cls, name: str | None) -> str | None:
        if name and not re.fullmatch(r"[\w.-]+", name, re.ASCII):
            raise ValueError("must be the name of a header, such as X-Tenant")
        return name

    @field_validator("pass_through")
    @classmethod
    def _api_paths(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        if not all(pattern.startswith(("/v1/", "/v1*", "/*", "*")) and "," not in pattern for pattern in patterns):
            raise ValueError("each entry must be one path under /v1/, since no other is passed on")
        return patterns

    @field_validator("upstream", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return [value] if isinstance(value, dict) else one_or_many(value)

    @field_validator("redis")
    @classmethod
    def _redis_url(cls, url: SecretStr | None) -> SecretStr | None:
        if url is not None:
            check_options(parse_address(url.get_secret_value()))
        return url

    @model_validator(mode="after")
    def _unambiguous(self) -> Self:
        for url, count in Counter(upstream.url for upstream in self.upstream).items():
            if count > 1:
                raise ValueError(f"upstream: {url} is listed twice")
        keys = [key for tenant in self.tenants.values() for key in set(tenant.keys)]
        if len(set(keys)) < len(keys):
            raise ValueError("tenants: two tenants have the same key")
        if self.tenants and self.tenant_header:
            raise ValueError("tenants and tenant_header both say who the tenant is; set one of them")
        return self

    def check_servable(self) -> None:
        if not self.upstream:
            raise SettingsError("upstream: an engine is required, as in --upstream http://localhost:11434")

    def upstreams(self) -> list[UpstreamOptions]:
        """Returns the upstreams, with `upstream_key` filled in where one has no key of its own."""
        return [upstream.model_copy(update={"key": upstream.key or self.upstream_key}) for upstream in self.upstream]

    @property
    def own_url(self) -> str:
        """Where a client on this machine reaches Warmfront."""
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return f"http://[{host}]:{self.port}" if ":" in host else f"http://{host}:{self.port}"

    @property
    def guards_engines(self) -> bool:
        """True if Warmfront authenticates clients or holds an engine's key, so engines cannot tell clients apart."""
        return bool(self.tenants or self.tenant_header or any(upstream.key for upstream in self.upstreams()))


def load_settings(config: Path | None, **flags: Any) -> Settings:
    """Loads the settings, ignoring flags that are None. Raises `SettingsError` with a line for each error."""
    from_file = read_config_file(config) if config else {}
    given = {name: value for name, value in flags.items() if value is not None}
    values = overlay(Variables(Settings).over(from_file), given)
    # BaseSettings would ignore a name's case, and take `_env_file` as an option of its own.
    if unknown := [name for name in values if name not in Settings.model_fields]:
        raise SettingsError("\n".join(f"{name}: no such setting" for name in unknown))
    check_not_blank(values)
    try:
        return Settings(**{name: value for name, value in values.items() if value is not None})
    except ValidationError as error:
        raise SettingsError("\n".join(_describe(fault) for fault in error.errors())) from None


def _describe(fault: Any) -> str:
    problem = "no such setting" if fault["type"] == "extra_forbidden" else fault["msg"].removeprefix("Value error, ")
    place = ".".join(map(str, fault["loc"]))
    return f"{place}: {problem}" if place else problem
