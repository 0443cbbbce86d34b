"""Keeps web pages from reaching through Warmfront what the engine would refuse them.

A page can point its own name at this machine (DNS rebinding). The engine cannot see that, since it gets its own name
as `Host`. So `Host` is checked here, on any address: a container listens on all, even if its port is published on
loopback only.

`Origin` does reach the engine, which may refuse it. But an engine that relies on its key allows every origin, so
Warmfront checks it where it adds that key for callers who have none.
"""

import re
import socket
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from functools import lru_cache
from ipaddress import ip_address

from starlette.requests import Request

from proxy.config.settings import Settings
from proxy.model.errors import EndReason, Failure
from proxy.model.response import Headers
from proxy.server import cors

PRIVATE_DOMAINS = (".localhost", ".local", ".internal", ".home.arpa", ".svc")
"""No public name server answers for these. The last is that of Kubernetes' Services."""
PROBES = ("/healthz", "/readyz")
"""These tell nothing, and a load balancer asks for them under any name."""
REMEMBERED_HOSTS = 64

_AUTHORITY = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]{0,254}))(?::\d{0,5})?", re.ASCII)
_LOCAL_PAGE = re.compile(r"https?://(?:(?:[\w-]+\.)*localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1\])(?::\d+)?", re.ASCII)
_INSTALLED_PROGRAM = re.compile(r"(?:app|file|tauri|vscode-file|vscode-webview|[a-z-]+-extension)://.*")


class Guard:
    def __init__(self, settings: Settings) -> None:
        self._hosts = (*settings.allowed_hosts, settings.host.lower(), socket.gethostname().lower())
        self._origins = settings.allowed_origins or ()
        lends_key = not settings.tenants and any(upstream.key for upstream in settings.upstreams())
        self._checks_origin = lends_key or settings.allowed_origins is not None
        self._requires_key = bool(settings.tenants)
        self._is_own_name = lru_cache(REMEMBERED_HOSTS)(self._names_this_server)

    async def admit_to_page(self, request: Request) -> None:
        """Check a request for the metrics or the status page. Neither sends CORS headers, so `Host` is enough."""
        if request.scope["route"].path not in PROBES:
            self._check_host(request.headers)

    def _check_host(self, headers: Mapping[str, str]) -> None:
        """Raise a 403 if the request names a host that could belong to someone else."""
        if not self._is_own_name(host := headers.get("host", "")[:300]):
            raise _refusal(
                f"Warmfront does not answer to the host {host!a}. If it is yours, add it to `allowed_hosts`."
            )

    def admit(self, headers: Mapping[str, str]) -> Headers:
        """Check a request to the API. Return the CORS headers for a response that Warmfront makes itself."""
        self._check_host(headers)
        origin = headers.get("origin")
        if origin is None:
            if self._checks_origin and _is_embedded_by_another_site(headers):
                raise _refusal("A page of another site must send its Origin, and be listed in `allowed_origins`.")
            return ()
        if self._trusts(origin.lower(), headers.get("host", "").lower()):
            return cors.READABLE
        if self._checks_origin:
            raise _refusal(f"Pages from {origin[:300]!a} are refused. If it is yours, add it to `allowed_origins`.")
        return cors.READABLE if self._requires_key else ()

    def _names_this_server(self, host: str) -> bool:
        if (parts := _AUTHORITY.fullmatch(host.lower())) is None:
            return False
        name = (parts[1] or parts[2]).removesuffix(".")
        return "." not in name or name.endswith(PRIVATE_DOMAINS) or _is_address(name) or _matches(name, self._hosts)

    def _trusts(self, origin: str, host: str) -> bool:
        is_local = _LOCAL_PAGE.fullmatch(origin) or _INSTALLED_PROGRAM.fullmatch(origin)
        return bool(is_local) or origin in (f"http://{host}", f"https://{host}") or _matches(origin, self._origins)


def _is_embedded_by_another_site(headers: Mapping[str, str]) -> bool:
    """A browser sends no `Origin` for an image, a script or a frame."""
    return headers.get("sec-fetch-site") == "cross-site" and headers.get("sec-fetch-mode") != "cors"


def _is_address(name: str) -> bool:
    try:
        ip_address(name)
    except ValueError:
        return False
    return True


def _matches(text: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(text, pattern.replace("[", "[[]")) for pattern in patterns)  # as in http://[fd00::1]


def _refusal(message: str) -> Failure:
    return Failure(403, EndReason.FORBIDDEN, message)
