"""Answers that look whole and are not, and answers that are for one caller alone."""

import json
from codecs import BOM_UTF8

import anthropic
import pytest

from testkit import wire
from testkit.engine import DONE, Latch, chunk, completion
from testkit.proxy import content_of
from testkit.serving import eventually
from testkit.wire import CHAT, COMPLETIONS, MESSAGES, RESPONSES
from tests.tokens import models

each_api = pytest.mark.parametrize("path", [CHAT, COMPLETIONS, RESPONSES, MESSAGES])


def saying(text, pause=None, **fields):
    async def script(call):
        path, ending = call.path, wire.normal_ending(call.path)
        if call.json.get("stream"):
            await call.write(wire.opening(path, "c"), wire.piece(path, "c", text))
        if pause:
            await pause()
        if call.json.get("stream"):
            return await call.write(wire.closing(path, "c", text, ending))
        return await call.respond(wire.document(path, "c", text, ending) | fields)

    return script


def ask(proxy, path, stream=False, text="Hello", **headers):
    return proxy.http.post(path, json=wire.request(path, [text], stream), headers=headers)


def is_cached(proxy, path, text):
    headers = {"cache-control": "only-if-cached", "authorization": "Bearer a"}
    return ask(proxy, path, text=text, **headers).status_code == 200


def twice(send):
    return [send().headers["x-cache"] for _ in range(2)]


def check_that_only_the_second_is_stored(proxy, path, recover):
    assert ask(proxy, path, stream=True, text="aborted", authorization="Bearer a").status_code == 200
    eventually(lambda: proxy.metric("degraded_total", mode="answer_unconfirmed") == 1)
    recover()
    ask(proxy, path, text="whole", authorization="Bearer a")
    eventually(lambda: is_cached(proxy, path, "whole"))
    assert not is_cached(proxy, path, "aborted")


def test_a_response_of_vllm_is_stored_only_if_it_still_generates(start_proxy, engine):
    endings = ["abort", "length"]

    async def script(call):
        if call.path == RESPONSES:
            return await saying("Half a")(call)
        return await call.respond(wire.document(COMPLETIONS, "c", "", endings[0]))

    models.pose_as_vllm(engine)
    engine.script = script
    check_that_only_the_second_is_stored(start_proxy(), RESPONSES, lambda: endings.pop(0))
    check = engine.calls[1]
    assert (check.json, check.headers["authorization"]) == ({"model": "m", "prompt": "Hi", "max_tokens": 2}, "Bearer a")


@pytest.mark.parametrize("path", [CHAT, MESSAGES])
def test_so_is_its_json_answer_to_a_request_with_tools(start_proxy, engine, path):
    aborted = wire.document(COMPLETIONS, "c", "", "abort")
    models.pose_as_vllm(engine)
    engine.script = lambda call: saying("Hi")(call) if call.path == path else call.respond(aborted)
    proxy = start_proxy()
    tool = {"type": "function", "function": {"name": "f"}} if path == CHAT else {"name": "f", "input_schema": {}}

    def ask_with_tools(stream):
        return proxy.http.post(path, json=wire.request(path, ["Hello"], stream) | {"tools": [tool]})

    ask_with_tools(False)
    eventually(lambda: proxy.metric("degraded_total", mode="answer_unconfirmed") == 1)
    assert twice(lambda: ask_with_tools(True)) == ["MISS", "HIT"]  # a stream tells how it ended
    assert twice(lambda: ask(proxy, path)) == ["MISS", "HIT"]


@pytest.mark.parametrize("by", ["this replica", "another replica", "a 401"])
def test_a_purge_takes_an_answer_that_awaits_its_check(start_proxy, engine, start_redis, by):
    check = Latch()

    async def script(call):
        if call.path != RESPONSES:
            await check.wait()
            return await call.respond(wire.document(COMPLETIONS, "c", "", "length"))
        return await (call.respond({}, status=401) if b"refused" in call.body else saying("Hi")(call))

    models.pose_as_vllm(engine)
    engine.script = script
    shared = {"redis": start_redis().url, "timeouts": {"redis": 10}} if by == "another replica" else {}
    proxy = start_proxy(admin_token="token", **shared)
    admin = start_proxy(admin_token="token", **shared) if shared else proxy
    for text in ("being checked", "next in line"):
        ask(proxy, RESPONSES, text=text, authorization="Bearer a")
        eventually(lambda: any(call.path == COMPLETIONS for call in engine.calls))
    if by == "a 401":
        assert ask(proxy, RESPONSES, text="refused", authorization="Bearer a").status_code == 401
    else:
        purged = admin.http.post("/admin/purge", json={"everything": True}, headers={"authorization": "Bearer token"})
        assert purged.status_code == 200
    ask(proxy, RESPONSES, text="later", authorization="Bearer a")
    check.open()
    eventually(lambda: is_cached(proxy, RESPONSES, "later"))
    assert [text for text in ("being checked", "next in line") if is_cached(proxy, RESPONSES, text)] == []


