"""Filters the headers that are passed to an engine, and back to a client."""

from collections.abc import Mapping, Set

from proxy.model.headers import FORCE_HEADER, REWRITE_HEADER
from proxy.model.response import Headers

CREDENTIALS = ("authorization", "x-api-key", "api-key")
VIA = "1.1 warmfront"

_PER_HOP = frozenset(
    {
        "connection",
        "content-length",
        "keep-alive",
        "proxy-authenticate",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
    }
)
# Ollama refuses a Host that it does not know.
_NOT_SENT = _PER_HOP | {
    "expect",
    "host",
    "http2-settings",
    FORCE_HEADER,
    REWRITE_HEADER,
}
_NOT_RELAYED = _PER_HOP | {"age", "alt-svc", "date", "x-cache", "x-request-id"}


def to_engine(headers: Mapping[str, str], private: Set[str]) -> dict[str, str]:
    """Returns the headers to send to an engine. `private` names those that were meant for Warmfront alone."""
    named = _options(headers.get("connection", ""))
    sent = {
        name: value for name, value in headers.items() if not (name in _NOT_SENT or name in private or name in named)
    }
    sent["accept-encoding"] = "identity"  # without the header, any coding is allowed
    sent["via"] = f"{sent['via']}, {VIA}" if "via" in sent else VIA
    return sent


def to_client(headers: Headers) -> list[tuple[str, str]]:
    named = [option for name, value in headers if name == "connection" for option in _options(value)]
    return [header for header in headers if header[0] not in _NOT_RELAYED and header[0] not in named]


def _options(connection: str) -> list[str]:
    """The names in a `Connection` header, whose fields are meant for one hop."""
    return connection.lower().replace(",", " ").split()
