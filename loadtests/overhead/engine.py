"""A stand-in for vLLM that answers at once and costs little, so that what is measured is the proxy.

An answer has `max_completion_tokens` words. The first names the request's ticket and counts the engine's calls, so a
client can tell its own answer from another's, and a new one from a cached one.
"""

import asyncio
import functools
import itertools
import re
import sys
from collections.abc import Iterator

import httptools
import msgspec
import uvloop

MODEL = "bench"
WORDS = (" Your", " order", " is", " on", " its", " way", ".")
# Chunks that are written together are read together, which would hide what each costs. So longer streams are paced.
UNPACED_WORDS = 1
SECONDS_BETWEEN_CHUNKS = 0.01

TICKET = re.compile(rb"ticket (\d+)")
PAGES = {
    b"/health": {},
    b"/version": {"version": "0.32.0"},
    b"/v1/models": {"object": "list", "data": [{"id": MODEL, "object": "model", "created": 1, "owned_by": "vllm"}]},
}
STREAM_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"


class Chat(msgspec.Struct):
    messages: list[msgspec.Raw]
    words: int = msgspec.field(name="max_completion_tokens")
    stream: bool = False
    stream_options: dict[str, bool] | None = None


@functools.cache
def filler(count: int) -> tuple[str, ...]:
    """The words after the first."""
    return tuple(itertools.islice(itertools.cycle(WORDS), count - 1))


def json_response(value: object, status: bytes = b"200 OK") -> bytes:
    body = msgspec.json.encode(value)
    return b"HTTP/1.1 %b\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b" % (status, len(body), body)


def event(data: bytes) -> bytes:
    return b"%x\r\ndata: %b\n\n\r\n" % (len(data) + len(b"data: \n\n"), data)


class Engine(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self, calls: Iterator[int]) -> None:
        self.calls = calls
        self.parser = httptools.HttpRequestParser(self)
        self.path = b""
        self.body: list[bytes] = []

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserCallbackError:
            raise
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):  # such as a probe for HTTP/2
            self.transport.close()

    def on_url(self, part: bytes) -> None:
        self.path += part

    def on_body(self, part: bytes) -> None:
        self.body.append(part)

    def on_message_complete(self) -> None:
        path, body, self.path, self.body = self.path, b"".join(self.body), b"", []
        if path == b"/v1/chat/completions":
            self.answer(msgspec.json.decode(body, type=Chat), len(body) // 4)
        elif path in PAGES:
            self.transport.write(json_response(PAGES[path]))
        else:
            self.transport.write(json_response({"detail": "Not Found"}, b"404 Not Found"))

    def answer(self, chat: Chat, prompt_tokens: int) -> None:
        call = next(self.calls)
        first_word = f"{int([0, *TICKET.findall(chat.messages[-1])][-1])}/{call}"
        head = {"id": f"chatcmpl-{call:016x}", "object": "chat.completion", "created": 1798219746, "model": MODEL}
        usage = {
            "prompt_tokens": prompt_tokens,
            "completion_tokens": chat.words,
            "total_tokens": prompt_tokens + chat.words,
            "prompt_tokens_details": {"cached_tokens": 0},
        }
        if chat.stream:
            self.stream(chat, head | {"object": "chat.completion.chunk"}, first_word, usage)
            return
        message = {"role": "assistant", "content": first_word + "".join(filler(chat.words)), "refusal": None}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": "stop", "stop_reason": None}
        self.transport.write(json_response(head | {"choices": [choice], "usage": usage}))

    def stream(self, chat: Chat, head: dict[str, object], first_word: str, usage: object) -> None:
        def chunk(finish_reason: str | None = None, **delta: str) -> bytes:
            choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason, "token_ids": None}
            return event(msgspec.json.encode(head | {"choices": [choice]}))

        start = STREAM_HEAD + chunk(role="assistant", content="") + chunk(content=first_word)
        end = chunk("stop", content="")
        if chat.stream_options and chat.stream_options.get("include_usage"):
            end += event(msgspec.json.encode(head | {"choices": [], "usage": usage}))
        end += event(b"[DONE]") + b"0\r\n\r\n"
        if chat.words <= UNPACED_WORDS:
            self.transport.write(start + end)
        else:
            self.write_paced(itertools.chain([start], (chunk(content=word) for word in filler(chat.words)), [end]))

    def write_paced(self, pieces: Iterator[bytes]) -> None:
        if not self.transport.is_closing() and (piece := next(pieces, None)):
            self.transport.write(piece)
            asyncio.get_running_loop().call_later(SECONDS_BETWEEN_CHUNKS, self.write_paced, pieces)


async def serve(port: int) -> None:
    calls = itertools.count()
    server = await asyncio.get_running_loop().create_server(lambda: Engine(calls), "127.0.0.1", port, backlog=1024)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1])))
