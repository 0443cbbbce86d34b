"""The record of what happened to a request, from which the headers, the log line and the metrics are made."""

from enum import Enum
from time import perf_counter

from msgspec import Struct, field

from proxy.model.errors import EndReason


class Usage(Struct, frozen=True, array_like=True, gc=False):
    """Token counts as the engine reported them. None is unknown, not zero."""

    prompt: int | None = None
    """The whole prompt, its cached part included."""
    cached: int | None = None
    output: int | None = None


class Lookup(Enum):
    """A hit, or the reason why there was none.

    The three texts are for reports only: the value of `X-Cache`, then `fwd` and `detail` of `Cache-Status`.
    """

    HIT = "HIT", "", "cached"
    ABSENT = "MISS", "miss", "absent"
    PARTIAL = "MISS", "partial", "partial"
    CORRUPT = "MISS", "miss", "corrupt"
    STALE = "MISS", "stale", "changed"
    UNCONFIRMED = "MISS", "stale", "unconfirmed"
    TOO_OLD = "MISS", "request", "max-age"
    NO_CACHE = "MISS", "request", "no-cache"
    NO_STORE = "BYPASS", "request", "no-store"
    OFF = "BYPASS", "bypass", "off"
    SAMPLED = "BYPASS", "bypass", "sampled"
    STATEFUL = "BYPASS", "bypass", "stateful"
    NOT_UNDERSTOOD = "BYPASS", "bypass", "not-understood"
    OTHER_ROUTE = "BYPASS", "bypass", "route"
    REFUSED = "BYPASS", "", "refused"

    def __init__(self, status: str, forward_reason: str, detail: str) -> None:
        self.status = status
        self.label = status.lower()
        self.forward_reason = forward_reason
        self.detail = detail


class PromptFacts(Struct, frozen=True, gc=False):
    """What the rewriter found out about a request, without any of its text."""

    tenant: str
    model: str
    application: str
    """Its name, or an empty string."""
    is_first: bool
    """True for the first request of its application."""
    repeated_share: float
    """Of its characters, the share that earlier requests had too, wherever it stands."""
    moves: tuple[tuple[str, int], ...]
    """The place and the length of the first moves of its system text."""


class UpstreamTrace(Struct):
    """What happened on the way to an engine. It is written as it happens, so that failures are reported too."""

    actions: tuple[str, ...] = ()
    """The names of the edits to the prompt."""
    observed: tuple[str, ...] = ()
    """In observe mode, the names of the edits that would have been made."""
    cause: str | None = None
    cause_at: str | None = None
    prompt: PromptFacts | None = None
    upstream: str | None = None
    attempts: int = 0
    steps: dict[str, float] = {}
    """The seconds that rewriting, the queue and the engine took."""
    sent_at: float | None = None
    """When the last call left for an engine, as a `perf_counter` reading."""


class CacheResult(Struct, frozen=True, gc=False):
    """What the cache did for a request."""

    lookup: Lookup
    age: float | None = None
    """On a hit, the seconds since the answer was stored."""
    ttl: float | None = None
    """On a hit, the seconds until it expires."""
    saved: Usage | None = None
    """On a partial hit, the tokens that came from the cache."""


class Delivery(Struct, gc=False):
    """What the client was sent. Only the server writes to it. Times are `perf_counter` readings."""

    status: int | None = None
    end_reason: EndReason = EndReason.CLIENT_LEFT
    """Keeps this default unless the request ends in another way."""
    usage: Usage = Usage()
    stored: bool = False
    """True if the answer was put in the cache."""
    first_token: float | None = None
    last_token: float | None = None
    token_events: int = 0
    streamed: bool = False


class Outcome(Struct):
    """The record of one request. The steps write to it, and `telemetry/` reads it. No step decides anything by it."""

    request_id: str
    route: str
    started: float = field(default_factory=perf_counter)
    tenant: str | None = None
    """A configured name or a digest."""
    model: str = "other"
    """Only a name that the settings or an engine list, so that it can be a metric's label."""
    asked_model: str = ""
    """As the client named it, for the status page."""
    steps: dict[str, float] = {}
    """The seconds that parsing and the look-up took."""
    cache: CacheResult = CacheResult(Lookup.REFUSED)
    collapsed: bool = False
    """True if the answer came from another request's engine call."""
    trace: UpstreamTrace | None = None
    delivery: Delivery = field(default_factory=Delivery)
    output_cap: int | None = None
    """The cap on output tokens that Warmfront put into the request."""
