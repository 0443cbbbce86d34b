"""Moves a scene's block with the rewriter's own code, and finds out where the rewriter would put it."""

from collections.abc import Iterator

from proxy.commands.verify.questions.facts import Draw
from proxy.commands.verify.questions.scenes import Scene, Shape, exchange
from proxy.dialects.registry import CHAT
from proxy.model import wire
from proxy.prompt.parts import Json, Prompt, Scope
from proxy.rewrite.edits import rewrite_of
from proxy.rewrite.ordering import Move, Ordering, TextOrder, arrange
from proxy.rewrite.planner import Planner
from proxy.rewrite.policy import Place, Policy

AFTER_RESULTS = Policy(frozenset(Place), system_after_results=True)
CONVERSATIONS, TURNS = 3, 3
LONG_ANSWER = "Here is what I found. " * 20


def moved(scene: Scene, request: Json, place: Place) -> Json:
    if place is Place.STAY:
        return request
    prompt, order = _prompt(request), TextOrder((Move(0, len(scene.block), place),))
    rewrite = rewrite_of(prompt, Ordering(order), arrange(prompt.system_text, order), AFTER_RESULTS)
    return wire.overlay(request, CHAT.apply(request, rewrite))


def chosen_place(shape: Shape, policy: Policy) -> Place:
    """Where the rewriter puts this shape's block, once it has seen a few conversations of several turns."""
    planner = Planner()
    plans = [
        planner.step(Scope("", ""), _prompt(request), policy, {}, now) for now, request in enumerate(_traffic(shape))
    ]
    moves = plans[-1].forwarding.ordering.system.moves
    return moves[0].place if moves else Place.STAY


def _traffic(shape: Shape) -> Iterator[Json]:
    """Conversations that end as the shape's questions do."""
    scene = shape.scene(0)
    for conversation in range(CONVERSATIONS):
        said = [f"This is question {turn} of conversation {conversation}." for turn in range(TURNS)]
        turns = [message for text in said for message in exchange(text, LONG_ANSWER)] + scene.questions[0].turns
        for length in range(1, len(turns) + 1, 2):
            block = shape.block(Draw(f"{conversation} {length if shape.per_turn else 0}"))
            yield scene._replace(block=block.text).request(turns[:length])


def _prompt(request: Json) -> Prompt:
    prompt = CHAT.prompt(request)
    assert prompt is not None
    return prompt
