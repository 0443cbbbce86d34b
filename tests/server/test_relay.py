"""What the engine gets, and what the client gets back, when all goes well and when it does not."""

import asyncio
import json
import socket

import openai
import psutil
import pytest

from proxy import Settings, create_app
from proxy.server.protocol import protocol_for
from scripts.testbed.servers import free_port
from testkit.engine import DONE, USAGE, Latch, chunk, completion, event
from testkit.proxy import CHAT, chat_body, content_of, events_of
from testkit.serving import eventually, served

HELLO = [{"role": "user", "content": "Hello"}]
both_paths = pytest.mark.parametrize("temperature", [0, 1], ids=["in a flight", "alone"])


def test_the_sdk_chats_and_lists_models(proxy):
    assert proxy.sdk.chat.completions.create(model="m", messages=HELLO).choices[0].message.content == "reply 1"
    stream = proxy.sdk.chat.completions.create(model="m", messages=HELLO, stream=True)
    assert "".join(part.choices[0].delta.content or "" for part in stream) == "reply 2"
    assert [model.id for model in proxy.sdk.models.list()] == ["m"]


@pytest.mark.parametrize("suffix", ["/", "/v1", "/v1/"])
def test_the_upstream_may_end_in_v1(start_proxy, engine, suffix):
    start_proxy(upstream=engine.url + suffix).chat()
    assert engine.calls[0].path == CHAT


def test_a_body_arrives_byte_for_byte(proxy, engine):
    body = (
        b'{ "messages" : [{"content":"caf\\u00e9 \\/","role":"user"}],\n"model":"m", "temperature":0.00,'
        b'"chat_template_kwargs":{"z":1e2,"a":null},"return_token_ids":true,"big":123456789012345678901234567890}\n'
    )
    proxy.http.post(f"{CHAT}?api-version=1&a=%2F", content=body)
    assert (engine.calls[0].body, engine.calls[0].query) == (body, "api-version=1&a=%2F")


def test_end_to_end_headers_cross_and_others_do_not(proxy, engine):
    engine.script = lambda call: call.respond(completion("hi"), headers={"x-engine": "1", "cache-status": "cdn; hit"})
    sent = {"authorization": "Bearer k", "traceparent": "00-1-2-01", "connection": "x-hop", "x-hop": "1"}
    response = proxy.chat(headers=sent | {"host": "gateway.internal", "x-request-id": "mine-1"})
    got = engine.calls[0].headers
    assert (got["authorization"], got["traceparent"]) == ("Bearer k", "00-1-2-01")
    assert got["host"] == f"127.0.0.1:{engine.port}"
    assert "x-hop" not in got
    assert (response.headers["x-engine"], response.headers["x-request-id"]) == ("1", "mine-1")
    assert response.headers["cache-status"] == "cdn; hit, warmfront; fwd=miss; stored; detail=absent"
    assert response.headers["x-warmfront-rewrite"] == "none"
    assert "engine;dur=" in response.headers["server-timing"]


@pytest.mark.parametrize("status", [307, 400, 404, 429, 500, 503])
@pytest.mark.parametrize("stream", [False, True])
def test_the_engines_status_and_body_pass_unchanged(proxy, engine, status, stream):
    engine.script = lambda call: call.respond(
        b"<h1>no</h1>", status, "text/html", {"location": "/x", "retry-after": "7"}
    )
    response = proxy.chat(stream=stream)
    assert (response.status_code, response.content, response.headers["retry-after"]) == (status, b"<h1>no</h1>", "7")
    assert len(engine.calls) == 1


@both_paths
def test_a_stream_is_not_buffered(proxy, engine, temperature):
    latch = engine.hold()
    lines = proxy.open_stream(temperature=temperature).iter_lines()
    assert any('"reply"' in line for line in lines)
    latch.open()
    assert "data: [DONE]" in list(lines)


@both_paths
def test_odd_events_do_not_stop_a_stream(proxy, engine, temperature):
    parts = [b": ping\n\n", event({"choices": []}), chunk({"content": "é"}), event({}), b"data: ?\n\n"]
    whole = b"".join([*parts, chunk(finish="stop"), DONE])
    engine.script = lambda call: call.write(*(whole[i : i + 7] for i in range(0, len(whole), 7)))
    assert proxy.chat(stream=True, temperature=temperature).content == whole


