"""Streams of chat and text completions."""

import json

import pytest

from proxy.dialects.registry import CHAT, COMPLETIONS
from proxy.model.dialect import EventKind
from proxy.model.outcome import Usage
from testkit.recordings import recording
from tests.dialects.streams import DONE, chunk, event, payloads, read, replayed, unmarked, without_nulls

STOP = chunk({}, "stop")
HELLO = chunk({"content": "Hello"})


def call(index, arguments, name=None):
    opening = {"id": f"call_{name}", "type": "function"} if name else {}
    return chunk({"tool_calls": [{"index": index, **opening, "function": {"name": name, "arguments": arguments}}]})


def answer_with(finish="stop", **message):
    return {"id": "c1", "choices": [{"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish}]}


def test_two_calls_with_interleaved_arguments_are_kept_apart():
    pieces = call(0, '{"a"', "f"), call(1, '{"b"', "g"), call(0, ":1}"), call(1, ":2}"), chunk({}, "tool_calls"), DONE
    answer = read(CHAT, *pieces).answer()
    assert answer["choices"][0]["message"]["tool_calls"] == [
        {"id": "call_f", "type": "function", "function": {"name": "f", "arguments": '{"a":1}'}},
        {"id": "call_g", "type": "function", "function": {"name": "g", "arguments": '{"b":2}'}},
    ]
    assert read(CHAT, replayed(CHAT, answer)).answer() == answer


def test_refusals_token_ids_and_an_engines_own_fields_survive():
    first = event({"choices": [], "prompt_token_ids": [5]})
    pieces = [chunk({"refusal": word}, token_ids=[7]) for word in ("No", "pe")]
    answer = read(CHAT, first, *pieces, chunk({"mood": "firm"}, "stop", stop_reason=2), DONE).answer()
    message = {"role": "assistant", "content": None, "refusal": "Nope", "mood": "firm"}
    choice = {"index": 0, "message": message, "finish_reason": "stop", "token_ids": [7, 7], "stop_reason": 2}
    assert (answer["choices"], answer["prompt_token_ids"]) == ([choice], [5])
    stream = replayed(CHAT, answer)
    assert payloads(stream)[0]["prompt_token_ids"] == [5]
    assert read(CHAT, stream).answer() == answer


def test_an_empty_stop_reason_and_a_zero_are_told_apart():
    answer = read(CHAT, chunk({"content": "a"}, stop_reason=None), chunk({}, "stop", stop_reason=0), DONE).answer()
    assert answer["choices"][0]["stop_reason"] == 0


@pytest.mark.parametrize(
    "events",
    [
        pytest.param([HELLO, DONE], id="no finish reason"),
        pytest.param([HELLO, STOP], id="no DONE"),
        pytest.param([DONE], id="no choice"),
        pytest.param([HELLO, chunk({"content": "b"}, index=1), STOP, DONE], id="one choice of two unfinished"),
        pytest.param([chunk({}, "stop", index=1), DONE], id="a choice is missing"),
        pytest.param([HELLO, event({"error": {"message": "x"}}), STOP, DONE], id="error"),
        pytest.param([HELLO, event({"object": "error", "message": "x"}), STOP, DONE], id="flat error"),
        pytest.param([HELLO, b'error: {"code":500}\n\n', STOP, DONE], id="error field"),
        pytest.param([HELLO, b"data: {broken\n\n", STOP, DONE], id="not JSON"),
        pytest.param([HELLO, b"event: news\ndata: {}\n\n", STOP, DONE], id="unknown event"),
        pytest.param([chunk({"thought": "a"}), chunk({"thought": "a"}), STOP, DONE], id="unknown field, twice"),
        pytest.param([chunk({"content": [{"type": "text"}]}), STOP, DONE], id="content in parts"),
        pytest.param([call(0, "{}", "f"), call(0, "{}", "g"), STOP, DONE], id="two calls under one index"),
        pytest.param([chunk({"tool_calls": [{"id": "a"}]}), STOP, DONE], id="a call without an index"),
    ],
)
def test_a_stream_that_is_not_whole_or_not_clear_has_no_answer(events):
    assert read(CHAT, *events).answer() is None


def test_each_event_is_told_for_what_it_is():
    usage = {"prompt_tokens": 3, "completion_tokens": 1, "prompt_tokens_details": {"cached_tokens": None}}
    script = [
        (b":\n\n", EventKind.OTHER),
        (chunk({"role": "assistant", "content": ""}), EventKind.OTHER),
        (event({"choices": []}), EventKind.OTHER),
        (event({"id": "c1"}), EventKind.OTHER),
        (chunk({"reasoning": "hm"}), EventKind.TOKEN),
        (call(0, "", "f"), EventKind.TOKEN),
        (STOP, EventKind.OTHER),
        (event({"choices": [], "usage": usage}), EventKind.USAGE),
        (DONE, EventKind.LAST),
    ]
    for assemble in (True, False):
        reader = CHAT.reader(assemble=assemble)
        assert [(one, reader.feed(one)) for one, _ in script] == script
        assert reader.usage == Usage(prompt=3, cached=None, output=1)
        assert (reader.answer() is not None) is assemble


def test_a_stream_is_concluded_by_a_finish_reason_or_an_error():
    assert not read(CHAT, HELLO).concluded
    assert read(CHAT, HELLO, STOP).concluded
    assert read(CHAT, HELLO, event({"error": {"message": "x"}})).concluded


def test_llamacpp_tells_its_counts_without_being_asked():
    assert read(CHAT, recording("llamacpp/chat_stream").body).usage == Usage(prompt=24, cached=23, output=8)


def test_the_zeros_on_ollamas_chunks_are_not_a_count():
    first = recording("ollama/completions_stream").body.partition(b"\n\n")[:2]
    assert read(COMPLETIONS, *first).usage == Usage()


@pytest.mark.parametrize(
    ("finish", "fields", "storable"),
    [
        ("stop", {}, True),
        ("length", {"max_tokens": 5}, True),
        ("length", {"max_completion_tokens": 5}, True),
        ("length", {}, False),
        ("length", {"max_tokens": None}, False),
        ("length", {"max_tokens": -1}, False),
        ("abort", {"max_tokens": 5}, False),
        ("error", {}, False),
        ("content_filter", {}, False),
        (None, {}, False),
    ],
)
def test_only_an_answer_that_ended_as_asked_is_stored(finish, fields, storable):
    assert CHAT.is_storable(fields, answer_with(finish, content="a")) is storable


@pytest.mark.parametrize(("annotations", "storable"), [(None, True), ([], True), ([{"type": "url_citation"}], False)])
def test_an_answer_from_a_web_search_is_not_stored(annotations, storable):
    assert CHAT.is_storable({}, answer_with(content="a", annotations=annotations)) is storable


def test_a_long_answer_replays_in_a_few_chunks_with_usage_only_on_request():
    answer = answer_with(content="word " * 10_000) | {"usage": {"prompt_tokens": 1}}
    plain = payloads(replayed(CHAT, answer))
    assert [len(one["choices"]) for one in plain] == [1, 1, 1]
    assert not any("usage" in one for one in plain)
    asked = {"stream_options": {"include_usage": True}}
    assert payloads(replayed(CHAT, answer, asked))[-1] == plain[0] | {"choices": [], "usage": {"prompt_tokens": 1}}
    assert payloads(replayed(CHAT, answer_with(content="a"), asked))[-1]["choices"]


def test_json_with_line_breaks_replays_as_valid_events():
    answer = json.loads(recording("vllm/chat_logprobs").body)
    stream = CHAT.replay_stream({"stream_options": {"include_usage": True}}, json.dumps(answer, indent=2).encode())
    assert without_nulls(read(CHAT, *map(unmarked, stream)).answer()) == without_nulls(answer)
