"""Has llama.cpp save the prefixes that are worth it, and restore one when that is quicker than reading it.

What is saved is the prefix that a job of the backlog predicts, so a request marked `no-store` never is.
"""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Hashable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import NamedTuple

from cachetools import LRUCache
from msgspec.structs import replace

from proxy.ahead.backlog import Job
from proxy.ahead.positions import first
from proxy.ahead.reader import Reader
from proxy.ahead.saved_files import Content, Files, SavedFile, SavedFiles, digests_of
from proxy.engines import slot_files
from proxy.engines.exchange import Outgoing
from proxy.engines.idle import Work, WorkTurn
from proxy.engines.info import ModelFacts
from proxy.engines.observers import FinishedExchange
from proxy.engines.own_calls import Priority, Skipped, Unavailable
from proxy.engines.prefix_cache import Sender
from proxy.engines.slot_files import Fingerprint
from proxy.model.request import ParsedRequest
from proxy.prompt.parts import Json
from proxy.prompt.prefixes import Parts
from proxy.store.base import Purge
from proxy.telemetry.metrics import Metrics
from proxy.traits.render import render_request

PURPOSE = "slots"
LEAST_TOKENS = 1024  # of a prefix that is saved
LEAST_RESTORED = 512  # tokens that a restore must spare the engine
LEAST_NEW_TOKENS, LEAST_NEW_SHARE = 64, 0.02  # by which a prefix has outgrown its file
MOST_READ, MOST_LOST = 2048, 128  # tokens that the engine may have to read, and may lose, for a save
SWAP_SECONDS = 10.0  # for saves before a swap
REFILL_SECONDS = 3600.0  # in which as much may be written as may be kept
FAILURES_TO_STOP = 2
MAX_REMEMBERED = 1024


class SlotCounters:
    def __init__(self, metrics: Metrics) -> None:
        self.calls = metrics.counter("slot_files", "Slots that llama.cpp saved to a file, or restored.", "action")
        self.written = metrics.counter("slot_written_bytes", "What those saves wrote.")
        self.restored = metrics.counter("restored_tokens", "Prompt tokens that came from such a file.", "model")
        self.fault = metrics.degradation("saved_slots", "such prompts are read again")


class Match(NamedTuple):
    name: str
    content: Content
    size: int

    @property
    def is_whole(self) -> bool:
        return self.size == self.content.size

    @property
    def tokens(self) -> int:
        return self.content.tokens * self.size // self.content.size


