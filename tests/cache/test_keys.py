"""Which requests share an answer, and which must not."""

import json

from testkit.engine import completion
from testkit.proxy import CHAT, chat_body, content_of
from testkit.serving import eventually


def schema(*names):
    return {"type": "object", "properties": {name: {"type": "string"} for name in names}}


def test_whatever_can_change_the_answer_is_in_the_key(proxy):
    variants = [
        {},
        *({name: value} for name in ("max_tokens", "seed", "top_k", "field_of_the_future") for value in (1, 2)),
        *({"reasoning_effort": effort} for effort in ("low", "high")),
        *({"tool_choice": choice} for choice in ("none", "auto")),
        *({"cache_salt": salt} for salt in ("a", "b")),
        *({"response_format": {"json_schema": {"schema": schema(*names)}}} for names in ("ab", "ba")),
        *({"tools": [{"function": {"name": "f", "parameters": schema(*names)}}]} for names in ("ab", "ba")),
        *({"seed": 2**70 + offset} for offset in (1, 2)),
        {"model": "n"},
        {"messages": [{"role": "user", "content": "Hello "}]},
        {"headers": {"anthropic-version": "1"}},
        {"headers": {"x-warmfront-rewrite": "off"}},
    ]
    assert {proxy.chat(**variant).headers["x-cache"] for variant in variants} == {"MISS"}
    assert proxy.http.post(f"{CHAT}?api-version=2", json=chat_body()).headers["x-cache"] == "MISS"
    assert [content_of(proxy.chat(**v)) for v in variants] == [f"reply {n + 1}" for n in range(len(variants))]


def test_spelling_and_bookkeeping_are_not(proxy):
    proxy.chat("café")
    respelled = rb'{"messages": [ {"content":"caf\u00e9", "role":"user"} ], "temperature":0.0, "model":"m"}'
    assert proxy.http.post(CHAT, content=respelled).headers["x-cache"] == "HIT"
    extras = {"user": "u", "safety_identifier": "s", "metadata": {"a": "b"}, "prompt_cache_key": "p", "stream": False}
    assert proxy.chat("café", **extras).headers["x-cache"] == "HIT"


def test_each_credential_has_its_own_answers(proxy, engine):
    ours = {"authorization": "Bearer A"}
    others = [{"authorization": "Bearer B"}, {"x-api-key": "C"}, {}, {"authorization": "Bearer B", "x-api-key": "A"}]
    proxy.chat(headers=ours, cache_salt="A", stream=True)
    for headers in others:
        response = proxy.chat(headers=headers | {"x-tenant": "A", "x-namespace": "A"}, cache_salt="A", stream=True)
        assert response.headers["x-cache"] == "MISS"
    assert content_of(proxy.chat(headers=ours, cache_salt="A")) == "reply 1"


def test_requests_that_differ_only_in_moved_text_are_different(proxy):
    rules = "".join(f"Shelf {number} of the library is closed to visitors.\n" for number in range(60))

    def ask(second):
        system = f"Current time: 2026-03-09 10:{second // 60:02}:{second % 60:02}\n\n{rules}"
        return proxy.chat(messages=[{"role": "system", "content": system}, {"role": "user", "content": "Time?"}])

    seconds = iter(range(3000))
    eventually(lambda: ask(next(seconds)).headers["x-warmfront-rewrite"] != "none")
    assert [ask(second).headers["x-cache"] for second in (3001, 3002, 3001, 0)] == ["MISS", "MISS", "HIT", "HIT"]


def test_a_new_revision_or_another_pool_has_other_answers(start_proxy, start_engine, redis_server):
    def cache_status(**settings):
        proxy = start_proxy(redis=redis_server.url, timeouts={"redis": 10}, **settings)
        stored = len(redis_server.keys("completion"))
        status = proxy.chat().headers["x-cache"]
        eventually(lambda: len(redis_server.keys("completion")) == stored + (status == "MISS"))
        return status

    assert [cache_status(), cache_status()] == ["MISS", "HIT"]
    assert cache_status(models={"m": {"revision": "2"}}) == "MISS"
    assert cache_status(upstream=start_engine().url) == "MISS"


def test_processes_with_other_hash_seeds_share_a_key(start_command, engine, redis_server):
    flags = ("--upstream", engine.url, "--redis", redis_server.url)
    first, second = (
        start_command(*flags, env={"PYTHONHASHSEED": seed, "WARMFRONT_TIMEOUTS__REDIS": "10"}) for seed in "12"
    )
    request = {"model": "m", "temperature": 0, "messages": [{"role": "user", "content": "Hi"}], "stop": ["a", "b"]}
    answer = first.sdk.chat.completions.create(**request)
    eventually(lambda: redis_server.keys("completion"))
    assert second.sdk.chat.completions.create(**request).choices == answer.choices
    with second.sdk.chat.completions.stream(**request) as stream:
        assert stream.get_final_completion().choices[0].message.content == "reply 1"
    assert len(engine.calls) == 1
    assert all(0 < redis_server.client.ttl(key) <= 3720 for key in redis_server.client.scan_iter())
    assert "Hi" not in json.dumps([key.decode() for key in redis_server.client.scan_iter()])


def test_a_hit_has_the_cors_headers_of_its_own_origin(proxy, engine):
    engine.script = lambda call: call.respond(
        completion("hi"), headers={"access-control-allow-origin": call.headers["origin"]}
    )
    for expected in ("MISS", "HIT"):
        for origin in ("http://a.example", "http://b.example"):
            headers = proxy.chat(headers={"origin": origin}).headers
            assert (headers["x-cache"], headers["access-control-allow-origin"]) == (expected, origin)
