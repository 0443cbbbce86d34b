"""Batches small embedding requests that arrive while the engine is busy into one call."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from proxy.cache.embeddings.answers import Input
from proxy.cache.embeddings.vectors import Embedding
from proxy.config.embeddings import EmbeddingOptions
from proxy.model.errors import EndReason, Failure
from proxy.model.response import BufferedResponse

MAX_LENGTH = 64_000  # characters or token ids in one shared call
MAX_WINDOWS = 10  # the longest that a batch waits, in batch windows
# These statuses mean that the engine is overloaded or down, so the members of a batch are not retried one by one.
ABOUT_THE_ENGINE = (429, 502, 503, 504)

Inputs = dict[str, Input]
"""Inputs by their cache key."""


class Fetched(NamedTuple):
    response: BufferedResponse
    embeddings: dict[str, Embedding] | None
    """The embeddings by cache key. None if the response is an error, or is not understood."""
    shared: bool = False


Fetch = Callable[[Inputs | None], Awaitable[Fetched]]
"""Calls the engine with one client's headers: for the given inputs of a batch or, given None, for its own request."""


@dataclass(eq=False)
class Member:
    inputs: Inputs
    fetch: Fetch


@dataclass(eq=False)
class Batch:
    opened: float
    due: float
    members: list[Member] = field(default_factory=list)
    inputs: int = 0
    length: int = 0
    full: asyncio.Event = field(default_factory=asyncio.Event)
    call: "asyncio.Task[Fetched]" = field(init=False)


@dataclass
class BatchGroup:
    """The open batches of requests that may share a call. It is deleted when the last one ends."""

    batches: set[Batch] = field(default_factory=set)
    gathering: Batch | None = None


class Batches:
    def __init__(self, options: EmbeddingOptions) -> None:
        self._window = options.batch_window
        self._max_inputs = options.batch_inputs
        self._groups: dict[Hashable, BatchGroup] = {}

    async def fetch(self, name: Hashable, inputs: Inputs, fetch: Fetch) -> Fetched:
        length = sum(map(len, inputs.values()))
        if not self._window or len(inputs) >= self._max_inputs or length >= MAX_LENGTH:
            return await fetch(None)
        group = self._groups.setdefault(name, BatchGroup())
        member = Member(inputs, fetch)
        batch = self._join(group, member, length)
        try:
            fetched = await asyncio.shield(batch.call)
        finally:
            batch.members.remove(member)
            if not batch.members:
                batch.call.cancel()
                group.batches.remove(batch)
                if group.gathering is batch:
                    group.gathering = None
                if not group.batches:
                    del self._groups[name]
        if fetched.shared and fetched.embeddings is None and fetched.response.status not in ABOUT_THE_ENGINE:
            # retry alone: another client may have caused the error, and it may quote that client's text
            return await fetch(None)
        return fetched

    def _join(self, group: BatchGroup, member: Member, length: int) -> Batch:
        now = asyncio.get_running_loop().time()
        batch = group.gathering
        if batch and (batch.inputs + len(member.inputs) > self._max_inputs or batch.length + length > MAX_LENGTH):
            batch.full.set()
            batch = None
        if batch is None:
            batch = group.gathering = Batch(opened=now, due=now)
            batch.call = asyncio.create_task(self._call(group, batch))
            group.batches.add(batch)
        batch.members.append(member)
        batch.inputs += len(member.inputs)
        batch.length += length
        if batch.inputs == self._max_inputs:
            batch.full.set()
        # Wait one window for each call in progress, so an idle engine is called at once.
        under_way = len(group.batches) - 1
        batch.due = max(batch.due, min(now + self._window * under_way, batch.opened + self._window * MAX_WINDOWS))
        return batch

    async def _call(self, group: BatchGroup, batch: Batch) -> Fetched:
        loop = asyncio.get_running_loop()
        while not batch.full.is_set() and batch.due > loop.time():
            try:
                async with asyncio.timeout_at(batch.due):
                    await batch.full.wait()
            except TimeoutError:
                continue  # a new member may have moved the deadline
        if group.gathering is batch:
            group.gathering = None
        first, *others = batch.members
        if not others:
            return await first.fetch(None)
        inputs = {key: given for member in batch.members for key, given in member.inputs.items()}
        try:
            return (await first.fetch(inputs))._replace(shared=True)
        except Failure as failure:
            if failure.end_reason is not EndReason.ENGINE_DISCONNECTED:
                raise
            return Fetched(
                BufferedResponse(500, {}, b""), None, shared=True
            )  # one input may have caused it, so each member retries alone
