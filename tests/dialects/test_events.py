"""Streams of Responses and Messages."""

import json

import pytest

from proxy.dialects.registry import MESSAGES, RESPONSES
from proxy.dialects.sse import EventSplitter
from proxy.model.dialect import EventKind
from proxy.model.outcome import Usage
from testkit.recordings import recording
from tests.dialects.answers import MESSAGE, RESPONSE
from tests.dialects.streams import event, payloads, read, replayed

CUT = RESPONSE | {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}


def kinds(stream):
    """Returns the types of a stream's events, with consecutive repeats listed once."""
    types = [one["type"] for one in payloads(stream)]
    return [kind for kind, before in zip(types, [None, *types], strict=False) if kind != before]


def hit(answer, request=None):
    return json.loads(RESPONSES.replay_json(request or {}, json.dumps(answer).encode()))


@pytest.mark.parametrize("engine", ["vllm", "ollama", "llamacpp"])
@pytest.mark.parametrize("dialect", [RESPONSES, MESSAGES])
def test_a_replay_has_the_events_that_the_engine_sent(engine, dialect):
    stream = recording(f"{engine}/{dialect.name}_stream").body
    assert kinds(replayed(dialect, read(dialect, stream).answer())) == kinds(stream)


@pytest.mark.parametrize("dialect", [RESPONSES, MESSAGES])
def test_only_deltas_are_tokens_and_only_the_last_event_concludes(dialect):
    *events, last = EventSplitter().feed(recording(f"vllm/{dialect.name}_stream").body)
    reader = dialect.reader(assemble=False)
    assert [reader.feed(one) for one in events].count(EventKind.TOKEN) == 7
    assert not reader.concluded
    assert (reader.feed(last), reader.concluded, reader.answer()) == (EventKind.LAST, True, None)
    assert reader.usage == Usage(prompt=24, cached=0, output=8)
    assert reader.response_id == ("resp_8cd81d92be6156ab" if dialect is RESPONSES else None)


def test_a_replayed_response_is_numbered_and_its_deltas_add_up():
    events = payloads(replayed(RESPONSES, RESPONSE))
    assert [one["sequence_number"] for one in events] == list(range(len(events)))
    assert [(one["type"], one["item_id"], one["delta"]) for one in events if "delta" in one] == [
        ("response.reasoning_summary_text.delta", "rs_1", "In short"),
        ("response.reasoning_text.delta", "rs_1", "At length"),
        ("response.output_text.delta", "msg_1", "Hi"),
        ("response.refusal.delta", "msg_1", "No"),
        ("response.function_call_arguments.delta", "fc_1", '{"a":1}'),
        ("response.function_call_arguments.delta", "c2", "{}"),
        ("response.custom_tool_call_input.delta", "ct_1", "+ line"),
    ]
    assert events[-1]["response"] == RESPONSE | {"id": events[0]["response"]["id"]}


def test_a_response_that_was_cut_ends_as_its_engine_ends_it():
    assert kinds(replayed(RESPONSES, CUT))[-1] == "response.incomplete"
    of_vllm = json.loads(recording("vllm/responses").body) | {"status": "incomplete"}
    assert kinds(replayed(RESPONSES, of_vllm))[-1] == "response.completed"
    assert read(RESPONSES, event({"type": "response.completed", "response": CUT})).answer() is None


def test_each_hit_has_its_own_id_which_leads_back_to_the_engines():
    first, second = hit(RESPONSE)["id"], hit(RESPONSE)["id"]
    assert len({"resp_1", first, second}) == 3
    assert RESPONSES.restore_ids({"previous_response_id": first}) == {"previous_response_id": "resp_1"}
    assert RESPONSES.state_ids({"previous_response_id": first}) == ["resp_1"]
    assert RESPONSES.restore_ids({"previous_response_id": "resp_1"}) == {}


