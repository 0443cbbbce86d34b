import asyncio
from time import perf_counter

import pytest

from proxy.store.background import MAX_TASKS, BackgroundTasks
from proxy.telemetry.logs import MAX_LINES, Log
from proxy.telemetry.metrics import Metrics
from testkit.engine import DONE, USAGE, Latch, chunk, completion
from testkit.serving import eventually


def with_cached(details):
    return lambda call: call.respond(completion("hi", usage=USAGE | {"prompt_tokens_details": details}))


def test_ttft_is_the_first_token_and_not_the_role_chunk(proxy, engine):
    latch = Latch()

    async def script(call):
        await call.write(b": ping\n\n", chunk({"role": "assistant", "content": ""}))
        await latch.wait()
        await call.write(chunk({"reasoning": "Hm"}), chunk({"content": "Hi"}), chunk(finish="stop"), DONE)

    engine.script = script
    sent, stream, opened = perf_counter(), proxy.open_stream(), perf_counter()
    role_chunk_seconds = opened - sent
    eventually(lambda: perf_counter() - opened > role_chunk_seconds)
    latch.open()
    stream.read()
    proxy.chat(stream=True)
    assert proxy.metric("ttft_seconds_sum", cache="miss") > role_chunk_seconds
    assert [proxy.metric("ttft_seconds_count", cache=cache, model="m") for cache in ("miss", "hit")] == [1, 1]
    assert proxy.metric("time_between_tokens_seconds_count") == 1


def test_an_error_has_no_ttft(proxy, engine):
    engine.script = lambda call: call.respond({"error": {"message": "no"}}, 400)
    proxy.chat()
    assert (proxy.metric("ttft_seconds_count"), proxy.metric("errors_total", reason="engine_error")) == (0, 1)


def test_unknown_reuse_is_not_zero_reuse(proxy, engine):
    for details in (None, {}, {"cached_tokens": None}, {"cached_tokens": 0}, {"cached_tokens": 8}):
        engine.script = with_cached(details)
        proxy.chat(temperature=1)
    counts = [proxy.metric(f"{name}_tokens_total") for name in ("prompt", "engine_reported", "engine_cached", "output")]
    assert counts == [50, 20, 8, 15]


def test_hits_and_prefix_reuse_are_separate_savings(start_proxy, engine):
    engine.script = with_cached({"cached_tokens": 8})
    proxy = start_proxy(models={"m": {"prices": {"prompt": 1e6, "output": 2e6}}})
    for _ in range(3):
        proxy.chat()
    assert (proxy.metric("engine_cached_tokens_total"), proxy.metric("saved_tokens_total", kind="prompt")) == (8, 20)
    assert [proxy.metric("saved_cost_total", source=source) for source in ("prefix", "answer")] == [8, 32]


@pytest.mark.parametrize("count", [-5, "ten", 1.5, True, 10**400])
def test_a_senseless_count_costs_no_request(proxy, engine, count):
    engine.script = lambda call: call.respond(completion("hi", usage={"prompt_tokens": count}))
    assert [proxy.chat().status_code for _ in range(2)] == [200, 200]
    assert proxy.metric("prompt_tokens_total") == 0


def test_a_log_that_nobody_reads_is_bounded(caplog):
    metrics = Metrics()
    log = Log(metrics)
    for _ in range(MAX_LINES + 5):
        log.request({})
    assert metrics.registry.get_sample_value("warmfront_degraded_total", {"mode": "log"}) == 5
    assert len(caplog.messages) == 1


async def test_background_work_is_bounded(caplog):
    metrics = Metrics()
    background = BackgroundTasks(metrics)
    tasks = [background.start(asyncio.sleep(0)) for _ in range(MAX_TASKS + 2)]
    await asyncio.wait(tasks[:MAX_TASKS])
    assert metrics.registry.get_sample_value("warmfront_degraded_total", {"mode": "background"}) == 2
    assert len(caplog.messages) == 1
