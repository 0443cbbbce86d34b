"""A scripted engine that speaks Ollama's own API, for faults and counts."""

import json

from testkit.engine import ScriptedEngine

NDJSON = "application/x-ndjson"
COUNTS = {"total_duration": 900, "prompt_eval_count": 10, "eval_count": 3, "eval_duration": 300}


def line(fields):
    return json.dumps(fields).encode() + b"\n"


def piece(content="", *, done=False, **message):
    """A line of a chat. A `done` other than False is the reason why the answer ended."""
    fields = {"model": "m", "created_at": "2026-01-01T00:00:00Z", "done": done is not False}
    ending = {} if done is False else {"done_reason": done, **COUNTS}
    return {**fields, "message": {"role": "assistant", "content": content, **message}, **ending}


def chat_body(text="Hello", **fields):
    """A repeatable request, unless `fields` say otherwise."""
    return {"model": "m", "messages": [{"role": "user", "content": text}], "options": {"temperature": 0}, **fields}


def lines_of(response):
    return [json.loads(text) for text in response.text.splitlines()]


def content_of(response):
    """The text of a chat answer in either form."""
    assert response.status_code == 200, response.text
    return "".join(fields["message"]["content"] for fields in lines_of(response))


async def stream(call, *pieces):
    await call.start(content_type=NDJSON)
    await call.write(*map(line, pieces))


async def reply(call, pause=None):
    """A whole answer, "reply N", in the form asked for. Any other route says that it succeeded."""
    if call.path not in ("/api/chat", "/api/generate"):
        return await call.respond({"status": "success"})
    if call.path == "/api/generate":
        answer = {"model": "m", "response": f"reply {call.number}", "done": True, "done_reason": "stop"}
        return await call.respond(answer | {"context": [1, 2, call.number]})
    if call.json.get("stream") is False:
        return await call.respond(piece(f"reply {call.number}", done="stop"))
    await stream(call, piece("reply"))
    if pause:
        await pause()
    return await call.write(line(piece(f" {call.number}")), line(piece(done="stop")))


def scripted_ollama(models=("m",), *, loaded=(), version="0.24.0"):
    engine = ScriptedEngine([f"{name}:latest" for name in models])
    engine.script = reply
    engine.pages["/api/version"] = {"version": version}
    for path, names in (("/api/tags", models), ("/api/ps", loaded)):
        cards = [{"name": f"{name}:latest", "digest": f"{name}-1", "context_length": 4096} for name in names]
        engine.pages[path] = {"models": cards}
    return engine
