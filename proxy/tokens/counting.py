"""Tokenizes prompts in the background, with a bound on how many wait."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

import msgspec

from proxy.model.errors import EndReason, Failure
from proxy.store.background import BackgroundTasks
from proxy.telemetry.metrics import Metrics
from proxy.tokens import rendering
from proxy.tokens.encoder import MAX_CHARACTERS, Encoder, Tokenized
from proxy.tokens.engine_call import EngineCall
from proxy.tokens.registry import Source
from proxy.tokens.sender import IdSender

if TYPE_CHECKING:
    from proxy.tokens.tokenizer import Tokenizer

SMALL_BYTES = 16 << 10
MAX_WAITING = 256
MAX_WAITING_BYTES = 64 << 20


class TokenCounter:
    def __init__(self, encoder: Encoder, sender: IdSender, background: BackgroundTasks, metrics: Metrics) -> None:
        self._encoder = encoder
        self._sender = sender
        self._background = background
        self.failed = metrics.degradation("tokenizer", "such prompts go on without their tokens")
        self._behind = metrics.degradation("tokenizer_backlog", "some prompts go on without their tokens")
        self._waiting = self._waiting_bytes = 0

    @contextmanager
    def place_in_queue(self) -> Iterator[None]:
        """Count a prompt that the caller tokenizes itself. Raises `Failure` if the queue is full."""
        if self._waiting >= MAX_WAITING:
            raise Failure(503, EndReason.OVERLOADED, "Too many prompts are waiting for the tokenizer.", retry_after=1)
        self._waiting += 1
        try:
            yield
        finally:
            self._waiting -= 1

    def has_room(self, size: int) -> bool:
        """True if a prompt of `size` bytes may join the queue."""
        if size > MAX_CHARACTERS:
            self.failed.report(f"a prompt has more than {MAX_CHARACTERS:,} bytes")
            return False
        if self._waiting >= MAX_WAITING or self._waiting_bytes + size > MAX_WAITING_BYTES:
            self._behind.report("too many prompts are waiting for the tokenizer")
            return False
        return True

    def start(self, engine_call: EngineCall, source: Source, size: int) -> asyncio.Task[Tokenized | None] | None:
        """Start tokenizing. The task's result is None if that fails."""

        def leave(_: object) -> None:
            self._waiting -= 1
            self._waiting_bytes -= size

        if task := self._background.start(self._count(engine_call, source, size)):
            self._waiting += 1
            self._waiting_bytes += size
            task.add_done_callback(leave)
        return task

    async def _count(self, engine_call: EngineCall, source: Source, size: int) -> Tokenized | None:
        await source.settled.wait()
        if source.tokenizer is None:
            return None
        tokenizer = self._sender.variant_for(engine_call, source.tokenizer)
        try:
            # Template arguments are not counted in `size`, and may be of any length.
            small = size <= SMALL_BYTES and len(msgspec.json.encode(engine_call.request)) <= SMALL_BYTES
            render = partial(_render, tokenizer, engine_call)
            tokenized = await self._encoder.encode(
                engine_call.scope, tokenizer, render, small=small, no_store=engine_call.no_store
            )
        except Exception as error:  # a chat template is a program, and may raise anything
            self.failed.report(type(error).__name__)
            return None
        return tokenized if tokenized.ids else None


def _render(tokenizer: "Tokenizer", engine_call: EngineCall) -> rendering.Rendered:
    if engine_call.prompt is None:
        return rendering.render_raw(engine_call.request)
    if engine_call.dialect.name == "chat" and rendering.is_text_chat(engine_call.request):
        return rendering.render_chat(tokenizer, engine_call.request, engine_call.model.info.profile.rendering_rules)
    return rendering.render_approximation(tokenizer, engine_call.prompt)
