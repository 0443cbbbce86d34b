"""Where and why a prompt, as it was sent, loses its prefix."""

import pytest

from tests.rewrite.shapes import CLOCK, PROFILE, PROSE, ROLE
from tests.rewrite.traffic import RULES, TOOLS, Client, Front, dialogue, message, tool

STEPS = list(dialogue(0, 6))


def causes(requests):
    front = Front()
    return [front.send(request) and (front.rewrite.cause, front.rewrite.cause_at) for request in requests]


def request(turns, system=RULES, tools=TOOLS):
    return {"messages": [message("system", system), *turns], "tools": tools}


def test_well_ordered_traffic_loses_nothing_after_its_first_request():
    found = causes(sent for _, sent in Client([RULES]).traffic(40))
    assert found == [("new_prompt", "system[0] line 1")] + [(None, None)] * 39


def test_a_volatile_span_is_located():
    found = causes(sent for _, sent in Client([PROSE, f"{ROLE}\n", CLOCK], form="parts").traffic(8))
    assert set(found[2:]) == {("volatile_span", "system[2] line 1")}


def test_a_profile_costs_only_the_first_request_of_a_conversation():
    found = causes(sent for _, sent in Client([ROLE, PROFILE, RULES]).traffic(12, length=4, at_once=1))
    assert found[8:] == [("volatile_span", "system[0] line 4")] + [(None, None)] * 3


def test_a_redeploy_is_a_new_prompt():
    openings = [request(next(dialogue(number, 1))) for number in range(4)]
    found = causes([*openings, request(STEPS[1], RULES.replace("members", "people"))])
    assert found[-1] == ("new_prompt", "system[0] line 3")


@pytest.mark.parametrize("turns", [STEPS[1], [message("user", "Another question.")]], ids=["continued", "new"])
def test_tool_order(turns):
    swapped = [TOOLS[0], TOOLS[2], TOOLS[1], *TOOLS[3:]]
    assert causes([request(STEPS[0]), request(turns, tools=swapped)])[-1] == ("tool_order", "tools[1]")


def test_a_tool_whose_name_carries_a_counter_is_reported_and_never_renamed():
    front = Front()
    for number, turns in enumerate(STEPS):
        sent = request(turns, tools=[*TOOLS[:2], tool(f"search_{number}", "query")])
        assert front.send(sent) is sent
    assert (front.rewrite.cause, front.rewrite.cause_at) == ("changed_tool", "tools[2]")


def test_a_reminder_that_hops_to_the_newest_message_is_an_edit_to_the_history():
    hopping = [[*turns[:-1], message("user", turns[-1]["content"] + "\nBe polite.")] for turns in STEPS]
    assert causes(map(request, hopping))[1:] == [("history_edit", f"turns[{2 * step}]") for step in range(5)]


@pytest.mark.parametrize("later", [1, 2], ids=["same length", "continued"])
def test_an_edit_to_the_first_message_is_reported_there(later):
    edited = [message("user", "Something else."), *STEPS[later][1:]]
    assert causes(map(request, [STEPS[0], STEPS[1], edited]))[-1] == ("history_edit", "turns[0]")


def test_a_sliding_window_is_an_edit_to_the_history():
    assert causes(request(turns[-5:]) for turns in STEPS)[-1] == ("history_edit", "turns[0]")


def test_a_retry_and_a_regenerated_answer_lose_nothing():
    assert causes(map(request, [STEPS[0], STEPS[1], STEPS[1], STEPS[2], STEPS[1]]))[1:] == [(None, None)] * 4


@pytest.mark.parametrize(("form", "cause"), [("{item}\n\n{rules}", "volatile_message"), ("{rules}\n\n{item}", None)])
def test_a_template_in_a_user_message_loses_its_prefix_only_if_the_item_comes_first(form, cause):
    texts = [form.format(item=f"Loan {number} is overdue", rules=RULES) for number in range(5)]
    assert [found for found, _ in causes(request([message("user", text)]) for text in texts)][1:] == [cause] * 4


def test_a_long_text_that_a_growing_conversation_repeats_is_no_loss():
    turns = [message(("user", "assistant")[at % 2], f"Draft {at}\n{RULES}") for at in range(5)]
    assert causes(request(turns[:end]) for end in (1, 3, 5))[1:] == [(None, None)] * 2
