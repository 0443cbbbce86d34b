"""`warmfront serve` as a process: its log, its workers and its end."""

import signal

import httpx

from testkit.proxy import CHAT, chat_body, content_of, events_of
from testkit.serving import eventually


def test_each_request_is_one_line_without_its_prompt_or_key(start_command, engine):
    proxy = start_command("--upstream", engine.url)
    headers = {"authorization": "Bearer sk-intimate"}
    responses = [proxy.chat("a intimate matter", headers=headers, stream=stream) for stream in (False, True)]
    responses.append(proxy.chat(model='intimate"\nmodel', headers=headers, temperature=1))
    responses.append(proxy.http.post(CHAT, content=b'{"intimate', headers=headers))

    lines = eventually(lambda: (found := [e for e in proxy.log() if e["event"] == "request"])[3:] and found)
    assert [line["id"] for line in lines] == [response.headers["x-request-id"] for response in responses]
    assert [(line["status"], line["cache"], line["outcome"], line["model"]) for line in lines] == [
        (200, "miss", "ok", "m"),
        (200, "hit", "ok", "m"),
        (200, "bypass", "ok", "other"),
        (400, "bypass", "invalid_request", "other"),
    ]
    assert "intimate" not in proxy.server.log.read_text() + proxy.http.get("/metrics").text


def test_workers_add_up_their_metrics(start_command, engine):
    proxy = start_command("--upstream", engine.url, "--workers", 2)
    eventually(lambda: sum(line["event"].startswith("serving") for line in proxy.log()) == 2, 60)
    for _ in range(40):
        proxy.chat(temperature=1, headers={"connection": "close"})
    eventually(lambda: proxy.metric("requests_total") == 40)
    for _ in range(6):
        assert proxy.metric("prompt_tokens_total") == 400
        proxy.http.get("/healthz", headers={"connection": "close"})
    assert proxy.metric("upstream_up") == 1


def test_sigterm_fails_readyz_and_cuts_none_of_100_streams(start_command, engine):
    proxy = start_command("--upstream", engine.url)
    latch = engine.hold()
    streams = [proxy.open_stream(str(number), temperature=number % 2) for number in range(100)]
    assert proxy.http.get("/readyz").status_code == 200
    proxy.server.process.send_signal(signal.SIGTERM)
    eventually(lambda: proxy.http.get("/readyz").status_code == 503)

    def closed():
        try:
            return not httpx.post(proxy.url, json=chat_body(), trust_env=False, verify=False)
        except httpx.TransportError:
            return True

    eventually(closed)
    latch.open()
    assert [stream.read() and content_of(stream) for stream in streams] == [f"reply {n + 1}" for n in range(100)]
    assert proxy.server.process.wait(20) in (0, -signal.SIGTERM)


def test_a_stream_past_the_deadline_ends_in_an_error_event(start_command, engine):
    proxy = start_command("--upstream", engine.url, env={"WARMFRONT_TIMEOUTS__DRAIN": "1"})
    engine.hold()
    stream = proxy.open_stream()
    proxy.server.process.send_signal(signal.SIGTERM)
    stream.read()
    assert "shutting down" in events_of(stream)[-1]["error"]["message"]
