"""A scripted engine, for faults, counts and load.

Set `engine.script` to an `async def script(call)`. The default answers each chat with a numbered reply.
"""

import asyncio
import json
import logging
import socket
import threading
from collections import deque
from concurrent.futures import Future
from functools import cached_property

import uvloop

from proxy.traits import shape
from testkit.http1 import listen

DONE = b"data: [DONE]\n\n"
USAGE = {"prompt_tokens": 10, "completion_tokens": 3, "total_tokens": 13}
PROBE_PATHS = {"/v1/models", "/version", "/metrics", "/api/version", "/props", "/health", "/ready"}
PROBE_PATHS |= {"/model_info", "/get_model_info", "/v1/props"}
RENDER_PATHS = {"/apply-template", "/api/chat", "/tokenize", "/detokenize"}
STREAM = "text/event-stream"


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

    def __init__(self, request, line, number):
        self.method, self.body, self.number = request.method, request.body, number
        self.path, _, self.query = request.target.decode().partition("?")
        self.http_version, self.connection = request.version, request.peer
        self.abandoned = False
        """Whether the connection closed before the answer had ended."""
        self.started = self.ended = False
        self._request, self._line = request, line

    @cached_property
    def headers(self):
        return {name.decode().lower(): value.decode("latin-1") for name, value in self._request.headers}

    @property
    def json(self):
        return json.loads(self.body)

    async def start(self, status=200, content_type=STREAM, headers=None):
        await self._send(b"", False, status, content_type, headers)

    async def write(self, *chunks):
        if not self.started:
            await self.start()
        for data in chunks:
            await self._send(data, False)

    async def respond(self, payload, status=200, content_type="application/json", headers=None):
        body = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
        await self._send(body, True, status, content_type, {"content-length": len(body), **(headers or {})})

    async def end(self, body=b""):
        """On its own, it sends a whole stream in one write."""
        if not self.ended:
            await self._send(body, True)

    async def _send(self, data, last, status=200, content_type=STREAM, headers=None):
        head = None if self.started else (status, {"content-type": content_type, **(headers or {})})
        self.started, self.ended = True, last
        await self._line.send(head, data, last)

    async def drop(self):
        """Close the connection, wherever the response stands."""
        self._line.close()
        await asyncio.Event().wait()

    async def refuse(self, status=404, message="not found"):
        await self.respond({"error": {"message": message}}, status)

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
        """What those GETs are told, by path: a document, or a script."""
        self.statuses = {}
        """An error status that such a GET gets in place of its page."""
        self.guard = lambda call: None
        """Gives the status with which any request is refused, or None to let it in."""
        self.pages_asked = []
        """The GETs that are not among `calls`."""
        self.renderer = EngineCall.refuse
        """The script for the marked requests with which Warmfront reads a template. They are not among `calls`."""
        self.host, self.port = host, port
        self._thread = None

    @property
    def url(self):
        return f"http://{self.host}:{self.port}"

    def start(self):
        """Serves in a thread. After a `stop`, it starts on the same port."""
        self._stopped = Future()
        self._thread = threading.Thread(target=uvloop.run, args=[self._run(self._bind())], daemon=True)
        self._thread.start()
        return self

    def stop(self):
        if thread := self._thread:
            self._thread = None
            self._stopped.set_result(None)
            thread.join(10)

    def serve_forever(self, port):
        """For load, in a process of its own. It keeps no calls, so they have no numbers."""
        self.port, self._stopped = port, Future()
        self.calls = self.pages_asked = deque(maxlen=0)
        uvloop.run(self._run(self._bind()))

    def _bind(self):
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        listener = socket.create_server((self.host, self.port), family=family, backlog=4096)
        self.port = listener.getsockname()[1]
        return listener

    async def _run(self, listener):
        await listen(self.serve, listener, asyncio.wrap_future(self._stopped))

    def hold(self):
        """Makes every answer pause, a stream after its first token, until the latch that this returns is opened."""
        latch = Latch()
        self.script = lambda call: call.reply(latch.wait)
        return latch

    async def serve(self, request, line):
        """Answers one request. `line` is an `http1.Connection`, or has its `send` and `close`."""
        call = EngineCall(request, line, len(self.calls) + 1)
        try:
            await self._answer(call)
            await call.end()
        except asyncio.CancelledError:
            call.abandoned = not call.ended
            raise
        except Exception:
            logging.exception("The engine's script failed")
            await (call.drop() if call.started else call.refuse(500, "the script failed"))

    def _answer(self, call):
        is_page = call.method == "GET" and (call.path in self.pages or call.path in PROBE_PATHS)
        if is_page:
            self.pages_asked.append(call)
        if status := self.guard(call):
            return call.refuse(status, "not you")
        if call.method == "GET" and call.path in self.statuses:
            return call.refuse(self.statuses[call.path], "not now")
        if is_page:
            page = self.pages.get(call.path, EngineCall.refuse)
            return page(call) if callable(page) else call.respond(page)
        if call.path in RENDER_PATHS and (shape.SYSTEM.encode() in call.body or call.path == "/detokenize"):
            return self.renderer(call)
        self.calls.append(call)
        return self.script(call)
