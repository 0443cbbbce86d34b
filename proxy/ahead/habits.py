"""How an application makes its next history from a request and its answer."""

from collections import deque
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from proxy.ahead.exchange import Exchange, without_reasoning
from proxy.ahead.trim import Trim
from proxy.ahead.window import History, Slide, Window, fit
from proxy.prompt.parts import Json, Prompt, Turn

MAX_SLIDES = 32
MAX_TURNS = 400  # of a history whose slide is learned
LEAST_CHANCE = 0.25  # of a slide that is worth reading


class Message(NamedTuple):
    json: Json
    turn: Turn


class Habits:
    """At first it expects the whole history back, and the answer with its reasoning only if it calls tools."""

    def __init__(self) -> None:
        self._answer_forms: dict[bool, str | None] = {True: "whole", False: "plain"}
        """By whether the answer calls tools."""
        self._drops_reasoning = {True: False, False: False}
        """Whether earlier answers then lose their reasoning."""
        self._trim = Trim()
        self._transient: frozenset[int] = frozenset()
        """Messages of the last turn that do not come back, counted from the end."""
        self._moves_notes = False
        self._pinned = 0
        """Turns at the start that stay when the window slides."""
        self._slides: deque[Slide] = deque(maxlen=MAX_SLIDES)
        self._window: Window | None = None
        self._new_sizes: deque[int] = deque(maxlen=9)

    def next_histories(self, exchange: Exchange, *, cautious: bool) -> list[list[Json]]:
        """What the next request will have before its new message: one history, or two if its slide is in doubt.

        `cautious` is for an engine on which a wrong history takes the place of the right one.
        """
        messages = list(map(Message, exchange.dialect.history(exchange.request), exchange.prompt.turns))
        last = _last_said(exchange.prompt.turns)
        if last is not None and _is_all_text(exchange.prompt, last):
            said = messages[last].turn.text
            if (text := self._trim.applied(said)) != said:
                messages[last] = Message({"role": "user", "content": text}, Turn("user", text))
        messages = [messages[at] for at in self._lasting(exchange.prompt.turns)]
        if self._drops_reasoning[exchange.calls_tools]:
            messages = _without_reasoning(exchange, [message.json for message in messages])
        if form := self._answer_forms[exchange.calls_tools]:
            messages += map(Message, *exchange.answers[form])
        pinned, history = self._pinned, [message.json for message in messages]
        slides = self._likely_slides([message.turn for message in messages[pinned:]], cautious)
        return [history[:pinned] + history[pinned + dropped :] for dropped in slides]

    def next_notes(self, exchange: Exchange) -> list[Json]:
        """The system messages that the next request will have besides its history, if they stay as they are."""
        turns, history = exchange.prompt.turns, exchange.dialect.history(exchange.request)
        lasting, first_new = set(self._lasting(turns)), last_answer(turns)[1]
        old = {turns[at] for at in exchange.prompt.system_turns if at < first_new}
        notes = exchange.prompt.system_turns
        return [history[at] for at in notes if at not in lasting or (at >= first_new and turns[at] in old)]

    def learn(self, exchange: Exchange, following: Prompt) -> None:
        """`following` is the conversation's next request."""
        sent, turns = list(exchange.prompt.turns), list(following.turns)
        start, end = last_answer(turns)
        fitting = [name for name, answer in exchange.answers.items() if list(answer.turns) == turns[start:end]]
        if self._answer_forms[exchange.calls_tools] not in fitting:
            self._answer_forms[exchange.calls_tools] = fitting[0] if fitting else None
        bare = [message.turn for message in _without_reasoning(exchange, exchange.dialect.history(exchange.request))]
        if bare != sent and (reasoned := set(sent).difference(bare)):
            self._drops_reasoning[exchange.calls_tools] = drops = reasoned.isdisjoint(turns)
            sent = bare if drops else sent
        self._new_sizes.append(sum(len(turn.utf8) for turn in turns[end:]))
        self._learn_last_turn(sent, turns[:start])
        before = [sent[at] for at in self._lasting(sent)]
        after = [turn for turn in turns[:start] if not (self._moves_notes and turn.role == "system")]
        self._learn_slide(before, after, turns[start:])

    def _lasting(self, turns: Sequence[Turn]) -> list[int]:
        """The turns that come back in their place, unless the window slides."""
        first_new = last_answer(turns)[1]
        return [
            at
            for at, turn in enumerate(turns)
            if not (at >= first_new and len(turns) - at in self._transient)
            and not (self._moves_notes and turn.role == "system")
        ]

    def _learn_last_turn(self, sent: list[Turn], returned: list[Turn]) -> None:
        """Compare the messages after the answer before with what came back of them. Puts a trimmed one in `sent`."""
        first_new, back = last_answer(sent)[1], returned[last_answer(returned)[1] :]
        last, last_back = _last_said(sent), _last_said(back)
        if not back:  # the window is too small to tell
            return
        if last is not None and last_back is not None:
            self._trim = self._trim.refined(sent[last].text, back[last_back].text)
            sent[last] = back[last_back]
        kept = set(back)
        self._transient = frozenset(len(sent) - at for at in range(first_new, len(sent)) if sent[at] not in kept)
        if notes := [at for at in range(1, first_new) if sent[at].role == "system"]:
            # A note that is new in each request, or keeps its distance from the end, follows another turn now.
            pairs = set(pairwise(returned))
            self._moves_notes = (sent[notes[-1] - 1], sent[notes[-1]]) not in pairs

    def _learn_slide(self, before: list[Turn], after: list[Turn], new: list[Turn]) -> None:
        dropped = len(before) - len(after)
        if dropped < 0 or len(before) > MAX_TURNS:
            return
        if dropped:
            pinned = len(after)
            while pinned and after[pinned - 1] == before[pinned - 1 + dropped]:
                pinned -= 1
            self._pinned = pinned
        self._slides.append(Slide(_history([*before[self._pinned :], *new]), dropped))
        self._window = fit(self._slides)

    def _likely_slides(self, turns: Sequence[Turn], cautious: bool) -> list[int]:
        if self._window is None or not turns:
            return [0]
        chances = self._window.chances([_history(turns, size) for size in self._new_sizes])
        if cautious:  # the engine holds the history that does not slide, so only a sure slide may replace it
            return [0 if 0 in dict(chances) else chances[0][0]]
        return [dropped for dropped, chance in chances[:2] if chance >= LEAST_CHANCE] or [chances[0][0]]