@both_paths
@pytest.mark.parametrize("how", ["cleanly", "abruptly", "within an event"])
def test_a_stream_that_breaks_ends_in_an_error_event(proxy, engine, temperature, how):
    async def script(call):
        await call.write(chunk({"content": "par"}), b'data: {"cho' if how == "within an event" else b"")
        await (call.drop() if how == "abruptly" else call.end())

    engine.script = script
    for _ in range(2):
        stream = proxy.sdk.chat.completions.create(model="m", messages=HELLO, stream=True, temperature=temperature)
        assert next(stream).choices[0].delta.content == "par"
        with pytest.raises(openai.APIError, match="engine"):
            next(stream)
    assert len(engine.calls) == 2
    assert proxy.metric("errors_total", reason="engine_disconnected") == 2


def test_a_json_answer_that_is_cut_short_is_a_502(proxy, engine):
    async def script(call):
        await call.start(200, "application/json", {"content-length": "100"})
        await call.write(b'{"choices":')
        await call.drop()

    engine.script = script
    response = proxy.chat()
    assert (response.status_code, response.json()["error"]["code"]) == (502, "engine_disconnected")


@pytest.mark.parametrize("content_type", ["application/json", "text/event-stream"])
def test_headers_and_nothing_else_are_a_502(proxy, engine, content_type):
    engine.script = lambda call: call.start(200, content_type)
    assert proxy.chat().json()["error"]["code"] == "engine_disconnected"


def test_llamacpp_is_asked_for_usage_only_for_the_cache(start_proxy, engine):
    proxy = start_proxy(upstream={"url": engine.url, "engine": "llamacpp"})
    for temperature in (0, 1):
        proxy.chat(stream=True, temperature=temperature)
    assert ["stream_options" in call.json for call in engine.calls] == [True, False]


def test_a_connection_closed_before_the_answer_is_replaced(proxy, engine):
    engine.script = lambda call: call.drop() if call.number == 1 else call.reply()
    assert content_of(proxy.chat()) == "reply 2"


@both_paths
@pytest.mark.parametrize("phase", ["json", "before the first token", "mid-stream"])
def test_a_client_that_leaves_stops_the_engine(proxy, engine, temperature, phase):
    if phase == "mid-stream":
        engine.hold()
    else:
        engine.script = Latch().wait
    body = json.dumps(chat_body(stream=phase != "json", temperature=temperature)).encode()
    with socket.create_connection(("127.0.0.1", proxy.port)) as client:
        client.sendall(
            b"POST %s HTTP/1.1\r\nhost: x\r\ncontent-length: %d\r\n\r\n%s" % (CHAT.encode(), len(body), body)
        )
        eventually(lambda: engine.calls)
        if phase == "mid-stream":
            assert client.recv(1000).startswith(b"HTTP/1.1 200")
    eventually(lambda: engine.calls[0].abandoned)
    eventually(lambda: proxy.metric("requests_total", outcome="client_left") == 1)
    eventually(lambda: proxy.metric("upstream_in_flight") == 0)


@pytest.mark.parametrize("protocol", [protocol_for(1), "h11"], ids=["own", "any ASGI server"])
def test_leaving_is_noticed_after_a_large_body(engine, protocol):
    engine.script = Latch().wait
    body = json.dumps(chat_body("x" * 100_000)).encode()
    with served(create_app(Settings(upstream=engine.url)), http=protocol, lifespan="on") as port:
        with socket.create_connection(("127.0.0.1", port)) as client:
            client.sendall(
                b"POST %s HTTP/1.1\r\nhost: x\r\ncontent-length: %d\r\n\r\n%s" % (CHAT.encode(), len(body), body)
            )
            eventually(lambda: engine.calls)
        eventually(lambda: engine.calls[0].abandoned)


def test_a_client_that_stops_reading_is_cut_off(start_proxy, engine):
    async def endless(call):
        for _ in range(10_000):
            await call.write(chunk({"content": "x" * 100_000}))
            await asyncio.sleep(0)

    engine.script = endless
    proxy = start_proxy(timeouts={"client": 0.4})
    unread = proxy.open_stream(temperature=1)
    port = unread.extensions["network_stream"].get_extra_info("client_addr")[1]
    eventually(lambda: engine.calls[0].abandoned)
    assert proxy.metric("errors_total", reason="slow_reader") == 1
    process = psutil.Process()
    eventually(
        lambda: not [c for c in process.net_connections() if (c.laddr.port, c.raddr[1:]) == (proxy.port, (port,))]
    )
    unread.close()


