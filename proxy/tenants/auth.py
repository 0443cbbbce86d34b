"""Identifies a request's tenant from its headers."""

import hmac
import re
from collections.abc import Mapping

from pydantic import SecretStr

from proxy.config.tenants import TenantOptions
from proxy.engines.headers import CREDENTIALS
from proxy.model.errors import EndReason, Failure
from proxy.model.request import Tenant
from proxy.store.base import digest


def credentials(headers: Mapping[str, str]) -> list[str]:
    """The distinct keys that a request presents."""
    keys = set()
    for name in CREDENTIALS:
        if (key := headers.get(name)) is not None:
            keys.add(key[7:].strip() if key[:7].lower() == "bearer " else key)
    return sorted(keys)


def named_tenant_id(name: str) -> str:
    return digest(f"name\n{name}")


def tenant_ids(name_or_id: str) -> list[str]:
    """Returns the ids that an operator may mean by a tenant's name or logged id. A name can look like an id."""
    return [named_tenant_id(name_or_id), *re.findall(r"\A[0-9a-f]{32}\Z", name_or_id)]


def salt_for(secret: SecretStr, tenant: Tenant, own: object) -> str:
    """Derives the engine's `cache_salt` from the tenant and the client's own salt, so tenants never share one."""
    return hmac.new(secret.get_secret_value().encode(), f"{tenant.id}\n{own!a}".encode(), "sha256").hexdigest()


class Authenticator:
    def __init__(self, tenants: Mapping[str, TenantOptions], trusted_header: str | None) -> None:
        self._header = trusted_header and trusted_header.lower()
        # Looked up by digest, so that the time of a comparison says nothing about a key.
        self._by_key = {
            digest(key.get_secret_value()): Tenant(
                named_tenant_id(name),
                name,
                None if options.models is None else frozenset(options.models),
                options.rewrite,
                options.requests_per_minute,
                options.tokens_per_minute,
                options.max_output_tokens,
            )
            for name, options in tenants.items()
            for key in options.keys
        }

    @property
    def private_headers(self) -> frozenset[str]:
        """The headers that are meant for Warmfront and are not sent to an engine."""
        return frozenset(CREDENTIALS if self._by_key else [self._header] if self._header else [])

    @property
    def requires_key(self) -> bool:
        return bool(self._by_key)

    def authenticate(self, headers: Mapping[str, str]) -> Tenant:
        if self._header and headers.get(self._header):
            return Tenant(named_tenant_id(headers[self._header].encode("latin-1").decode(errors="surrogateescape")))
        keys = credentials(headers)
        if not self._by_key:
            return Tenant(digest("\n".join(["key", *keys])))
        for key in keys:
            if tenant := self._by_key.get(digest(key)):
                return tenant
        message = "The API key is not known." if keys else "An API key is required: send `Authorization: Bearer KEY`."
        raise Failure(401, EndReason.INVALID_API_KEY, message)