def last_answer(turns: Sequence[Turn]) -> tuple[int, int]:
    """Where the last run of the assistant's turns starts and ends. Both are 0 if there is none."""
    end = len(turns)
    while end and turns[end - 1].role != "assistant":
        end -= 1
    start = end
    while start and turns[start - 1].role == "assistant":
        start -= 1
    return start, end


def _without_reasoning(exchange: Exchange, history: list[Json]) -> list[Message]:
    dialect, bare = exchange.dialect, without_reasoning(history)
    prompt = exchange.prompt_of({**exchange.request, **dialect.with_history(exchange.request, bare)})
    return list(map(Message, bare, prompt.turns if prompt else ()))


def _last_said(turns: Sequence[Turn]) -> int | None:
    """The last turn of the user, if no answer follows it."""
    return next((at for at in range(len(turns) - 1, last_answer(turns)[1] - 1, -1) if turns[at].role == "user"), None)


def _is_all_text(prompt: Prompt, turn: int) -> bool:
    return "\n".join(prompt.pieces_of(turn)) == prompt.turns[turn].text


def _history(turns: Sequence[Turn], new_size: int = 0) -> History:
    """With `new_size`, a message of the user follows the turns."""
    sizes = [len(turn.utf8) for turn in turns]
    users = [at for at, turn in enumerate(turns) if turn.role == "user"]
    return History([*sizes, new_size], [*users, len(turns)]) if new_size else History(sizes, users)
