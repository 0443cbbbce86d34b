"""A script with a limited prefix cache, which answers, dawdles or fails as the `script` field of a request says."""

import asyncio
from dataclasses import asdict, dataclass
from typing import Literal

import msgspec

from loadtests.overhead.engine import MODEL, serve_as_vllm
from testkit.cache import BLOCK, FakeCache, render
from testkit.engine import DONE, EngineCall, chunk, completion, event

CHARACTERS_PER_TOKEN = 4
CACHE_CHARACTERS = 1_000_000  # until /reset?N empties the cache and gives it another size

Fault = Literal["400", "500", "503", "drop", "break", "error event", "stall"]


class Script(msgspec.Struct, omit_defaults=True):
    answer: str
    repeats: int = 1
    """The answer is given this many times over, each as one event of a stream."""
    prefill: float = 0
    """Seconds before the first."""
    pace: float = 0
    """Seconds after each."""
    fault: Fault | None = None


class Message(msgspec.Struct):
    role: str
    content: str


class Chat(msgspec.Struct):
    messages: list[Message]
    script: Script
    stream: bool = False
    stream_options: dict[str, bool] = {}


@dataclass
class Counts:
    calls: int = 0
    open: int = 0
    most_open: int = 0
    prompt_characters: int = 0
    cached_characters: int = 0


class Model:
    def __init__(self) -> None:
        self.cache, self.counts = FakeCache(BLOCK, characters=CACHE_CHARACTERS), Counts()

    async def reset(self, call: EngineCall) -> None:
        self.cache, self.counts = FakeCache(BLOCK, characters=int(call.query)), Counts()
        await call.respond({})

    async def report(self, call: EngineCall) -> None:
        await call.respond(asdict(self.counts))

    async def answer(self, call: EngineCall) -> None:
        chat, counts = msgspec.json.decode(call.body, type=Chat), self.counts
        script = chat.script
        counts.calls += 1
        counts.open += 1
        counts.most_open = max(counts.most_open, counts.open)
        try:
            usage = self.read(chat)
            await asyncio.sleep(script.prefill)
            if script.fault == "drop":
                await call.drop()
            elif script.fault and script.fault.isdigit():
                await call.refuse(int(script.fault), "scripted")
            else:
                await (stream if chat.stream else document)(call, chat, usage)
        finally:
            counts.open -= 1

    def read(self, chat: Chat) -> dict[str, object]:
        prompt = render((message.role, message.content) for message in chat.messages)
        cached = self.cache.read(prompt, f"<assistant>{chat.script.answer}")
        self.counts.prompt_characters += len(prompt)
        self.counts.cached_characters += cached
        return {
            "prompt_tokens": len(prompt) // CHARACTERS_PER_TOKEN,
            "completion_tokens": chat.script.repeats,
            "total_tokens": len(prompt) // CHARACTERS_PER_TOKEN + chat.script.repeats,
            "prompt_tokens_details": {"cached_tokens": cached // CHARACTERS_PER_TOKEN},
        }


async def document(call: EngineCall, chat: Chat, usage: object) -> None:
    script = chat.script
    await asyncio.sleep(script.pace * script.repeats)
    body = msgspec.json.encode(completion(script.answer * script.repeats, model=MODEL, usage=usage))
    if not script.fault:
        await call.respond(body)
        return
    await call.start(200, "application/json", {"content-length": len(body)})
    await call.write(body[:-20])
    await break_off(call, script)


async def stream(call: EngineCall, chat: Chat, usage: object) -> None:
    script = chat.script
    await call.write(chunk({"role": "assistant", "content": ""}, model=MODEL))
    piece = chunk({"content": script.answer}, model=MODEL)
    for _ in range(script.repeats):
        await call.write(piece)
        await asyncio.sleep(script.pace)
    if script.fault in ("break", "stall"):
        await break_off(call, script)
    end = event({"error": {"message": "scripted"}}) if script.fault else chunk(finish="stop", model=MODEL)
    if chat.stream_options.get("include_usage"):
        end += chunk(choices=[], usage=usage, model=MODEL)
    await call.end(end + DONE)


async def break_off(call: EngineCall, script: Script) -> None:
    await (asyncio.Event().wait() if script.fault == "stall" else call.drop())


if __name__ == "__main__":
    model = Model()
    serve_as_vllm({"/v1/chat/completions": model.answer, "/counts": model.report, "/reset": model.reset})
