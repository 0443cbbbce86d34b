"""Warmfront's own calls leave no trace: through a running Warmfront, in front of scripted engines."""

import time
from itertools import count

import pytest

from proxy.ahead import service as ahead
from proxy.ahead.predict import PLACEHOLDER
from proxy.engines import idle, ollama_loads, pacing
from proxy.traits import service as traits
from testkit.commands import warmfront
from testkit.engine import Latch
from testkit.model_engine import ANSWERS, ScriptedModel, attentive
from testkit.ollama import piece, scripted_ollama, stream
from tests.ahead.engine import SYSTEM, Chat, Model, until
from tests.traits import templates

DEFAULT_CONTEXT, TRAINED_CONTEXT = 4096, 8192
FOR_EVER = "2319-01-01T00:00:00Z"


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    monkeypatch.setattr(ahead, "TICK_SECONDS", 0.01)
    monkeypatch.setattr(traits, "TICK_SECONDS", 0.01)
    for name in ("SPARE_QUIET_IF_EVICTING", "SPARE_QUIET_AFTER_SKIP", "EXPECT_SECONDS"):
        monkeypatch.setattr(idle, name, 0.01)


def pause():
    """Several times as long as Warmfront takes to start a call that it means to make."""
    time.sleep(0.3)


class Ollama:
    """Loads its model as Ollama does: anew for other options, and with the lifetime that a request last named."""

    def __init__(self):
        self.engine = scripted_ollama().start()
        self.model = ScriptedModel(self.engine, templates.IN_PLACE)
        self.engine.script, render = self._answer, self.engine.renderer
        self.engine.renderer = lambda call: self._take(call) or render(call)
        self.loads, self.keep_alive, self.own, self._uses = [], None, [], count()

    def use(self, options=None, keep_alive=None):
        options = {"num_ctx": DEFAULT_CONTEXT, **(options or {})}
        options = {name: value for name, value in options.items() if name in ("num_ctx", "num_gpu")}
        if self.loads[-1:] != [options]:
            self.loads, self.keep_alive = [*self.loads, options], "5m"
        self.keep_alive = keep_alive or self.keep_alive
        expires_at = f"{FOR_EVER if self.keep_alive == -1 else '2027'} {next(self._uses)}"
        shown = {"context_length": min(options["num_ctx"], TRAINED_CONTEXT), "expires_at": expires_at}
        self.engine.pages["/api/ps"] = {"models": [{"name": "m:latest", "digest": "m-1", **shown}]}

    def _take(self, call):
        fields = call.json if call.path == "/api/chat" else {}
        self.use(fields.get("options"), fields.get("keep_alive"))
        if "num_predict" in call.json.get("options", {}) or "max_tokens" in call.json:
            self.own.append(call.json)

    async def _answer(self, call):
        if call.path == "/api/show":
            facts = {"general.architecture": "llama", "llama.context_length": TRAINED_CONTEXT}
            return await call.respond({"model_info": facts})
        messages = call.json["messages"]
        if messages[-1]["content"] == "Refuse this":
            return await call.respond({"error": "no"}, 400)
        self._take(call)
        if call.path != "/api/chat":
            return await call.reply()
        text = attentive(messages) if messages[-1]["content"] in ANSWERS else SYSTEM
        if call.json.get("stream") is False:
            return await call.respond(piece(text, done="stop"))
        return await stream(call, piece(text), piece(done="stop"))


@pytest.fixture
def ollama(stack):
    ollama = Ollama()
    stack.callback(ollama.engine.stop)
    return ollama


def say(proxy, text="Hello", system="", status=200, **fields):
    messages = [{"role": "system", "content": system + SYSTEM}, {"role": "user", "content": text}]
    assert proxy.http.post("/api/chat", json={"model": "m", "messages": messages, **fields}).status_code == status


def want_probe(monkeypatch):
    """From now on, each look at the model's traits also asks for the probe."""
    of = traits.ModelTraits.of

    def wanting(self, engines, model):
        self.want_probe(engines, model)
        return of(self, engines, model)

    monkeypatch.setattr(traits.ModelTraits, "of", wanting)


@pytest.mark.parametrize("options", [{"num_ctx": 1024, "num_gpu": 3}, {"num_ctx": 4 * TRAINED_CONTEXT}])
def test_every_kind_of_call_leaves_ollamas_model_as_the_client_loaded_it(ollama, start_proxy, monkeypatch, options):
    proxy = start_proxy(upstream=ollama.engine.url, ahead="auto")
    want_probe(monkeypatch)

    say(proxy, options=options, keep_alive=-1)
    until(lambda: proxy.metric("probes_total", verdict="passed") and proxy.metric("ahead_tokens_total"), seconds=30)

    assert len(ollama.model.renders) == 8
    assert (ollama.loads, ollama.keep_alive) == ([options], -1)
    assert {call["keep_alive"] for call in ollama.own} == {-1}
    assert {call["options"]["num_predict"] for call in ollama.own} == {2, 16}


