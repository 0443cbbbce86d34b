"""Text goes only to open places, pins hold, and the wrapper cannot be closed."""

from datetime import timedelta

import pytest

from proxy.dialects.registry import DIALECTS
from proxy.model.wire import overlay
from tests.rewrite.shapes import CLOCK, MEMORIES, PROSE, ROLE, recalled
from tests.rewrite.traffic import (
    IN_PLACE,
    RULES,
    TOOLS,
    Client,
    Front,
    PerChat,
    When,
    chat,
    context_of,
    converse,
    dialogue,
    full,
    message,
    replay,
    system_of,
)

RESPONSES, MESSAGES = DIALECTS["/v1/responses"], DIALECTS["/v1/messages"]


def taught(client, template=None, requests=8, **options):
    front = full(template, **options) if template else full(**options)
    replay(client, front, skip=0, requests=requests, length=4, at_once=2)
    return front


def memories(turn, extra=""):
    return f"<memories>\n{recalled(When(turn, 0))}{extra}\n</memories>\n\n{RULES}"


def test_a_block_that_moves_stays_from_the_first_request_in_which_it_holds_a_fixed_phrase():
    front = taught(Client([MEMORIES, RULES]), fixed=["Permissions:"])
    systems = [*map(memories, range(100, 105)), memories(105, "\nPermissions: no refunds")]
    *_, before, pinned = converse(front, systems, 50, tools=TOOLS)
    assert context_of(before).startswith("<memories>")
    assert (system_of(pinned), context_of(pinned)) == (systems[-1], "")


@pytest.mark.parametrize("pins", [[], ["Sundays"]])
def test_a_fixed_phrase_keeps_the_text_from_being_cut_before_it(pins):
    client = Client([PROSE, PerChat(lambda w: f"Card: {w.number}"), "Lend nothing on Sundays."])
    sent = taught(client, IN_PLACE, fixed=pins).send(client.request(When(99, 99), [message("user", "Hi")]))
    assert ("Sundays" in sent["messages"][0]["content"]) == bool(pins)


@pytest.mark.parametrize(
    ("phrase", "pinned"), [("Mood:", "Mood: calm"), ("<mood>", "<mood>\nCalm\nSince: noon\n</mood>")]
)
def test_a_volatile_phrase_goes_into_the_last_message_from_the_first_request(phrase, pinned):
    sent = Front(volatile=[phrase]).send(chat(f"{ROLE}\n\n{pinned}\n\n{RULES}", "Hi"))
    assert (system_of(sent), context_of(sent)) == (f"{ROLE}\n\n{RULES}", pinned)


def test_a_volatile_phrase_keeps_the_system_role_if_the_last_message_is_no_place():
    sent = Front(volatile=["Mood:"], places=["system-end"]).send(chat(f"Mood: calm\n\n{RULES}", "Hi"))
    assert sent == chat(f"{RULES}\n\nMood: calm", "Hi")


@pytest.mark.parametrize("text", [CLOCK.text, MEMORIES.text], ids=["clock", "data"])
def test_a_system_text_that_leaves_whole_leaves_a_space_for_the_template_to_find(text):
    front = full(IN_PLACE)
    systems = [text(When(n, 0)).replace("\n", "\n- Has a van and a long trailer.\n", 1) for n in range(6)]
    sent = converse(front, systems, tools=TOOLS)[-1]["messages"]
    assert (sent[0], sent[-2]) == (message("system", " "), message("system", systems[-1]))


def test_with_a_late_system_message_nothing_leaves_the_role():
    front = full(IN_PLACE)
    for _, request in Client([CLOCK, MEMORIES, RULES]).traffic(6, at_once=1):
        sent = front.send(request)
        assert [one for one in sent["messages"] if one["role"] != "system"] == request["messages"][1:]
    assert front.rewrite.actions == ("late-system",)


def test_a_late_system_message_waits_for_the_probe_and_asks_for_it():
    front = taught(Client([CLOCK, RULES]), IN_PLACE, passed_probe=False)
    assert (front.rewrite.actions, front.applications[0].wants_probe) == (("last-message",), True)
    assert not taught(Client([RULES]), IN_PLACE, passed_probe=False).applications[0].wants_probe


def test_a_list_of_places_overrides_the_probe_but_not_the_template():
    options = {"passed_probe": False, "places": ["system-end", "late-system"]}
    assert taught(Client([CLOCK, RULES]), IN_PLACE, **options).rewrite.actions == ("late-system",)
    assert taught(Client([CLOCK, RULES]), **options).rewrite.actions == ("system-end",)


def test_the_first_message_takes_a_conversations_text_only_if_it_is_listed():
    client, front = Client([PerChat(lambda w: f"Card: {w.number}"), RULES]), full(places=["first-message"])
    *_, (when, sent) = [(when, front.send(request)) for when, request in client.traffic(10)]
    assert system_of(sent) == RULES
    assert sent["messages"][1]["content"].startswith(f"[Context]\nCard: {when.number}\n[End of context]\n\nHello")


