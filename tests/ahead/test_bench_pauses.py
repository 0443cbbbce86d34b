"""`warmfront bench` with real answers and pauses."""

import asyncio
import json
from contextlib import suppress

from proxy.commands.bench import live_chat
from testkit.commands import warmfront
from tests.ahead.engine import Model, until


def test_work_in_the_pauses_counts_as_prefill(engine, monkeypatch):
    model, next_turn = Model(engine, "vllm"), live_chat.LiveChat.next_turn

    async def after_reading_ahead(chat, query):
        query = await next_turn(chat, query)
        has_slid = any(f"card is {number}" in query.request["messages"][-1]["content"] for number in (105, 106, 107))
        if has_slid and any(b"card is 107" in read.call.body for read in model.real):  # the direct side is done
            with suppress(AssertionError):  # an engine that seems busy for a moment costs one prediction
                await asyncio.to_thread(until, lambda: model.holds(query.request["messages"][:-1]))
        return query

    monkeypatch.setattr(live_chat, "PAUSE_SECONDS", 0)
    monkeypatch.setattr(live_chat.LiveChat, "next_turn", after_reading_ahead)
    flags = ("--workload", "pauses", "--requests", 8, "--prompt-tokens", 100, "--json")
    result = warmfront("bench", "--upstream", engine.url, *flags)

    [workload] = json.loads(result.stdout)["workloads"]
    best = max(workload["warmfront"]["samples"], key=lambda sample: sample["ahead_used_tokens"] or 0)
    assert best["cached_tokens"] > 0.9 * best["prompt_tokens"]
    assert best["ahead_used_tokens"] > 200
    assert 0.9 < workload["warmfront"]["prefill_tokens"] / workload["direct"]["prefill_tokens"] < 1.1
