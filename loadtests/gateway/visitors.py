"""The soak's clients: well-behaved ones, ones that leave in every phase, and ones whose engine call fails."""

import asyncio
import itertools
import random
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import closing
from datetime import datetime
from typing import get_args

from loadtests.gateway.client import Caller, Messages, answer_of, chat, exchange, get, is_right, post
from loadtests.gateway.engine import Fault, Script
from testkit import prose

TIMEOUT = 4  # Warmfront's limit on each wait, in seconds
HUNG_SECONDS = 40
IN_FLIGHT = 24
QUEUE = 8


class Visitors:
    def __init__(self, port: int) -> None:
        self.seen: Counter[str] = Counter()
        self.engine_lost_at = 0.0
        """When an engine was last killed, which fails the streams that it had begun."""
        self._port = port
        self._rng = random.Random(0)
        self._numbers = itertools.count()
        self._policies = [prose.system_prompt(self._rng, 3000) for _ in range(4)]
        self._weights: dict[Callable[[], Awaitable[None]], float] = {
            self.miss: 15,
            self.hit: 15,
            self.conversation: 8,
            self.stranger: 8,
            self.flight: 8,
            self.leaves_while_sending: 5,
            self.leaves_while_waiting: 10,
            self.leaves_while_reading: 10,
            self.leaves_a_hit: 5,
            self.engine_fault: 6,
            self.bad_body: 2,
            self.scrape: 0.5,
            self.crowd: 0.3,
            self.stops_reading: 0.1,
        }

    async def visit(self) -> None:
        [visitor] = self._rng.choices(list(self._weights), list(self._weights.values()))
        try:
            await asyncio.wait_for(visitor(), HUNG_SECONDS)
        except TimeoutError:
            self.seen[f"unexplained hang in {visitor.__name__}"] += 1

    def _script(self, **fields: object) -> Script:
        return Script(f" answer {next(self._numbers)}", **{"repeats": 4, "pace": 0.01, **fields})

    def _request(self, script: Script, messages: Messages = (), **fields: object) -> bytes:
        messages = messages or [("system", self._rng.choice(self._policies)), ("user", f"Give{script.answer}.")]
        return chat(messages, script, **{"stream": self._rng.random() < 0.6, "temperature": 0, **fields})

    async def _stay(self, request: bytes, script: Script) -> None:
        started = time.monotonic()
        reply = await exchange(self._port, request)
        if answer_of(reply) is None:
            begun_on_lost_engine = reply.status == 200 and started <= self.engine_lost_at
            excused = script.fault or reply.status == 503 or begun_on_lost_engine
            when = f"{started - self.engine_lost_at:+.2f} s from a kill"
            self.seen[
                "errors"
                if excused
                else f"unexplained, {when}: {reply.headers.get(b'cache-status')} {reply.body[-200:]}"
            ] += 1
        elif script.fault or not is_right(reply, script):
            self.seen["wrong answers"] += 1
        else:
            self.seen[reply.headers[b"x-cache"].decode()] += 1
            self.seen["rewritten"] += reply.headers.get(b"x-warmfront-rewrite", b"none") != b"none"
            self.seen["shared"] += b"collapsed" in reply.headers[b"cache-status"]

    async def _leave(self, request: bytes, seconds: float, *, once_begun: bool = False) -> None:
        with closing(await Caller.open(self._port)) as caller:
            caller.transport.write(request)
            if once_begun:
                await caller.begun.wait()
            if self._rng.random() < 0.5:
                caller.transport.pause_reading()  # to close with bytes unread sends a reset
            await asyncio.sleep(self._rng.uniform(0, seconds))
        self.seen["disconnects"] += 1

    async def miss(self) -> None:
        script = self._script()
        await self._stay(self._request(script, temperature=self._rng.choice([0, 1])), script)

    def _popular(self) -> tuple[bytes, Script]:
        script = Script(f" popular {self._rng.randrange(10)}", repeats=20)
        return self._request(script), script

    async def hit(self) -> None:
        await self._stay(*self._popular())

    async def conversation(self) -> None:
        policy, turns = self._rng.choice(self._policies), []
        for _ in range(self._rng.randint(1, 5)):
            script = self._script()
            turns.append(("user", prose.paragraph(self._rng, 200)))
            system = f"The current time is {datetime.now():%Y-%m-%d %H:%M:%S.%f}.\n\n{policy}"
            await self._stay(self._request(script, [("system", system), *turns], key="clock"), script)
            turns.append(("assistant", script.answer * script.repeats))

    async def stranger(self) -> None:
        """A tenant and a system prompt that never come again."""
        script = self._script()
        messages = [("system", prose.system_prompt(self._rng, 1500)), ("user", "Hello")]
        await self._stay(self._request(script, messages, key=f"key-{next(self._numbers)}"), script)

    async def flight(self) -> None:
        """Any of its members may leave, the first or all of them too."""
        script = self._script(prefill=0.05, fault=self._rng.choice([None] * 8 + ["break", "500"]))
        messages = [("user", f"Give{script.answer} to all of us.")]
        requests = [self._request(script, messages) for _ in range(3)]
        await asyncio.gather(
            *(self._stay(one, script) if self._rng.random() < 0.5 else self._leave(one, 0.12) for one in requests)
        )

    async def leaves_while_sending(self) -> None:
        request = self._request(self._script())
        await self._leave(request[: self._rng.choice([20, 200, len(request) - 1])], 0.02)

    async def leaves_while_waiting(self) -> None:
        request = self._request(self._script(prefill=1), temperature=self._rng.choice([0, 1]))
        await self._leave(request, self._rng.choice([0, 0.003, 0.1]))

    async def leaves_while_reading(self) -> None:
        request = self._request(self._script(), stream=True, temperature=self._rng.choice([0, 1]))
        await self._leave(request, 0.05, once_begun=True)

    async def leaves_a_hit(self) -> None:
        await self._leave(self._popular()[0], 0.002)

    async def engine_fault(self) -> None:
        script = self._script(fault=self._rng.choice(get_args(Fault)))
        await self._stay(self._request(script), script)

    async def bad_body(self) -> None:
        reply = await exchange(self._port, post(b'{"messages": [{"role": '))
        self.seen["errors" if reply.status == 400 else f"unexplained {reply.status}"] += 1

    async def scrape(self) -> None:
        await get(self._port, "/metrics")

    async def crowd(self) -> None:
        """More than the engines and their queues take. Half of it leaves, from the queue too."""
        scripts = [self._script(prefill=0.3) for _ in range(2 * (IN_FLIGHT + QUEUE) + 10)]
        await asyncio.gather(
            *(self._stay(self._request(script), script) for script in scripts[::2]),
            *(self._leave(self._request(script), 0.4) for script in scripts[1::2]),
        )

    async def stops_reading(self) -> None:
        """An answer larger than the sockets' buffers, to a client that stays and reads none of it."""
        script = Script(f"{next(self._numbers):20000}", repeats=400, pace=0.001)
        request = self._request(script, [("user", "Go on.")], stream=True, temperature=self._rng.choice([0, 1]))
        with closing(await Caller.open(self._port)) as caller:
            caller.transport.pause_reading()
            caller.transport.write(request)
            await asyncio.sleep(self._rng.uniform(0.5, 2.5 * TIMEOUT))
        self.seen["disconnects"] += 1
