"""Reading a prompt, and writing a rewrite back."""

import pytest
from msgspec import UNSET

from proxy.dialects.registry import CHAT, COMPLETIONS, MESSAGES, RESPONSES
from proxy.prompt.parts import AddContext, Address, InsertSystem, MoveMessage, Rewrite, SetText, SetTools, Tail, Turn

MARK = {"cache_control": {"type": "ephemeral"}}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
RESULT = {"type": "tool_result", "tool_use_id": "t", "content": "42"}
OUTPUT = {"type": "function_call_output", "call_id": "c", "output": "42"}
SIGNED = {"type": "thinking", "thinking": "hm", "signature": "c2ln"}


def text(words, **extra):
    return {"type": "text", "text": words, **extra}


def said(role, content, **extra):
    return {"role": role, "content": content, **extra}


def test_a_chat_is_read_as_leading_system_text_and_turns():
    call = {"id": "c", "function": {"name": "f", "arguments": "{}"}}
    messages = [
        said("system", "a"),
        said("developer", [text("b"), text("c")]),
        said("user", "hi"),
        said("assistant", None, tool_calls=[call], reasoning_content="hm"),
        said("system", "late"),
        said("tool", "42"),
    ]
    prompt = CHAT.prompt({"messages": messages, "tools": [{"name": "f"}]})
    assert (prompt.system, prompt.tools, prompt.tail) == (("a", "b", "c"), [{"name": "f"}], Tail.TOOL)
    assert prompt.turns == [
        Turn("user", "hi"),
        Turn("assistant", "hm\nf({})"),
        Turn("system", "late"),
        Turn("tool", "42"),
    ]


def test_a_chat_without_system_text_is_a_prompt_too():
    prompt = CHAT.prompt({"messages": [said("user", "hi")]})
    assert (prompt.system, prompt.turns) == ((), [Turn("user", "hi")])


def test_an_image_reads_as_a_short_digest_that_a_marker_does_not_change():
    def turn(part):
        return CHAT.prompt({"messages": [said("user", [part])]}).turns[0].text

    assert turn(IMAGE) == turn(IMAGE | MARK) != turn(IMAGE | {"image_url": {"url": "x" * 9999}})
    assert len(turn(IMAGE)) < 20


def test_an_agents_turns_read_alike_in_responses_and_messages():
    call = {"type": "function_call", "call_id": "c", "name": "f", "arguments": '{"a":1}'}
    items = [said("developer", [{"type": "input_text", "text": "b"}]), said("user", "hi"), call, OUTPUT]
    use = {"type": "tool_use", "id": "t", "name": "f", "input": {"a": 1}}
    messages = [said("user", "hi"), said("assistant", [use]), said("user", [RESULT | MARK])]
    prompt = RESPONSES.prompt({"instructions": "a", "input": items})
    other = MESSAGES.prompt({"system": [text("a"), text("b", **MARK)], "messages": messages})
    assert (prompt.system, prompt.turns, prompt.tail) == (other.system, other.turns, other.tail)
    assert (prompt.system, prompt.tail) == (("a", "b"), Tail.TOOL)
    assert prompt.turns == [Turn("user", "hi"), Turn("assistant", 'f({"a":1})'), Turn("tool", "42")]


def rewrite(*system, context=None, tools=None):
    edits = [SetText(Address(None, piece), words) for piece, words in enumerate(system)]
    return Rewrite((*edits, *([AddContext(context)] if context else []), *([SetTools(tools)] if tools else [])))


def test_an_emptied_piece_goes_and_all_else_keeps_its_place():
    messages = [said("system", "clock"), said("system", [text("x"), text("rules", **MARK)], name="n"), said("user", "")]
    changes = CHAT.apply({"messages": messages}, rewrite("", "", "rules\nclock"))
    assert changes == {"messages": [said("system", [text("rules\nclock", **MARK)], name="n"), said("user", "")]}


def test_a_piece_that_was_sent_empty_is_left_alone():
    messages = [said("system", ""), said("system", [text(""), text("a")]), said("user", "hi")]
    assert CHAT.apply({"messages": messages}, Rewrite()) == {}
    assert CHAT.edit_text({"messages": messages}, lambda _, text: text) == {}


def test_any_text_part_of_a_user_message_can_be_edited():
    request = {"messages": [said("system", "s"), said("user", [text("a"), IMAGE, text("b")]), said("user", "c")]}
    edits = Rewrite((SetText(Address(0, 1), "B"), SetText(Address(1, 0), "C")))
    edited = [said("system", "s"), said("user", [text("a"), IMAGE, text("B")]), said("user", "C")]
    assert CHAT.apply(request, edits) == {"messages": edited}
    assert CHAT.prompt(request).after(edits).turns == CHAT.prompt({"messages": edited}).turns


def test_messages_are_inserted_and_moved_by_their_positions_as_sent():
    first, note, answer, last = said("user", "a"), said("system", "note"), said("assistant", "b"), said("user", "c")
    request = {"messages": [said("developer", "s"), first, note, answer, last]}
    edits = Rewrite((InsertSystem(0, "early"), MoveMessage(1, 3), InsertSystem(3, "late")))
    early, late = said("developer", "early"), said("developer", "late")
    assert CHAT.apply(request, edits)["messages"] == [said("developer", "s"), early, first, answer, note, late, last]


def test_a_system_message_turns_a_string_of_input_into_items():
    changes = RESPONSES.apply({"instructions": "s", "input": "hi"}, Rewrite((InsertSystem(0, "late"),)))
    late = {"type": "message", "role": "system", "content": [{"type": "input_text", "text": "late"}]}
    assert changes == {"input": [late, said("user", "hi")]}


