"""The answer to "did it help?", which the page and `warmfront status` both show."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean, median

from msgspec import Struct
from msgspec.structs import replace

from proxy.prompt.parts import Scope
from proxy.rewrite.suggestions import Suggestion
from proxy.server.status.ledger import Line, Title, Totals
from proxy.store.base import digest
from proxy.telemetry.request_list import RequestView

TIMED_REQUESTS = 16


class Offer(Struct, frozen=True):
    """What an open suggestion would add."""

    id: str
    move: str
    share: float
    """Of the prefill of its application's recent requests that lost their prefix."""
    seconds_per_request: float | None
    """That share of their time to the first token. None if none of them was streamed."""


class ApplicationSummary(Struct, frozen=True):
    tenant: str
    model: str
    title: str | None
    """None if it has had no request since the start."""
    requests: int = 0
    tokens: int = 0
    seconds: float | None = 0
    suggestions: tuple[Offer, ...] = ()


class Summary(Struct, frozen=True):
    """Seconds are waiting that was saved, and negative if it was added. None is unknown."""

    since: float
    requests: int
    seconds: float | None
    """The sum of those below, as far as they are known."""
    is_partial: bool
    applications: list[ApplicationSummary]
    """What rewriting and reading ahead saved. The greatest saving comes first."""
    other_seconds: float
    """The same, for requests of no listed application."""
    hits: int
    cache_seconds: float | None
    proxy_seconds: float


def summary_of(
    totals: Totals,
    titles: Sequence[Title],
    suggestions: Sequence[Suggestion],
    requests: Sequence[RequestView],
    tenant_names: Mapping[str, str],
) -> Summary:
    """`requests` are the latest, the newest first."""
    texts = {digest(title.text): title.text for title in titles}
    found = {
        (own.tenant, own.model, own.title): ApplicationSummary(
            own.tenant, own.model, texts.get(own.title), own.requests, own.tokens, _known(own.seconds, own.tokens)
        )
        for own in totals.lines
    }
    for own in suggestions:
        key = own.tenant, own.model, digest(own.application)
        application = found.get(key) or ApplicationSummary(own.tenant, own.model, None)
        offers = (*application.suggestions, _offer(own, titles, requests))
        found[key] = replace(application, title=own.application, suggestions=offers)
    applications = [replace(own, tenant=tenant_names.get(own.tenant, own.tenant)) for own in found.values()]
    applications.sort(key=lambda own: (own.seconds or 0, own.tokens), reverse=True)

    figures = defaultdict(float, totals.figures)
    prefill = _known(figures["rewrite_seconds"] + figures["ahead_seconds"], figures["tokens"])
    cache = _known(figures["cache_seconds"], figures["hits"])
    is_partial = None in (prefill, cache, *(own.seconds for own in applications))
    other = _unlisted(totals.lines, figures["tokens"], prefill or 0)
    gains = sum(line.seconds for line in totals.lines) + other + (cache or 0)
    return Summary(
        totals.since,
        int(figures["requests"]),
        None if is_partial and not gains else gains + figures["proxy_seconds"],
        is_partial,
        applications,
        other,
        int(figures["hits"]),
        cache,
        figures["proxy_seconds"],
    )


def _unlisted(lines: Sequence[Line], tokens: float, seconds: float) -> float:
    """The seconds that no line has, as far as tokens bear that out: a line's tokens were timed at another moment."""
    by_tokens = seconds * (1 - sum(line.tokens for line in lines) / tokens) if tokens else 0
    return median([0, by_tokens, seconds - sum(line.seconds for line in lines)])


def _known(seconds: float, work: float) -> float | None:
    """Work that was spared, and has no time yet, took an unknown time and not none."""
    return seconds if seconds or not work else None


def _offer(suggestion: Suggestion, titles: Sequence[Title], requests: Sequence[RequestView]) -> Offer:
    wanted = Scope(suggestion.tenant, suggestion.model), suggestion.application
    names = {title.application for title in titles if (title.scope, title.text) == wanted}
    waits = [own.times.prefill for own in requests if own.application in names and own.cause and own.times.prefill]
    share = suggestion.saved / suggestion.prefill
    timed = waits[: min(suggestion.requests, TIMED_REQUESTS)]
    return Offer(suggestion.id, suggestion.move, share, share * fmean(timed) if timed else None)