class SavedSlots:
    """For one engine. No method raises."""

    def __init__(self, reader: Reader, files: SavedFiles, limit: int, counters: SlotCounters) -> None:
        self._reader, self._engine, self._queue = reader, reader.engine, reader.queue
        self._files, self._limit, self._counters = files, limit, counters
        self._lock = asyncio.Lock()
        self._allowance, self._refilled = float(limit), time.monotonic()
        self._can_save: LRUCache[Hashable, bool] = LRUCache(MAX_REMEMBERED)
        self._fingerprints: LRUCache[Hashable, Fingerprint] = LRUCache(MAX_REMEMBERED)
        self._earlier_reads: LRUCache[Hashable, int] = LRUCache(MAX_REMEMBERED)
        self._read_seconds: LRUCache[str, float] = LRUCache(MAX_REMEMBERED)
        self._seen: set[str] = set()
        """The files that this process saved or restored, so that its model of the cache knows their fate."""
        self._failures = Counter[tuple[str, bool]]()
        """Restores in a row that the engine did not use, by model and by whether all of the file was wanted."""
        self._unconfirmed: tuple[int, str, Match] | None = None
        self._purges = 0

    # Around a request

    async def wait(self) -> None:
        """A request must not take a slot between two calls that belong together."""
        if self._lock.locked():
            with suppress(TimeoutError):
                async with asyncio.timeout(SWAP_SECONDS), self._lock:
                    pass

    def may_swap(self, parsed: ParsedRequest) -> bool:
        info, facts = self._engine.info, self._engine.info.model(parsed.scope.model)
        is_alone = self._is_on and info.front is not None and self._engine.limiter.load == 1
        return is_alone and facts is not None and not facts.loaded

    async def save_before_swap(self, parsed: ParsedRequest) -> None:
        with self._reporting():
            async with asyncio.timeout(SWAP_SECONDS):
                if self._reader.backlog.jobs:
                    async with self._holding_requests():  # or llama-swap is not asked which weights it runs
                        await self._engine.refresh()
                while self.may_swap(parsed) and (job := self._next(reserve=0)):
                    async with self._alone(self._work(job.model, Priority.FOR_REQUEST, job.parsed)) as turn:
                        if read := await self._read(turn, job):
                            await self._save(turn, job, *read)

    async def restore_for(self, parsed: ParsedRequest, parts: Parts) -> None:
        """Call it just before the request is sent. If the engine must load the model for it, that happens here."""
        if not self._is_on:
            return
        with self._reporting():
            if not self._files.is_loaded:
                await self._files.refresh()
            if not any(self._matches(parsed, parts)):
                return
            await self._engine.refresh()  # it may have restarted since its last health check
            if not self._best(parsed, parts):
                return
            await self._load(parsed)
            if (match := await self._restore(parsed, parts)) and (facts := self._facts(parsed)):
                self._unconfirmed = id(parsed), facts.name, match

    def observe(self, exchange: FinishedExchange) -> None:
        if not self._is_on or (cached := exchange.reported_cached) is None:
            return
        trace, read = exchange.outcome and exchange.outcome.trace, (exchange.usage.prompt or 0) - cached
        if trace and read >= LEAST_RESTORED and (facts := self._facts(exchange.parsed)):
            seconds = trace.steps.get("engine", 0) / read
            self._read_seconds[facts.name] = min(self._read_seconds.get(facts.name, seconds), seconds)
        if self._unconfirmed and self._unconfirmed[0] == id(exchange.parsed):
            (_, model, match), self._unconfirmed = self._unconfirmed, None
            if 2 * cached >= match.tokens:
                del self._failures[model, match.is_whole]
                self._counters.restored.labels(exchange.model_label).inc(min(cached, match.tokens))
                self._counters.fault.recover()
            else:
                self._failures[model, match.is_whole] += 1
                if match.is_whole:  # a model that needs checkpoints cannot use a part
                    self._counters.fault.report(f"{self._engine.name} did not reuse a slot that it had restored")

    def forget(self, purge: Purge) -> None:
        self._purges += 1
        self._files.forget(purge)

    # In a pause

    async def tend(self) -> bool:
        """Empty the files that must go, or save one prefix. False if there was nothing to do."""
        if self._engine.info.profile.kind != "llamacpp":
            return False
        await self._files.refresh()
        if self._engine.limiter.load:
            return False
        with self._reporting():
            if job := self._next(reserve=self._limit / 2):  # the other half is kept for swaps
                async with self._queue.turn(self._work(job.model, Priority.PAUSE, job.parsed)) as turn:
                    read = await self._read(turn, job)
                if read:
                    async with self._alone(self._work(job.model, Priority.FOR_REQUEST, job.parsed)) as turn:
                        await self._save(turn, job, *read)
                return True
            for facts in self._engine.info.models.values():
                if self._files.to_empty(self._folder(facts)) and await self._may_call_in_pause(facts, None):
                    async with self._alone(self._work(facts.name, Priority.FOR_REQUEST, None)) as turn:
                        await self._empty(turn, facts, (await self._take_slot(turn, facts, {}))[0])
        return False

    async def restore_in_pause(self, job: Job) -> bool:
        """True if the job's prefix, or some of it, came from a file."""
        with self._reporting():
            facts = self._facts(job.parsed)
            if facts and self._best(job.parsed, job.prefix.parts) and await self._may_call_in_pause(facts, job.parsed):
                return await self._restore(job.parsed, job.prefix.parts) is not None
        return False

    async def _may_call_in_pause(self, facts: ModelFacts, parsed: ParsedRequest | None) -> bool:
        """Waits until the engine is idle."""
        if not self._accepts(facts):
            return False
        async with self._queue.turn(self._work(facts.name, Priority.PAUSE, parsed)) as turn:
            can_save = self._can_save[self._run_of(facts)] = await slot_files.can_save(turn)
        return can_save

    # Saving

    def _next(self, reserve: float) -> Job | None:
        """The likeliest job that the engine holds, and that has outgrown its file."""
        now = time.monotonic()
        self._allowance = min(self._allowance + self._limit * (now - self._refilled) / REFILL_SECONDS, self._limit)
        self._refilled = now
        jobs = [job for job in self._reader.backlog.jobs if not job.is_saved] if self._is_on else []
        jobs.sort(key=lambda job: -job.prediction.likelihood(now))
        return next(filter(self._is_worth_saving, jobs), None) if self._allowance > reserve else None

    def _is_worth_saving(self, job: Job) -> bool:
        facts, prediction = self._facts(job.parsed), job.prediction
        if facts is None or not self._accepts(facts) or self._failures[facts.name, True] >= FAILURES_TO_STOP:
            return False
        density, need = self._engine.prefix_cache(facts.name).bytes_per_token, self._reader.backlog.need(job)
        is_held = job.size - need.ready <= min(MOST_READ * density, job.size / 2) and need.lost <= MOST_LOST * density
        is_wanted = job.pays and (job.is_static or not prediction.is_continued)
        if job.size < LEAST_TOKENS * density or not (is_held and is_wanted and _is_plain(job.parsed)):
            return False
        saved = max((match.size for match in self._matches(job.parsed, job.prefix.parts) if match.is_whole), default=0)
        job.is_saved = job.size - saved < max(LEAST_NEW_TOKENS * density, LEAST_NEW_SHARE * job.size)
        files = [file for file in self._files.files.values() if file.folder == self._folder(facts)]
        for file in files:  # the model's other files tell what this one would cost
            if (own := file.content) and own.weights == _weights(facts):
                job.is_saved |= file.size * job.size > self._limit * own.size or not own.is_quicker(own.size)
        return not job.is_saved

    async def _read(self, turn: WorkTurn, job: Job) -> tuple[int, int] | None:
        """Returns a slot that holds just the job's prefix, and its tokens."""
        facts, parts = self._facts(job.parsed), job.prefix.parts
        if facts is None or not await self._has_flag(turn, facts):
            return None
        text = job.rendering or job.cut(await render_request(turn, job.prediction.exchange.dialect, job.prefix.request))
        tokens = await slot_files.tokens_of(turn, text) if text else []
        # An interrupted call may have left just these tokens in a slot, so each further one ends a token earlier.
        earlier = self._earlier_reads.get(digests := digests_of(b"".join(parts)), 0)
        if len(tokens) <= earlier:
            job.is_saved = True
            return None
        tokens, self._earlier_reads[digests] = tokens[: len(tokens) - earlier], earlier + 1
        slot = await slot_files.read_exactly(turn, tokens, _own_slot(job.parsed))
        job.held, _ = self._engine.prefix_cache(facts.name).insert(parts, job.sender)
        return slot, len(tokens)

    async def _save(self, turn: WorkTurn, job: Job, slot: int, tokens: int) -> None:
        facts, text, purges = self._facts(job.parsed), b"".join(job.prefix.parts), self._purges
        job.is_saved = True
        if facts is None:
            return
        grown = (own for own in self._matches(job.parsed, job.prefix.parts) if own.is_whole)
        folder = self._folder(facts)
        name = next((own.name for own in grown if not own.content.is_fixed), None) or self._files.free_name(folder)
        # It is listed first, so that it is emptied whatever becomes of this save.
        await self._change(lambda _: {name: SavedFile(folder, 1)})
        saved = await slot_files.save(turn, slot, name)
        self._allowance -= saved.size
        self._counters.written.inc(saved.size)
        if saved.tokens != tokens or not saved.size:
            raise Unavailable("it saved other tokens than it had read, or could not write the file")
        taken, fingerprint = None, self._fingerprints.get(self._run_of(facts))
        if fingerprint is None:
            taken, fingerprint = await self._take_slot(turn, facts, _own_slot(job.parsed))
        prompt = len(text), digests_of(text), tokens, job.is_static
        times = saved.seconds, self._read_seconds.get(facts.name)
        content = Content(job.parsed.scope, _weights(facts), fingerprint, *prompt, *times, facts.started, time.time())
        await self._change(lambda _: {name: SavedFile(folder, saved.size, content)} if purges == self._purges else {})
        self._seen.add(name)
        self._counters.calls.labels("save").inc()
        if self._files.beyond(folder, self._limit):
            await self._change(lambda _: self._files.beyond(folder, self._limit))
        if taken is None and self._files.to_empty(folder):
            taken, _ = await self._take_slot(turn, facts, _own_slot(job.parsed))
        if taken is not None:  # the conversation may have lost its slot to that call
            await self._empty(turn, facts, taken)
            if (await slot_files.restore(turn, taken, name)).tokens:
                job.held, _ = self._engine.prefix_cache(facts.name).insert(job.prefix.parts, job.sender)

    async def _empty(self, turn: WorkTurn, facts: ModelFacts, slot: int) -> None:
        if names := self._files.to_empty(folder := self._folder(facts)):
            await slot_files.empty(turn, slot, names)
            await self._change(lambda _: dict.fromkeys(names, SavedFile(folder)))

    async def _change(self, changes: Callable[[Files], Files]) -> None:
        if not await self._files.change(changes):
            raise Unavailable("the list of its files cannot be stored")

    # Restoring

    def _matches(self, parsed: ParsedRequest, parts: Parts) -> Iterator[Match]:
        """The tenant's files that this prompt starts with, in whole or in part."""
        facts, text = self._facts(parsed), b""
        for name, content in self._files.of(self._folder(facts), parsed.scope.tenant) if facts else ():
            # A front describes a model only while it is loaded.
            if facts and (not facts.loaded or content.weights == _weights(facts)):
                match = Match(name, content, content.shared_with(text := text or b"".join(parts)))
                if match.tokens >= LEAST_RESTORED:
                    yield match

    def _best(self, parsed: ParsedRequest, parts: Parts) -> Match | None:
        facts = self._facts(parsed)
        if facts is None or not _is_plain(parsed) or not self._queue.is_rested(PURPOSE, facts.name):
            return None
        cache = self._engine.prefix_cache(facts.name)
        if self._engine.limiter.load > (cache.retention.slots or 1):
            return None
        held, usable = cache.match(parts, Sender(parsed.scope)).size, []
        for match in self._matches(parsed, parts):
            # Another process may have served it since the engine started.
            is_gone = not facts.loaded or match.content.held_in != facts.started or match.name in self._seen
            if match.is_whole:
                resumes = self._failures[facts.name, True] < FAILURES_TO_STOP
            else:
                resumes = not (cache.retention.checkpoints or self._failures[facts.name, False])
            pays = match.tokens * (1 - held / match.size) >= LEAST_RESTORED and match.content.is_quicker(
                match.size - held
            )
            usable += [match] if is_gone and resumes and pays else []
        return max(usable, key=lambda match: match.size, default=None)

    async def _load(self, parsed: ParsedRequest) -> None:
        """The request is about to load the model, and would take a slot before anything could be restored."""
        engine, facts = self._engine, self._facts(parsed)
        if facts and not facts.loaded and not parsed.head.query:
            headers = self._work(facts.name, Priority.FOR_REQUEST, parsed).headers
            target = engine.front.loading_target(engine.info, facts.name)
            await (await engine.send(Outgoing("GET", target, headers, b"", repeatable=True))).close()
            await engine.refresh()

    async def _restore(self, parsed: ParsedRequest, parts: Parts) -> Match | None:
        if (facts := self._facts(parsed)) is None or not self._accepts(facts):
            return None
        async with self._alone(self._work(facts.name, Priority.FOR_REQUEST, parsed)) as turn:
            if (match := self._best(parsed, parts)) is None:  # another request has brought it meanwhile
                return None
            if not await self._has_flag(turn, facts):
                return None
            name, content = match.name, match.content
            slot, fingerprint = await self._take_slot(turn, facts, _own_slot(parsed))
            is_same = slot_files.is_same(content.fingerprint, fingerprint)
            restored = await slot_files.restore(turn, slot, name) if is_same else None
            if restored is None or restored.tokens != content.tokens:
                await self._change(lambda files: {name: replace(files[name], content=None)})
                return None
            self._engine.prefix_cache(facts.name).insert(first(parts, match.size), Sender(parsed.scope))
            self._seen.add(name)
            self._counters.calls.labels("restore").inc()
            used = replace(content, held_in=facts.started, used=time.time(), restore_seconds=restored.seconds)
            await self._files.change(
                lambda files: {name: replace(files[name], content=used)} if files[name].content == content else {}
            )
            return match

    # For both

    async def _has_flag(self, turn: WorkTurn, facts: ModelFacts) -> bool:
        """Whether the model's server was started with `--slot-save-path`."""
        if not self._can_save.get(run := self._run_of(facts)):
            self._can_save[run] = await slot_files.can_save(turn)
        return self._can_save[run]

    async def _take_slot(self, turn: WorkTurn, facts: ModelFacts, own: Json) -> tuple[int, Fingerprint]:
        self._engine.prefix_cache(facts.name).insert((PURPOSE.encode(),))
        slot, fingerprint = await slot_files.take_slot(turn, own)
        self._fingerprints[self._run_of(facts)] = fingerprint
        return slot, fingerprint

    @asynccontextmanager
    async def _alone(self, work: Work) -> AsyncIterator[WorkTurn]:
        """A turn for which new requests wait."""
        async with self._holding_requests(), self._queue.turn(work) as turn:
            yield turn

    @asynccontextmanager
    async def _holding_requests(self) -> AsyncIterator[None]:
        async with self._lock:
            with self._engine.front.holding_requests():
                yield

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except Skipped:
            pass
        except Exception as error:
            cause = error if isinstance(error, Unavailable) else type(error).__name__
            self._counters.fault.report(f"{self._engine.name}: {cause}")

    def _work(self, model: str, priority: Priority, parsed: ParsedRequest | None) -> Work:
        return self._reader.work(PURPOSE, model, priority, parsed) if parsed else Work(PURPOSE, model, priority)

    def _accepts(self, facts: ModelFacts) -> bool:
        return self._queue.accepts(PURPOSE, facts.name) and self._can_save.get(self._run_of(facts), True)

    def _facts(self, parsed: ParsedRequest) -> ModelFacts | None:
        return self._engine.info.model(parsed.scope.model)

    def _folder(self, facts: ModelFacts) -> str:
        return facts.name if self._engine.info.front else ""

    def _run_of(self, facts: ModelFacts) -> Hashable:
        """It differs after each start of the model's server."""
        return facts.name, _weights(facts), facts.started, self._engine.info.since

    @property
    def _is_on(self) -> bool:
        return self._limit > 0 and self._engine.info.profile.kind == "llamacpp"


def _weights(facts: ModelFacts) -> str:
    return facts.revision + facts.files


def _is_plain(parsed: ParsedRequest) -> bool:
    """A request can choose adapters of its own, or ask for its prompt to be read anew."""
    return "lora" not in parsed.body.fields and parsed.body.fields.get("cache_prompt") is not False


def _own_slot(parsed: ParsedRequest) -> Json:
    return {"id_slot": parsed.body.fields["id_slot"]} if "id_slot" in parsed.body.fields else {}
