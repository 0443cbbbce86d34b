"""Hits and misses, on every kind of store."""

import uuid

import pytest

from testkit.engine import DONE, USAGE, chunk, completion, event
from testkit.proxy import content_of, events_of
from testkit.serving import eventually


@pytest.fixture
def text():
    return str(uuid.uuid4())


def test_one_entry_answers_both_forms(cached_proxy, engine, text):
    for stored_as_stream in (False, True):
        miss = cached_proxy.chat(f"{text} {stored_as_stream}", stream=stored_as_stream)
        assert miss.headers["x-cache"] == "MISS"
        for stream in (False, True):
            hit = cached_proxy.chat(f"{text} {stored_as_stream}", stream=stream)
            assert (hit.headers["x-cache"], content_of(hit)) == ("HIT", content_of(miss))
            assert hit.headers["cache-status"].startswith("warmfront; hit; ttl=35")
            assert int(hit.headers["age"]) < 60
        assert len(events_of(hit)) > 1
        assert all(event["choices"] for event in events_of(hit))
    assert len(engine.calls) == 2
    assert cached_proxy.metric("requests_total", cache="hit") == 4


def test_usage_is_replayed_only_where_the_engine_gave_it(cached_proxy, text):
    asking = {"stream": True, "stream_options": {"include_usage": True}}
    cached_proxy.chat(text)
    assert events_of(cached_proxy.chat(text, **asking))[-1]["usage"] == USAGE
    cached_proxy.chat(text * 2, stream=True)
    hit = cached_proxy.chat(text * 2)
    assert (hit.headers["x-cache"], hit.json().get("usage")) == ("HIT", None)


def test_a_replica_shares_the_answers(start_cached_proxy, store_url, engine, text):
    first, second = start_cached_proxy(), start_cached_proxy()
    answer = first.chat(text).json()["choices"]
    only_cached = {"cache-control": "only-if-cached"}
    if store_url is None:
        assert second.chat(text, headers=only_cached).status_code == 504
    else:
        eventually(lambda: second.chat(text, headers=only_cached).json().get("choices") == answer)
    assert len(engine.calls) == 1


def test_an_answer_expires(start_cached_proxy, text):
    proxy = start_cached_proxy(cache_ttl=0.2)
    proxy.chat(text)
    eventually(lambda: content_of(proxy.chat(text)) == "reply 2")


def test_what_did_not_end_well_is_not_stored(cached_proxy, engine, text):
    error = event({"error": {"message": "out of memory"}})
    token = chunk({"content": "a"})
    streams = [[token, error, DONE], [token, chunk(finish="stop"), error, DONE], [token, error], [token, DONE]]
    streams += [[token, chunk(finish=reason), DONE] for reason in ("length", "abort")]
    for events in streams:
        engine.script = lambda call, events=events: call.write(*events)
        response = cached_proxy.chat(text, stream=True)
        assert (response.headers["x-cache"], response.content) == ("MISS", b"".join(events))
    for body in (completion("a", "length"), completion("a", None), {"error": {"message": "no"}}, {"choices": []}, b"{"):
        engine.script = lambda call, body=body: call.respond(body)
        assert cached_proxy.chat(text).headers["x-cache"] == "MISS"
    assert cached_proxy.chat(text).headers["x-cache"] == "MISS"


def test_the_engines_401_evicts_that_keys_answers_alone(cached_proxy, engine, text):
    revoked, other = ({"authorization": f"Bearer {text} {name}"} for name in ("revoked", "other"))
    cached_proxy.chat(headers=revoked)
    cached_proxy.chat(headers=other)
    engine.script = lambda call: call.respond({"error": {"message": "bad key"}}, 401)
    assert cached_proxy.chat("new", headers=revoked).status_code == 401
    eventually(lambda: cached_proxy.chat(headers=revoked).status_code == 401)
    assert cached_proxy.chat(headers=other).headers["x-cache"] == "HIT"


def test_many_requests_at_once_get_their_own_answers(cached_proxy, engine, text, threads):
    engine.script = lambda call: call.respond(completion(call.json["messages"][0]["content"]))
    texts = [f"{text} {number}" for number in range(40)]
    for expected in ("MISS", "HIT"):
        responses = list(threads.map(cached_proxy.chat, texts))
        assert [content_of(response) for response in responses] == texts
        assert {response.headers["x-cache"] for response in responses} == {expected}
    assert cached_proxy.metric("degraded_total") == 0
