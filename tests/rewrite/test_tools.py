"""Tools get one order, with those that vary last. So do lists that come in any order."""

import json
import random

import pytest

from proxy.dialects.registry import DIALECTS
from tests.rewrite.traffic import (
    IN_PLACE,
    PEOPLE,
    RULES,
    THINGS,
    TOOLS,
    Front,
    chat,
    converse,
    dialogue,
    full,
    message,
    system_of,
    tool,
)


def shuffled(value, chance):
    if isinstance(value, dict):
        return {key: shuffled(value[key], chance) for key in chance.sample(list(value), len(value))}
    return value


def send_tools(front, tools, words="Hi"):
    return repr(front.send(chat(RULES, words, tools=tools))["tools"])


def described(name, description):
    return {"type": "function", "function": {"name": name, "description": description}}


def bullets(seed, mark="- "):
    return "\n".join(f"{mark}The {thing} desk\n  opens at nine." for thing in random.Random(seed).sample(THINGS, 11))


def test_tools_and_their_keys_get_one_order_once_they_vary_again_and_again():
    front, chance = Front(), random.Random(1)
    orders = [[shuffled(one, chance) for one in chance.sample(TOOLS, len(TOOLS))] for _ in range(8)]
    sent = [front.send(chat(RULES, "Hi", tools=tools))["tools"] for tools in orders]
    assert (sent[-1], len(set(map(repr, sent[4:])))) == (TOOLS, 1)


def test_tools_whose_order_the_prompt_speaks_of_keep_it_until_that_is_approved():
    front, system = Front(), f"The tools are listed cheapest first.\n\n{RULES}"
    requests = [chat(system, f"Question {shift}", tools=TOOLS[shift:] + TOOLS[:shift]) for shift in range(6)]
    assert [front.send(request) for request in requests[:5]] == requests[:5]
    assert front.approve() == ["tool-order"]
    assert front.send(requests[5])["tools"] == TOOLS


def test_a_redeploy_of_the_tools_reaches_the_engine_as_it_is():
    front = Front()
    for number, tools in enumerate([TOOLS] * 5 + [[tool("find", "z", "a"), *TOOLS[::-1]]] * 5):
        assert send_tools(front, tools, f"Question {number}") == repr(tools)


def test_tools_that_are_equal_only_to_python_are_not_exchanged():
    front = Front()
    for shift in range(4):
        send_tools(front, [*TOOLS[shift:], {"default": 1}, *TOOLS[:shift]])
    assert "True" in send_tools(front, [*TOOLS, {"default": True}])


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/responses", "/v1/messages"])
def test_a_tool_that_differs_between_conversations_goes_behind_the_others_whole(path):
    front, field = Front(), "input" if "responses" in path else "messages"
    stable = TOOLS if "chat" in path else [one["function"] for one in TOOLS]
    for number in range(3):
        own = described("shell", f"Runs a command in /home/u{number}.")
        own = own if "chat" in path else own["function"]
        for history in dialogue(number, 2):
            sent = front.send({field: history, "tools": [stable[0], own, *stable[1:]]}, dialect=DIALECTS[path])
            assert sent["tools"] == ([*stable, own] if number else [stable[0], own, *stable[1:]])


def test_a_tool_that_comes_and_goes_stands_last_when_it_is_there():
    front, extra = Front(), tool("weather", "town")
    lists = [TOOLS, [extra, *TOOLS], TOOLS, [extra, *TOOLS]]
    sent = [
        front.send(chat(RULES, *turns, tools=tools))["tools"]
        for tools, turns in zip(lists, dialogue(0, 4), strict=True)
    ]
    assert sent == [TOOLS, [*TOOLS, extra]] * 2


def test_a_running_conversation_keeps_its_tools_as_they_were():
    front, steps = Front(), dialogue(0, 2)
    lists = [[described("shell", f"Runs in /home/u{number}."), *TOOLS] for number in range(2)]
    front.send(chat(RULES, *next(steps), tools=lists[0]))
    assert front.send(chat(RULES, "Another conversation", tools=lists[1]))["tools"] != lists[1]
    assert front.send(chat(RULES, *next(steps), tools=lists[0]))["tools"] == lists[0]


def test_a_list_that_is_shuffled_inside_a_tool_gets_one_order():
    front = full()
    sent = [send_tools(front, [described("route", f"Desks:\n{bullets(seed)}\nPick one."), *TOOLS]) for seed in range(8)]
    in_order = "\n".join(f"- The {thing} desk\n  opens at nine." for thing in THINGS)
    assert set(sent[2:]) == {repr([described("route", f"Desks:\n{in_order}\nPick one."), *TOOLS])}
    assert front.rewrite.actions == ("list-order",)


def test_a_list_that_is_shuffled_in_the_system_text_gets_one_order_where_it_stands():
    systems = [f"Desks:\n{bullets(seed)}\n\n{RULES}" for seed in range(6)]
    sent = {system_of(one) for one in converse(full(), systems, tools=TOOLS)[4:]}
    assert len(sent) == 1
    assert sorted(filter(None, sent.pop().splitlines())) == sorted(filter(None, systems[0].splitlines()))


