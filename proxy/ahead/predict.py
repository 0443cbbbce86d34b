"""Predicts each conversation's next prefix, and judges the prediction by the request that then comes. Does no I/O.

An answer is read ahead on an engine that does not report cached tokens. On the others, that starts once an answer was
seen to be read again: its text may split into other tokens than were generated.
"""

import re
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from cachetools import LRUCache, TTLCache

from proxy.ahead.exchange import Exchange
from proxy.ahead.habits import Habits, last_answer
from proxy.ahead.prefix import Parts, shared_size, size_of
from proxy.ahead.score import LEAST_CONTINUED, Score
from proxy.model.dialect import Dialect
from proxy.model.wire import overlay
from proxy.prompt.parts import AddContext, Edit, InsertSystem, Json, Prompt, Rewrite, Scope
from proxy.prompt.template import TemplateShape

LIFETIME = 600.0  # seconds for which a request is held, and its credential with it
MAX_PREDICTIONS = 256
MAX_HELD = 16 << 20  # bytes of request bodies
MAX_APPLICATIONS = 1024
LEAST_GAIN = 128  # characters; a call for fewer costs more than it saves
HALF_LIFE = 120.0  # seconds in which the chance halves that a conversation goes on
SIDE_REQUEST = 0.1  # the chance that a request which quotes a conversation is continued, against another's
QUOTE = 48  # characters
OPENING = 64  # characters of system text that tell applications apart
PLACEHOLDER = "."

Preview = Callable[[Prompt], Rewrite]
_DIGITS = re.compile(r"\d+")


@dataclass(eq=False)
class Application:
    habits: Habits = field(default_factory=Habits)
    score: Score = field(default_factory=Score)
    rereads_answers: bool = False
    """Whether the engine was seen to read an answer again that it had generated itself."""
    static: int = 0
    """How much of the system text and the tools of its latest request the one before had too."""
    actions: frozenset[str] = frozenset()
    """All that the rewriter has done to its prefixes."""

    def note_rewrite(self, actions: tuple[str, ...]) -> None:
        """A new kind of rewrite may have moved what spoilt the predictions so far, so those no longer count."""
        if not self.actions.issuperset(actions):
            self.actions = self.actions.union(actions)
            self.score.forget_uses()


class Prefix(NamedTuple):
    request: Json
    """The next request as the engine would get it, with a placeholder for its new message."""
    parts: Parts
    """What the engine would read before the placeholder."""
    actions: tuple[str, ...]
    """Of its rewrite."""


@dataclass(eq=False)
class Prediction:
    exchange: Exchange
    application: Application
    at: float
    histories: list[list[Json]]
    """The likeliest first."""
    prefixes: list[Prefix]
    held: Parts
    """What the engine holds after the exchange."""
    is_side_request: bool
    first_requests: Score
    """The score of the first requests of all applications in its scope."""
    is_first: bool
    is_continued: bool = False
    revision: int = 0
    """Of the layouts that its prefixes were made with."""

    def rewrite_again(self, template: TemplateShape, preview: Preview) -> bool:
        """Call it when a layout has changed. True if the prefixes have changed with it."""
        prefixes = _prefixes(self.exchange, self.histories, template, preview) or self.prefixes
        before, self.prefixes = self.prefixes, prefixes
        self.application.note_rewrite(prefixes[0].actions)
        return [prefix.parts for prefix in prefixes] != [prefix.parts for prefix in before]

    @property
    def gain(self) -> int:
        """The characters that the engine lacks right after the exchange."""
        return sum(size_of(prefix.parts) - shared_size(prefix.parts, self.held) for prefix in self.prefixes)

    @property
    def pays(self) -> bool:
        """A client whose every request looks like a new application gets no fresh credit each time."""
        score = self.application.score
        return score.pays and not self.is_side_request and (score.continued > 0 or self.first_requests.pays)

    @property
    def may_go_on(self) -> bool:
        """Whether its application was seen to continue conversations, and often enough."""
        score = self.application.score
        return score.continued > 0 and score.continuation_rate >= LEAST_CONTINUED

    def likelihood(self, now: float) -> float:
        """The chance that it is needed next, for comparing predictions."""
        rate = self.application.score.continuation_rate * (SIDE_REQUEST if self.is_side_request else 1)
        return 0 if self.is_continued else rate * float(0.5 ** ((now - self.at) / HALF_LIFE))


