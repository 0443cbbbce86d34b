"""Reading ahead through a running Warmfront."""

import json
from itertools import count, pairwise
from types import SimpleNamespace

import pytest

from proxy.ahead import reader, service
from proxy.ahead.predict import PLACEHOLDER
from proxy.engines import idle
from proxy.traits import service as traits
from testkit.commands import warmfront
from testkit.model_engine import ScriptedModel
from testkit.ollama import chat_body, piece, scripted_ollama, stream
from tests.ahead.engine import SYSTEM, Chat, Model, until
from tests.traits import templates


@pytest.fixture
def start(engine, start_proxy):
    return lambda kind, **settings: (Model(engine, kind), start_proxy(**{"ahead": "auto", **settings}))


@pytest.fixture
def rounds(monkeypatch):
    """`rounds.wait()` returns once each Warmfront has had nothing left to read."""
    idle, find = {}, reader.Backlog.next

    def next_job(backlog, now):
        job = find(backlog, now)
        idle[backlog] = idle.get(backlog, 0) + 1 if job is None else 0
        return job

    def wait():
        idle.update(dict.fromkeys(idle, 0))
        until(lambda: min(idle.values(), default=0) >= 6)

    monkeypatch.setattr(reader.Backlog, "next", next_job)
    monkeypatch.setattr(service, "TICK_SECONDS", 0.01)
    return SimpleNamespace(wait=wait)


@pytest.mark.parametrize("kind", ["llamacpp", "vllm", "ollama"])
def test_a_sliding_window_waits_only_for_its_new_message(start, kind):
    model, proxy = start(kind)
    chat = Chat(proxy, window=4).say(4)
    until(lambda: model.holds(chat.prefix))
    chat.say()
    assert model.real[-1].characters < 50
    assert model.real[-1].call.json["messages"][1:-1] == chat.history[-6:-2]
    assert 120 < proxy.metric("ahead_used_tokens_total") <= proxy.metric("ahead_tokens_total")


def test_explain_reads_ahead_before_the_same_turns_as_serving(start, rounds, tmp_path):
    model, proxy = start("llamacpp")
    chat, log, served, explained = Chat(proxy, window=4), tmp_path / "log", [], []
    for _ in range(7):
        served.append(len(model.ahead))
        chat.say()
        rounds.wait()
    for turn in range(1, 8):
        log.write_text(json.dumps([read.call.json for read in model.real[:turn]]))
        explained.append(json.loads(warmfront("explain", log, "--json").stdout)["ahead"]["read"])
    grew = [[after > before for before, after in pairwise(totals)] for totals in (served, explained)]
    assert grew[0] == grew[1]
    assert set(grew[0]) == {False, True}


def test_tokens_read_ahead_are_neither_saved_nor_charged(start):
    tenants = {"one": {"keys": ["secret-key"], "requests_per_minute": 5}}
    model, proxy = start("llamacpp", tenants=tenants, salt_secret="pepper")
    chat = Chat(proxy, headers={"authorization": "Bearer secret-key", "x-request-id": "mine"}, top_k=7).say(3)
    until(lambda: model.holds(chat.prefix))
    before = proxy.metric("engine_cached_tokens_total")
    chat.say()
    assert proxy.metric("engine_cached_tokens_total") - before == pytest.approx(len(SYSTEM) / 4, abs=12)
    assert proxy.metric("requests_total", route="chat") == proxy.metric("upstream_requests_total") == 4
    ahead, real = model.ahead[0].call, model.real[0].call
    assert (ahead.json["cache_salt"], ahead.json["top_k"]) == (real.json["cache_salt"], 7)
    assert "x-request-id" not in ahead.headers
    chat.say()


def test_a_conversation_that_a_title_request_evicted_is_read_again(start):
    model, proxy = start("ollama")
    chat = Chat(proxy, window=100).say()
    for _ in range(5):
        proxy.chat(f"Write a title for this: {chat.history[-1]['content']}", temperature=1)
        until(lambda: model.holds(chat.prefix))
        chat.say()
        assert model.real[-1].characters < 50


def test_the_one_slot_stays_with_the_likelier_conversation(start, rounds):
    model, proxy = start("ollama")
    Chat(proxy, window=100, name="A").say()
    latest = Chat(proxy, window=100, name="B").say()
    rounds.wait()
    assert model.holds(latest.prefix)


