"""CORS for the responses that Warmfront makes itself. An engine's answers keep the engine's own CORS headers."""

from proxy.model.request import RequestHead
from proxy.model.response import Headers

ANY_ORIGIN = ("access-control-allow-origin", "*")  # with `*`, a browser shows nothing to a page that sent cookies
EXPOSED = ("access-control-expose-headers", "retry-after, x-request-id, x-should-retry")
READABLE = (ANY_ORIGIN, EXPOSED)
"""The headers that let a page read a response."""
PREFLIGHT_SECONDS = 600


def is_preflight(head: RequestHead) -> bool:
    return head.method == "OPTIONS" and "origin" in head.headers and "access-control-request-method" in head.headers


def preflight_headers(head: RequestHead) -> Headers:
    """Return the headers that allow whatever the browser asks for."""
    return [
        ANY_ORIGIN,
        ("access-control-allow-methods", head.headers["access-control-request-method"]),
        ("access-control-allow-headers", head.headers.get("access-control-request-headers", "")),
        ("access-control-max-age", str(PREFLIGHT_SECONDS)),
    ]
