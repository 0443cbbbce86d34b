"""Pins of text that has no fixed word, such as a bare number."""

import pytest

from testkit.commands import warmfront
from tests.rewrite.traffic import RULES, Front, chat, context_of, converse, system_of

ROLE = "You work at the lending desk."
SYSTEMS = [f"{ROLE}\n\n{7919 * number}\n\n{RULES}" for number in range(2, 8)]
NEIGHBOURS = pytest.mark.parametrize("names", [{"after": "You work at"}, {"before": "# Lending handbook"}])


@NEIGHBOURS
def test_it_stays_and_is_no_longer_suggested(names):
    free, pinned = Front(), Front(approved=[{"move": "fixed", **names}])
    assert system_of(converse(free, SYSTEMS)[-1]).startswith(RULES)
    assert [system_of(own) for own in converse(pinned, SYSTEMS)] == SYSTEMS
    assert (len(free.suggestions), pinned.suggestions) == (1, [])


@NEIGHBOURS
def test_it_goes_to_the_last_message_alone(names):
    forwarded = Front(approved=[{"move": "volatile", **names}]).send(chat(SYSTEMS[0], "Hello"))
    assert (system_of(forwarded), context_of(forwarded)) == (f"{ROLE}\n\n{RULES}", "15838")


@pytest.mark.parametrize(("side", "moved"), [("after", "First."), ("before", "Last.")])
def test_an_empty_neighbour_is_the_start_or_the_end_of_the_prompt(side, moved):
    front = Front(approved=[{"move": "volatile", side: ""}])
    assert context_of(front.send(chat("First.\n\nSecond.\n\nLast.", "Hello"))) == moved


def test_the_command_takes_a_neighbour_for_the_phrase(start_proxy, engine):
    token = "admin-token-of-the-test"
    proxy = start_proxy(admin_token=token)

    def pin(*arguments):
        return warmfront("pin", "volatile", *arguments, "--url", proxy.url, env={"WARMFRONT_ADMIN_TOKEN": token})

    assert "needs `text`, `after` or `before`" in pin().stderr
    assert pin("--after", "You work at").exit_code == 0
    proxy.sdk.chat.completions.create(**chat(SYSTEMS[0], "Hello"))
    assert context_of(engine.calls[-1].json) == "15838"