class Predictor:
    def __init__(self) -> None:
        self._applications: LRUCache[tuple[Scope, Hashable], Application] = LRUCache(MAX_APPLICATIONS)
        self._first_requests: LRUCache[Scope, Score] = LRUCache(MAX_APPLICATIONS)
        self._open: deque[Prediction] = deque(maxlen=MAX_PREDICTIONS)
        self._heads: TTLCache[Application, Parts] = TTLCache(MAX_HELD, LIFETIME, getsizeof=_head_cost)
        """The system text and the tools of each application's latest request."""

    def judge(
        self, exchange: Exchange, template: TemplateShape, lost: Callable[[Prediction], bool]
    ) -> Prediction | None:
        """Find the prediction that this exchange follows, score it and learn from it.

        `lost` says whether other conversations would have pushed a prediction out of its engine.
        """
        earlier = max(
            (prediction for prediction in reversed(self._open) if prediction.exchange.scope == exchange.scope),
            key=lambda prediction: _evidence(prediction.exchange, exchange.prompt),
            default=None,
        )
        if earlier is None or not _evidence(earlier.exchange, exchange.prompt):
            return None
        self._keep(lambda prediction: prediction is not earlier)
        application, read = earlier.application, exchange.forwarded.in_engine_order(template)
        was_lost, earlier.is_continued = lost(earlier), True
        application.score.count_continued()
        if earlier.is_first:
            earlier.first_requests.count_continued()
        if (gain := earlier.gain) >= LEAST_GAIN:
            used = max(shared_size(one.parts, read) for one in earlier.prefixes) - shared_size(earlier.held, read)
            application.score.count_use(0 if was_lost else used / gain)
        elif _read_answer_again(earlier, exchange, read):
            application.rereads_answers = True
        application.habits.learn(earlier.exchange, exchange.prompt)
        return earlier

    def predict(
        self, exchange: Exchange, template: TemplateShape, preview: Preview, now: float, *, cautious: bool, keeps: bool
    ) -> Prediction | None:
        """`cautious` is for an engine where a wrong prefix overwrites the right one. `keeps`: it holds its answers."""
        application, is_first = self._application_of(exchange)
        histories = application.habits.next_histories(exchange, cautious=cautious)
        if not (prefixes := _prefixes(exchange, histories, template, preview)):
            return None
        held = read = exchange.forwarded.in_engine_order(template)
        if keeps and not (application.rereads_answers or exchange.has_reasoning):  # templates drop old reasoning
            held = [*read, *exchange.answers["whole"].turns]
        first_requests = self._first_requests.setdefault(exchange.scope, Score())
        is_side = self._quotes_a_conversation(exchange)
        prediction = Prediction(
            exchange, application, now, histories, prefixes, held, is_side, first_requests, is_first
        )
        application.note_rewrite(prefixes[0].actions)
        application.score.count_answer()
        if is_first:
            first_requests.count_answer()
        head = read[: _head_length(read)]
        application.static = shared_size(head, self._heads.pop(application, ()))
        if 0 < size_of(head) <= MAX_HELD:
            self._heads[application] = head
        self._open.append(prediction)
        while sum(other.exchange.size for other in self._open) > MAX_HELD:
            self._open.popleft()
        return prediction

    def expire(self, now: float) -> None:
        self._keep(lambda prediction: now - prediction.at < LIFETIME)
        self._heads.expire()

    def forget(self, covers: Callable[[Scope], bool]) -> None:
        self._keep(lambda prediction: not covers(prediction.exchange.scope))
        for key in [key for key in self._applications if covers(key[0])]:
            del self._applications[key]
        self._heads.clear()  # they may outlive their applications

    def _keep(self, wanted: Callable[[Prediction], bool]) -> None:
        self._open = deque(filter(wanted, self._open), MAX_PREDICTIONS)

    def _application_of(self, exchange: Exchange) -> tuple[Application, bool]:
        """Requests that one program built have the same fields and tools, and their system texts start alike."""
        prompt = exchange.forwarded
        opening = _DIGITS.sub("", prompt.system[0][: 2 * OPENING])[:OPENING] if prompt.system else ""
        marks = (exchange.dialect.name, exchange.client, frozenset(exchange.request), len(prompt.tools), opening)
        key = (exchange.scope, hash(marks))
        is_first = key not in self._applications
        return self._applications.setdefault(key, Application()), is_first

    def _quotes_a_conversation(self, exchange: Exchange) -> bool:
        """True for a request for a title, tags or suggestions: one message that has another's last turn in it."""
        turns = exchange.prompt.turns
        if last_answer(turns)[1]:
            return False
        earlier = [prediction.exchange for prediction in self._open if prediction.exchange.scope == exchange.scope]
        quotes = [other.answers["stripped"].turns[-1].text[:QUOTE] for other in earlier[-4:]]
        return any(len(quote) == QUOTE and quote in turn.text for quote in quotes for turn in turns)


