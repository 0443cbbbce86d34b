"""What the dialects of Ollama's own API read, store and replay."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.dialects.ollama.fields import load_options, spellings
from proxy.dialects.ollama.lines import LineSplitter
from proxy.dialects.registry import OLLAMA_CHAT, OLLAMA_GENERATE
from proxy.model.dialect import EventKind
from proxy.model.outcome import Usage
from proxy.prompt.parts import AddContext, Address, Rewrite, SetText
from testkit.ollama import chat_body, line, piece

CALL = {"id": "call_1", "function": {"index": 0, "name": "f", "arguments": {"b": 1, "a": [2]}}}
TOOLS = [{"type": "function", "function": {"name": "f"}}]
LOGPROBS = [{"token": "a", "logprob": -0.5}, {"token": "b", "logprob": -1.5}]


def merged(dialect, lines):
    reader = dialect.reader(assemble=True)
    for event in lines:
        reader.feed(event)
    return reader.answer()


def test_lines_are_found_wherever_the_chunks_end():
    stream = b'{"a":1}\n{"b":2}\n{"c"'
    for size in range(1, len(stream) + 1):
        splitter = LineSplitter()
        lines = [found for at in range(0, len(stream), size) for found in splitter.feed(stream[at : at + size])]
        assert (lines, splitter.pending) == ([b'{"a":1}\n', b'{"b":2}\n'], b'{"c"')


def test_a_chats_stream_merges_as_ollama_merges_it_and_replays():
    pieces = [
        piece(thinking="Hm, "),
        piece(thinking="yes."),
        piece("a\u2028") | {"logprobs": LOGPROBS[:1]},
        piece("b", tool_calls=[CALL]) | {"logprobs": LOGPROBS[1:]},
        piece("c", tool_calls=[CALL], done="stop"),
    ]
    answer = piece("a\u2028bc", thinking="Hm, yes.", tool_calls=[CALL, CALL], done="stop") | {"logprobs": LOGPROBS}
    assert merged(OLLAMA_CHAT, map(line, pieces)) == answer

    replayed = OLLAMA_CHAT.replay_stream({}, json.dumps(answer).encode())
    assert merged(OLLAMA_CHAT, replayed) == answer
    assert json.loads(replayed[-1]) == piece(done="stop")
    assert len(b"".join(replayed).decode().splitlines()) == 4


def test_generate_keeps_its_context_and_calls_for_the_last_line():
    ending = {"model": "m", "done": True, "done_reason": "stop", "context": [1, 2], "tool_calls": [CALL]}
    replayed = OLLAMA_GENERATE.replay_stream({}, json.dumps(ending | {"response": "a", "thinking": "t"}).encode())
    assert list(map(json.loads, replayed)) == [
        {"model": "m", "done": False, "response": "", "thinking": "t"},
        {"model": "m", "done": False, "response": "a"},
        ending | {"response": ""},
    ]


@pytest.mark.parametrize(
    "odd", [b"not json\n", line(piece("a") | {"completed": 1}), line(piece("a", images=["aGk="])), line(piece(5))]
)
def test_a_line_that_a_replay_would_lack_leaves_no_answer(odd):
    assert merged(OLLAMA_CHAT, [odd, line(piece("a", done="stop"))]) is None


def test_tokens_and_usage_are_read():
    reader = OLLAMA_CHAT.reader(assemble=False)
    pieces = [piece(), piece(thinking="a"), piece("b"), piece(done="stop") | {"prompt_eval_cached_count": 7}]
    kinds = [reader.feed(line(fields)) for fields in pieces]
    assert kinds == [EventKind.OTHER, EventKind.TOKEN, EventKind.TOKEN, EventKind.LAST]
    assert reader.usage == Usage(10, 7, 3)


@pytest.mark.parametrize(
    ("fields", "answer", "is_whole"),
    [
        ({}, piece("a", done="stop"), True),
        ({"tools": TOOLS}, piece(tool_calls=[CALL], done="stop"), True),
        ({"options": {"num_predict": 3}}, piece("a", done="length"), True),
        ({"options": {"num_predict": 4}}, piece("a", done="length"), False),
        ({"options": {"num_predict": -1}}, piece("a", done="length"), False),
        ({"options": {"num_ctx": 12}}, piece("a", done="stop"), False),
        ({}, piece(tool_calls=[CALL], done="stop"), False),
        ({}, piece("a"), False),
        ({}, piece("a", done=""), False),
        ({}, piece(done="load"), False),
        ({}, piece(" \n", thinking="only", done="stop"), False),
    ],
)
def test_only_a_whole_answer_is_stored(fields, answer, is_whole):
    assert OLLAMA_CHAT.is_storable(chat_body(**fields), answer) is is_whole


def test_the_key_has_all_that_can_change_the_answer_and_no_more():
    def key(**fields):
        return json.dumps(OLLAMA_CHAT.identity(chat_body(**fields)))

    same = key(options={"seed": 1, "num_ctx": 8192.0}, keep_alive=-1, stream=False)
    assert same == key(options={"num_ctx": 8192, "seed": 1})
    others = [{"think": True}, {"think": "low"}, {"format": "json"}, {"shift": False}, {"model": "m:q4"}, {}]
    others += [
        {"format": {"a": 1, "b": 2}},
        {"format": {"b": 2, "a": 1}},
        {"options": {"temperature": 0, "num_gpu": 0}},
    ]
    others += [{"messages": [{"role": "user", "content": "Hello", "images": [image]}]} for image in ("aGk=", "aG8=")]
    assert len({key(**fields) for fields in others}) == len(others)


def test_only_the_options_say_whether_a_request_is_repeatable():
    requests = [
        {"options": {"temperature": 0}},
        {"options": {"seed": 0}},
        {"options": {"seed": -1}},
        {"temperature": 0},
    ]
    assert list(map(OLLAMA_CHAT.is_repeatable, requests)) == [True, True, False, False]


def test_a_keep_alive_that_may_unload_the_model_is_state():
    assert all(OLLAMA_CHAT.is_stateful(chat_body(keep_alive=value)) for value in (0, 0.0, "0", "0s", "0h0m", "soon"))
    assert not any(OLLAMA_CHAT.is_stateful(chat_body(keep_alive=value)) for value in (None, -1, 30, "-1s", "1h30m"))


def test_an_image_counts_in_a_turn_and_is_not_text_to_edit():
    first, second = (
        OLLAMA_CHAT.prompt(chat_body(messages=[{"role": "user", "content": "What?", "images": [image]}]))
        for image in ("aGk=", "aG8=")
    )
    assert first.chain != second.chain
    assert list(first.pieces_of(0)) == ["What?"]


def test_no_edit_lets_the_modelfiles_system_text_in():
    emptied = SetText(Address(None, 0), "")
    chat = chat_body(messages=[{"role": "system", "content": "10:42"}, {"role": "user", "content": "Hi"}])
    assert OLLAMA_CHAT.apply(chat, Rewrite((emptied, AddContext("10:42")))) == {}
    assert OLLAMA_GENERATE.apply({"system": "10:42", "prompt": "Hi"}, Rewrite((emptied,))) == {}


def test_reading_ahead_keeps_the_model_loaded_as_it_is():
    request = chat_body(options={"num_ctx": 8192, "num_predict": 99}, keep_alive="1h")
    assert OLLAMA_CHAT.prefill_only(request) == {"options": {"num_ctx": 8192, "num_predict": 2}, "stream": False}
    assert OLLAMA_CHAT.prefill_only(request | {"keep_alive": 0}) is None
    assert load_options(request) == {"num_ctx": 8192}
    assert load_options(request | {"shift": False}) == {"num_ctx": 8192, "shift": False}


def test_only_the_default_tag_has_two_spellings():
    assert [spellings(name) for name in ("m", "m:latest", "m:q4", "host:5000/m")] == [
        ("m", "m:latest"),
        ("m:latest", "m"),
        ("m:q4",),
        ("host:5000/m", "host:5000/m:latest"),
    ]


NAMES = "messages message role content thinking images tool_calls function tools options num_ctx num_predict prompt"
NAMES += " system response done done_reason logprobs keep_alive user stop"
WORDS = st.sampled_from(NAMES.split())
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=10,
)
OBJECTS = st.dictionaries(WORDS, ANY_JSON, max_size=4)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(OBJECTS, st.lists(OBJECTS, max_size=3))
def test_no_json_raises_or_is_changed(fields, messages):
    request, answer = fields | {"messages": messages}, piece("a", done="stop") | {"response": "a"} | fields
    before = json.dumps([request, answer])
    for dialect in (OLLAMA_CHAT, OLLAMA_GENERATE):
        for read in (dialect.prompt, dialect.identity, dialect.is_stateful, dialect.prefill_only, dialect.usage):
            read(request)
        dialect.edit_text(request, lambda _, text: text.upper())
        dialect.call_results(dialect.answer_messages(answer, reasoning=True), "result")
        merged(dialect, map(line, [*messages, answer]))
        if dialect.is_storable(request, answer):
            assert merged(dialect, dialect.replay_stream(request, json.dumps(answer).encode())) is not None
    assert json.dumps([request, answer]) == before
