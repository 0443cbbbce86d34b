"""The embedder in front of an engine that answers only when the test lets it."""

import asyncio
import gc
import json
import weakref
from functools import partial

import pytest

from proxy.cache.embeddings.embedder import Embedder, EmbeddingJob
from proxy.config.embeddings import EmbeddingOptions
from proxy.model.errors import EndReason, Failure
from proxy.model.response import BufferedResponse
from proxy.prompt.parts import Scope
from proxy.store.memory import MemoryStore
from proxy.telemetry.metrics import Metrics
from testkit.serving import until


def vector(given):
    return [float(sum(given.encode() if isinstance(given, str) else given)), 0.1]


class ListingStore(MemoryStore):
    def put(self, key, value, ttl):
        self.last_key = key
        super().put(key, value, ttl)


class Caller:
    """Stands for a client's credentials, by which batches are kept."""


class Bench:
    def __init__(self, **options):
        self.store, self.metrics = ListingStore(1 << 26), Metrics()
        self.caller = Caller()
        self.embedder = Embedder(EmbeddingOptions(**options), self.store, self.metrics)
        self.requests, self.cancelled, self.refusal = [], 0, None
        self.open = asyncio.Event()
        self.open.set()

    @property
    def inputs(self):
        return [request["input"] for request in self.requests]

    async def send(self, body):
        self.requests.append(json.loads(body))
        given = self.inputs[-1]
        inputs = [given] if isinstance(given, str) or isinstance(given[0], int) else given
        try:
            await self.open.wait()
        except asyncio.CancelledError:
            self.cancelled += 1
            raise
        if self.refusal:
            return self.refusal
        if "bad" in inputs:
            return BufferedResponse(400, {}, json.dumps({"error": inputs}).encode())
        data = [{"index": at, "embedding": "odd" if one == "odd" else vector(one)} for at, one in enumerate(inputs)]
        answer = {"data": data, "model": "m", "usage": {"prompt_tokens": sum(map(len, inputs)) + 1}}
        return BufferedResponse(200, {"vary": "Origin"}, json.dumps(answer).encode())

    def start(self, given, fields=None, **job):
        request = {"model": "m", "input": given, **(fields or {})}
        usual = {"scope": Scope("t", "m"), "variant": b"v", "may_read": True, "may_write": True, "max_age": None}
        job = usual | {"only_if_cached": False, "ttl": 60, "send": self.send} | job
        unchanged = partial(asyncio.sleep, 0, job["variant"])
        job |= {"caller": self.caller, "confirmed": unchanged, "answered_by": unchanged}
        return asyncio.create_task(
            self.embedder.embed(EmbeddingJob(request=request, body=json.dumps(request).encode(), **job))
        )

    def has_forgotten_the_caller(self):
        caller, self.caller = weakref.ref(self.caller), None
        gc.collect()
        return caller() is None

    async def calls(self, count):
        await until(lambda: len(self.requests) >= count)


def vectors(embedded):
    data = json.loads(embedded.response.body)["data"]
    assert [entry["index"] for entry in data] == list(range(len(data)))
    return [entry["embedding"] for entry in data]


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    """On a busy machine a pause would change the order in which requests arrive."""
    monkeypatch.setattr("proxy.model.yielding.SLICE_SECONDS", 1000)


@pytest.fixture
def bench():
    return Bench()


@pytest.mark.parametrize("make", [lambda n: f"text {n}", lambda n: [n, 7]], ids=["text", "token ids"])
async def test_only_new_inputs_are_sent(bench, make):
    inputs = [make(n) for n in range(100)]
    await bench.start([one for n, one in enumerate(inputs) if n % 10])
    embedded = await bench.start(inputs)
    assert bench.inputs[1] == inputs[::10]
    assert vectors(embedded) == [vector(one) for one in inputs]
    assert (embedded.known, embedded.total) == (90, 100)
    assert (await bench.start(inputs[3])).known == 1


async def test_usage_covers_every_input_and_a_repeat_reports_what_the_engine_did(bench):
    miss, hit = await bench.start(["a", "bb", "cccc"]), await bench.start(["a", "bb", "cccc"])
    assert (miss.usage.prompt, miss.saved_tokens, miss.age) == (8, 0, None)
    assert (json.loads(hit.response.body)["usage"]["prompt_tokens"], hit.saved_tokens) == (8, 8)
    assert hit.response.headers["vary"] == "Origin"
    partly = await bench.start(["a", "bb", "cccc", "d"])
    assert (partly.usage.prompt, partly.saved_tokens) == (10, 8)


async def test_an_input_that_a_request_repeats_is_sent_once(bench):
    assert vectors(await bench.start(["a", "b", "a"])) == [vector("a"), vector("b"), vector("a")]
    assert bench.inputs == [["a", "b"]]