def test_an_engine_that_is_down_gives_502_until_the_moment_it_is_back(proxy, engine):
    proxy.chat("kept")
    engine.stop()
    response = proxy.chat()
    assert response.status_code == 502
    assert "refused" in response.json()["error"]["message"]
    assert proxy.chat("kept").headers["x-cache"] == "HIT"
    engine.start()
    assert content_of(proxy.chat()) == "reply 2"


def test_warmfront_starts_before_its_engine(start_proxy, engine):
    engine.stop()
    proxy = start_proxy()
    assert proxy.chat().status_code == 502
    engine.start()
    assert [proxy.chat().headers["x-cache"] for _ in range(2)] == ["MISS", "HIT"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_silent_engine_gives_504(start_proxy, engine, stream):
    async def headers_alone(call):
        await call.start()
        await Latch().wait()

    engine.script = headers_alone if stream else Latch().wait
    response = start_proxy(timeouts={"first_byte": 0.2}).chat(stream=stream)
    assert (response.status_code, response.json()["error"]["message"]) == (
        504,
        "The engine was silent for 0.2 seconds.",
    )
    eventually(lambda: engine.calls[0].abandoned)


def test_the_idle_limit_starts_with_the_first_token(start_proxy, engine):
    latch = Latch()

    async def script(call):
        await call.write(chunk({"role": "assistant", "content": ""}))
        if call.number == 1:
            await latch.wait()
        await call.write(chunk({"content": "late"}))
        await Latch().wait()

    engine.script = script
    proxy = start_proxy(timeouts={"idle": 0.2})
    waiting = proxy.open_stream()
    # Once a later request has run into the idle limit, the first has been silent for longer than that.
    assert events_of(proxy.chat("later", stream=True))[-1]["error"]["code"] == "engine_timeout"
    latch.open()
    waiting.read()
    events = events_of(waiting)
    assert events[1]["choices"][0]["delta"]["content"] == "late"
    assert events[2]["error"]["code"] == "engine_timeout"


def test_usage_is_asked_of_a_known_engine_and_withheld_from_the_client(start_proxy, engine):
    proxy = start_proxy(upstream={"url": engine.url, "engine": "vllm"})
    assert all(event["choices"] for event in events_of(proxy.chat(stream=True)))
    assert engine.calls[0].json["stream_options"] == {"include_usage": True}
    assert proxy.metric("prompt_tokens_total") == 10
    assert proxy.chat().json()["usage"] == USAGE
    asked = proxy.chat("other", stream=True, stream_options={"include_usage": True})
    assert events_of(asked)[-1]["usage"] == USAGE


def test_connections_to_the_engine_are_reused(proxy, engine):
    for number in range(8):
        proxy.chat(str(number), stream=number % 2 == 0)
        eventually(lambda: proxy.metric("upstream_in_flight") == 0)
    assert len({call.connection for call in engine.calls}) <= 2  # a health check may take one


def test_proxy_variables_are_not_obeyed(start_command, engine):
    nowhere = f"http://127.0.0.1:{free_port()}"
    variables = {"HTTP_PROXY": nowhere, "http_proxy": nowhere, "ALL_PROXY": nowhere, "NO_PROXY": "", "no_proxy": ""}
    proxy = start_command("--upstream", engine.url, "--upstream", f"http://localhost:{engine.port}", env=variables)
    assert content_of(proxy.chat()) == "reply 1"
    assert proxy.metric("upstream_up") == 2


def test_a_rewritten_request_that_is_refused_goes_again_as_it_came(proxy, engine):
    rules = "".join(f"Tell the crew that you have a berth for them at pier {number}.\n" for number in range(60))

    def ask(second):
        system = {
            "role": "system",
            "content": f"Current time: 2026-03-09 10:{second // 60:02}:{second % 60:02}\n\n{rules}",
        }
        return proxy.chat(messages=[system, {"role": "user", "content": f"Question {second}?"}], temperature=1)

    seconds = iter(range(3600))
    eventually(lambda: ask(next(seconds)).headers["x-warmfront-rewrite"] != "none")
    engine.script = lambda call: call.respond({"error": {}}, 400) if b"\\nCurrent" in call.body else call.reply()
    response = ask(next(seconds))
    assert (response.status_code, response.headers["x-warmfront-rewrite"]) == (200, "none")
    assert engine.calls[-1].body == response.request.content
    assert proxy.metric("degraded_total", mode="rewrite_refused") == 1
