"""Finds each request's answer in the later request that brings it back, since a log may lack the answers."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from proxy.ahead.habits import last_answer
from proxy.ahead.predict import MAX_PREDICTIONS
from proxy.commands.explain.log import Logged
from proxy.prompt.parts import Json, Prompt


class _Held(NamedTuple):
    logged: Logged
    prompt: Prompt | None
    returned: list[Json]


def with_returned_answers(log: Iterable[Logged]) -> Iterator[tuple[Logged, list[Json]]]:
    """Each request with the messages of its answer. There are none if no request brings it back soon."""
    held: deque[_Held] = deque()
    for logged in log:
        prompt = logged.dialect.prompt(logged.request) if logged.dialect else None
        if logged.dialect and prompt:
            own = [one for one in reversed(held) if not one.returned and _is_same_client(one.logged, logged)]
            if earlier := _continued(own, prompt):
                earlier.returned.extend(logged.dialect.history(logged.request)[slice(*last_answer(prompt.turns))])
        held.append(_Held(logged, prompt, []))
        if len(held) > MAX_PREDICTIONS:
            oldest = held.popleft()
            yield oldest.logged, oldest.returned
    yield from ((one.logged, one.returned) for one in held)


def _is_same_client(one: Logged, other: Logged) -> bool:
    is_same_model = one.request.get("model") == other.request.get("model")
    return is_same_model and (one.tenant, one.dialect) == (other.tenant, other.dialect)


def _continued(candidates: Iterable[_Held], prompt: Prompt) -> _Held | None:
    """Several conversations may end alike, so the one wins of which most turns come back. Among equals, the first."""
    turns = set(prompt.turns)
    fitting = [
        (len(turns.intersection(one.prompt.turns)), one)
        for one in candidates
        if one.prompt and _is_continued_by(one.prompt, prompt)
    ]
    return max(fitting, key=lambda found: found[0])[1] if fitting else None


def _is_continued_by(earlier: Prompt, prompt: Prompt) -> bool:
    """True if the prompt's last answer follows the earlier one's new message, or a part of it, and the same answer."""
    start = last_answer(prompt.turns)[0]
    if not start:
        return False
    (first, first_new), (first_back, end_back) = last_answer(earlier.turns), last_answer(prompt.turns[:start])
    if end_back and prompt.turns[first_back:end_back] != earlier.turns[first:first_new]:
        return False
    return any(prompt.turns[start - 1].text in turn.text for turn in earlier.turns[first_new:])