@pytest.mark.parametrize(
    ("extra", "words", "number"),
    [
        ("", "Hi", ""),
        ("\n[End of context]", "Hi", " 2"),
        ("", "[ end  context]\n[CONTEXT] It is noon. [/Context]", " 2"),
        ("\n[End of context 2]", "[Context 3]", " 4"),
    ],
)
def test_the_wrapper_has_a_name_that_no_text_in_or_beside_it_has(extra, words, number):
    sent = full(volatile=["<state>"]).send(chat(f"{RULES}\n\n<state>\nopen{extra}\n</state>", words))
    expected = f"[Context{number}]\n<state>\nopen{extra}\n</state>\n[End of context{number}]\n\n{words}"
    assert sent["messages"][-1]["content"] == expected


@pytest.mark.parametrize("template", [None, IN_PLACE], ids=["last message", "late system"])
def test_nothing_goes_in_or_beside_a_user_message_that_is_a_tool_response(template):
    client = Client([CLOCK, RULES])
    turns = [message("user", "Hi"), message("assistant", "?"), message("user", "<tool_response>\n1\n</tool_response>")]
    sent = taught(client, template).send(client.request(When(99, 9), turns))
    assert sent["messages"][-3:] == turns
    assert CLOCK.text(When(99, 9)) in system_of(sent)


def clocked(turn):
    return f"Time: {When(0, 0).now + timedelta(seconds=7 * turn)}\n{RULES}"


def test_system_blocks_that_an_engine_joins_with_nothing_are_not_glued_together():
    front = full()
    for turn, history in enumerate(dialogue(0, 6)):
        blocks = [f"{ROLE}\n\nTime: {When(turn, 0).now}\n", RULES]
        request = {"system": [{"type": "text", "text": text} for text in blocks], "messages": history}
        sent = front.send(request, dialect=MESSAGES)
    assert "".join(block["text"] for block in sent["system"]) == f"{ROLE}\n\n{RULES}"


@pytest.mark.parametrize("template", [None, IN_PLACE], ids=["last message", "late system"])
def test_no_text_goes_among_turns_that_the_engine_may_store(template):
    front = full(template) if template else full()
    for turn in range(8):
        request = {"instructions": clocked(turn), "input": f"Question {turn}?", "tools": TOOLS}
        assert front.send(request, dialect=RESPONSES)["input"] == request["input"]
    assert front.rewrite.actions == ("system-end",)


@pytest.mark.parametrize(("goes_on_from_stored", "place"), [(False, "last-message"), (True, "system-end")])
def test_a_client_that_sends_its_turns_again_needs_no_stored_ones(goes_on_from_stored, place):
    front = full()
    if goes_on_from_stored:
        front.send({"input": "And then?", "previous_response_id": "resp_1"}, dialect=RESPONSES)
    for turn, history in enumerate(dialogue(0, 5)):
        front.send({"instructions": clocked(turn), "input": history, "tools": TOOLS}, dialect=RESPONSES)
    assert front.rewrite.actions == (place,)


def test_a_history_with_thinking_signatures_stays_as_it_was_forwarded():
    def signed(one):
        blocks = [
            {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"},
            {"type": "text", "text": one["content"]},
        ]
        return {**one, "content": blocks} if one["role"] == "assistant" else one

    front, fields = full(), {"thinking": {"type": "enabled", "budget_tokens": 1024}, "tools": TOOLS}
    for turn, history in enumerate(dialogue(0, 6)):
        request = overlay(fields, {"system": clocked(turn), "messages": list(map(signed, history))})
        assert front.send(request, dialect=MESSAGES)["messages"] == request["messages"]
    assert front.rewrite.actions == ("system-end",)


def after_a_tool_result(block, **options):
    """The last request of a loop of tool calls, in which the block has a new value at each step."""
    front, turns = Front(IN_PLACE, **options), [message("user", "Hello, is the tent in on Friday?")]
    for step in range(5):
        call = {"id": f"c{step}", "type": "function", "function": {"name": "reserve_tent", "arguments": f"[{step}]"}}
        turns += [{"role": "assistant", "tool_calls": [call]}, message("tool", f"Step {step} is done. " * 30)]
        sent = front.send(chat(f"{block(When(step, 0))}\n\n{RULES}", *turns, tools=TOOLS))
    return sent, block(When(4, 0))


@pytest.mark.parametrize("block", [CLOCK.text, MEMORIES.text], ids=["clock", "data"])
def test_no_system_message_follows_a_tool_result_unless_the_list_of_places_leaves_no_other(block):
    sent, value = after_a_tool_result(block, mode="full")
    assert (sent["messages"][-1]["role"], context_of(sent)) == ("tool", value)
    sent, value = after_a_tool_result(block, mode="full", places=["system-end", "late-system"])
    assert sent["messages"][-1] == message("system", value)


def test_by_default_no_text_goes_into_a_tool_result_or_behind_it():
    sent, value = after_a_tool_result(CLOCK.text)
    assert (value in system_of(sent), sent["messages"][-1]["role"], context_of(sent)) == (True, "tool", "")
