"""Measures how fast an engine prefills an uncached prompt."""

from typing import NamedTuple

from proxy.commands.bench.exchange import EngineClient, chat
from proxy.commands.bench.marks import marked, new_mark
from proxy.commands.bench.workloads import handbook, question

PROBE_CHARACTERS = 1200
USUAL_CHARACTERS_PER_TOKEN = 4
MARKUP_TOKENS = 35  # tokens that the template, the mark and the question add


class MeasuredSpeed(NamedTuple):
    tokens_per_second: float
    characters_per_token: float


async def measure_prefill_speed(caller: EngineClient, model: str) -> MeasuredSpeed:
    """Returns the faster of two tries, because an engine's first long prompt can be far slower than the rest."""
    rules = handbook(PROBE_CHARACTERS)
    tries = [await caller.send(marked(chat(rules, question(0)), new_mark()), model) for _ in range(2)]
    exchange = min(tries, key=lambda exchange: exchange.seconds)
    tokens = exchange.usage.prompt or len(rules) // USUAL_CHARACTERS_PER_TOKEN + MARKUP_TOKENS
    # Bounded, because some servers count oddly and some templates add a long text of their own.
    density = min(max(len(rules) / max(tokens - MARKUP_TOKENS, 1), 3), 6)
    return MeasuredSpeed(tokens / exchange.seconds, density)
