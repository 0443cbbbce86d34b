"""Finds each request's answer in the later request that brings it back, since a log may lack the answers."""

from collections.abc import Iterator, Sequence
from itertools import takewhile

from proxy.commands.explain.log import Logged
from proxy.conversations.linking import Conversations
from proxy.prompt.parts import Json, Scope


def with_returned_answers(log: Sequence[Logged]) -> Iterator[tuple[Logged, list[Json]]]:
    """Each request with the messages of its answer. There are none if no request brings it back."""
    conversations = Conversations[int](sees_all=True)
    found: dict[int, tuple[Logged, list[Json]]] = {}
    for number, logged in enumerate(log):
        if logged.dialect is None or (prompt := logged.dialect.prompt(logged.request)) is None:
            continue
        scope = Scope(logged.tenant, logged.model)
        link = conversations.link(scope, prompt)
        conversations.commit(scope, prompt, link, number)
        if link.previous and link.direct and (at := link.previous.forwarded) not in found:
            start = next(turn for turn in range(link.new_from, len(prompt.turns)) if turn not in prompt.system_turns)
            answer = list(takewhile(lambda turn: turn.role == "assistant", prompt.turns[start:]))
            messages = logged.dialect.history(logged.request)[start : start + len(answer)]
            found[at] = log[at]._replace(answer=log[at].answer or answer), list(messages)
    return (found.get(number, (logged, [])) for number, logged in enumerate(log))
