import pytest

from testkit.engine import DONE, Latch, chunk, completion
from testkit.proxy import content_of


def twice(proxy, text, **fields):
    return [proxy.chat(text, **fields).headers["x-cache"] for _ in range(2)]


def test_only_repeatable_requests_are_cached_by_default(proxy):
    for fields in ({"temperature": 0}, {"temperature": 0.8, "seed": 0}, {"temperature": None, "seed": 7}):
        assert twice(proxy, "a", **fields) == ["MISS", "HIT"]
    for fields in ({"temperature": None}, {"temperature": 0.01}, {"temperature": 1, "seed": -1}):
        assert twice(proxy, "a", **fields) == ["BYPASS", "BYPASS"]
    assert proxy.chat(temperature=1).headers["cache-status"] == "warmfront; fwd=bypass; detail=sampled"


def test_the_header_or_the_setting_caches_the_rest(proxy, start_proxy):
    assert twice(proxy, "a", temperature=1, headers={"x-warmfront-cache": "always"}) == ["MISS", "HIT"]
    assert proxy.chat("a", temperature=1).headers["x-cache"] == "BYPASS"
    assert twice(start_proxy(cache="all"), "a", temperature=1) == ["MISS", "HIT"]


def test_off_is_off_whatever_the_client_says(start_proxy):
    assert twice(start_proxy(cache="off"), "a", headers={"x-warmfront-cache": "always"}) == ["BYPASS", "BYPASS"]


@pytest.mark.parametrize("directive", ["no-cache", "No-Cache", "max-age=0", "max-age=soon"])
def test_a_client_can_refresh_an_answer(proxy, directive):
    proxy.chat()
    assert content_of(proxy.chat(headers={"cache-control": directive})) == "reply 2"
    assert content_of(proxy.chat()) == "reply 2"


def test_no_store_neither_reads_nor_writes(proxy):
    private = {"cache-control": "no-transform, no-store"}
    assert [content_of(proxy.chat(headers=headers)) for headers in (private, {}, private, {})] == [
        f"reply {number}" for number in (1, 2, 3, 2)
    ]


def test_max_age_refuses_an_older_answer(proxy, clock):
    proxy.chat()
    clock.now += 2
    assert proxy.chat(headers={"cache-control": "max-age=600"}).headers["age"] == "2"
    stale = proxy.chat(headers={"cache-control": 'max-age="1"'})
    assert stale.headers["cache-status"] == "warmfront; fwd=request; stored; detail=max-age"


def test_only_if_cached_never_calls_the_engine(proxy, engine):
    headers = {"cache-control": "only-if-cached"}
    for temperature in (0, 1):
        refusal = proxy.chat(headers=headers, temperature=temperature)
        assert (refusal.status_code, refusal.headers["x-should-retry"]) == (504, "false")
        assert "fwd" not in refusal.headers["cache-status"]
    proxy.chat()
    assert content_of(proxy.chat(headers=headers)) == "reply 1"
    assert len(engine.calls) == 1


def test_length_is_a_whole_answer_if_the_caller_set_the_limit(proxy, engine):
    engine.script = lambda call: call.respond(completion("cut", "length"))
    assert twice(proxy, "a", max_tokens=1) == ["MISS", "HIT"]


def test_a_client_that_leaves_on_seeing_done_has_its_answer_stored(proxy, engine):
    async def lingers(call):
        await call.write(chunk({"content": "kept"}), chunk(finish="stop"), DONE)
        await Latch().wait()

    engine.script = lingers
    stream = proxy.open_stream()
    assert "data: [DONE]" in stream.iter_lines()
    stream.close()
    assert content_of(proxy.chat(headers={"cache-control": "only-if-cached"})) == "kept"


def test_memory_is_bounded_by_bytes(start_proxy, engine):
    engine.script = lambda call: call.respond(completion("x" * 40_000))
    proxy = start_proxy(cache_memory="100kB")
    assert [proxy.chat(text).headers["x-cache"] for text in "abacab"] == ["MISS", "MISS", "HIT", "MISS", "HIT", "MISS"]
