import pytest

from proxy.dialects.as_chat import as_chat
from proxy.dialects.registry import DIALECTS, OLLAMA_CHAT

BY_NAME = {dialect.name: dialect for dialect in DIALECTS.values()}
CALL = {"id": "1", "type": "function", "function": {"name": "read", "arguments": '{"path":"a"}'}}


def parts(text):
    return [{"type": "text", "text": text}]


def test_a_run_of_tool_calls_in_messages():
    thought, use = {"type": "thinking", "thinking": "Hm."}, {"type": "tool_use", "id": "1", "name": "read"}
    result = {"type": "tool_result", "tool_use_id": "1", "content": parts("Text.")}
    turns = [
        {"role": "user", "content": "Read it."},
        {"role": "assistant", "content": [thought, {**use, "input": {"path": "a"}}]},
        {"role": "user", "content": [result]},
    ]
    assert as_chat(BY_NAME["messages"], {"system": parts("One.") + parts("Two."), "messages": turns})["messages"] == [
        {"role": "system", "content": "One.Two."},
        {"role": "user", "content": "Read it."},
        {"role": "assistant", "content": "", "tool_calls": [CALL], "reasoning_content": "Hm."},
        {"role": "tool", "tool_call_id": "1", "content": "Text."},
    ]


def test_the_items_of_one_response_become_one_message():
    items = [
        {"role": "user", "content": "Read it."},
        {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm."}]},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Wait."}]},
        {"type": "function_call", "call_id": "1", **CALL["function"]},
        {"type": "function_call_output", "call_id": "1", "output": "Text."},
    ]
    assert as_chat(BY_NAME["responses"], {"input": items})["messages"][1:] == [
        {"role": "assistant", "content": parts("Wait."), "reasoning_content": "Hm.", "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "1", "content": parts("Text.")},
    ]


@pytest.mark.parametrize(
    ("dialect", "message"),
    [
        (BY_NAME["chat"], {"content": [{"type": "image_url"}]}),
        (BY_NAME["messages"], {"content": [{"type": "tool_result", "content": [{"type": "image"}]}]}),
        (BY_NAME["responses"], {"content": [{"type": "input_image"}]}),
        (OLLAMA_CHAT, {"content": "", "images": ["AA=="]}),
    ],
)
def test_a_prompt_with_an_image_has_no_rendering(dialect, message):
    messages = [{"role": "user", **message}]
    assert as_chat(dialect, {"messages": messages, "input": messages}) is None
