"""Several engines behind one Warmfront, or two."""

import pytest

from testkit.proxy import content_of, events_of
from testkit.serving import eventually

SYSTEM = {"role": "system", "content": "You answer questions about trains."}


@pytest.fixture
def engines(start_engine):
    return [start_engine(), start_engine()]


@pytest.fixture
def gateway(start_proxy, engines):
    return start_proxy(upstream=[engine.url for engine in engines])


def turn(conversation, number):
    roles = ["user", "assistant"] * number + ["user"]
    return [SYSTEM, *({"role": role, "content": f"{conversation}/{n}"} for n, role in enumerate(roles))]


def conversations_on(engine):
    return {call.json["messages"][1]["content"] for call in engine.calls}


def test_each_conversation_returns_to_its_engine_through_either_replica(start_proxy, engines, redis_server):
    settings = {"upstream": [e.url for e in engines], "redis": redis_server.url, "timeouts": {"redis": 10}}
    replicas = [start_proxy(**settings), start_proxy(**settings)]
    for number in range(3):
        for conversation in range(40):
            replicas[number % 2].chat(messages=turn(conversation, number), temperature=1)
    first, second = map(conversations_on, engines)
    assert not first & second
    assert 16 <= len(first) <= 24


def test_an_idle_pool_spreads_new_conversations_and_a_hot_one_spills(gateway, engines):
    for conversation in range(5):
        gateway.chat(messages=turn(conversation, 0))
    assert sorted(len(engine.calls) for engine in engines) == [2, 3]
    for engine in engines:
        engine.hold()
    streams = [gateway.open_stream(messages=turn("hot", 1), temperature=1) for _ in range(30)]
    assert min(len(engine.calls) for engine in engines) >= len(streams) // 4


def test_models_go_to_their_pools_and_are_all_listed(start_proxy, start_engine):
    small, large, named = (
        start_engine(models=["small"]),
        start_engine(models=["large"]),
        start_engine(models=["x", "y"]),
    )
    proxy = start_proxy(upstream=[small.url, large.url, {"url": named.url, "models": ["x"]}])
    assert [model.id for model in proxy.sdk.models.list()] == ["small", "large", "x"]
    for model in ["small", "large", "x"] * 3:
        proxy.chat(model=model, temperature=1)
    assert [{call.json["model"] for call in e.calls} for e in (small, large, named)] == [{"small"}, {"large"}, {"x"}]


def test_a_model_of_no_pool_is_not_found(start_proxy, engine):
    response = start_proxy(upstream={"url": engine.url, "models": ["other"]}).chat()
    assert (response.status_code, response.json()["error"]["code"]) == (404, "model_not_found")


def test_killing_an_engine_fails_only_the_streams_that_had_begun_on_it(gateway, engines, threads):
    doomed, survivor = engines
    latch, kill = survivor.hold(), doomed.hold()

    async def dies(call):
        if call.json["stream"]:
            await call.reply(lambda: dies_later(call))
        await dies_later(call)

    async def dies_later(call):
        await kill.wait()
        await call.drop()

    doomed.script = dies
    streams = [threads.submit(gateway.chat, f"stream {number}", stream=True) for number in range(30)]
    documents = [threads.submit(gateway.chat, f"document {number}", stream=False) for number in range(30)]
    eventually(lambda: len(doomed.calls) + len(survivor.calls) == 60)
    begun = sum(call.json["stream"] for call in doomed.calls)
    assert 0 < begun < len(doomed.calls)
    kill.open()
    doomed.stop()
    latch.open()
    assert sum("error" in events_of(stream.result())[-1] for stream in streams) == begun
    assert {document.result().status_code for document in documents} == {200}
    assert {gateway.chat(f"later {number}").status_code for number in range(10)} == {200}
    assert gateway.metric("upstream_up") == 1

    doomed.start()
    eventually(lambda: gateway.metric("upstream_up") == 2)


def test_an_engine_that_says_503_is_passed_over(gateway, engines, caplog):
    engines[0].script = lambda call: call.respond({"error": {"message": "busy"}}, 503)
    assert {gateway.chat(str(number)).status_code for number in range(40)} == {200}
    assert 3 <= len(engines[0].calls) < 15
    assert gateway.metric("retries_total") == len(engines[0].calls)
    assert "engine_down" in caplog.text


def test_retries_have_a_budget(start_proxy, engines):
    proxy = start_proxy(upstream=[engine.url for engine in engines], limits={"in_flight": 8})
    for engine in engines:
        engine.script = lambda call: call.respond({"error": {"message": "busy"}}, 503)
    assert {proxy.chat(str(number)).json()["error"]["message"] for number in range(100)} == {"busy"}
    assert sum(len(engine.calls) for engine in engines) <= 100 + 32 + 20
    assert proxy.metric("degraded_total", mode="retry_budget") > 0


def test_a_request_of_unknown_effect_is_not_sent_twice(gateway, engines):
    for engine in engines:
        engine.script = lambda call: call.drop()
    assert gateway.http.post("/v1/files", content=b"x").status_code == 502
    assert sum(len(engine.calls) for engine in engines) == 1


def test_conversations_stay_at_home_while_redis_is_down(start_proxy, engines, redis_server):
    proxy = start_proxy(upstream=[engine.url for engine in engines], redis=redis_server.url)
    redis_server.stop()
    for number in range(2):
        for conversation in range(30):
            assert content_of(proxy.chat(messages=turn(conversation, number)))
    assert not conversations_on(engines[0]) & conversations_on(engines[1])
