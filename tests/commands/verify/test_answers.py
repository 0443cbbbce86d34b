import pytest

from proxy.commands.verify.answers import ModelAnswer, ToolCall, breaks_json, read_answer
from proxy.commands.verify.intervals import Estimate, paired_difference, share
from proxy.dialects.registry import CHAT, MESSAGES, OLLAMA_CHAT, OLLAMA_GENERATE, RESPONSES

FUNCTION = {"name": "f", "arguments": '{"b":2, "a":"é"}'}
ARGUMENTS = {"b": 2, "a": "é"}
BODIES = {
    CHAT: {"choices": [{"message": {"content": "Hi", "reasoning": "Hm", "tool_calls": [{"function": FUNCTION}]}}]},
    RESPONSES: {
        "output": [
            {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "Hm"}]},
            {"type": "message", "content": [{"type": "output_text", "text": "Hi"}]},
            {"type": "function_call", **FUNCTION},
        ]
    },
    MESSAGES: {"content": [{"type": "text", "text": "Hi"}, {"type": "tool_use", "name": "f", "input": ARGUMENTS}]},
    OLLAMA_CHAT: {"message": {"content": "Hi", "tool_calls": [{"function": {"name": "f", "arguments": ARGUMENTS}}]}},
}


@pytest.mark.parametrize("dialect", BODIES, ids=lambda dialect: dialect.name)
def test_an_answer_reads_the_same_in_every_api(dialect):
    assert read_answer(dialect, BODIES[dialect], cut=False) == ModelAnswer("Hi", (ToolCall("f", '{"a": "é", "b": 2}'),))


def test_a_generated_text_is_an_answer():
    assert read_answer(OLLAMA_GENERATE, {"response": "Hi", "thinking": "Hm"}, cut=False) == ModelAnswer("Hi")


def test_json_that_was_cut_off_is_not_broken():
    assert [breaks_json(ModelAnswer("[1]"), ModelAnswer("[1,", cut=cut)) for cut in (False, True)] == [True, False]


def test_the_intervals_have_their_textbook_values():
    assert share(81, 263) == Estimate(0.308, 0.2553, 0.3662)  # Newcombe, Statistics in Medicine 17 (1998), 857
    assert share(0, 20) == Estimate(0, 0, 0.1611)
    assert paired_difference(16, 8, 86) == Estimate(0.093, -0.0188, 0.2006)
