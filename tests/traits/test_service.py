"""`ModelTraits` in front of scripted engines, over real sockets and with real Redis."""

import asyncio
from types import SimpleNamespace

import pytest

from proxy.config.redis_address import parse_address
from proxy.config.redis_client import connect
from proxy.config.upstream import Limits, Timeouts, UpstreamOptions
from proxy.engines import idle, pacing
from proxy.engines.engine import Engine
from proxy.model.request import RequestHead
from proxy.prompt.template import LateSystem, TemplateShape, ToolsAt
from proxy.store.memory import MemoryStore
from proxy.store.redis import RedisStore
from proxy.telemetry.metrics import Metrics
from proxy.traits import service
from proxy.traits.service import ModelTraits, Traits
from testkit.engine import Latch
from testkit.model_engine import ScriptedModel, forgetful, pose_as_llamacpp
from tests.tokens import models
from tests.traits import templates

IN_PLACE = TemplateShape(ToolsAt.AFTER_FIRST_SYSTEM, LateSystem.IN_PLACE)
ALL_QUESTIONS = 108


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    for module, names in (
        (service, ("TICK_SECONDS", "RELOAD_SECONDS")),
        (pacing, ("FIRST_RETRY_SECONDS", "LAST_RETRY_SECONDS")),
        (idle, ("SPARE_QUIET", "SPARE_QUIET_AFTER_SKIP")),
    ):
        for name in names:
            monkeypatch.setattr(module, name, 0.01)


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():  # noqa: ASYNC110 (the engine runs in another thread)
            await asyncio.sleep(0.005)


class Replica:
    """The parts of one Warmfront that traits need."""

    def __init__(self, urls, redis=None, key=None, tokenizer=None):
        self.metrics = Metrics()
        self.engines = [Engine(UpstreamOptions(url=url, key=key), Timeouts(), Limits(), self.metrics) for url in urls]
        self.store = RedisStore(connect(parse_address(redis)), 2, self.metrics) if redis else MemoryStore(1 << 20)
        self.queues = idle.IdleQueues(self.engines, self.store)
        self.traits = ModelTraits(self.queues, {}, tokenizer, self.store, self.metrics)

    def of(self, model="m"):
        return self.traits.of(self.engines, model)

    def want_probe(self):
        self.traits.want_probe(self.engines, "m")

    @property
    def view(self):
        return self.traits.views()[0]

    async def verdict(self):
        self.want_probe()
        await until(lambda: self.view.probe not in (None, "pending"))
        return self.view.probe

    def metric(self, name, **labels):
        return self.metrics.registry.get_sample_value(f"warmfront_{name}_total", labels) or 0

    async def rounds(self):
        """Lets the background work come round often enough to do whatever it means to."""
        for _ in range(20):
            self.of()
            await self.engines[0].check()


@pytest.fixture
async def start(engine):
    tasks, engines = [], []

    async def start(*scripted, **options):
        replica = Replica([each.url for each in scripted or [engine]], **options)
        await asyncio.gather(*(each.check() for each in replica.engines))
        engines.extend(replica.engines)
        tasks.extend(asyncio.create_task(job()) for job in (replica.traits.run, replica.store.run))
        return replica

    yield start
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    for each in engines:
        await each.transport.close()


@pytest.fixture
def model(engine):
    pose_as_llamacpp(engine)
    return ScriptedModel(engine, templates.IN_PLACE)


async def test_llamacpps_template_is_read_once_before_any_request_and_nothing_is_probed_unasked(start, model):
    replica = await start()

    await until(lambda: replica.traits.views() and replica.view.template_from == "engine")
    assert replica.of("any name") == Traits(IN_PLACE, late_system_passed=False)
    await replica.rounds()
    assert (len(model.renders), model.questions, replica.view.probe) == (8, [], None)


async def test_a_model_that_passes_is_asked_once_greedily_and_briefly(start, model):
    replica = await start()

    assert await replica.verdict() == "passed"
    assert replica.of() == Traits(IN_PLACE, late_system_passed=True)
    replica.want_probe()
    await replica.rounds()
    assert len(model.questions) == replica.metric("probe_answers") == ALL_QUESTIONS
    assert replica.metric("probes", verdict="passed") == 1
    sent = model.questions[0].json
    assert (sent["temperature"], sent["max_tokens"], sent["chat_template_kwargs"]["enable_thinking"]) == (0, 16, False)


