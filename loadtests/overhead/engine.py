"""A script that poses as vLLM, answers at once and costs little, so that what is measured is the proxy.

An answer has `max_completion_tokens` words. The first names the request's ticket and counts the engine's calls, so a
client can tell its own answer from another's, and a new one from a cached one.
"""

import asyncio
import functools
import itertools
import re
import sys
from collections.abc import Awaitable, Callable

import msgspec

from testkit.engine import DONE, EngineCall, ScriptedEngine

MODEL = "bench"
WORDS = (" Your", " order", " is", " on", " its", " way", ".")
# Chunks that are written together are read together, which would hide what each costs. So longer streams are paced.
UNPACED_WORDS = 1
SECONDS_BETWEEN_CHUNKS = 0.01

TICKET = re.compile(rb"ticket (\d+)")
PAGES = {
    "/health": {},
    "/version": {"version": "0.32.0"},
    "/v1/models": {"object": "list", "data": [{"id": MODEL, "object": "model", "created": 1, "owned_by": "vllm"}]},
}
NUMBERS = itertools.count()


class Chat(msgspec.Struct):
    messages: list[msgspec.Raw]
    words: int = msgspec.field(name="max_completion_tokens")
    stream: bool = False
    stream_options: dict[str, bool] | None = None


@functools.cache
def filler(count: int) -> tuple[str, ...]:
    """The words after the first."""
    return tuple(itertools.islice(itertools.cycle(WORDS), count - 1))


def event(data: object) -> bytes:
    return b"data: %b\n\n" % msgspec.json.encode(data)


def answer(call: EngineCall) -> Awaitable[None]:
    chat, number = msgspec.json.decode(call.body, type=Chat), next(NUMBERS)
    first_word = f"{int([0, *TICKET.findall(chat.messages[-1])][-1])}/{number}"
    head = {"id": f"chatcmpl-{number:016x}", "object": "chat.completion", "created": 1798219746, "model": MODEL}
    usage = {
        "prompt_tokens": len(call.body) // 4,
        "completion_tokens": chat.words,
        "total_tokens": len(call.body) // 4 + chat.words,
        "prompt_tokens_details": {"cached_tokens": 0},
    }
    if chat.stream:
        return stream(call, chat, head | {"object": "chat.completion.chunk"}, first_word, usage)
    message = {"role": "assistant", "content": first_word + "".join(filler(chat.words)), "refusal": None}
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": "stop", "stop_reason": None}
    return call.respond(msgspec.json.encode(head | {"choices": [choice], "usage": usage}))


async def stream(call: EngineCall, chat: Chat, head: dict[str, object], first_word: str, usage: object) -> None:
    def chunk(finish_reason: str | None = None, **delta: str) -> bytes:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason, "token_ids": None}
        return event(head | {"choices": [choice]})

    start = chunk(role="assistant", content="") + chunk(content=first_word)
    end = chunk("stop", content="")
    if chat.stream_options and chat.stream_options.get("include_usage"):
        end += event(head | {"choices": [], "usage": usage})
    if chat.words <= UNPACED_WORDS:
        await call.end(start + end + DONE)
        return
    for piece in itertools.chain([start], (chunk(content=word) for word in filler(chat.words))):
        await call.write(piece)
        await asyncio.sleep(SECONDS_BETWEEN_CHUNKS)
    await call.end(end + DONE)


def serve_as_vllm(routes: dict[str, Callable[[EngineCall], Awaitable[None]]]) -> None:
    """On the port that the command line names, with a script for each path."""
    engine = ScriptedEngine()
    engine.pages, engine.script = PAGES, lambda call: routes.get(call.path, EngineCall.refuse)(call)
    engine.serve_forever(int(sys.argv[1]))


if __name__ == "__main__":
    serve_as_vllm({"/v1/chat/completions": answer})