def test_the_probe_leaves_the_pauses_of_a_chat_to_reading_ahead(engine, start_proxy, rounds, monkeypatch):
    monkeypatch.setattr(traits, "TICK_SECONDS", 0.01)
    monkeypatch.setattr(idle, "EXPECT_SECONDS", 3600)
    monkeypatch.setattr(idle, "SPARE_QUIET", 0)
    model, probed = Model(engine, "llamacpp"), ScriptedModel(engine, templates.IN_PLACE)
    proxy = start_proxy(ahead="auto")
    chat = Chat(proxy, window=100).say(3)
    rounds.wait()
    chat.clock = count()  # from here on, the probe is wanted
    for _ in range(8):
        chat.say()
        rounds.wait()
    assert model.ahead
    assert probed.questions == []
    monkeypatch.setattr(idle, "EXPECT_SECONDS", 0)  # the person has left
    until(lambda: proxy.metric("probes_total") == 1, seconds=30)


def test_a_well_ordered_chat_needs_no_call(start, rounds):
    model, proxy = start("llamacpp")
    Chat(proxy, window=100).say(4)
    rounds.wait()
    assert model.ahead == []


@pytest.mark.parametrize(
    ("kind", "settings", "options"),
    [
        ("generic", {}, {}),
        ("vllm", {"rewrite": {"mode": "observe"}}, {}),
        ("vllm", {"models": {"m": {"ahead": "off"}}}, {}),
        ("ollama", {"models": {"m:latest": {"ahead": "off"}}}, {}),
        ("ollama", {"workers": 2}, {}),
        ("vllm", {}, {"headers": {"x-warmfront-rewrite": "off"}}),
        ("vllm", {}, {"headers": {"cache-control": "no-store"}}),
        ("vllm", {}, {"store": True}),
        ("vllm", {}, {"tools": [{"type": "web_search"}]}),
    ],
)
def test_what_is_never_read_ahead(start, rounds, kind, settings, options):
    model, proxy = start(kind, **settings)
    Chat(proxy, **options).say(4)
    rounds.wait()
    assert model.ahead == []


def test_on_includes_other_servers(start):
    model, proxy = start("generic", ahead="off", models={"m": {"ahead": "on"}})
    chat = Chat(proxy).say(3)
    until(lambda: model.holds(chat.prefix))


def test_an_unloaded_model_is_not_loaded(start, rounds):
    model, proxy = start("ollama")
    model.engine.pages["/api/ps"] = {"models": []}
    Chat(proxy).say(3)
    rounds.wait()
    assert model.ahead == []


def test_an_engine_that_others_use_is_left_alone(start, rounds):
    model, proxy = start("llamacpp")
    model.engine.pages["/slots"] = [{"is_processing": False}, {"is_processing": True}]
    Chat(proxy).say(3)
    rounds.wait()
    assert model.ahead == []


def test_another_prefix_cancels_the_call(start):
    model, proxy = start("vllm")
    model.hold()
    Chat(proxy).say(3)
    until(lambda: model.ahead and not model.ahead[-1].call.abandoned)
    call = model.ahead[-1].call
    assert proxy.chat("Something else").status_code == 200
    until(lambda: call.abandoned and proxy.metric("ahead_calls_total", outcome="cancelled"))


def test_the_same_prefix_lets_the_call_finish(start, threads):
    model, proxy = start("llamacpp")
    latch, chat = model.hold(), Chat(proxy).say(3)
    until(lambda: model.ahead and not model.ahead[-1].call.abandoned)
    call, answered = model.ahead[-1].call, threads.submit(chat.say)
    until(lambda: proxy.metric("upstream_requests_total") == 4)
    assert len(model.real) == 3
    latch.open()
    answered.result()
    assert not call.abandoned
    assert model.real[-1].characters < 50


def test_a_refused_call_is_counted_and_soon_no_longer_sent(start, rounds, caplog):
    model, proxy = start("vllm")
    model.status, chat = 400, Chat(proxy).say(2)
    for _ in range(5):
        chat.say()
        rounds.wait()
    assert 1 <= len(model.ahead) == proxy.metric("degraded_total", mode="ahead") < 5
    assert caplog.text.count("such prefixes are not read ahead") == 1