def test_a_vllm_that_shows_only_v1_is_not_asked_to_generate(start_proxy, engine):
    models.pose_as_vllm(engine)
    del engine.pages["/metrics"]
    engine.script, proxy = saying("Hi"), start_proxy()
    ask(proxy, RESPONSES, authorization="Bearer a")
    eventually(lambda: proxy.metric("degraded_total", mode="answer_unconfirmed") == 1)
    assert not is_cached(proxy, RESPONSES, "Hello")
    assert len(engine.calls) == 1


def test_an_answer_that_was_under_way_at_a_purge_is_not_stored(start_proxy, engine):
    proxy, latch = start_proxy(admin_token="token"), engine.hold()
    stream = proxy.open_stream()
    assert proxy.http.post("/admin/purge", json={"model": "m"}, headers={"authorization": "Bearer token"}).is_success
    latch.open()
    stream.read()
    assert twice(proxy.chat) == ["MISS", "HIT"]


@pytest.mark.parametrize("status", [503, 404], ids=["shutting down", "too old to tell"])
def test_a_message_of_sglang_is_stored_only_if_it_is_still_ready(start_proxy, engine, status):
    models.pose_as_sglang(engine)
    engine.script, engine.statuses["/ready"], engine.pages["/ready"] = saying("Half a"), status, {}
    check_that_only_the_second_is_stored(start_proxy(), MESSAGES, engine.statuses.clear)


def test_an_answer_without_text_or_a_tool_call_is_not_stored(proxy, engine):
    for path in (CHAT, COMPLETIONS, RESPONSES, MESSAGES):
        for text, stream, second in (("", False, "MISS"), ("\n", True, "MISS"), ("Hi", True, "HIT")):
            engine.script = saying(text)
            assert [ask(proxy, path, stream).headers["x-cache"] for _ in range(2)] == ["MISS", second], (path, text)


def test_an_answer_to_a_prompt_that_ollama_may_have_cut_is_not_stored(start_proxy, engine):
    models.pose_as_ollama(engine, context=500)
    proxy = start_proxy()
    assert "x-warmfront-overflow" in proxy.chat("word " * 900).headers
    assert twice(lambda: proxy.chat("word " * 900)) == ["MISS", "MISS"]
    assert twice(lambda: proxy.chat("word " * 480)) == ["MISS", "MISS"]  # too close to the limit for the header
    assert twice(lambda: proxy.chat("word " * 80)) == ["MISS", "HIT"]


def test_length_counts_only_at_the_callers_limit(proxy, engine):
    for generated, second in ((49, "MISS"), (50, "HIT")):
        answer = completion("a", "length", usage={"completion_tokens": generated})
        engine.script = lambda call, answer=answer: call.respond(answer)
        assert twice(lambda: proxy.chat(max_tokens=50)) == ["MISS", second]


def test_a_completed_response_that_fills_the_context_is_not_stored(start_proxy, engine):
    proxy = start_proxy(models={"m": {"context_length": 100}})
    for generated, second in ((60, "MISS"), (59, "HIT")):
        engine.script = saying("Hi", usage={"input_tokens": 40, "output_tokens": generated})
        assert twice(lambda: ask(proxy, RESPONSES)) == ["MISS", second]


@pytest.mark.parametrize(("settings", "second"), [({"enable_response_store": False}, "HIT"), ({"old": 1}, "MISS")])
def test_store_true_from_sglang_counts_only_if_it_stores(start_proxy, engine, settings, second):
    models.pose_as_sglang(engine)
    engine.pages["/server_info"], engine.script = settings, saying("Hi", store=True)
    proxy = start_proxy()
    assert twice(lambda: ask(proxy, RESPONSES)) == ["MISS", second]


def test_a_byte_order_mark_costs_no_event(proxy, engine):
    events = BOM_UTF8 + chunk({"content": "Not "}) + chunk({"content": "guilty"}, "stop") + DONE
    engine.script = lambda call: call.write(events)
    assert proxy.chat(stream=True).content == events
    assert (content_of(hit := proxy.chat()), hit.headers["x-cache"]) == ("Not guilty", "HIT")


