"""Comments in a silent stream, and an engine's pings."""

import asyncio
import json

import anthropic
import pytest

from testkit.engine import DONE, Latch, chunk
from testkit.proxy import content_of, events_of

COMMENT = ": keep-alive"


def prefilling(latch):
    async def script(call):
        await call.start()
        await latch.wait()
        await call.write(chunk({"content": "late"}), chunk(finish="stop"), DONE)

    return script


@pytest.mark.parametrize("temperature", [0, 1], ids=["in a flight", "alone"])
def test_an_accepted_stream_gets_comments_while_it_is_silent(start_proxy, engine, temperature):
    engine.script = prefilling(latch := Latch())
    proxy = start_proxy(timeouts={"keepalive": 0.02})
    lines = proxy.open_stream(temperature=temperature).iter_lines()
    assert [next(lines) for _ in range(6)] == [COMMENT, ""] * 3
    latch.open()
    assert [line for line in lines if line not in ("", COMMENT)][-1] == "data: [DONE]"
    if temperature == 0:
        hit = proxy.chat(stream=True)
        assert (hit.headers["x-cache"], content_of(hit), COMMENT in hit.text) == ("HIT", "late", False)


def test_a_comment_never_lands_inside_an_event(start_proxy, engine):
    latch, event = Latch(), chunk({"content": "whole"})

    async def script(call):
        await call.write(event[:20])
        await latch.wait()
        await call.write(event[20:], chunk(finish="stop"), DONE)

    engine.script = script
    stream = start_proxy(timeouts={"keepalive": 0.02}).sdk.chat.completions.create(model="m", messages=[], stream=True)
    latch.open()
    assert [part.choices[0].delta.content for part in stream] == ["whole", None]


def test_the_anthropic_sdk_reads_past_comments(start_proxy, engine):
    latch = Latch()

    async def script(call):
        await call.start()
        await latch.wait()
        await call.write(b"event: message_stop\ndata: %b\n\n" % json.dumps({"type": "message_stop"}).encode())

    engine.script = script
    client = anthropic.Anthropic(base_url=start_proxy(timeouts={"keepalive": 0.02}).url, api_key="k", max_retries=0)
    stream = client.messages.create(model="m", max_tokens=1, messages=[], stream=True)
    latch.open()
    assert [event.type for event in stream] == ["message_stop"]


@pytest.mark.parametrize(("keepalive", "accepts"), [(0, True), (45, True), (0.02, False)])
def test_until_the_first_comment_a_failure_is_a_status(start_proxy, engine, keepalive, accepts):
    engine.script = prefilling(Latch()) if accepts else Latch().wait
    assert start_proxy(timeouts={"keepalive": keepalive, "first_byte": 0.2}).chat(stream=True).status_code == 504


@pytest.mark.parametrize(
    ("ping", "limit"),
    [(b":\n\n", "first_byte"), (b":\n\n", "idle"), (b'event: ping\ndata: {"type":"ping"}\n\n', "idle"), (b"", "idle")],
)
def test_pings_and_comments_are_not_progress(start_proxy, engine, ping, limit):
    async def stuck(call):
        await call.write(chunk({"content": "one"} if limit == "idle" else {"role": "assistant"}))
        while True:
            await call.write(ping)
            await asyncio.sleep(0.01)

    engine.script = stuck
    response = start_proxy(timeouts={"keepalive": 0.05, limit: 0.5}).chat(stream=True)
    assert events_of(response)[-1]["error"]["message"] == "The engine was silent for 0.5 seconds."
