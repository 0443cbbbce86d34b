"""No dialect raises or changes its arguments, whatever stands in any one place of a real request or answer."""

import json

import pytest
from msgspec.structs import astuple

from proxy.dialects.registry import DIALECTS, MESSAGES, RESPONSES
from proxy.prompt.parts import AddContext, Address, InsertSystem, Rewrite, SetText, SetTools
from testkit.recordings import recording
from tests.dialects.answers import MESSAGE, RESPONSE
from tests.dialects.streams import DONE, event, payloads, read, replayed

ODD = [None, True, -1, "", "x", [], [1], [{}], {}, {"type": []}]
RESULT = {"role": "user", "content": [{"type": "tool_result", "content": [{"type": "text", "text": "a"}]}]}
OUTPUT = {"type": "function_call_output", "output": "a"}
TOOLS = recording("vllm/tool_call_stream").request
REQUESTS = {
    "chat": TOOLS | {"messages": TOOLS["messages"][:4], "seed": 1},
    "completions": recording("vllm/completions_stream").request,
    "responses": {"instructions": "s", "conversation": {"id": "c"}, "input": [*RESPONSE["output"], OUTPUT]},
    "messages": {"system": [{"type": "text", "text": "s"}], "messages": [MESSAGE, RESULT]},
}
ANSWERS = {
    "chat": json.loads(recording("ollama/tool_call").body),
    "completions": json.loads(recording("ollama/completions").body),
    "responses": RESPONSE,
    "messages": MESSAGE,
}


def spoiled(value):
    """Each copy of a value in which one place holds something odd."""
    places = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for place, inner in places:
        for odd in [*ODD, *spoiled(inner)]:
            copy = value.copy()
            copy[place] = odd
            yield copy


@pytest.mark.parametrize("dialect", DIALECTS.values())
def test_requests(dialect):
    for request in spoiled(REQUESTS[dialect.name]):
        before = json.dumps(request)
        for read_only in ("identity", "is_repeatable", "is_stateful", "state_ids", "restore_ids", "ask_for_usage"):
            getattr(dialect, read_only)(request)
        dialect.edit_text(request, lambda role, text: text.upper())
        if prompt := dialect.prompt(request):
            assert all(type(text) is str for text in (*prompt.system, *(turn.text for turn in prompt.turns)))
            emptied = [SetText(Address(None, piece), "") for piece in range(len(prompt.system))]
            last = [AddContext("c")] if prompt.turns else []
            dialect.apply(request, Rewrite((*emptied, *last, InsertSystem(0, "s"), SetTools(prompt.tools))))
        assert json.dumps(request) == before


@pytest.mark.parametrize("dialect", DIALECTS.values())
def test_an_answer_that_may_be_stored_can_be_replayed(dialect):
    for answer in spoiled(ANSWERS[dialect.name]):
        dialect.usage(answer)
        dialect.response_id(answer)
        if dialect.is_storable({"max_tokens": 1}, answer):
            assert read(dialect, replayed(dialect, answer)).concluded


@pytest.mark.parametrize("dialect", DIALECTS.values())
def test_streams(dialect):
    answer = ANSWERS[dialect.name]
    if dialect is RESPONSES:
        answer = answer | {"output": answer["output"][2:3]}
    events = payloads(replayed(dialect, answer, {"stream_options": {"include_usage": True}}))
    intact = [event(one) for one in events] + ([] if dialect in (RESPONSES, MESSAGES) else [DONE])
    for at, one in enumerate(events):
        for odd in spoiled(one):
            reader = read(dialect, *intact[:at], event(odd), *intact[at + 1 :])
            assert all(count is None or count >= 0 for count in astuple(reader.usage))
            json.dumps(reader.answer())