@pytest.mark.parametrize("items", [lambda seed: bullets(seed, "1. "), lambda _: bullets(0)], ids=["numbered", "steady"])
def test_a_numbered_list_or_one_that_never_varied_keeps_its_order(items):
    front = full()
    for seed, turns in enumerate(dialogue(0, 8)):
        own = described("route", items(seed))
        sent = front.send(chat(f"Desks:\n{items(seed)}\n\n{RULES}", *turns, tools=[own, *TOOLS]))
        assert own in sent["tools"]
        assert items(seed) in system_of(sent)


def with_note(turns, number, depth=4):
    return [*turns[:-depth], message("system", f"[The mood is now {number}.]"), *turns[-depth:]]


@pytest.mark.parametrize("depth", [2, 4])
def test_a_note_at_a_fixed_depth_goes_beside_the_last_message(depth):
    front = Front(IN_PLACE)
    for number, turns in enumerate(dialogue(0, 8)):
        sent = front.send(chat(RULES, *with_note(turns, number, depth)))["messages"]
        if number > 2:
            assert sent[1:] == [*turns[:-1], message("system", f"[The mood is now {number}.]"), turns[-1]]
    assert front.rewrite.actions == ("note",)


@pytest.mark.parametrize("front", [Front(), Front(IN_PLACE, fixed=["mood"])], ids=["no such place", "pinned"])
def test_a_note_stays_where_it_may_not_move(front):
    for number, turns in list(enumerate(dialogue(0, 8)))[2:]:
        request = chat(RULES, *with_note(turns, number))
        assert front.send(request) is request


@pytest.mark.parametrize("reminders", [[], [message("system", "Stay in your part.")]], ids=["alone", "with a reminder"])
def test_several_notes_move_in_their_order_and_other_system_messages_stay(reminders):
    front, signed_in, scene = Front(IN_PLACE), message("system", "Signed in."), message("system", "[In the shed.]")
    for number, turns in list(enumerate(dialogue(0, 9)))[5:]:
        mood, start = message("system", f"[The mood is now {number}.]"), [turns[0], signed_in, *turns[1:-6]]
        sent = front.send(chat(RULES, *start, mood, *turns[-6:-4], scene, *turns[-4:], *reminders))["messages"]
    assert sent[1:] == [*start, *turns[-6:-1], mood, scene, turns[-1], *reminders]


@pytest.mark.parametrize("side", [0, 1], ids=["before the user", "after the user"])
def test_notes_that_each_belong_to_a_turn_of_a_sliding_window_stay(side):
    front, history = Front(IN_PLACE), []
    for number in range(8):
        new = [message("user", f"May I borrow the tent in week {number}?")]
        new.insert(side, message("system", f"Week {number} has begun."))
        request = chat(RULES, message("user", "Hi"), message("assistant", "Hello."), *history[-9:], *new)
        assert front.send(request) is request
        history += [*new, message("assistant", f"The tent is yours in week {number}.")]


@pytest.mark.parametrize("front", [full(), Front(IN_PLACE)], ids=["in the message", "beside it"])
def test_a_reminder_after_the_last_message_stays_last_and_keeps_no_clock_from_moving(front):
    reminder = message("system", "Stay in your part.")
    for number, turns in enumerate(dialogue(0, 5)):
        sent = front.send(chat(f"Time: 09:30:0{number}\n\n{RULES}", *turns, reminder, tools=TOOLS))["messages"]
    assert (sent[: len(turns)], sent[-1]) == ([message("system", RULES), *turns[:-1]], reminder)
    assert "Time: 09:30:04" in sent[len(turns)]["content"]
    assert sent[-2]["content"].endswith(turns[-1]["content"])


def test_a_system_message_that_keeps_its_place_in_the_history_stays():
    front = Front(IN_PLACE)
    for turns in list(dialogue(0, 8))[1:]:
        request = chat(RULES, *turns[:2], message("system", "The member has signed in."), *turns[2:])
        assert front.send(request) is request


def test_results_that_come_back_with_their_keys_in_another_order_get_one_spelling_once_that_is_approved():
    def step(count):
        turns = [message("user", "Who has borrowed the tents of the north branch?")]
        for at in range(count):
            call = {
                "id": f"c{at}",
                "type": "function",
                "function": {"name": "loans", "arguments": f'{{"branch": "north", "page": {at}}}'},
            }
            result = shuffled(dict.fromkeys(PEOPLE, at), random.Random(count))
            turns += [{"role": "assistant", "tool_calls": [call]}, message("tool", json.dumps(result))]
        return chat(RULES, *turns, tools=TOOLS)

    front, requests = Front(), [step(count) for count in range(6)]
    assert [front.send(request) for request in requests[:4]] == requests[:4]
    assert front.approve() == ["json-keys"]
    fifth, sixth = (front.send(request)["messages"] for request in requests[4:])
    assert sixth[: len(fifth)] == fifth
    assert json.loads(sixth[-1]["content"]) == dict.fromkeys(PEOPLE, 4)
