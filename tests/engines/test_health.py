"""How Warmfront reacts to the health and the models that its engines report."""

from proxy.config.upstream import Limits, Timeouts, UpstreamOptions
from proxy.engines.engine import Engine
from proxy.engines.exchange import Outgoing
from proxy.telemetry.metrics import Metrics
from testkit.engine import Latch
from testkit.serving import eventually


def listing(name, owner, **card):
    return {"object": "list", "data": [{"id": name, "object": "model", "owned_by": owner, **card}]}


def watched(engine):
    return Engine(UpstreamOptions(url=engine.url, http="1.1"), Timeouts(), Limits(), Metrics())


def test_an_engine_that_answers_to_any_name_gets_no_model_that_another_lists(start_proxy, start_engine):
    engines = {name: start_engine() for name in ("big", "small")}
    for name, engine in engines.items():
        engine.pages["/v1/models"] = listing(name, "llamacpp")
    proxy = start_proxy(upstream=[engine.url for engine in engines.values()])
    eventually(lambda: {model.id for model in proxy.sdk.models.list()} == {"big", "small"})
    for number in range(20):
        proxy.chat(str(number), model="big")
    assert [len(engine.calls) for engine in engines.values()] == [20, 0]
    assert proxy.metric("requests_total", model="big") == 20
    assert proxy.chat(model="anything").status_code == 200


async def test_vllm_is_down_when_its_health_route_says_so(engine):
    engine.pages["/v1/models"] = listing("m", "vllm")
    upstream = watched(engine)
    await upstream.check()
    assert upstream.up
    engine.statuses["/health"] = 503
    await upstream.check()
    assert "/health answered 503" in upstream.fault.message


async def test_a_hiccup_of_the_list_of_models_changes_nothing(engine):
    engine.pages["/v1/models"] = listing("m", "vllm", root="/weights/1")
    upstream = watched(engine)
    await upstream.check()
    before = upstream.info
    engine.statuses["/v1/models"] = 429
    await upstream.check()
    assert (upstream.info, before.profile.kind, upstream.up) == (before, "vllm", True)


async def test_requests_start_no_checks_of_an_engine_that_is_loading(engine):
    engine.statuses["/v1/models"] = 503
    upstream = watched(engine)
    await upstream.check()
    engine.statuses.clear()
    await upstream.wait_for_first_probe()
    assert not upstream.probed


async def test_an_engine_that_serves_is_not_down_for_a_check_that_timed_out(engine, monkeypatch):
    upstream = watched(engine)
    await upstream.check()

    monkeypatch.setattr("proxy.engines.engine.ASK_SECONDS", 0.5)
    engine.pages["/v1/models"] = Latch().wait
    checking = upstream.check()
    await upstream.send(Outgoing("POST", "/v1/chat/completions", {}, b"{}", True))
    await checking
    assert upstream.up
    await upstream.check()
    assert not upstream.up


async def test_llama_cpp_python_is_not_asked_for_its_models_again_since_that_ends_its_stream(engine):
    engine.pages["/v1/models"] = listing("m", "me")
    engine.statuses["/v1/engines/copilot-codex/completions"] = 405
    upstream = watched(engine)
    await upstream.check()
    engine.pages_asked.clear()
    await upstream.check()
    assert (upstream.up, list(upstream.info.models), engine.pages_asked) == (True, ["m"], [])

    engine.pages["/v1/models"] = listing("other", "vllm")  # another program has taken the port
    engine.statuses["/v1/engines/copilot-codex/completions"] = 404
    await upstream.check()
    assert list(upstream.info.models) == ["other"]
    engine.stop()
    await upstream.check()
    assert not upstream.up
