"""HTTP/2 and TLS to an engine, tested against Hypercorn."""

import asyncio
import json
import threading
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import pytest
import trustme
from hypercorn.asyncio import serve
from hypercorn.config import Config

from scripts.testbed.servers import free_port
from testkit.caching_engine import CachingScript
from testkit.commands import warmfront
from testkit.engine import ScriptedEngine
from testkit.http1 import Request
from testkit.proxy import content_of
from testkit.serving import eventually


async def as_asgi(engine, scope, receive, send):
    async def send_part(head, data, last):
        if head:
            headers = [(name.encode(), str(value).encode()) for name, value in head[1].items()]
            await send({"type": "http.response.start", "status": head[0], "headers": headers})
        await send({"type": "http.response.body", "body": data, "more_body": not last})

    if scope["type"] != "http":
        return
    parts = [await receive()]
    while parts[-1].get("more_body"):
        parts.append(await receive())
    body = b"".join(part.get("body", b"") for part in parts)
    request = Request(
        scope["method"], scope["raw_path"], scope["headers"], body, scope["http_version"], tuple(scope["client"])
    )
    async with asyncio.TaskGroup() as tasks:
        answering = tasks.create_task(engine.serve(request, SimpleNamespace(send=send_part)))
        await receive()  # the client has left, or the answer has ended
        answering.cancel()


@contextmanager
def hypercorn(app, host="127.0.0.1", **options):
    port = free_port()
    config = Config.from_mapping(bind=[f"{host}:{port}"], graceful_timeout=0.1, errorlog=None, **options)
    listening, stop = threading.Event(), threading.Event()

    async def stopped():
        listening.set()
        await asyncio.to_thread(stop.wait)

    serving = serve(app, config, shutdown_trigger=stopped, mode="asgi")
    thread = threading.Thread(target=asyncio.run, args=(serving,), daemon=True)
    thread.start()
    try:
        assert listening.wait(20)
        yield port
    finally:
        stop.set()
        thread.join(2)


@pytest.fixture
def engine():
    return ScriptedEngine()


@pytest.fixture
def start_upstream(stack, engine):
    def start(scheme, **options):
        if scheme == "http":
            return {"url": f"http://127.0.0.1:{stack.enter_context(hypercorn(partial(as_asgi, engine), **options))}"}
        authority = trustme.CA()
        pem = stack.enter_context(authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.tempfile())
        port = stack.enter_context(hypercorn(partial(as_asgi, engine), certfile=pem, keyfile=pem, **options))
        return {"url": f"https://127.0.0.1:{port}", "ca_file": stack.enter_context(authority.cert_pem.tempfile())}

    return start


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_fifty_streams_share_one_connection(start_proxy, start_upstream, engine, threads, scheme):
    proxy = start_proxy(upstream=start_upstream(scheme))
    latch = engine.hold()
    answers = [threads.submit(proxy.chat, str(number), stream=True) for number in range(50)]
    eventually(lambda: len(engine.calls) == 50)
    latch.open()
    assert len({content_of(answer.result()) for answer in answers}) == 50
    assert {call.http_version for call in engine.calls} == {"2"}
    assert len({call.connection for call in engine.calls}) == 1


def test_a_client_that_leaves_resets_its_stream_alone(start_proxy, start_upstream, engine):
    proxy = start_proxy(upstream=start_upstream("http"))
    latch = engine.hold()
    leaving, staying = proxy.open_stream("a"), proxy.open_stream("b")
    leaving.close()
    eventually(lambda: engine.calls[0].abandoned)
    latch.open()
    staying.read()
    assert content_of(staying) == "reply 2"


def test_streams_past_the_servers_limit_are_served(start_proxy, start_upstream, engine, threads):
    proxy = start_proxy(upstream=start_upstream("http", h2_max_concurrent_streams=4))
    engine.hold()
    [threads.submit(proxy.chat, str(number), stream=True) for number in range(10)]
    eventually(lambda: len(engine.calls) == 10, 5)


def test_tls_without_http2_falls_back(start_proxy, start_upstream, engine):
    start_proxy(upstream=start_upstream("https", alpn_protocols=["http/1.1"])).chat()
    assert engine.calls[0].http_version == "1.1"


@pytest.mark.parametrize("version", ["1.1", "2"])
def test_a_setting_forces_the_version(start_proxy, start_upstream, engine, version):
    start_proxy(upstream=start_upstream("http") | {"http": version}).chat()
    assert engine.calls[0].http_version == version


def test_a_certificate_that_is_not_trusted_is_named(start_proxy, start_upstream):
    response = start_proxy(upstream=start_upstream("https")["url"]).chat()
    assert response.status_code == 502
    assert "certificate" in response.json()["error"]["message"]


@pytest.mark.parametrize(("scheme", "http"), [("http", "auto"), ("https", "auto"), ("https", "1.1")])
def test_check_asks_over_the_protocol_that_serve_would_use(start_upstream, engine, tmp_path, scheme, http):
    engine.script = CachingScript()
    config = tmp_path / "warmfront.yaml"
    config.write_text(json.dumps({"port": 0, "upstream": start_upstream(scheme) | {"http": http}}))
    result = warmfront("check", "--config", config)
    assert result.exit_code == 0, result.output
    assert {call.http_version for call in engine.calls} == {"2" if http == "auto" else "1.1"}


def test_a_comment_loses_no_chunk(start_proxy, start_upstream, engine):
    proxy = start_proxy(upstream=start_upstream("http"), timeouts={"keepalive": 0.02})
    latch = engine.hold()
    chunks, seen = proxy.open_stream().iter_bytes(), b""
    while seen.count(b": keep-alive") < 3:
        seen += next(chunks)
    latch.open()
    seen += b"".join(chunks)
    assert b'"reply"' in seen and b'" 1"' in seen and seen.endswith(b"[DONE]\n\n")