@pytest.mark.parametrize(
    "other",
    [
        {"fields": {"dimensions": 1}},
        {"fields": {"encoding_format": "base64"}},
        {"fields": {"truncate_prompt_tokens": 1}},
        {"scope": Scope("another", "m")},
        {"variant": b"new weights"},
    ],
)
async def test_requests_that_differ_share_neither_entries_nor_calls(bench, other):
    await asyncio.gather(bench.start("a"), bench.start("b", **other))
    assert (await bench.start("a", **other)).known == 0
    assert bench.inputs == ["a", "b", "a"]


async def test_cache_directives(bench):
    await bench.start("a", may_write=False)
    with pytest.raises(Failure) as refusal:
        await bench.start("a", only_if_cached=True)
    assert (refusal.value.status, refusal.value.end_reason) == (504, EndReason.NOT_CACHED)
    await bench.start("a")
    assert (await bench.start("a", only_if_cached=True, max_age=60)).known == 1
    assert (await bench.start("a", may_read=False)).known == 0
    assert (await bench.start("a", max_age=1e-9)).known == 0
    assert len(bench.inputs) == 4


@pytest.mark.parametrize("given", [None, "", [], ["a", ""], ["a", [1]], [1, "a"], [[True]], 7, {"a": 1}, ["a"] * 5000])
async def test_inputs_of_other_shapes_are_left_to_the_engine(bench, given):
    assert await bench.start(given) is None
    assert await bench.start("a", {"encoding_format": "bytes"}) is None


@pytest.mark.parametrize("spoil", [lambda record: record[:20], lambda record: record.replace(b"\x97\xb0", b"\x98\xb0")])
async def test_a_damaged_record_is_a_miss_that_is_counted_and_overwritten(bench, spoil):
    await bench.start("a")
    key = bench.store.last_key
    bench.store.put(key, spoil(await bench.store.get(key)), 60)
    assert [(await bench.start("a")).known for _ in range(2)] == [0, 1]
    assert bench.metrics.registry.get_sample_value("warmfront_degraded_total", {"mode": "damaged_record"}) == 1


async def test_a_partial_answer_that_is_not_understood_is_asked_for_whole(bench):
    await bench.start("a")
    assert vectors(await bench.start(["a", "odd"])) == [vector("a"), "odd"]


async def test_an_idle_engine_is_asked_without_a_wait():
    bench = Bench(batch_window=1)
    for count, given in enumerate("ab", start=1):
        request = bench.start(given)
        for _ in range(10):
            await asyncio.sleep(0)
        assert len(bench.inputs) == count
        await request


async def test_requests_that_find_the_engine_busy_share_calls_and_do_not_wait_for_it(bench):
    bench.open.clear()
    first = bench.start("first")
    await bench.calls(1)
    requests = [bench.start(f"text {n}", {"user": f"user {n}"}) for n in range(40)]
    await bench.calls(3)
    bench.open.set()
    assert [vectors(await request) for request in requests] == [[vector(f"text {n}")] for n in range(40)]
    assert [len(given) for given in bench.inputs[1:]] == [32, 8]
    assert not any("user" in request for request in bench.requests)
    await first
    assert bench.has_forgotten_the_caller()


async def test_a_window_of_zero_shares_nothing():
    bench = Bench(batch_window=0)
    await asyncio.gather(bench.start("a"), bench.start("b"))
    assert bench.inputs == ["a", "b"]


async def test_a_bad_input_fails_only_its_own_request_and_quotes_no_other(bench):
    good, bad = await asyncio.gather(bench.start("secret"), bench.start("bad"))
    assert bench.inputs[0] == ["secret", "bad"]
    assert vectors(good) == [vector("secret")]
    assert (bad.response.status, bad.response.body) == (400, b'{"error": ["bad"]}')


async def test_an_overloaded_engine_is_not_asked_again_for_each(bench):
    bench.refusal = BufferedResponse(503, {}, b"busy")
    results = await asyncio.gather(bench.start("a"), bench.start("b"))
    assert [result.response.status for result in results] == [503, 503]
    assert len(bench.inputs) == 1


async def test_the_call_goes_on_until_the_last_client_has_left(bench):
    bench.open.clear()
    first, second = bench.start("a"), bench.start("b")
    await bench.calls(1)
    first.cancel()
    await asyncio.wait([first])
    bench.open.set()
    assert (vectors(await second), bench.cancelled) == ([vector("b")], 0)

    bench.open.clear()
    requests = [bench.start("c"), bench.start("d")]
    await bench.calls(2)
    for request in requests:
        request.cancel()
    await asyncio.wait(requests)
    await asyncio.sleep(0)
    assert bench.cancelled == 1
    del first, requests, request  # their tracebacks hold the caller
    assert bench.has_forgotten_the_caller()


async def test_a_large_request_lets_others_run(bench, monkeypatch):
    inputs = [f"text {n}" for n in range(300)]
    await bench.start(inputs)
    monkeypatch.setattr("proxy.model.yielding.SLICE_SECONDS", -1)
    large, small = bench.start(inputs), bench.start(inputs[0])
    await small
    assert not large.done()
    assert vectors(await large) == [vector(one) for one in inputs]
