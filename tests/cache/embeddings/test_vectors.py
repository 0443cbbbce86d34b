import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from proxy.cache.embeddings.answers import put_together, take_apart
from proxy.cache.embeddings.vectors import Embedding, pack, to_json
from proxy.model.response import BufferedResponse
from proxy.store.records import RecordDecoder
from proxy.telemetry.metrics import Metrics
from testkit.recordings import recording

RECORDS = Path(__file__).parents[2] / "fixtures" / "records"
FINITE = st.floats(allow_nan=False, allow_infinity=False)


@settings(derandomize=True, deadline=None)
@given(st.lists(FINITE | st.integers(-128, 127), min_size=1), st.sampled_from([None, 2]))
def test_any_numbers_come_back_exactly(numbers, indent):
    assert json.loads(to_json(*pack(json.dumps(numbers, indent=indent).encode()))) == numbers


@pytest.mark.parametrize(
    ("name", "bytes_a_dimension"),
    [("vllm/embeddings", 4), ("llamacpp/embeddings", 4), ("ollama/embeddings", 6.3), ("ollama/embeddings_base64", 4)],
)
async def test_vectors_are_stored_compactly(name, bytes_a_dimension):
    body = recording(name).body
    embeddings = await take_apart(BufferedResponse(200, {}, body), ["x"] * len(json.loads(body)["data"]))
    assert len(embeddings[0].vector) <= 384 * bytes_a_dimension


async def test_entries_are_matched_to_inputs_by_index():
    data = [{"index": 1, "embedding": [2], "note": '"embedding":[9]'}, {"embedding": [1], "index": 0}]
    body = json.dumps({"data": data, "model": "m"}, indent=1).encode()
    whole = await put_together(await take_apart(BufferedResponse(200, {}, body), ["a", "b"]))
    assert json.loads(whole.body) == {"object": "list", "data": data[::-1], "model": "m"}


@pytest.mark.parametrize(
    "second",
    [
        '{"index":0,"embedding":[1]}',
        '{"index":1,"embedding":[null]}',
        '{"index":1,"embedding":[[1],[2]]}',
        '{"index":1,"embedding":[]}',
        '{"index":1,"embedding":0}',
        '{"index":1,"embedding":"not base64"}',
        '{"index":1,"embedding":[1',
    ],
)
async def test_an_answer_without_one_good_vector_for_each_input_is_not_taken_apart(second):
    body = b'{"data":[{"index":0,"embedding":[1]},%b]}' % second.encode()
    assert await take_apart(BufferedResponse(200, {}, body), ["a", "b"]) is None


async def test_records_of_version_1_open():
    decoder = RecordDecoder(Embedding, Metrics())
    records = [
        decoder.open((RECORDS / f"embedding-v1-{form}.bin").read_bytes()) for form in ("base64", "float32", "digits")
    ]
    answer = json.loads((await put_together(records)).body)
    assert [entry["embedding"] for entry in answer["data"]] == ["AAAAPwAAgL8=", [0.5, -1.0], [0.1, -2e-07]]
    assert (answer["model"], answer["usage"]["prompt_tokens"]) == ("minilm", 9)
