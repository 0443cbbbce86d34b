"""A scripted engine, for faults and counts.

Set `engine.script` to an `async def script(call)`. The default answers each chat with a numbered reply.
"""

import asyncio
import json
import threading
from contextlib import ExitStack

from proxy.traits import shape
from testkit.serving import served

DONE = b"data: [DONE]\n\n"
USAGE = {"prompt_tokens": 10, "completion_tokens": 3, "total_tokens": 13}
PROBE_PATHS = {"/v1/models", "/version", "/metrics", "/api/version", "/props", "/health", "/ready"}
PROBE_PATHS |= {"/model_info", "/get_model_info", "/v1/props"}
RENDER_PATHS = {"/apply-template", "/api/chat", "/tokenize", "/detokenize"}


def event(data):
    return b"data: %s\n\n" % json.dumps(data).encode()


def chunk(delta=None, finish=None, **fields):
    choices = [{"index": 0, "delta": delta or {}, "finish_reason": finish}]
    return event(
        {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": choices} | fields
    )


def completion(content, finish="stop", **fields):
    choice = {"index": 0, "message": {"role": "assistant", "content": content}, "finish_reason": finish}
    return {"id": "c", "object": "chat.completion", "created": 1, "model": "m", "choices": [choice]} | fields


class EngineCall:
    """A request that reached the engine, and the means to answer it."""

    def __init__(self, scope, body, send, number):
        self.method = scope["method"]
        self.path = scope["raw_path"].decode()
        self.query = scope["query_string"].decode()
        self.headers = {name.decode(): value.decode("latin-1") for name, value in scope["headers"]}
        self.http_version = scope["http_version"]
        self.connection = tuple(scope["client"])
        self.body = body
        self.number = number
        self.abandoned = False
        """Whether the connection closed before the script had ended."""
        self._send = send
        self._started = False
        self._ended = False

    @property
    def json(self):
        return json.loads(self.body)

    async def start(self, status=200, content_type="text/event-stream", headers=None):
        self._started = True
        pairs = {"content-type": content_type, **(headers or {})}.items()
        encoded = [(name.encode(), value.encode()) for name, value in pairs]
        await self._send({"type": "http.response.start", "status": status, "headers": encoded})

    async def write(self, *chunks):
        if not self._started:
            await self.start()
        for data in chunks:
            await self._send({"type": "http.response.body", "body": data, "more_body": True})

    async def respond(self, payload, status=200, content_type="application/json", headers=None):
        body = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
        await self.start(status, content_type, {"content-length": str(len(body)), **(headers or {})})
        await self.end(body)

    async def end(self, body=b""):
        if not self._ended:
            self._ended = True
            await self._send({"type": "http.response.body", "body": body})

    async def drop(self):
        """Close the connection, wherever the response stands."""
        self._send.__self__.transport.close()
        await asyncio.Event().wait()

    async def reply(self, pause=None):
        """A whole chat answer, "reply N", in the form asked for. `pause` is awaited after a stream's first token."""
        if not self.json.get("stream"):
            if pause:
                await pause()
            return await self.respond(completion(f"reply {self.number}", usage=USAGE))
        await self.write(chunk({"role": "assistant", "content": ""}), chunk({"content": "reply"}))
        if pause:
            await pause()
        await self.write(chunk({"content": f" {self.number}"}), chunk(finish="stop"))
        if (self.json.get("stream_options") or {}).get("include_usage"):
            await self.write(chunk(choices=[], usage=USAGE))
        return await self.write(DONE)


class Latch:
    """Holds scripts until the test opens it."""

    def __init__(self):
        self._open = threading.Event()

    def open(self):
        self._open.set()

    async def wait(self, *_):
        while not self._open.is_set():  # noqa: ASYNC110 (it is opened from another thread)
            await asyncio.sleep(0.01)


class ScriptedEngine:
    def __init__(self, models=("m",), host="127.0.0.1", port=0):
        self.script = EngineCall.reply
        self.calls = []
        """Every request but the GETs with which Warmfront probes an engine."""
        self.pages = {"/v1/models": {"object": "list", "data": [{"id": name, "object": "model"} for name in models]}}
        """What those GETs are told, by path."""
        self.statuses = {}
        """An error status that such a GET gets in place of its page."""
        self.guard = lambda call: None
        """Gives the status with which any request is refused, or None to let it in."""
        self.pages_asked = []
        """The GETs that are not among `calls`."""
        self.renderer = lambda call: call.respond({"error": {"message": "not found"}}, 404)
        """The script for the marked requests with which Warmfront reads a template. They are not among `calls`."""
        self.host, self.port = host, port
        self._running = ExitStack()

    @property
    def url(self):
        return f"http://{self.host}:{self.port}"

    def start(self):
        """After a `stop`, it starts on the same port."""
        self.port = self._running.enter_context(served(self.app, self.port, self.host, lifespan="off"))
        return self

    def stop(self):
        self._running.close()

    def hold(self):
        """Makes every answer pause, a stream after its first token, until the latch that this returns is opened."""
        latch = Latch()
        self.script = lambda call: call.reply(latch.wait)
        return latch

    @property
    def app(self):
        async def app(scope, receive, send):
            if scope["type"] == "http":
                await self._serve(scope, receive, send)

        return app

    async def _serve(self, scope, receive, send):
        body = b""
        while True:
            message = await receive()
            body += message.get("body", b"")
            if not message.get("more_body"):
                break
        call = EngineCall(scope, body, send, len(self.calls) + 1)
        if call.method == "GET" and call.path in (*self.pages, *PROBE_PATHS):
            self.pages_asked.append(call)
        if status := self.guard(call):
            return await call.respond({"error": {"message": "not you"}}, status)
        if call.method == "GET" and call.path in self.statuses:
            return await call.respond({"error": {"message": "not now"}}, self.statuses[call.path])
        if call.method == "GET" and call.path in self.pages:
            return await call.respond(self.pages[call.path])
        if call.method == "GET" and call.path in PROBE_PATHS:
            return await call.respond({"error": {"message": "not found"}}, 404)
        if call.path in RENDER_PATHS and (shape.SYSTEM.encode() in body or call.path == "/detokenize"):
            return await self.renderer(call)
        self.calls.append(call)
        script = asyncio.ensure_future(self.script(call))
        leaving = asyncio.ensure_future(receive())
        try:
            await asyncio.wait([script, leaving], return_when=asyncio.FIRST_COMPLETED)
            if script.done():
                script.result()
                return await call.end()
            call.abandoned = not call._ended
        finally:
            script.cancel()
            leaving.cancel()