def test_a_hit_repeats_its_own_requests_labels_and_not_the_first_callers():
    stored = RESPONSE | {"metadata": {"ticket": "1"}, "user": "first", "prompt_cache_key": "k"}
    answer = hit(stored, {"user": "second", "safety_identifier": "s"})
    assert (answer["metadata"], answer["user"], answer["prompt_cache_key"]) == ({}, "second", None)
    assert "safety_identifier" not in answer


@pytest.mark.parametrize(
    ("dialect", "fields", "answer", "storable"),
    [
        (RESPONSES, {}, RESPONSE | {"store": False}, True),
        (RESPONSES, {"max_output_tokens": 5}, CUT, True),
        (RESPONSES, {}, CUT, False),
        (RESPONSES, {"max_output_tokens": 5}, CUT | {"incomplete_details": {"reason": "content_filter"}}, False),
        (RESPONSES, {}, RESPONSE | {"status": "cancelled"}, False),
        (RESPONSES, {}, RESPONSE | {"output": [{"type": "web_search_call"}]}, False),
        (RESPONSES, {}, RESPONSE | {"output": [{"type": "message", "content": [{"type": "output_audio"}]}]}, False),
        (MESSAGES, {}, MESSAGE, True),
        (MESSAGES, {"max_tokens": 5}, MESSAGE | {"stop_reason": "max_tokens"}, True),
        (MESSAGES, {}, MESSAGE | {"stop_reason": "max_tokens"}, False),
        (MESSAGES, {}, MESSAGE | {"stop_reason": "pause_turn"}, False),
        (MESSAGES, {}, MESSAGE | {"stop_reason": None}, False),
        (MESSAGES, {}, MESSAGE | {"content": [{"type": "server_tool_use"}]}, False),
    ],
)
def test_what_may_be_stored(dialect, fields, answer, storable):
    assert dialect.is_storable(fields, answer) is storable


def test_a_message_survives_its_stream_with_thinking_signatures_and_key_order():
    assert json.dumps(read(MESSAGES, replayed(MESSAGES, MESSAGE)).answer()) == json.dumps(MESSAGE)


def test_the_prompt_of_a_message_includes_its_cached_tokens():
    assert MESSAGES.usage(MESSAGE) == Usage(prompt=9, cached=4, output=5)
    assert read(MESSAGES, recording("llamacpp/messages_stream").body).usage == Usage(prompt=24, cached=23, output=8)
    assert read(MESSAGES, recording("ollama/messages_stream").body).usage == Usage(prompt=24, cached=None, output=12)


def delta(index, **fields):
    return {"type": "content_block_delta", "index": index, "delta": fields}


@pytest.mark.parametrize(
    ("dialect", "extra", "whole"),
    [
        (MESSAGES, {"type": "ping"}, True),
        (MESSAGES, {"type": "news"}, False),
        (MESSAGES, {"type": "error", "error": {"type": "overloaded_error"}}, False),
        (MESSAGES, delta(2, type="song_delta", song="la"), False),
        (MESSAGES, delta(2, type="text_delta", text="a", logprobs=[-1]), False),
        (MESSAGES, delta(9, type="text_delta", text="a"), False),
        (MESSAGES, delta(3, type="input_json_delta", partial_json='{"cut'), False),
        (RESPONSES, {"type": "keepalive"}, True),
        (RESPONSES, {"type": "response.audio.delta", "delta": "AAAA"}, False),
        (RESPONSES, {"type": "response.failed", "response": {}}, False),
        (RESPONSES, {"error": {"message": "llama.cpp gives no type"}}, False),
        (RESPONSES, {"type": "response.output_item.done", "item": {"type": "message"}}, False),
    ],
)
def test_an_event_that_a_replay_would_lack_leaves_no_answer(dialect, extra, whole):
    *events, last = EventSplitter().feed(replayed(dialect, MESSAGE if dialect is MESSAGES else RESPONSE))
    assert (read(dialect, *events, event(extra), last).answer() is not None) is whole