def _evidence(earlier: Exchange, prompt: Prompt) -> int:
    """How many signs there are that the prompt continues the exchange: it has its answer, and its last message."""
    start, end = last_answer(prompt.turns)
    if not end or not earlier.prompt.turns:
        return 0
    returned, last = prompt.turns[start:end], earlier.prompt.turns[-1]
    has_answer = any(answer.turns == returned for answer in earlier.answers.values())
    has_message = start > 0 and prompt.turns[start - 1] == last
    # Many conversations have "yes" as a message, so alone it counts only after the same turn.
    follows_alike = has_message and prompt.turns[max(start - 2, 0) : start] == earlier.prompt.turns[-2:]
    return 3 * has_answer + (has_answer and has_message) + follows_alike


def _read_answer_again(earlier: Prediction, exchange: Exchange, read: Parts) -> bool:
    before, cached = earlier.exchange.usage, exchange.usage.cached
    if cached is None or not before.prompt or not before.output:
        return False
    is_extension = shared_size(earlier.held, read) == size_of(earlier.held)
    return is_extension and before.prompt / 2 < cached < before.prompt + before.output / 2


def _prefixes(
    exchange: Exchange, histories: list[list[Json]], template: TemplateShape, preview: Preview
) -> list[Prefix]:
    return [prefix for history in histories if (prefix := _prefix(exchange, history, template, preview))]


def _prefix(exchange: Exchange, history: list[Json], template: TemplateShape, preview: Preview) -> Prefix | None:
    """The request with this history, rewritten as the real one will be."""
    dialect = exchange.dialect
    placeholders = placeholders_after(dialect, history)
    request = {**exchange.request, **dialect.with_history(exchange.request, history + placeholders)}
    if (prompt := dialect.prompt(request)) is None:
        return None
    rewrite = preview(prompt)
    edits = tuple(edit for edit in rewrite.edits if not _goes_with_new_message(edit, len(history)))
    if edits:
        request = overlay(request, dialect.apply(request, Rewrite(edits)))
        prompt = dialect.prompt(request)
    return Prefix(request, prompt.in_engine_order(template)[: -len(placeholders)], rewrite.actions) if prompt else None


def placeholders_after(dialect: Dialect, history: list[Json]) -> list[Json]:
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


def _head_cost(head: Parts) -> int:
    """Each keeps its application alive, so even short ones must stay as few as the applications."""
    return max(size_of(head), MAX_HELD // MAX_APPLICATIONS)


def _head_length(parts: Parts) -> int:
    return next((at for at, part in enumerate(parts) if part.role not in ("system", "tools")), len(parts))
