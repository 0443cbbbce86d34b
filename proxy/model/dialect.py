"""What the pipeline needs to know of an API."""

from collections.abc import Mapping
from enum import Enum, auto
from typing import Any, Protocol

from proxy.model.errors import Failure
from proxy.model.outcome import Usage
from proxy.prompt.parts import Json, Prompt, Rewrite, TextEdit

Changes = Mapping[str, Any]
"""New values for top-level fields of a request. `msgspec.UNSET` removes a field."""


class EventKind(Enum):
    TOKEN = auto()
    """Carries generated text, reasoning or part of a tool call."""
    USAGE = auto()
    """Is there only because `include_usage` was set, so it is withheld from a client that did not ask."""
    ERROR = auto()
    LAST = auto()
    """Ends the stream. Clients may hang up the moment they see it."""
    OTHER = auto()


class Splitter(Protocol):
    """Cuts a stream into its events."""

    @property
    def pending(self) -> bytes:
        """A copy of the event that has not ended yet."""

    @property
    def pending_size(self) -> int: ...

    def feed(self, chunk: bytes) -> list[bytes]:
        """The events that this chunk completes, byte for byte."""


class StreamReader(Protocol):
    """Reads the events of one stream from an engine. It never raises, whatever arrives."""

    @property
    def usage(self) -> Usage: ...

    @property
    def concluded(self) -> bool:
        """True once an event has said how the answer ended. A stream that stops before that is broken."""

    @property
    def response_id(self) -> str | None:
        """The id by which a later request may name this answer, once the engine has told it."""

    def feed(self, event: bytes) -> EventKind:
        """Read one event, as the dialect's `Splitter` cut it."""

    def answer(self) -> Json | None:
        """The body of the equal JSON response. None if the stream is incomplete, or has no exact JSON form."""


class Dialect(Protocol):
    """One API. No method changes its arguments, or raises on JSON of an unexpected shape."""

    @property
    def name(self) -> str:
        """The `route` label of the metrics."""

    @property
    def path(self) -> str: ...

    @property
    def echoed(self) -> tuple[str, ...]:
        """Fields that the cache key leaves out, and that an answer repeats."""

    @property
    def stream_type(self) -> str:
        """The media type of a stream."""

    def understands(self, request: Json) -> bool:
        """False if the engine may read other fields in it than these methods do. It is then only passed on."""

    def streams(self, request: Json) -> bool: ...

    def splitter(self) -> Splitter: ...

    def context_length(self, request: Json) -> int | None:
        """The context length that the request asks for, where the API lets it choose."""

    def forbid_cutting(self, request: Json) -> Changes:
        """The fields that make the engine refuse a prompt that it would cut. Empty if there are none to add."""

    def cap_output(self, request: Json, cap: int, least: int = 0) -> Changes:
        """The fields that limit the answer to `cap` tokens. Empty if the request's own limit is no higher.

        `least` is the lowest number that the engine takes as a limit.
        """

    def prompt(self, request: Json) -> Prompt | None:
        """None if the request holds nothing that may be rewritten."""

    def edit_text(self, request: Json, edit: TextEdit) -> Changes:
        """Pass each piece of leading system text and of user text through `edit`. Empty if nothing changed."""

    def apply(self, request: Json, rewrite: Rewrite) -> Changes: ...

    def history(self, request: Json) -> list[Json]:
        """The messages after the leading system text: one for each of the prompt's turns."""

    def with_history(self, request: Json, messages: list[Json]) -> Changes:
        """Put these messages in the place of `history`."""

    def answer_messages(self, answer: Json, *, reasoning: bool) -> list[Json]:
        """The answer as a client sends it back in its next request. Empty if there is not exactly one answer."""

    def call_results(self, messages: list[Json], text: str) -> list[Json]:
        """Messages that give `text` as the result of each tool call in `answer_messages`."""

    def prefill_only(self, request: Json) -> Changes | None:
        """Ask for as few tokens as the API allows, unstreamed and unstored. None if the request may have effects."""

    def identity(self, request: Json) -> Json:
        """The request in a normal form, without fields that cannot change the answer. The cache key is its hash."""

    def is_repeatable(self, request: Json) -> bool:
        """Whether the caller asked for the same answer each time: temperature 0, or a seed where the API has one."""

    def is_stateful(self, request: Json) -> bool:
        """Whether the answer depends on, or must leave, state in the engine."""

    def state_ids(self, request: Json) -> list[str]:
        """The state in the engine that the request names, by the engine's own ids."""

    def restore_ids(self, request: Json) -> Changes:
        """Replace ids that came from a cache hit with the engine's own. Every request needs this, in every mode."""

    def response_id(self, answer: Json) -> str | None:
        """The id by which a later request may name this answer."""

    def wants_usage(self, request: Json) -> bool:
        """Whether the client expects `EventKind.USAGE` events."""

    def ask_for_usage(self, request: Json) -> Changes:
        """The fields that make the engine report usage on this stream. Empty if it will anyway."""

    def reader(self, *, assemble: bool) -> StreamReader:
        """Without `assemble` the reader keeps no text, and has no answer."""

    def usage(self, answer: Json) -> Usage: ...

    def is_storable(self, request: Json, answer: Json) -> bool:
        """Whether the answer is complete, and can be replayed faithfully both as JSON and as a stream."""

    def replay_json(self, request: Json, answer: bytes) -> bytes:
        """A stored answer as the body of a JSON response."""

    def replay_stream(self, request: Json, answer: bytes) -> list[bytes]:
        """A stored answer as the events of a stream."""

    def error_body(self, failure: Failure) -> bytes: ...

    def error_event(self, failure: Failure) -> bytes:
        """The event that ends a broken stream. It makes the API's SDK raise an error."""
