"""Tells callers apart as an engine might.

A server may take a key, or a choice of weights, from any header. So every header counts unless it is known not to.
"""

import re
from collections.abc import Hashable, Iterable, Mapping, Set
from functools import lru_cache

from msgspec import Struct

from proxy.model.request import RequestHead
from proxy.store.base import digest

MAX_HEADER_NAMES = 1024
# These describe the transfer, the client's software, the way through proxies, or a trace.
_NEUTRAL = re.compile(
    r"""
    accept(-.*)? | access-control-request-.* | cache-control | connection | content-.* | date | expect | host
    | http2-settings | idempotency-key | keep-alive | pragma | priority | proxy-.* | te | trailer | transfer-encoding
    | upgrade(-.*)? | x-warmfront-.*
    | anthropic-dangerous-direct-browser-access | dnt | (http-)?referer | sec-.* | user-agent | x-app | x-requested-with
    | x-stainless-.* | x-title
    | cdn-loop | cf-(connecting-ip|ipcountry|ray|visitor) | forwarded | via | x-(original-)?forwarded-for | x-real-ip
    | x-envoy-(attempt-count|expected-rq-timeout-ms|external-address|internal) | x-request-start | x-scheme
    | x-forwarded-(host|port|prefix|proto|scheme|server|ssl)
    | b3 | baggage | newrelic | sentry-trace | traceparent | tracestate | x-b3-.* | x-datadog-.*
    | (.*-)?(correlation-id|request-id|trace-context|trace-id)
    """,
    re.VERBOSE,
)


def is_neutral(name: str) -> bool:
    """Whether a header is known to say nothing of who asks, or of what answers."""
    return _NEUTRAL.fullmatch(name) is not None


class Caller(Struct, frozen=True, gc=False):
    """All by which an engine could know the sender of a request."""

    id: Hashable
    """Equal for equal callers."""
    headers: Mapping[str, str]
    query: str

    def digest(self) -> str:
        """Names it where its credentials must not appear."""
        return digest(repr((sorted(self.headers.items()), self.query)))


class Callers:
    def __init__(self, private: Set[str], ignored: Iterable[str]) -> None:
        """`private` headers never reach an engine. `ignored` are those that the settings call neutral."""
        left_out = frozenset((*private, *map(str.lower, ignored)))
        self.counts = lru_cache(MAX_HEADER_NAMES)(lambda name: name not in left_out and not is_neutral(name))
        """Whether a header of this name tells callers apart."""

    def of(self, head: RequestHead) -> Caller:
        counts = self.counts
        headers = tuple([header for header in head.headers.items() if counts(header[0])])
        return Caller((head.query, headers), dict(headers), head.query)
