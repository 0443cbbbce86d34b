"""A request that has been a hit is not parsed again. Nothing else about it may differ."""

import pytest

from proxy.cache import repeats
from proxy.cache.keys import VARYING_HEADERS
from testkit.proxy import CHAT, chat_body, content_of, events_of
from testkit.serving import eventually
from tests.dialects.streams import unmarked
from tests.tokens.models import pose_as_ollama

ADMIN = {"authorization": "Bearer " + "t" * 32}


def was_parsed(response):
    return "parse" in response.headers["server-timing"]


def repeated(proxy, text="Hello", **fields):
    responses = [proxy.chat(text, **fields) for _ in range(3)]
    assert [response.headers["x-cache"] for response in responses[1:]] == ["HIT", "HIT"]
    assert not was_parsed(responses[2])
    return responses


@pytest.mark.parametrize("form", [{}, {"stream": True}, {"stream": True, "stream_options": {"include_usage": True}}])
def test_it_is_answered_and_counted_like_the_first_hit(proxy, form):
    _, first, again = repeated(proxy, **form)
    assert (unmarked(again.content), again.headers.keys()) == (unmarked(first.content), first.headers.keys())
    assert any(event.get("usage") for event in events_of(again)) == ("stream_options" in form)
    eventually(lambda: proxy.metric("requests_total", model="m", cache="hit", outcome="ok") == 2)


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        *(({name: "1"}, "MISS") for name in VARYING_HEADERS),
        ({"authorization": "Bearer other"}, "MISS"),
        ({"x-warmfront-rewrite": "off"}, "MISS"),
        ({"cache-control": "no-cache"}, "MISS"),
        ({"cache-control": "no-store"}, "BYPASS"),
        ({"x-request-id": "mine"}, "HIT"),
    ],
)
def test_the_same_body_with_other_headers(proxy, headers, expected):
    repeated(proxy)
    assert proxy.chat(headers=headers).headers["x-cache"] == expected


def test_the_same_body_elsewhere_or_no_longer_forced(proxy):
    repeated(proxy)
    for target in (f"{CHAT}?a=1", "/v1/completions"):
        assert proxy.http.post(target, json=chat_body()).headers["x-cache"] == "MISS"
    repeated(proxy, temperature=1, headers={"x-warmfront-cache": "always"})
    assert proxy.chat(temperature=1).headers["x-cache"] == "BYPASS"


def test_a_purged_answer_is_gone(start_proxy):
    proxy = start_proxy(admin_token="t" * 32)
    repeated(proxy)
    assert proxy.http.post("/admin/purge", headers=ADMIN, json={"model": "m"}).status_code == 200
    assert content_of(proxy.chat()) == "reply 2"


def test_max_age_still_holds(proxy, clock):
    headers = {"cache-control": "max-age=2"}
    repeated(proxy, headers=headers)
    clock.now += 3
    assert content_of(proxy.chat(headers=headers)) == "reply 2"


def test_new_weights_give_a_new_answer(start_proxy, engine):
    pose_as_ollama(engine, context=4096)
    proxy = start_proxy()
    repeated(proxy)
    engine.pages["/api/tags"] = {"models": [{"name": "m:latest", "digest": "new"}]}
    eventually(lambda: content_of(proxy.chat()) == "reply 2")


def test_what_is_remembered_is_bounded(start_proxy, monkeypatch):
    monkeypatch.setattr(repeats, "MAX_REPEATS", 2)
    proxy = start_proxy()
    for text in "abc":
        repeated(proxy, text)
    assert [was_parsed(proxy.chat(text)) for text in "cba"] == [False, False, True]
    assert all(was_parsed(proxy.chat("c", metadata={"note": "x" * 2000})) for _ in range(3))
