"""A chat whose history has the engine's real answers, with a pause after each in which a person would read it."""

import asyncio
from collections import Counter

import httpx
from prometheus_client.parser import text_string_to_metric_families

from proxy.commands.bench.errors import CommandError
from proxy.commands.bench.exchange import ApiRequest, EngineClient, TimedExchange
from proxy.prompt.parts import Json

ANSWER_TOKENS = 48
WINDOW = 6  # messages
PAUSE_SECONDS = 4.0


class LiveChat:
    def __init__(self) -> None:
        self._history: list[Json] = []

    async def next_turn(self, query: ApiRequest) -> ApiRequest:
        """Waits out the pause. Returns the query with the latest exchanges before its question."""
        await asyncio.sleep(PAUSE_SECONDS if self._history else 0)
        dialect, request = query
        turns = self._history[-WINDOW:] + dialect.history(request)
        return ApiRequest(dialect, {**request, **dialect.with_history(request, turns)})

    def answered(self, query: ApiRequest, exchange: TimedExchange) -> None:
        dialect, request = query
        if answer := dialect.answer_messages(exchange.answer or {}, reasoning=False):
            self._history += [dialect.history(request)[-1], *answer]


async def token_totals(proxy: EngineClient) -> tuple[int, ...]:
    """The tokens that a Warmfront has read ahead so far, those of them that were used, and those that were reused.

    The last leave out what the engine counts as cached only because Warmfront had it read them.
    """
    try:
        text = (await proxy.http.get("/metrics")).text
    except httpx.HTTPError:
        raise CommandError("Warmfront did not give its metrics.") from None
    totals = Counter[str]()
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            totals[sample.name] += int(sample.value)
    return tuple(totals[f"warmfront_{name}_tokens_total"] for name in ("ahead", "ahead_used", "engine_cached"))