@pytest.mark.parametrize(("answer", "verdict"), [(forgetful, "failed"), (lambda _: None, "inconclusive")])
async def test_other_verdicts_do_not_allow_the_place(start, model, answer, verdict):
    model.answer = answer
    replica = await start()

    assert await replica.verdict() == verdict
    assert replica.of() == Traits(IN_PLACE, late_system_passed=False)


async def test_a_template_that_moves_system_messages_is_not_probed(start, model):
    model.template = templates.GATHERING
    replica = await start()

    replica.want_probe()
    await until(lambda: replica.of().template.late_system is LateSystem.GATHERED)
    await replica.rounds()
    assert (model.questions, replica.view.probe) == ([], None)


async def test_a_request_cancels_the_open_question_and_the_probe_goes_on_after_it(start, model):
    latch = Latch()

    async def hold_the_tenth(_):
        if len(model.questions) == 10:
            await latch.wait()

    model.before_answer = hold_the_tenth
    replica = await start()
    replica.want_probe()
    await until(lambda: len(model.questions) == 10)

    await replica.engines[0].limiter.enter("tenant")
    await replica.queues[replica.engines[0]].make_way(SimpleNamespace(head=RequestHead("POST", "/", "", {})), None)
    await until(lambda: model.questions[9].abandoned)
    await replica.rounds()
    assert (len(model.questions), replica.view.probe) == (10, "pending")

    replica.engines[0].limiter.leave()
    assert await replica.verdict() == "passed"
    assert len(model.questions) == ALL_QUESTIONS + 1


@pytest.mark.parametrize(
    ("pose", "path", "busy"),
    [
        (pose_as_llamacpp, "/slots", [{"is_processing": False}, {"is_processing": True}]),
        (models.pose_as_vllm, "/metrics", b'vllm:num_requests_running{engine="0",model_name="m"} 2.0\n'),
    ],
)
async def test_the_probe_waits_for_an_engine_that_works_for_others(start, engine, pose, path, busy):
    pose(engine)
    model = ScriptedModel(engine, templates.IN_PLACE)
    idle_page, engine.pages[path] = engine.pages[path], busy
    replica = await start()

    replica.want_probe()
    await until(lambda: replica.view.probe == "pending")
    await replica.rounds()
    assert model.questions == []

    engine.pages[path] = idle_page
    assert await replica.verdict() == "passed"


@pytest.mark.parametrize(("pose", "path"), [(pose_as_llamacpp, "/slots"), (models.pose_as_vllm, "/metrics")])
async def test_a_server_that_may_be_someone_elses_is_not_probed(start, engine, pose, path):
    pose(engine)
    engine.statuses[path] = 404
    model, replica = ScriptedModel(engine, templates.IN_PLACE), await start(key="paid-for")

    replica.want_probe()
    await until(lambda: replica.view.fault)
    assert (replica.view.fault, model.questions) == (f"it does not show {path}, so it may be someone else's", [])


async def test_replicas_and_restarts_share_one_probe_until_the_weights_change(start, engine, model, start_redis):
    redis = start_redis()
    first, second = await start(redis=redis.url), await start(redis=redis.url)

    assert await asyncio.gather(first.verdict(), second.verdict()) == ["passed", "passed"]
    restarted = await start(redis=redis.url)
    await until(lambda: restarted.of().late_system_passed)
    assert len(model.questions) == ALL_QUESTIONS
    assert all(redis.client.ttl(key) > 0 for key in redis.client.scan_iter())

    pose_as_llamacpp(engine, weights="other.gguf")
    model.answer = forgetful
    await first.engines[0].check()
    assert not first.of().late_system_passed
    assert await first.verdict() == "failed"


async def test_the_probe_runs_while_redis_is_down(start, model, start_redis):
    redis = start_redis()
    redis.stop()

    assert await (await start(redis=redis.url)).verdict() == "passed"


async def test_the_upstreams_key_is_sent(start, model):
    assert await (await start(key="secret")).verdict() == "passed"
    assert {call.headers["authorization"] for call in model.renders + model.questions} == {"Bearer secret"}


