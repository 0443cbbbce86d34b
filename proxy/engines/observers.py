"""Observers are told of each exchange with an engine that ran to its end. `app.py` lists them."""

from collections.abc import Mapping
from typing import Any, Protocol

from msgspec import Struct

from proxy.conversations.linking import Link
from proxy.engines.engine import Engine
from proxy.engines.prefix_cache import Held
from proxy.model.body import RequestBody
from proxy.model.dialect import Changes
from proxy.model.outcome import Outcome, Usage
from proxy.model.request import ParsedRequest
from proxy.prompt.parts import Prompt
from proxy.telemetry.reporter import Reporter


class FinishedExchange(Struct, frozen=True):
    """A request that an engine answered with 200. There is one, however many clients shared the call."""

    parsed: ParsedRequest
    """The request before its rewrite."""
    engine: Engine
    headers: Mapping[str, str]
    """The headers that were sent. If the engine has a key of its own, `Engine` puts that in as it sends."""
    body: RequestBody
    """The body that was sent, with every edit."""
    model_label: str
    usage: Usage
    """What the engine read just before the request, for its checkpoints, does not count as cached."""
    answer: bytes | None
    """The answer as a JSON response. None if it is incomplete, or if neither the cache nor an observer wanted it."""
    rewrite: Changes = {}
    """The fields that the rewrite set."""
    read_ahead: int = 0
    """How many of its tokens the engine had read ahead."""
    outcome: Outcome | None = None
    """For reports only. Its `delivery` is complete once the last chunk has gone out."""
    link: Link[Any] | None = None
    """Its conversation and application. None where nothing is learned, as in the mode `off`."""
    forwarded: Prompt | None = None
    """The prompt after its rewrite."""
    held: Held | None = None
    """That prompt in the engine's `PrefixCache`, with the reuse that was expected for it."""
    reported_cached: int | None = None
    """The engine's own count, which includes that."""


class ExchangeObserver(Protocol):
    """Both methods run on the request's path, so they must not raise or wait. Put slow work in a bounded queue."""

    def wants_answer(self, parsed: ParsedRequest) -> bool:
        """True to have this request's answer assembled, which costs some CPU for each token."""

    def observe(self, exchange: FinishedExchange) -> None:
        """Called just before the last chunk goes to the client."""


class UsageObserver:
    """Adds the token counts that engines report to the metrics."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter

    def wants_answer(self, parsed: ParsedRequest) -> bool:
        return False

    def observe(self, exchange: FinishedExchange) -> None:
        usage = exchange.usage
        if usage.cached and exchange.read_ahead:  # the engine did that work, only earlier
            usage = Usage(usage.prompt, max(usage.cached - exchange.read_ahead, 0), usage.output)
        self._reporter.engine_usage(exchange.model_label, usage)