def test_a_restarted_engine_reads_the_most_used_system_text(start, monkeypatch):
    monkeypatch.setattr("proxy.engines.engine.RECHECK_SECONDS", 0.05)
    monkeypatch.setattr("proxy.engines.engine.CHECK_SECONDS", 0.05)
    monkeypatch.setattr(service, "TICK_SECONDS", 0.01)
    model, proxy = start("vllm")
    chat = Chat(proxy).say(4)
    until(lambda: model.holds(chat.prefix))
    model.engine.statuses["/health"] = 503
    until(lambda: proxy.metric("degraded_total", mode="engine_down"))
    model.held.clear()
    model.engine.statuses.clear()
    until(lambda: model.holds(chat.prefix[:1]))
    assert [message["content"] for message in model.ahead[-1].call.json["messages"]] == [SYSTEM, PLACEHOLDER]


@pytest.mark.parametrize("reason", ["age", "purge"])
def test_a_request_and_its_credential_are_forgotten(start, rounds, monkeypatch, reason):
    model, proxy = start("ollama", admin_token="admin")
    latch = model.hold()
    Chat(proxy, window=20).say(12)
    until(lambda: model.ahead and not model.ahead[-1].call.abandoned)
    calls = len(model.ahead)
    if reason == "age":
        monkeypatch.setattr(reader, "LIFETIME", 0)
        monkeypatch.setattr(service, "LIFETIME", 0)
    else:
        assert (
            proxy.http.post("/admin/purge", json={"model": "m"}, headers={"authorization": "Bearer admin"}).status_code
            == 200
        )
    latch.open()
    rounds.wait()
    assert len(model.ahead) == calls


def test_a_replica_leaves_an_engine_alone_that_another_keeps_busy(start, start_proxy, redis_server, rounds, threads):
    model, proxy = start("ollama", redis=redis_server.url)
    other, answer, busy = start_proxy(ahead="auto", redis=redis_server.url), model.engine.script, model.hold()
    model.latch = None
    model.engine.script = lambda call: call.reply(busy.wait) if b"A long answer" in call.body else answer(call)
    slow = threads.submit(other.chat, "A long answer")
    until(lambda: model.engine.calls)
    chat = Chat(proxy).say(3)
    rounds.wait()
    assert model.ahead == []
    busy.open()
    slow.result()
    rounds.wait()
    chat.say()
    until(lambda: model.holds(chat.prefix))


def test_a_paused_conversation_is_read_in_the_layout_that_another_has_since_taught(start):
    model, proxy = start("vllm", rewrite={"mode": "full"})
    clock = count()
    paused, other = (Chat(proxy, window=100, name=name, clock=clock) for name in "AB")
    paused.say()
    other.say(6)
    until(lambda: model.holds([{"role": "system", "content": SYSTEM}, *paused.history]))
    paused.say()
    assert model.real[-1].characters < 100


def test_misses_under_a_clock_do_not_count_once_it_is_out_of_the_way(start, rounds):
    model, proxy = start("ollama", rewrite={"mode": "full"})
    chat = Chat(proxy, window=100, clock=count())
    for _ in range(8):
        chat.say()
        rounds.wait()
        if model.real[-1].call.json["messages"][0]["content"] == SYSTEM:
            break
    assert model.holds([{"role": "system", "content": SYSTEM}, *chat.history])


def test_a_chat_on_ollamas_own_api_is_read_with_its_own_options(start_proxy, stack):
    engine = scripted_ollama(loaded=["m"]).start()
    stack.callback(engine.stop)
    proxy, options = start_proxy(upstream=engine.url, ahead="auto"), {"num_ctx": 4096}
    engine.script = lambda call: stream(call, piece(SYSTEM), piece(done="stop"))
    proxy.http.post("/api/chat", json=chat_body(options=options, keep_alive="1h"))
    until(
        lambda: [message["content"] for message in engine.calls[-1].json["messages"]] == ["Hello", SYSTEM, PLACEHOLDER]
    )
    ahead = engine.calls[-1]
    assert (ahead.path, ahead.json["keep_alive"]) == ("/api/chat", "1h")
    assert ahead.json["options"] == options | {"num_predict": 2}


@pytest.mark.usefixtures("finished_reviews")
def test_a_clock_is_out_of_a_chats_way_by_its_third_turn(start):
    model, proxy = start("vllm", rewrite={"mode": "full"})
    chat = Chat(proxy, window=100, clock=count()).say(3)
    assert model.real[-1].call.json["messages"][0]["content"] == SYSTEM
    until(lambda: model.holds([{"role": "system", "content": SYSTEM}, *chat.history]))
