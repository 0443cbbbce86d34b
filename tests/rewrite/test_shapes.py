"""Each kind of prompt is repaired as far as the rules allow, and is safe from its first request on."""

import pytest

from tests.rewrite import shapes
from tests.rewrite.traffic import IN_PLACE, TOOLS_FIRST, Front, context_of, prefill, replay


def each(clients):
    return pytest.mark.parametrize("client", clients.values(), ids=clients.keys())


@each(shapes.CLOCKS)
def test_a_clock_is_suggested_within_three_turns_and_costs_little_once_approved(client):
    front, sent = Front(), [request for _, request in client.traffic(5, at_once=1)]
    assert not any(context_of(front.send(request)) for request in sent[:3])
    assert "last-message" in front.approve()
    assert prefill([front.send(request) for request in sent[3:]], skip=1) < prefill(sent[3:], skip=1) / 2


@each(shapes.BLOCKS)
def test_a_block_that_changes_on_every_turn_stays_whole_and_in_the_system_role(client):
    replay(client, Front(IN_PLACE), skip=0, requests=4, at_once=1)


@each(shapes.PROFILES)
def test_what_differs_between_conversations_goes_behind_the_static_text(client):
    _, proxied, tuned = replay(client, Front(TOOLS_FIRST), skip=4, requests=5, length=1)
    assert proxied < 1.1 * tuned + 128


@each(shapes.UNTOUCHED)
def test_a_request_that_would_save_nothing_is_not_rewritten(client):
    front = Front()
    for _, request in client.traffic(12, length=2, at_once=3):
        assert front.send(request) is request
