"""Predicts each conversation's next prefix, and judges the prediction by the request that then comes. Does no I/O.

An answer is read ahead on an engine that does not report cached tokens. On the others, that starts once an answer was
seen to be read again: its text may split into other tokens than were generated.
"""

import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from cachetools import LRUCache

from proxy.ahead.exchange import Exchange
from proxy.ahead.habits import Habits, last_answer
from proxy.ahead.score import LEAST_CONTINUED, Score
from proxy.conversations.linking import Link
from proxy.engines.prefix_cache import ANSWER_OPENING, as_read
from proxy.model.dialect import Dialect
from proxy.model.request import ParsedRequest
from proxy.model.wire import overlay
from proxy.prompt.parts import AddContext, Edit, InsertSystem, Json, Prompt, Rewrite, Scope, Turn
from proxy.prompt.prefixes import Parts, common_size, size_of
from proxy.prompt.template import LateSystem, TemplateShape

LIFETIME = 600.0  # seconds for which a request is held, and its credential with it
MAX_PREDICTIONS = 256
MAX_HELD = 16 << 20  # bytes of request bodies
MAX_APPLICATIONS = 1024
LEAST_GAIN = 128  # bytes; a call for fewer costs more than it saves
HALF_LIFE = 120.0  # seconds in which the chance halves that a conversation goes on
SIDE_REQUEST = 0.1  # the chance that a request which quotes a conversation is continued, against another's
QUOTE = 48  # characters
OPENING = 64  # characters of system text that stand for an application that has no name yet
TRANSIENT = 16  # bytes by which text that does not come back is recognised
PLACEHOLDER = "(next)"

Preview = Callable[[Prompt], Rewrite]
_DIGITS = re.compile(r"\d+")


@dataclass(eq=False)
class ApplicationHabits:
    habits: Habits = field(default_factory=Habits)
    scores: dict[bool, Score] = field(default_factory=lambda: {True: Score(), False: Score()})
    """By whether the answer calls tools."""
    rereads_answers: bool = False
    """Whether the engine was seen to read an answer again that it had generated itself."""
    transient: bytes = b""
    """How the text began that a request had after its last answer, and that the next request lacked."""
    actions: frozenset[str] = frozenset()
    """All that the rewriter has done to its prefixes."""

    def note_rewrite(self, actions: tuple[str, ...]) -> None:
        """A new kind of rewrite may have moved what spoilt the predictions so far, so those no longer count."""
        if not self.actions.issuperset(actions):
            self.actions = self.actions.union(actions)
            for score in self.scores.values():
                score.forget_uses()


class Prefix(NamedTuple):
    request: Json
    """The next request as the engine would get it, with a placeholder for its new message."""
    parts: Parts
    """What the engine would read before the placeholder."""
    actions: tuple[str, ...]
    """Of its rewrite."""
    unknown: int
    """How many times the placeholder stands in the request. Without one, the parts end inside its text."""


@dataclass(eq=False)
class Prediction:
    exchange: Exchange
    application: ApplicationHabits
    at: float
    histories: list[list[Json]]
    """The likeliest first."""
    notes: list[Json]
    """System messages that will come with the new one."""
    prefixes: list[Prefix]
    held: Parts
    """What the engine holds after the exchange."""
    is_side_request: bool
    first_requests: Score
    """The score of the first requests of all applications in its scope."""
    is_first: bool
    is_continued: bool = False
    passed_over: int = 0
    """How many requests of other conversations have come since."""
    revision: int = 0
    """Of the layouts that its prefixes were made with."""

    def rewrite_again(self, template: TemplateShape, preview: Preview) -> bool:
        """Call it when a layout has changed. True if the prefixes have changed with it."""
        prefixes = _prefixes(self.exchange, self.histories, self.notes, template, preview) or self.prefixes
        before, self.prefixes = self.prefixes, prefixes
        self.application.note_rewrite(prefixes[0].actions)
        return [prefix.parts for prefix in prefixes] != [prefix.parts for prefix in before]

    def without_history(self, template: TemplateShape, preview: Preview) -> Prefix | None:
        """The prefix of the application's next conversation, if its system text stays as it is."""
        return _prefix(self.exchange, [], [], template, preview)

    @cached_property
    def score(self) -> Score:
        return self.application.scores[self.exchange.calls_tools]

    @property
    def gain(self) -> int:
        """The bytes that the engine lacks right after the exchange."""
        return sum(size_of(prefix.parts) - common_size(prefix.parts, self.held) for prefix in self.prefixes)

    @property
    def pays(self) -> bool:
        """A client whose every request looks like a new application gets no fresh credit each time."""
        score = self.score
        return score.pays and not self.is_side_request and (score.continued > 0 or self.first_requests.pays)

    @property
    def may_go_on(self) -> bool:
        """Whether its application was seen to continue conversations, and often enough."""
        score = self.score
        return score.continued > 0 and score.continuation_rate >= LEAST_CONTINUED

    def is_later_than(self, other: "Prediction") -> bool:
        """Whether the user has turned from the other conversation to this one. A side request is no conversation."""
        return self.at > other.at and self.pays

    def likelihood(self, now: float, *, of_opening: bool = False) -> float:
        """The chance that it is needed next, or else its application's fixed prefix, for comparing predictions."""
        rate = self.score.continuation_rate
        chance = ((1 - rate) / 2 if of_opening else rate) * (SIDE_REQUEST if self.is_side_request else 1)
        halvings = (now - self.at) / HALF_LIFE + max(self.passed_over - 1, 0)
        return 0 if self.is_continued else chance * float(0.5**halvings)