@pytest.mark.parametrize(
    ("dialect", "last", "expected"),
    [
        (CHAT, said("user", "hi", name="n"), said("user", "CTX\n\nhi", name="n")),
        (CHAT, said("user", [IMAGE, text("a"), text("b")]), said("user", [IMAGE, text("CTX\n\na"), text("b")])),
        (CHAT, said("user", [IMAGE]), said("user", [text("CTX"), IMAGE])),
        (CHAT, said("tool", "42"), said("tool", "42\n\nCTX")),
        (CHAT, said("tool", [text("a"), text("b")]), said("tool", [text("a"), text("b\n\nCTX")])),
        (MESSAGES, said("user", "hi"), said("user", "CTX\n\nhi")),
        (MESSAGES, said("user", [text("hi", **MARK)]), said("user", [text("CTX\n\nhi", **MARK)])),
        (MESSAGES, said("user", [RESULT, text("go")]), said("user", [RESULT, text("CTX\n\ngo")])),
        (MESSAGES, said("user", [RESULT, RESULT]), said("user", [RESULT, RESULT | {"content": "42\n\nCTX"}])),
        (MESSAGES, said("user", [RESULT, IMAGE]), said("user", [RESULT | {"content": "42\n\nCTX"}, IMAGE])),
        (MESSAGES, said("user", [{"type": "tool_result"}]), said("user", [{"type": "tool_result", "content": "CTX"}])),
        (RESPONSES, said("user", [IMAGE]), said("user", [{"type": "input_text", "text": "CTX"}, IMAGE])),
        (RESPONSES, OUTPUT, OUTPUT | {"output": "42\n\nCTX"}),
    ],
)
def test_context_goes_before_a_users_words_and_after_a_tools_result(dialect, last, expected):
    field = "input" if dialect is RESPONSES else "messages"
    earlier = said("assistant", [{"type": "thinking", "thinking": "hm ", "signature": ""}])
    assert dialect.apply({field: [earlier, last]}, rewrite(context="CTX")) == {field: [earlier, expected]}


@pytest.mark.parametrize(
    ("dialect", "request_"),
    [
        (CHAT, {"messages": [said("system", "s")]}),
        (CHAT, {"messages": [said("system", "s"), said("user", "u"), said("assistant", "Sure")]}),
        (CHAT, {"messages": [said("system", "s"), said("assistant", "Sure"), said("system", "late")]}),
        (CHAT, {"messages": [said("system", "s"), said("user", None)]}),
        (CHAT, {"messages": [said("system", "s"), said("user", "u")], "continue_final_message": True}),
        (MESSAGES, {"system": "s", "messages": [said("assistant", "Sure")]}),
        (MESSAGES, {"system": "s", "messages": [said("user", "u")], "thinking": {"type": "enabled"}}),
        (MESSAGES, {"system": "s", "messages": [said("assistant", [SIGNED]), said("user", "u")]}),
        (RESPONSES, {"instructions": "s", "input": [{"type": "item_reference", "id": "a"}]}),
        (RESPONSES, {"instructions": "s", "input": "u", "previous_response_id": "resp_1"}),
        (RESPONSES, {"instructions": "s", "input": "u", "store": True}),
    ],
)
def test_text_is_never_moved_where_it_has_no_place(dialect, request_):
    assert dialect.prompt(request_).tail is Tail.CLOSED
    assert dialect.apply(request_, rewrite("", context="s")) == {}


def test_strings_stay_strings_and_an_emptied_field_is_removed():
    request = {"instructions": "clock", "input": "hi", "tools": [{"name": "b"}, {"name": "a"}]}
    edits = rewrite("", context="clock", tools=({"name": "a"}, {"name": "b"}))
    changes = {"instructions": UNSET, "input": "clock\n\nhi", "tools": [{"name": "a"}, {"name": "b"}]}
    assert RESPONSES.apply(request, edits) == changes


def test_system_items_that_follow_a_stored_history_are_late():
    request = {"previous_response_id": "resp_1", "instructions": "a", "input": [said("system", "b"), said("user", "u")]}
    assert RESPONSES.prompt(request).system == ("a",)


def test_an_edit_reaches_leading_system_text_and_user_text_alone():
    messages = [said("user", [RESULT | {"content": "42 "}, text("u "), text(" ")]), said("assistant", "a ")]
    request = {"system": [text(" "), text("s ", **MARK)], "messages": [*messages, said("system", "late ")]}
    changes = MESSAGES.edit_text(request, lambda role, words: words.strip() and f"{role}:{words.strip()}")
    assert changes["system"] == [text("system:s", **MARK)]
    assert changes["messages"][0]["content"] == [RESULT | {"content": "42 "}, text("user:u"), text(" ")]
    assert changes["messages"][1:] == request["messages"][1:]
    assert MESSAGES.edit_text(request, lambda role, words: words) == {}


def test_a_raw_prompt_is_never_touched():
    request = {"prompt": "Now: 12:00 ", "messages": [said("user", "u ")]}
    assert COMPLETIONS.prompt(request) is None
    assert COMPLETIONS.edit_text(request, lambda role, words: words.strip()) == {}


def test_a_marker_does_not_tell_tools_apart_and_stays_on_its_own():
    request = {"messages": [said("user", "u")], "tools": [{"name": "b"}, {"name": "a"} | MARK]}
    tools = MESSAGES.prompt(request).tools
    assert tools == [{"name": "b"}, {"name": "a"}]
    assert MESSAGES.apply(request, rewrite(tools=tools[::-1])) == {"tools": [{"name": "a"} | MARK, {"name": "b"}]}