def test_llamacpps_samplers_that_ignore_temperature_0(proxy):
    sampled = [{"dynatemp_range": 0.5}, {"xtc_probability": 0.5}, {"samplers": ["top_k"]}, {"samplers": "kp"}]
    fixed = [{"dynatemp_range": 0}, {"xtc_probability": 0.5, "seed": 1}, {"samplers": ["temperature"]}]
    assert [proxy.chat(**fields).headers["x-cache"] for fields in sampled + fixed] == ["BYPASS"] * 4 + ["MISS"] * 3


def test_an_adapter_that_is_loaded_anew_gets_no_old_answers(start_proxy, engine, redis_server):
    def cache_status(root):
        cards = [{"id": "m"}, {"id": "sql", "root": root, "parent": "m"}]
        engine.pages["/v1/models"] = {"data": [card | {"owned_by": "sglang"} for card in cards]}
        proxy = start_proxy(redis=redis_server.url, timeouts={"redis": 10})
        status = proxy.chat(lora_path="sql").headers["x-cache"]
        eventually(lambda: redis_server.keys("completion"))
        return status

    engine.pages["/server_info"] = {"page_size": 1}
    assert [cache_status(root) for root in "aab"] == ["MISS", "HIT", "MISS"]


def test_each_cookie_has_its_own_answers(proxy):
    callers = [{"cookie": "user=a"}] * 3 + [{"cookie": "user=b"}, {}, {"x-goog-api-key": "a"}]
    assert [content_of(proxy.chat(headers=h)) for h in callers] == [f"reply {n}" for n in (1, 1, 1, 2, 3, 4)]


def test_the_engines_headers_may_forbid_storing(proxy, engine):
    forbidding = [
        {"cache-control": "max-age=9, Private"},
        {"cache-control": "no-store"},
        {"vary": "Origin, User-Agent"},
    ]
    allowing = {"cache-control": "no-cache", "vary": "Origin, Accept-Encoding,Cookie, X-User"}
    answer = completion("hi", data=[{"index": 0, "embedding": [0.5]}])
    for headers in (*forbidding, {"vary": "*"}, allowing):
        engine.script = lambda call, headers=headers: call.respond(answer, headers=headers)
        expected = ["MISS", "HIT" if headers is allowing else "MISS"]
        assert twice(proxy.chat) == twice(lambda: ask(proxy, wire.EMBEDDINGS)) == expected
    assert proxy.metric("degraded_total", mode="answer_private") == 8


def test_a_private_answer_and_a_cookie_are_not_shared_in_flight(proxy, engine):
    latch = Latch()

    async def script(call):
        private = {"vary": "user-agent"} if b"private" in call.body else {}
        await call.start(headers={"set-cookie": f"session={call.number}", **private})
        await call.reply(latch.wait)

    engine.script = script
    streams = []
    for text in ("private", "private", "common", "common"):
        streams.append(proxy.open_stream(text))
        proxy.http.cookies.clear()
    latch.open()
    assert [stream.read() and content_of(stream) for stream in streams] == [f"reply {n}" for n in (1, 2, 3, 3)]
    assert [stream.headers.get("set-cookie") for stream in streams] == ["session=1", "session=2", "session=3", None]


@each_api
def test_hits_and_joined_requests_have_ids_of_their_own(proxy, engine, path):
    latch, text = Latch(), json.dumps({"id": "c"})
    engine.script = saying(text, latch.wait)
    request = proxy.http.build_request("POST", path, json=wire.request(path, ["Hello"], True))
    streams = [proxy.http.send(request, stream=True) for _ in range(3)]
    latch.open()
    answers = [wire.read(path, stream.read().decode(), True) for stream in streams]
    answers += [wire.read(path, ask(proxy, path, stream).text, stream) for stream in (False, False, True, True)]
    ids = [name for name, _ in answers]
    assert (ids[0], len(set(ids)), len(engine.calls)) == ("c", 7, 1)
    assert [said for _, said in answers] == [[text]] * 7
    assert b'"id": "c"' not in streams[1].content


def test_the_manuals_way_to_cache_with_anthropics_sdk(proxy, engine):
    engine.script = saying("Hi")
    request = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hello"}]}
    with anthropic.Anthropic(base_url=proxy.url, api_key="key", max_retries=0) as client:
        create = client.messages.with_raw_response.create
        assert twice(lambda: create(**request, extra_body={"temperature": 0})) == ["MISS", "HIT"]