class Predictor:
    def __init__(self) -> None:
        self._applications: LRUCache[tuple[Scope, Hashable], ApplicationHabits] = LRUCache(MAX_APPLICATIONS)
        self._first_requests: LRUCache[Scope, Score] = LRUCache(MAX_APPLICATIONS)
        self._open: dict[tuple[Scope, int], Prediction] = {}
        """By the `Link.request` of their exchanges. The oldest first."""

    def judge(
        self, exchange: Exchange, template: TemplateShape, lost: Callable[[Prediction], bool]
    ) -> Prediction | None:
        """Score the prediction that this exchange follows, learn from it and return it.

        `lost` says whether other conversations would have pushed a prediction out of its engine.
        """
        link = exchange.link
        if not (
            link.previous and link.direct and (earlier := self._open.pop((exchange.scope, link.previous.id), None))
        ):
            return None
        application, read = earlier.application, as_read(exchange.forwarded, template)
        was_lost, earlier.is_continued = lost(earlier), True
        earlier.score.count_continued()
        if earlier.is_first:
            earlier.first_requests.count_continued()
        if (gain := earlier.gain) >= LEAST_GAIN:
            used = max(common_size(one.parts, read) for one in earlier.prefixes) - common_size(earlier.held, read)
            earlier.score.count_use(0 if was_lost else used / gain)
        elif _read_answer_again(earlier, exchange, read):
            application.rereads_answers = True
        application.transient = _transient(as_read(earlier.exchange.forwarded, template), read)
        application.habits.learn(earlier.exchange, exchange.prompt)
        return earlier

    def predict(
        self,
        exchange: Exchange,
        template: TemplateShape,
        preview: Preview,
        now: float,
        earlier: Prediction | None,
        *,
        cautious: bool,
        keeps: bool,
    ) -> Prediction | None:
        """`cautious` is for an engine where a wrong prefix overwrites the right one. `keeps`: it holds its answers."""
        key = _application_key(exchange.scope, exchange.dialect, exchange.client, exchange.prompt, exchange.link)
        is_first = earlier is None and key not in self._applications
        application = earlier.application if earlier else self._applications.get(key) or ApplicationHabits()
        self._applications[key] = application
        histories = application.habits.next_histories(exchange, cautious=cautious)
        notes = application.habits.next_notes(exchange) if template.late_system is LateSystem.GATHERED else []
        if not (prefixes := _prefixes(exchange, histories, notes, template, preview)):
            return None
        held = as_read(exchange.forwarded, template)
        if keeps and not (application.rereads_answers or exchange.has_reasoning):  # templates drop old reasoning
            held = (*held[:-1], *(turn.utf8 for turn in exchange.answers["whole"].turns))
        first_requests = self._first_requests.setdefault(exchange.scope, Score())
        is_side = self._quotes_a_conversation(exchange)
        prediction = Prediction(
            exchange, application, now, histories, notes, prefixes, held, is_side, first_requests, is_first
        )
        application.note_rewrite(prefixes[0].actions)
        prediction.score.count_answer()
        if is_first:
            first_requests.count_answer()
        self._open.pop((exchange.scope, exchange.link.request), None)
        self._open[exchange.scope, exchange.link.request] = prediction
        while len(self._open) > MAX_PREDICTIONS or sum(one.exchange.size for one in self._open.values()) > MAX_HELD:
            del self._open[next(iter(self._open))]
        return prediction

    def transient(self, parsed: ParsedRequest, link: Link[Any]) -> bytes:
        """How the text of this request begins that its application will leave out of the next. Empty if none."""
        if parsed.dialect is None or parsed.prompt is None:
            return b""
        key = _application_key(parsed.scope, parsed.dialect, client_of(parsed), parsed.prompt, link)
        application = self._applications.get(key)
        return application.transient if application else b""

    def expire(self, now: float) -> None:
        self._keep(lambda prediction: now - prediction.at < LIFETIME)

    def forget(self, covers: Callable[[Scope], bool]) -> None:
        self._keep(lambda prediction: not covers(prediction.exchange.scope))
        for key in [key for key in self._applications if covers(key[0])]:
            del self._applications[key]

    def _keep(self, wanted: Callable[[Prediction], bool]) -> None:
        self._open = {key: prediction for key, prediction in self._open.items() if wanted(prediction)}

    def _quotes_a_conversation(self, exchange: Exchange) -> bool:
        """True for a request for a title, tags or suggestions: one message that has another's last turn in it."""
        turns = exchange.prompt.turns
        if last_answer(turns)[1]:
            return False
        earlier = [prediction.exchange for (scope, _), prediction in self._open.items() if scope == exchange.scope]
        quotes = [other.answers["stripped"].turns[-1].text[:QUOTE] for other in earlier[-4:]]
        return any(len(quote) == QUOTE and quote in turn.text for quote in quotes for turn in turns)


