"""Every call that Warmfront makes by itself, and that could load a model or generate, goes through an `IdleQueue`."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from cachetools import LRUCache

from proxy.engines.activity import Hidden, has_work, target_of
from proxy.engines.engine import Engine
from proxy.engines.exchange import UNAVAILABLE, Outgoing
from proxy.engines.fronts import is_not_running
from proxy.engines.observers import FinishedExchange
from proxy.engines.ollama_loads import OllamaLoads
from proxy.engines.own_calls import Busy, Interrupted, NotLoaded, Priority, Skipped, Unavailable, status_error
from proxy.engines.pacing import Backoff, Budget, Quiet
from proxy.engines.per_engine import PerEngine, run_for_each
from proxy.engines.replicas import BEAT_SECONDS, Replicas
from proxy.model import wire
from proxy.model.body import RequestBody
from proxy.model.errors import Failure
from proxy.model.request import ParsedRequest
from proxy.model.response import BufferedResponse
from proxy.prompt.parts import Json, Prompt
from proxy.store.base import Store

POLL_SECONDS = 0.01
FRESH_SECONDS = 1.0  # for which a health check tells what is loaded
CALL_SECONDS = 60.0
JOIN_SECONDS = 5.0  # the longest that a request waits for a call whose result it needs
STALL_STRIKES = 3  # for a call that outlasts that wait
SPARE_QUIET = 1.0
SPARE_QUIET_IF_EVICTING = 30.0
SPARE_QUIET_AFTER_SKIP = 5.0
EXPECT_SECONDS = 30.0  # for which a conversation's next request is awaited
MAX_BACKOFFS = 512

Needs = Callable[[ParsedRequest, Prompt | None], bool]
"""Whether a request, with its prompt as it is forwarded, is better off once the open call has ended."""


@dataclass(eq=False)
class Work:
    """A run of calls with one purpose, to one model."""

    purpose: str
    """After failures, the work with the same purpose and model pauses."""
    model: str
    priority: Priority
    like: ParsedRequest | None = None
    """The client's request that the calls are made from. The model must be loaded as that request wants it."""
    headers: Mapping[str, str] = field(default_factory=dict)
    """They carry that client's credential."""
    on_any_server: bool = False
    """True if the settings allow calls to a server that may be someone else's."""
    seconds: float = field(default_factory=lambda: CALL_SECONDS)
    """The longest that a call may take."""
    may_reload: bool = False
    """True if Ollama may load the model again as `like` had it, after a request with other options."""
    unanswered: bool = False
    """Set while a call is open. It stays set if that call is cancelled or fails."""


class Reply(NamedTuple):
    response: BufferedResponse
    seconds: float


@dataclass(eq=False)
class WorkTurn:
    """The right to make the calls of one `Work`."""

    queue: "IdleQueue"
    work: Work
    scope: asyncio.Timeout
    backoff: Backoff
    mark: bytes | None = None
    stopped: Unavailable | None = None
    call: "Call | None" = None
    has_called: bool = False

    @property
    def follows_replica(self) -> bool:
        """Whether another replica used the engine last."""
        return self.mark is not None

    async def post(self, path: str, body: Json | RequestBody, needs: Needs | None = None) -> Reply:
        """Make one call, unless that would do harm. Raises `Unavailable` or `Failure`."""
        if not isinstance(body, RequestBody):
            body = RequestBody(wire.encode(body), body)
        return await self.queue.post(self, path, body, needs)

    def stop(self, reason: Unavailable) -> None:
        if self.stopped is None:
            self.stopped = reason
            self.scope.reschedule(0)  # this closes the connection of an open call, which stops the engine


@dataclass(eq=False)
class Call:
    needs: Needs | None
    started: float
    ended: asyncio.Event = field(default_factory=asyncio.Event)