def test_a_chat_that_the_probe_has_displaced_is_read_again(ollama, start_proxy, monkeypatch):
    monkeypatch.setattr(idle, "SPARE_QUIET_IF_EVICTING", 3600)
    monkeypatch.setattr(idle, "FRESH_SECONDS", 0.05)
    proxy = start_proxy(upstream=ollama.engine.url, ahead="auto")
    want_probe(monkeypatch)
    say(proxy)
    until(lambda: proxy.metric("ahead_tokens_total"))

    monkeypatch.setattr(idle, "SPARE_QUIET_IF_EVICTING", 0)
    until(lambda: proxy.metric("probes_total"), seconds=30)

    until(
        lambda: [message["content"] for message in ollama.own[-1]["messages"]] == [SYSTEM, "Hello", SYSTEM, PLACEHOLDER]
    )


@pytest.mark.parametrize("is_side_request", [True, False])
def test_only_after_a_side_request_is_the_model_loaded_again_for_a_chat(ollama, start_proxy, is_side_request):
    proxy, options = start_proxy(upstream=ollama.engine.url, ahead="auto"), {"num_ctx": 1024}
    say(proxy, options=options)
    text = f"Give this a title: {SYSTEM}" if is_side_request else "Hello"
    proxy.http.post("/api/chat", json={"model": "m", "messages": [{"role": "user", "content": text}]})
    until(lambda: len(ollama.loads) == 2 + is_side_request)
    pause()
    assert ollama.loads == [options, {"num_ctx": DEFAULT_CONTEXT}, *[options] * is_side_request]


def test_calls_that_reach_ollama_late_do_not_bring_back_earlier_options(ollama, start_proxy):
    proxy, options = start_proxy(upstream=ollama.engine.url, ahead="auto"), {"num_ctx": 1024}
    latch, late, render = Latch(), [], ollama.engine.renderer

    async def render_late(call):
        late.append(call)
        await latch.wait()
        await render(call)

    ollama.engine.renderer = render_late
    say(proxy, options=options)
    until(lambda: late)
    title = {"role": "user", "content": f"Give this a title: {SYSTEM}"}
    proxy.http.post("/api/chat", json={"model": "m", "messages": [title]})
    until(lambda: late[0].abandoned and len(late) > 1)
    pause()
    latch.open()
    until(lambda: len(ollama.loads) >= 3)
    pause()
    assert ollama.loads == [options, {"num_ctx": DEFAULT_CONTEXT}, options]


def test_a_request_without_a_lifetime_leaves_the_earlier_one(ollama, start_proxy):
    ollama.use(keep_alive=-1)
    proxy = start_proxy(upstream=ollama.engine.url)

    assert proxy.chat("Hello").status_code == 200
    until(lambda: len(ollama.model.renders) == 8)

    assert (len(ollama.loads), ollama.keep_alive) == (1, -1)


def test_the_options_of_a_refused_request_are_not_used(ollama, start_proxy):
    ollama.use({"num_gpu": 3})
    proxy = start_proxy(upstream=ollama.engine.url)

    say(proxy, "Refuse this", status=400, options={"num_gpu": 1})
    pause()
    assert ollama.own == []

    say(proxy, options={"num_gpu": 3})
    until(lambda: len(ollama.model.renders) == 8)
    assert len(ollama.loads) == 1


@pytest.mark.parametrize("theirs", [{"num_ctx": 512}, {"num_ctx": 1024, "num_gpu": 0}, {"num_ctx": 1024}])
def test_a_model_that_someone_else_has_used_since_is_left_alone(ollama, start_proxy, monkeypatch, theirs):
    monkeypatch.setattr(idle, "SPARE_QUIET_IF_EVICTING", 3600)
    monkeypatch.setattr(idle, "FRESH_SECONDS", 0.01)
    monkeypatch.setattr(ollama_loads, "SETTLE_SECONDS", 0)
    proxy = start_proxy(upstream=ollama.engine.url)
    want_probe(monkeypatch)
    say(proxy, options={"num_ctx": 1024}, keep_alive="1m")
    until(lambda: len(ollama.own) == 8)
    pause()
    pause()

    ollama.use(theirs, keep_alive=-1)
    monkeypatch.setattr(idle, "SPARE_QUIET_IF_EVICTING", 0)
    pause()

    assert (len(ollama.own), ollama.loads[-1], ollama.keep_alive) == (8, theirs, -1)


@pytest.mark.parametrize("options", [{"num_ctx": 1024}, {"num_ctx": 1024, "num_gpu": 0}])
def test_check_keeps_ollamas_context_and_lifetime(ollama, options):
    ollama.use(options, keep_alive=-1)

    result = warmfront("check", "--upstream", ollama.engine.url, "--port", 0)

    assert "It passed the probe" in result.output
    assert ({load["num_ctx"] for load in ollama.loads}, ollama.keep_alive) == ({1024}, -1)