def client_of(parsed: ParsedRequest) -> str:
    return parsed.head.headers.get("user-agent", "")


def _application_key(
    scope: Scope, dialect: Dialect, client: str, prompt: Prompt, link: Link[Any]
) -> tuple[Scope, Hashable]:
    """Two programs may send one system text, and differ in their habits."""
    opening = _DIGITS.sub("", prompt.system[0][: 2 * OPENING])[:OPENING] if prompt.system else ""
    return scope, hash((dialect.name, client, link.application or opening))


def _transient(earlier: Parts, following: Parts) -> bytes:
    answered = max((at for at, part in enumerate(earlier[:-1]) if part.startswith(ANSWER_OPENING)), default=-1)
    at = common_size(earlier, following) - size_of(earlier[: answered + 1])
    new = b"".join(earlier[answered + 1 : -1])
    start = new[at:].lstrip()[:TRANSIENT] if answered >= 0 and at >= 0 else b""
    return start if len(start) == TRANSIENT else b""


def _read_answer_again(earlier: Prediction, exchange: Exchange, read: Parts) -> bool:
    before, cached = earlier.exchange.usage, exchange.usage.cached
    if cached is None or not before.prompt or not before.output:
        return False
    is_extension = common_size(earlier.held, read) == size_of(earlier.held)
    return is_extension and before.prompt / 2 < cached < before.prompt + before.output / 2


def _prefixes(
    exchange: Exchange, histories: list[list[Json]], notes: list[Json], template: TemplateShape, preview: Preview
) -> list[Prefix]:
    return [prefix for history in histories if (prefix := _prefix(exchange, history, notes, template, preview))]


def _prefix(
    exchange: Exchange, history: list[Json], notes: list[Json], template: TemplateShape, preview: Preview
) -> Prefix | None:
    """The request with this history, rewritten as the real one will be. The template gathers the notes at the top."""
    dialect = exchange.dialect
    placeholders = _placeholders_after(dialect, history)
    request = {**exchange.request, **dialect.with_history(exchange.request, history + placeholders + notes)}
    if (prompt := exchange.prompt_of(request)) is None:
        return None
    rewrite = preview(prompt)
    edits = tuple(edit for edit in rewrite.edits if not _goes_with_new_message(edit, len(history)))
    if edits:
        request = overlay(request, dialect.apply(request, Rewrite(edits)))
        prompt = exchange.prompt_of(request)
    if prompt is None:
        return None
    turns = prompt.in_engine_order(template)
    known, new = turns[: -len(placeholders)], turns[-len(placeholders) :]
    parts = (*(turn.utf8 for turn in known), Turn(new[0].role, "").utf8)
    return Prefix(request, parts, rewrite.actions, sum(turn.text.count(PLACEHOLDER) for turn in new))


def _placeholders_after(dialect: Dialect, history: list[Json]) -> list[Json]:
    """Stand-ins for what comes next: the results of the calls that end the history, or else a message of the user."""
    start = len(history)
    while start and _is_from_assistant(history[start - 1]):
        start -= 1
    return dialect.call_results(history[start:], PLACEHOLDER) or [{"role": "user", "content": PLACEHOLDER}]


def _is_from_assistant(message: Json) -> bool:
    return message.get("role", "assistant") == "assistant" and "output" not in message


def _goes_with_new_message(edit: Edit, first_new: int) -> bool:
    """Text that is moved there will have changed by then."""
    if isinstance(edit, AddContext):
        return edit.turn == -1
    return isinstance(edit, InsertSystem) and edit.before >= max(first_new, 1)
