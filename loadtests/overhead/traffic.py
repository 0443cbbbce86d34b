"""The requests of each case, and the checks of their answers."""

import itertools
import random
import time
from collections import deque
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum

import msgspec

from loadtests.overhead.agent import Agents
from loadtests.overhead.client import Reply
from loadtests.overhead.engine import MODEL, UNPACED_WORDS, filler
from testkit import prose

API_KEY = "sk-overhead-benchmark-on-loopback"
SIZES = {"1 kB": 1_000, "8 kB": 8_000, "100 kB": 100_000, "1 MB": 1_000_000}
CONNECTIONS = {"1 kB": 32, "8 kB": 32, "100 kB": 8, "1 MB": 4}
SYSTEM_SHARE = 0.6
ANSWER_WORDS = 64
LONG_STREAM_WORDS = 128
TURNS = 4
EXCHANGE_BYTES = 400
HEAD = (
    f"POST /v1/chat/completions HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {API_KEY}\r\n"
    "Accept: application/json\r\nUser-Agent: OpenAI/Python\r\nContent-Type: application/json\r\n"
    "Content-Length: %d\r\n\r\n"
).encode()


class Case(StrEnum):
    MISS = "miss"
    REWRITTEN = "rewritten miss"
    AGENT = "agent's step"
    """A miss that repeats an earlier request, and adds a tool call and its result."""
    HIT = "hit"
    PARSED_HIT = "parsed hit"
    """A hit whose bytes are new: it differs in a field that the cache key leaves out."""
    STREAM = "stream"
    """A miss whose answer is a single streamed word."""
    LONG_STREAM = "long stream"


@dataclass
class Chat:
    opening: int
    """The ticket of its first request."""
    turns: list[bytes] = field(default_factory=list)
    """Each is a ticket, the answer to it, and the start of the next question."""


class Traffic:
    """Conversations under one system prompt, at temperature 0. Each request has its own ticket number, and so is new.

    A chat goes on for a few turns, each with the answer that the last one got.
    """

    def __init__(self, case: Case, size: str, *, through_warmfront: bool, seed: int = 0) -> None:
        self.case = case
        self.connections = CONNECTIONS[size]
        self._through_warmfront = through_warmfront
        self._stream = case in (Case.STREAM, Case.LONG_STREAM)
        self._words = {Case.STREAM: UNPACED_WORDS, Case.LONG_STREAM: LONG_STREAM_WORDS}.get(case, ANSWER_WORDS)
        self._rest = "".join(filler(self._words))
        rng = random.Random(f"{case is Case.REWRITTEN} {size} {seed}")
        self._fields = {"model": MODEL, "temperature": 0, "max_completion_tokens": self._words}
        self._pieces = self._template(rng, SIZES[size]).split(b"@")
        self._agents = Agents(rng, SIZES[size], self.connections, self._fields) if case is Case.AGENT else None
        self.is_hit = case in (Case.HIT, Case.PARSED_HIT)
        first = time.time_ns() // 1000  # above every earlier ticket, as a request takes more than a microsecond
        self._tickets = itertools.count(first)
        self._users = itertools.count(first)
        if self.is_hit:
            self._tickets = itertools.cycle(range(first, first + self.connections))
        self._first_answers: dict[int, str] = {}
        self._waiting: deque[Chat] = deque()
        self._asking: dict[int, Chat] = {}

    def _template(self, rng: random.Random, size: int) -> bytes:
        """The body, with `@` in place of the clock and of the ticket, which is in the first and last user messages."""
        system = prose.system_prompt(rng, int(size * SYSTEM_SHARE) - 200)
        history = [{"role": "user", "content": "Hello, I am writing about ticket @."}]
        room = size - len(msgspec.json.encode(system)) - 250 - (TURNS - 1) * EXCHANGE_BYTES // 2
        while room > 0 or len(history) % 2:
            role, length = ("assistant", 600) if len(history) % 2 else ("user", 200)
            history.append({"role": role, "content": prose.paragraph(rng, min(length, room))})
            room -= len(msgspec.json.encode(history[-1]))
        last = {"role": "user", "content": "So what happens next with ticket @?"}
        messages = [{"role": "system", "content": f"@{system}"}, *history, last]
        return msgspec.json.encode({"messages": messages} | self._fields | ({"stream": True} if self._stream else {}))

    def request(self) -> tuple[int, list[bytes]]:
        """The next ticket, and its request in pieces, which spares copying a large one."""
        ticket = next(self._tickets)
        body = self._agents.body(ticket) if self._agents else self._chat(ticket)
        return ticket, [HEAD % sum(map(len, body)), *body]

    def _chat(self, ticket: int) -> list[bytes]:
        clock = b""
        if self.case is Case.REWRITTEN:
            clock = f"Current time: {datetime.now(UTC).isoformat(timespec='microseconds')}\\n\\n".encode()
        start, system, history, end = self._pieces
        if self.case is Case.PARSED_HIT:
            end = end[:-1] + b',"user":"%d"}' % next(self._users)
        chat = self._asking[ticket] = self._waiting.popleft() if self._waiting else Chat(ticket)
        return [start + clock, system, b"%d" % chat.opening, history, b"%b%d%b" % (b"".join(chat.turns), ticket, end)]

    def _go_on(self, ticket: int, answer: str) -> None:
        chat = self._asking.pop(ticket, None)
        if chat and not self.is_hit and len(chat.turns) < TURNS - 1:
            said = msgspec.json.encode({"role": "assistant", "content": answer})
            chat.turns.append(b'%d?"},%b,{"role":"user","content":"And what about ticket ' % (ticket, said))
            self._waiting.append(chat)

    def fault(self, ticket: int, reply: Reply) -> str | None:
        """What is wrong with a reply, if anything."""
        if reply.status != 200:
            return f"status {reply.status}: {bytes(reply.body[:200])!r}"
        try:
            text = _streamed_text(reply.body) if self._stream else _text(reply.body)
        except (msgspec.DecodeError, LookupError, ValueError):
            return f"unreadable answer: {bytes(reply.body[-200:])!r}"
        if not text.startswith(f"{ticket}/") or text.lstrip("/0123456789") != self._rest:
            return f"wrong answer: {text[:200]!r}"
        self._go_on(ticket, text)
        if self.is_hit:
            if ticket not in self._first_answers:
                self._first_answers[ticket] = text
                return "not cached yet"
            if text != self._first_answers[ticket]:
                return "the engine was asked again"
        return self._header_fault(reply.headers) if self._through_warmfront else None

    def _header_fault(self, headers: dict[bytes, bytes]) -> str | None:
        cache, rewrite = headers.get(b"x-cache"), headers.get(b"x-warmfront-rewrite", b"none")
        if cache != (b"HIT" if self.is_hit else b"MISS"):
            return f"X-Cache is {cache!r}"
        if (rewrite != b"none") != (self.case is Case.REWRITTEN):
            return f"X-Warmfront-Rewrite is {rewrite!r}"
        return None


def _text(body: bytearray) -> str:
    return msgspec.json.decode(body)["choices"][0]["message"]["content"] or ""


def _streamed_text(body: bytearray) -> str:
    *chunks, last = (line.removeprefix(b"data:") for line in body.splitlines() if line.startswith(b"data:"))
    if last.strip() != b"[DONE]":
        raise ValueError("the stream did not end")
    choices = (choice for chunk in chunks for choice in msgspec.json.decode(chunk)["choices"])
    return "".join(choice["delta"].get("content") or "" for choice in choices)