@pytest.mark.parametrize(
    ("fail", "fault"),
    [
        (lambda call: call.respond({"error": "Unauthorized"}, 401), "need the upstream's `key`"),
        (lambda call: call.respond({"error": "out of memory"}, 500), "answered 500"),
        (lambda call: call.respond(b"<html>", 200, "text/html"), "gave no chat completion"),
        (lambda call: call.drop(), "connection to the engine broke"),
        (lambda call: Latch().wait(), "took more than"),
    ],
)
async def test_a_fault_is_no_verdict_and_the_probe_is_tried_again(start, model, fail, fault, caplog, monkeypatch):
    async def answer_badly(call):
        await fail(call)
        return True

    monkeypatch.setattr(idle, "CALL_SECONDS", 0.3 if "took" in fault else 60)
    model.before_answer = answer_badly
    replica = await start()

    replica.want_probe()
    await until(lambda: replica.metric("degraded", mode="probe") >= 2)
    assert (replica.view.probe, replica.view.scores) == ("pending", ())
    assert fault in replica.view.fault
    assert sum(record.getMessage().startswith("probe: http") for record in caplog.records) == 1

    model.before_answer = None
    monkeypatch.setattr(idle, "CALL_SECONDS", 60)
    assert await replica.verdict() == "passed"
    assert replica.view.fault is None


async def test_a_template_that_cannot_be_read_is_unknown_until_it_can(start, engine, caplog):
    pose_as_llamacpp(engine)
    replica = await start()

    await until(lambda: replica.of() == Traits() and replica.metric("degraded", mode="template") >= 2)
    assert sum("/apply-template answered 404" in record.getMessage() for record in caplog.records) == 1

    ScriptedModel(engine, templates.IN_PLACE)
    await until(lambda: replica.of().template == IN_PLACE)


@pytest.mark.parametrize("pose", [pose_as_llamacpp, lambda _: None])
async def test_the_tokenizer_stands_in_for_an_engine_that_does_not_render(start, engine, pose, tmp_path):
    pose(engine)
    replica = await start(tokenizer=models.save(tmp_path, models.byte_level(), chat_template=templates.IN_PLACE))

    await until(lambda: replica.of().template == IN_PLACE)
    assert replica.view.template_from == "tokenizer"


async def test_a_server_of_an_unknown_kind_gets_no_request(start, engine, tmp_path):
    model = ScriptedModel(engine, templates.IN_PLACE)
    replica = await start(tokenizer=models.save(tmp_path, models.byte_level(), chat_template=templates.IN_PLACE))

    replica.want_probe()
    await until(lambda: replica.of().template == IN_PLACE)
    await replica.rounds()
    assert (replica.of().late_system_passed, model.renders, engine.calls) == (False, [], [])


async def test_the_most_cautious_engine_counts(start, engine, model, start_engine):
    forgetting, gathering = start_engine(), start_engine()
    pose_as_llamacpp(forgetting, "forgetting.gguf")
    pose_as_llamacpp(gathering, "gathering.gguf")
    ScriptedModel(forgetting, templates.IN_PLACE, forgetful)
    ScriptedModel(gathering, templates.GATHERING)
    replica = await start(engine, forgetting, gathering)

    replica.want_probe()
    await until(lambda: [view.probe for view in replica.traits.views()] == ["passed", "failed", None])

    assert replica.traits.of(replica.engines[:1], "m") == Traits(IN_PLACE, late_system_passed=True)
    assert replica.traits.of(replica.engines[:2], "m") == Traits(IN_PLACE, late_system_passed=False)
    assert replica.of() == Traits(TemplateShape(ToolsAt.AFTER_SYSTEM, LateSystem.GATHERED))


async def test_names_that_clients_make_up_are_bounded_and_do_not_evict_a_model_in_use(start, engine, tmp_path):
    engine.statuses["/v1/models"] = 401
    replica = await start(tokenizer=models.save(tmp_path, models.byte_level(), chat_template=templates.IN_PLACE))
    await until(lambda: replica.of().template == IN_PLACE)

    for number in range(2 * service.MAX_MODELS):
        replica.of(f"model {number}")
        assert replica.of().template == IN_PLACE
    assert len(replica.traits.views()) == service.MAX_MODELS
