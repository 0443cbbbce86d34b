"""Runs a workload directly, then through Warmfront.

The two runs are not interleaved, because each would evict the other's prompt from the engine's cache.
"""

from collections.abc import Callable
from dataclasses import dataclass
from operator import sub

from msgspec.structs import replace

from proxy.commands.bench.errors import CommandError, Refused
from proxy.commands.bench.exchange import ApiRequest, EngineClient, TimedExchange
from proxy.commands.bench.figures import Measurement, WorkloadResult, summed
from proxy.commands.bench.live_chat import ANSWER_TOKENS, LiveChat, token_totals
from proxy.commands.bench.marks import marked, new_mark
from proxy.commands.bench.own_proxy import own_proxy
from proxy.commands.bench.plan import Workload
from proxy.config.settings import Settings
from proxy.engines.prefix_cache import PrefixCache
from proxy.model.headers import REUSE_HEADER, REWRITE_HEADER
from proxy.model.outcome import Usage
from proxy.tokens.engine_call import parts_of

MAX_FIRST_REFUSALS = 10

Predict = Callable[[ApiRequest, TimedExchange], float | None]


@dataclass(frozen=True)
class Comparer:
    settings: Settings
    engine: EngineClient
    model: str
    on_request: Callable[[str], None]
    """Called before each request, with the names of its workload and side."""

    async def compare(self, workload: Workload) -> WorkloadResult:
        direct = await self._run(workload, "direct", self.engine, self._predictor())
        needs_ahead = workload.live or self.engine.engine.info.profile.places_checkpoints
        async with own_proxy(self.settings if needs_ahead else _without_reading_ahead(self.settings)) as proxy:
            through = await self._run(workload, "through Warmfront", proxy, _told_reuse)
        pairs = list(zip(direct, through, strict=True))
        answered = [(a, b) for a, b in pairs if isinstance(a, Measurement) and isinstance(b, Measurement)]
        refusals = [a if isinstance(a, str) else str(b) for a, b in pairs if isinstance(a, str) or isinstance(b, str)]
        if not answered:
            raise CommandError(f"No request of {workload.name} was answered on both sides. {refusals[0]}")
        sides = summed([a for a, _ in answered]), summed([b for _, b in answered])
        return WorkloadResult(workload.name, workload.summary, len(answered), refusals, *sides)

    async def _run(
        self, workload: Workload, side: str, caller: EngineClient, predict: Predict
    ) -> list[Measurement | str]:
        """Sends the workload to one side. Returns for each request its measurement, or why it was refused."""
        mark, chat = new_mark(), LiveChat() if workload.live else None
        before: tuple[int, ...] = (0, 0, 0)
        results: list[Measurement | str] = []
        for number, unmarked in enumerate(workload.queries, 1):
            self.on_request(f"{workload.name}, {side}")
            query = marked(unmarked, mark, self.settings.rewrite.nonces)
            query = await chat.next_turn(query) if chat else query
            try:
                exchange = await caller.send(query, self.model, ANSWER_TOKENS if chat else None)
            except Refused as refusal:
                results.append(f"Request {number}, {side}: {refusal}")
                last_chance = number == min(MAX_FIRST_REFUSALS, len(workload.queries))
                if last_chance and all(isinstance(result, str) for result in results):
                    raise CommandError(f"No request of {workload.name} was answered. {results[0]}") from None
            else:
                sample = self._sample(query, exchange, predict)
                if chat:
                    chat.answered(query, exchange)
                if caller is not self.engine:
                    totals = await token_totals(caller)
                    read, used, reused = map(sub, totals, before)
                    cached, before = sample.cached_tokens and reused + used, totals
                    sample = replace(sample, cached_tokens=cached, ahead_tokens=read, ahead_used_tokens=used)
                results.append(sample)
        return results

    def _sample(self, query: ApiRequest, exchange: TimedExchange, predict: Predict) -> Measurement:
        seconds, usage, headers, _ = exchange
        through = predict is _told_reuse  # a gateway before the engine may have an X-Cache of its own
        if through and headers.get("x-cache") == "HIT":
            return Measurement(seconds, hit=True)
        return Measurement(
            seconds,
            rewritten=through and headers.get(REWRITE_HEADER) != "none",
            prompt_tokens=usage.prompt,
            cached_tokens=usage.cached if self.engine.engine.info.profile.reports_cached_tokens else None,
            predicted_reuse=predict(query, exchange),
        )

    def _predictor(self) -> Predict:
        """Returns a function that predicts the reuse of direct requests, with the cache model that Warmfront uses."""
        cache = PrefixCache(self.engine.engine.info.profile.retention)
        block_size = self.settings.tokens.block_size or 1

        def predict(query: ApiRequest, exchange: TimedExchange) -> float | None:
            prompt, tokens = query.dialect.prompt(query.request), exchange.usage.prompt
            if not tokens or not (parts := parts_of(*query, prompt)):
                return None
            held, reuse = cache.insert(parts)
            cache.correct(held, Usage(tokens))
            warm = min(round(tokens * reuse.size / held.size), tokens - 1)
            return round((warm - warm % block_size) / tokens, 2)

        return predict


def _without_reading_ahead(settings: Settings) -> Settings:
    """For a workload with no pauses and made-up answers, where it could only do work that no figure counts."""
    models = {name: options.model_copy(update={"ahead": None}) for name, options in settings.models.items()}
    return settings.model_copy(update={"ahead": "off", "models": models})


def _told_reuse(_: ApiRequest, exchange: TimedExchange) -> float | None:
    told = exchange.headers.get(REUSE_HEADER)
    return float(told) if told else None