@pytest.mark.parametrize(
    ("kind", "hidden"), [("vllm", "/metrics"), ("sglang", "/metrics"), ("llamacpp", "/slots"), ("ollama", "/api/ps")]
)
@pytest.mark.parametrize("page", [None, b"<html>Welcome</html>"])
def test_a_server_that_shows_only_v1_gets_no_call(engine, start_proxy, caplog, kind, hidden, page):
    model = Model(engine, kind)
    engine.statuses |= {"/server_info": 404, "/get_server_info": 404}
    if page:
        engine.pages[hidden] = page
    else:
        engine.statuses[hidden] = 404
    proxy = start_proxy(ahead="auto")
    chat = Chat(proxy, headers={"authorization": "Bearer paid-for"}).say(3)

    until(lambda: proxy.metric("degraded_total", mode="ahead"))
    chat.say(2)

    assert (len(engine.calls), model.ahead, proxy.metric("ahead_calls_total")) == (5, [], 0)
    assert caplog.text.count("such prefixes are not read ahead") == 1
    assert f"it does not show {hidden}, so it may be someone else's" in caplog.text


@pytest.mark.parametrize(
    ("kind", "pages", "mode"),
    [
        ("vllm", {"/metrics": b""}, "on"),
        ("vllm", {"/metrics": b"# TYPE python_info gauge\n"}, "auto"),
        ("sglang", {"/metrics": b"", "/model_info": {"model_path": "m"}}, "auto"),
        ("llamacpp", {"/slots": {"error": {"code": 501, "type": "not_supported_error"}}}, "auto"),
    ],
)
def test_an_engine_without_statistics_or_with_consent_is_read_ahead(engine, start_proxy, kind, pages, mode):
    model = Model(engine, kind)
    engine.pages |= pages
    chat = Chat(start_proxy(ahead=mode)).say(3)

    until(lambda: model.holds(chat.prefix))


def test_only_one_request_waits_for_calls_that_hang(engine, start_proxy, monkeypatch, threads):
    monkeypatch.setattr(idle, "JOIN_SECONDS", 0.2)
    monkeypatch.setattr(pacing, "FIRST_RETRY_SECONDS", 0)
    model, proxy = Model(engine, "llamacpp"), start_proxy(ahead="auto")
    model.hold()
    chat = Chat(proxy).say(3)
    until(lambda: model.ahead and not model.ahead[-1].call.abandoned)
    chat.say()
    assert proxy.metric("ahead_calls_total", outcome="failed") == 1

    monkeypatch.setattr(idle, "JOIN_SECONDS", 3600)
    for _ in range(3):
        calls = len(model.ahead)
        until(lambda calls=calls: len(model.ahead) > calls or not model.ahead[-1].call.abandoned)
        threads.submit(chat.say).result(timeout=10)


@pytest.mark.parametrize("status", [429, 503])
def test_an_overloaded_engine_gets_a_rest(engine, start_proxy, status):
    model, proxy = Model(engine, "vllm"), start_proxy(ahead="auto")
    model.status, chat = status, Chat(proxy).say(3)
    until(lambda: proxy.metric("ahead_calls_total", outcome="failed"))

    chat.say()
    pause()

    assert len(model.ahead) == 1


def test_the_pause_doubles_with_each_failure_and_shrinks_only_step_by_step():
    backoff, pauses = pacing.Backoff(), []
    for step in ("fail", "fail", "fail", "succeed", "fail", *["fail"] * 20):
        backoff.succeed() if step == "succeed" else backoff.fail(0)
        pauses.append(backoff.until)

    assert pauses[:5] == [5, 10, 20, 20, 20]
    assert pauses[-1] == 900


def test_reading_ahead_takes_the_budget_off_a_messages_request_that_thinks(engine, start_proxy):
    Model(engine, "vllm")
    answer = {"type": "message", "role": "assistant", "content": [{"type": "text", "text": SYSTEM}]}
    engine.script = lambda call: call.respond({**answer, "stop_reason": "end_turn"})
    proxy, history = start_proxy(ahead="auto"), []
    fields = {"model": "m", "max_tokens": 4096, "thinking": {"type": "enabled", "budget_tokens": 2048}}
    for turn in range(4):
        history.append({"role": "user", "content": f"What is number {turn} of the list?"})
        proxy.http.post("/v1/messages", json={**fields, "system": SYSTEM, "messages": history[-3:]})
        history.append({"role": "assistant", "content": answer["content"]})

    until(lambda: engine.calls[-1].json["max_tokens"] == 2)
    assert engine.calls[-1].json["thinking"] == {"type": "adaptive"}