class IdleQueue:
    """Knows when one engine is idle and what it has loaded. It gives way to clients, and backs off after failures."""

    def __init__(self, engine: Engine, store: Store | None = None, *, for_command: bool = False) -> None:
        """A command has no clients, and someone waits for it. Its calls need no quiet first."""
        self.engine = engine
        self._for_command = for_command
        self._calling: set[WorkTurn] = set()
        self._replicas, self._ollama = Replicas(store, engine.name), OllamaLoads(engine, lambda: bool(self._calling))
        self._quiet, self._budget = Quiet(), Budget(time.monotonic())
        self._backoffs: LRUCache[tuple[str, str], Backoff] = LRUCache(MAX_BACKOFFS)
        self._lock = asyncio.Lock()
        self._turns: set[WorkTurn] = set()
        self._idle_since: float | None = None
        self._expected_at = self._skipped_at = -math.inf
        self._seen_mark: bytes | None = None
        self._shown_since: float | None = None
        """The engine info's `since` when the server last showed that it is the user's own."""

    # What the pipeline tells it

    async def make_way(self, parsed: ParsedRequest, prompt: Prompt | None) -> None:
        """Call it before a client's request is sent, once that has its place in the engine's limiter."""
        if parsed.head.method != "POST":
            return
        now, calling = time.monotonic(), next((turn for turn in self._turns if turn.call), None)
        call = calling.call if calling else None
        is_needed = call is not None and call.needs is not None and call.needs(parsed, prompt)
        if self.engine.limiter.load > 1 or (call and call.needs and not is_needed):
            self._quiet.lengthen()
        elif call is None:
            self._quiet.shorten(now)
        self._quiet.arrived_at, self._idle_since = now, None
        self._replicas.mark_busy()
        if calling and call and is_needed:
            await self._join(calling, call)
        for turn in self._turns:
            turn.stop(Interrupted("a request came"))
        if self._is_ollama:
            self._ollama.sent(parsed)
            for turn in self._calling if self._ollama.has_new_options else ():
                turn.stop(Interrupted("the call would bring back the old options"))
        elif self.engine.info.front:
            await self._note_model(parsed.scope.model)

    async def _note_model(self, model: str) -> None:
        """A change of the model may have unloaded others since the last health check."""
        engine, facts = self.engine, self.engine.info.model(model)
        before, engine.front.wanted = engine.front.wanted, facts.name if facts else model
        if before not in (None, engine.front.wanted) and facts and facts.loaded and engine.limiter.load == 1:
            await engine.refresh()
            engine.prefix_cache(model)  # which forgets the prompts of a model that is not loaded

    def answered(self, parsed: ParsedRequest) -> None:
        if self.engine.info.front and not self._is_listed_as_loaded(parsed.scope.model):
            self.engine.check()
        if self._is_ollama:
            self._ollama.answered(parsed)

    async def run(self) -> None:
        """Keep other replicas told, and notice clients that go to Ollama directly, until cancelled."""
        while True:
            if self.engine.limiter.load:
                self._replicas.mark_busy()
            elif self._is_ollama and self.engine.up and not self._lock.locked():
                with suppress(Failure, Unavailable):  # the next call meets the same fault, and reports it
                    await self._ollama.settle()
            await asyncio.sleep(BEAT_SECONDS / 2 if self._replicas.exist else 2 * BEAT_SECONDS)

    # What those who have work use

    def expect_request(self) -> None:
        """A conversation will probably go on, so the pause is kept free of spare work."""
        self._expected_at = time.monotonic()

    def accepts(self, purpose: str, model: str) -> bool:
        """Whether a turn is worth asking for. This asks the engine nothing."""
        is_loaded = self._ollama.knows(model) if self._is_ollama else self._is_listed_as_loaded(model)
        return self.engine.up and is_loaded and self.is_rested(purpose, model)

    def is_rested(self, purpose: str, model: str) -> bool:
        """False while such work pauses after a failure."""
        backoff = self._backoffs.get((purpose, model))
        return backoff is None or time.monotonic() >= backoff.until

    async def until_idle(self) -> float:
        """Wait until this process has no request on the engine. Returns since when that is so."""
        while self.engine.limiter.load:
            self._idle_since = None
            await asyncio.sleep(POLL_SECONDS)
        self._idle_since = self._idle_since or time.monotonic()
        return self._idle_since

    @asynccontextmanager
    async def turn(self, work: Work) -> AsyncIterator[WorkTurn]:
        """Wait until the work may run. A client's request cancels the wait and the block alike.

        Raises `Skipped` if the work has to be planned again, and another `Unavailable` for a fault, also one that the
        block raises. After a fault, `accepts` is false for a while.
        """
        backoff = self._backoffs.setdefault((work.purpose, work.model), Backoff())
        turn = WorkTurn(self, work, asyncio.timeout(None), backoff)
        try:
            async with self._interruptible(turn):
                if not work.priority.gives_way:
                    yield turn
                else:
                    await self._wait_for_quiet(turn)
                    async with self._lock, self._replicas.leasing():
                        yield turn
        except (Busy, NotLoaded):
            self._idle_since, self._skipped_at = None, time.monotonic()
            raise
        except Skipped:
            raise
        except Exception as error:
            backoff.fail(time.monotonic(), STALL_STRIKES if error is turn.stopped else 1)
            if isinstance(error, Failure):
                raise Unavailable(error.message.rstrip(".")) from None
            raise
        finally:
            turn.stopped = None  # its traceback refers to the turn, and that cycle would keep the work's request

    async def post(self, turn: WorkTurn, path: str, body: RequestBody, needs: Needs | None) -> Reply:
        """For `WorkTurn.post`."""
        work, engine = turn.work, self.engine
        body = await self._checked(turn, body)
        target = await target_of(engine, work.model, path, posts=True)
        headers = {**work.headers, "content-type": "application/json"}
        call = turn.call = Call(needs, time.monotonic())
        work.unanswered = True
        if work.priority is Priority.SPARE and not turn.has_called:  # it may displace a cached prompt
            engine.prefix_cache(work.model).insert((body.encode(),))
        turn.has_called = True
        self._calling.add(turn)
        try:
            async with asyncio.timeout(work.seconds):
                response = await engine.send(Outgoing("POST", target, headers, body.encode(), repeatable=True))
                try:
                    await response.read_rest(work.seconds)
                finally:
                    await response.close()
        except TimeoutError:
            raise Unavailable(f"{path} took more than {work.seconds:g} seconds") from None
        finally:
            turn.call = None
            self._calling.discard(turn)
            call.ended.set()
            self._ollama.used(work.model)
            if work.priority is Priority.PAUSE:
                self._budget.spend(time.monotonic() - call.started, time.monotonic())
        buffered = BufferedResponse(response.status, dict(response.headers), response.body)
        if is_not_running(engine.info, buffered):
            raise NotLoaded("the model is not loaded")
        if response.status in (429, *UNAVAILABLE):
            raise status_error(path, response.status)
        work.unanswered = False
        if response.status == 200:
            turn.backoff.succeed()
            self._ollama.confirm_reload()
        return Reply(buffered, time.monotonic() - call.started)

    # Giving way

    @asynccontextmanager
    async def _interruptible(self, turn: WorkTurn) -> AsyncIterator[None]:
        try:
            async with turn.scope:
                if turn.work.priority.gives_way:
                    self._turns.add(turn)
                try:
                    yield
                finally:
                    self._turns.discard(turn)
        except TimeoutError as error:
            raise turn.stopped or error from None

    async def _join(self, turn: WorkTurn, call: Call) -> None:
        """Sent now, the request would get another slot than the call. It waits only for work with a clean record."""
        if not turn.backoff.strikes:
            with suppress(TimeoutError):
                await asyncio.wait_for(call.ended.wait(), JOIN_SECONDS)
        if turn.call is call and time.monotonic() - call.started >= JOIN_SECONDS - POLL_SECONDS:
            turn.stop(Unavailable(f"a call took more than {JOIN_SECONDS:g} seconds"))

    # Waiting

    async def _wait_for_quiet(self, turn: WorkTurn) -> None:
        turn.mark = await self._replicas.foreign_mark()
        if turn.mark not in (None, self._seen_mark):  # it takes a few beats to see whether that replica is done
            self._idle_since = None
        self._seen_mark = turn.mark
        while not self._for_command:
            left = self._start_of(turn, await self.until_idle()) - time.monotonic()
            if left <= 0:
                return
            await asyncio.sleep(min(left, FRESH_SECONDS))

    def _start_of(self, turn: WorkTurn, idle_since: float) -> float:
        now, retention = time.monotonic(), self.engine.info.profile.retention
        quiet = max(self._quiet.seconds, 3 * BEAT_SECONDS if self._replicas.exist else 0)
        if turn.work.priority is Priority.PAUSE:
            return max(idle_since + quiet, now + FRESH_SECONDS if self._budget.left(now) <= 0 else 0)
        evicts = retention.slots and not retention.parks_prompts
        quiet = max(quiet, SPARE_QUIET_IF_EVICTING if evicts else SPARE_QUIET)
        return max(idle_since + quiet, self._expected_at + EXPECT_SECONDS, self._skipped_at + SPARE_QUIET_AFTER_SKIP)

    # Doing no harm

    async def _checked(self, turn: WorkTurn, body: RequestBody) -> RequestBody:
        """Look at the engine right before a call. Returns the body that leaves the model as it is."""
        work, engine = turn.work, self.engine
        gives_way, is_for_request = work.priority.gives_way, work.priority is Priority.FOR_REQUEST
        self._give_way(turn)
        is_stale = time.monotonic() - engine.info.taken > FRESH_SECONDS
        if _may_unload(engine) and is_stale and not is_for_request:
            await asyncio.shield(engine.check())  # the model may have been put to sleep or replaced
        if not self._is_ollama and not self._is_listed_as_loaded(work.model):
            raise NotLoaded("the model is not loaded")
        is_busy = gives_way and not await self._has_engine_alone(turn)
        try:
            if self._is_ollama:
                if self._for_command:
                    await self._ollama.adopt(work.model)
                body = body.edited(
                    await self._ollama.unchanged(work.model, body.fields, work.like, may_reload=work.may_reload)
                )
            elif gives_way and not is_busy:
                is_busy = await has_work(engine, work.model, work.headers)
            elif is_for_request and not work.on_any_server and self._shown_since != engine.info.since:
                await has_work(engine, work.model, work.headers)
                self._shown_since = engine.info.since
        except Hidden:
            if not work.on_any_server:
                raise
        self._give_way(turn)
        if is_busy:
            raise Busy("the engine has other work")
        return body

    def _give_way(self, turn: WorkTurn) -> None:
        if turn.stopped or (turn.work.priority.gives_way and self.engine.limiter.load):
            raise turn.stopped or Interrupted("a request came")
        if turn.work.priority is Priority.PAUSE and self._budget.left(time.monotonic()) <= 0:
            raise Interrupted("its share of the engine's time is used up")

    async def _has_engine_alone(self, turn: WorkTurn) -> bool:
        """As far as other replicas go. While the store is down, only an engine that shows its work tells of them."""
        if self._replicas.are_unseen:
            return not self._is_ollama or turn.work.priority is Priority.SPARE
        return await self._replicas.lease() and await self._replicas.foreign_mark() in (None, turn.mark)

    def _is_listed_as_loaded(self, model: str) -> bool:
        facts = self.engine.info.model(model)
        return facts.loaded if facts else not self.engine.info.front

    @property
    def _is_ollama(self) -> bool:
        return self.engine.info.profile.kind == "ollama"


def _may_unload(engine: Engine) -> bool:
    return engine.info.front is not None or engine.info.profile.kind in ("llamacpp", "ollama")


class IdleQueues(PerEngine[IdleQueue]):
    """The queue of each engine. As an `ExchangeObserver` it tells them of answers."""

    def __init__(self, engines: Collection[Engine], store: Store) -> None:
        super().__init__(engines, lambda engine: IdleQueue(engine, store))

    def wants_answer(self, parsed: ParsedRequest) -> bool:
        return False

    def observe(self, exchange: FinishedExchange) -> None:
        self[exchange.engine].answered(exchange.parsed)

    async def run(self) -> None:
        await run_for_each(self, lambda engine: self[engine].run())
