"""Gets answers without sampling, from several requests at a time and within a time budget."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import TypeVar

from proxy.commands.bench.errors import CommandError, Refused
from proxy.commands.bench.exchange import ApiRequest, EngineClient
from proxy.commands.verify.answers import ModelAnswer, read_answer
from proxy.dialects.caps import FEWEST_TOKENS
from proxy.dialects.choices import LIMITS
from proxy.dialects.conversation import has_only_client_tools
from proxy.dialects.ollama.fields import is_ollama_path
from proxy.dialects.registry import RESPONSES
from proxy.dialects.shapes import as_count, as_object
from proxy.model.headers import REWRITE_HEADER
from proxy.prompt.parts import Json

Job = TypeVar("Job")

OUT_OF_TIME = "the time ran out; --seconds gives more"
MAX_REASONS = 8
# Each brings chance back at temperature 0, or asks for several answers.
SAMPLING_FIELDS = ("n", "best_of", "dynatemp_range", "xtc_probability", "samplers", "mirostat")


class Asker:
    def __init__(self, caller: EngineClient, seconds: float, concurrency: int) -> None:
        self.caller, self._concurrency = caller, concurrency
        self.deadline = asyncio.get_running_loop().time() + seconds

    async def ask(self, query: ApiRequest, model: str, max_tokens: int) -> ModelAnswer:
        """Raises `Refused` if this request gets no answer, and `CommandError` if none will."""
        limit = max(min([max_tokens, *_own_limits(query.request)]), FEWEST_TOKENS)
        exchange = await self.caller.send(_greedy(query), model, limit)
        if REWRITE_HEADER in exchange.headers:
            raise CommandError("This is a Warmfront, which would rewrite both sides.", "Give the engine's own URL.")
        if exchange.answer is None:
            raise Refused("The engine's stream did not make a whole answer.", status=200)
        return read_answer(query.dialect, exchange.answer, cut=(exchange.usage.output or 0) >= limit)

    async def each(self, jobs: Iterable[Job], work: Callable[[Job], Awaitable[None]]) -> None:
        """Work through the jobs until they or the time are used up."""
        waiting = iter(jobs)

        async def worker() -> None:
            for job in waiting:
                await work(job)

        try:
            with suppress(TimeoutError):
                async with asyncio.timeout_at(self.deadline), asyncio.TaskGroup() as workers:
                    for _ in range(self._concurrency):
                        workers.create_task(worker())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None


class LeftOut(Counter[str]):
    """Counts what was not compared, by the reason."""

    def add(self, reason: str, count: int = 1) -> None:
        if count:
            self[reason if reason in self or len(self) < MAX_REASONS else "other reasons"] += count


def has_effects(query: ApiRequest) -> bool:
    """True if the engine would need or change state of its own, or run a tool itself."""
    dialect, request = _greedy(query)
    return dialect.is_stateful(request) or not has_only_client_tools(request) or "web_search_options" in request


def _greedy(query: ApiRequest) -> ApiRequest:
    dialect, request = query
    request = {name: value for name, value in request.items() if name not in SAMPLING_FIELDS}
    if is_ollama_path(dialect.path):
        request.pop("keep_alive", None)  # it could unload the model
        return ApiRequest(dialect, {**request, "options": {**as_object(request.get("options")), "temperature": 0}})
    unstored = {"store": False} if dialect is RESPONSES or "store" in request else {}
    return ApiRequest(dialect, {**request, **unstored, "temperature": 0})


def _own_limits(request: Json) -> list[int]:
    limits = [*map(request.get, (*LIMITS, "max_output_tokens")), as_object(request.get("options")).get("num_predict")]
    return list(filter(None, map(as_count, limits)))
