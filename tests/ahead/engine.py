"""A scripted engine that poses as a known one and has a prefix cache, and clients that chat with it."""

import random
import time
from typing import NamedTuple

from testkit import prose
from testkit.cache import FakeCache
from testkit.caching_engine import prompt_of
from testkit.engine import DONE, Latch, chunk, completion
from testkit.proxy import CHAT, content_of

SYSTEM = prose.paragraph(random.Random("system"), 300)
TOKEN = 4  # characters


class Read(NamedTuple):
    call: object
    characters: int


class Model:
    """Ollama holds one prompt, and the others all of them."""

    def __init__(self, engine, kind):
        self.engine, self.kind = engine, kind
        self.real, self.ahead = [], []
        self.held = FakeCache(slots=1 if kind == "ollama" else None)
        self.latch = None
        """Calls that read ahead wait for it."""
        self.status = 200
        self._rng = random.Random(0)
        engine.script = self._answer
        if kind == "ollama":
            models = {"models": [{"name": "m:latest", "digest": "1"}]}
            engine.pages |= {"/api/tags": models, "/api/ps": models, "/api/version": {"version": "0.24.0"}}
            engine.pages["/v1/models"] = {"object": "list", "data": [{"id": "m:latest"}]}
        elif kind != "generic":
            engine.pages["/v1/models"] = {"object": "list", "data": [{"id": "m", "owned_by": kind}]}
            engine.pages |= {"/props": {"total_slots": 4}, "/slots": [{"is_processing": False}], "/health": {}}
            engine.pages["/metrics"] = b"vllm:num_requests_running 0.0\n"

    def hold(self):
        self.latch = Latch()
        return self.latch

    async def _answer(self, call):
        prompt, is_ahead = prompt_of(call.json), call.json.get("max_tokens") == 2
        cached = self.held.cached(prompt)
        (self.ahead if is_ahead else self.real).append(Read(call, len(prompt) - cached))
        if is_ahead and self.latch:
            await self.latch.wait()
        if is_ahead and self.status != 200:
            return await call.respond({"error": {"message": "no"}}, self.status)
        answer = "" if is_ahead else prose.paragraph(self._rng, 300)
        self.held.read(prompt, f"<assistant>{answer}")
        usage = {"prompt_tokens": len(prompt) // TOKEN, "completion_tokens": len(answer) // TOKEN}
        usage["prompt_tokens_details"] = {"cached_tokens": cached // TOKEN}
        if call.json.get("stream"):
            events = chunk({"role": "assistant", "content": answer}), chunk(finish="stop")
            return await call.write(*events, chunk(choices=[], usage=usage), DONE)
        return await call.respond(completion(answer, usage=usage))

    def holds(self, messages):
        prompt = prompt_of({"messages": messages})
        return self.held.cached(prompt) == len(prompt)


class Chat:
    """Sends the last `window` messages of its history."""

    def __init__(self, proxy, window=2, name="", headers=None, clock=None, **fields):
        self.proxy, self.window, self.name, self.headers, self.fields = proxy, window, name, headers, fields
        self.history, self.clock = [], clock

    @property
    def prefix(self):
        clock = f"Current time: 2027-05-04 09:30:{next(self.clock):02}\n\n" if self.clock else ""
        return [{"role": "system", "content": clock + SYSTEM}, *self.history[-self.window :]]

    def say(self, turns=1):
        for _ in range(turns):
            said = {"role": "user", "content": f"{self.name}What is number {len(self.history)}, please?"}
            body = {"model": "m", "messages": [*self.prefix, said], **self.fields}
            answer = content_of(self.proxy.http.post(CHAT, json=body, headers=self.headers))
            self.history += [said, {"role": "assistant", "content": answer}]
        return self


def until(condition, seconds=10):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.005)
