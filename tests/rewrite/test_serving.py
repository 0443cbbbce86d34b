"""Rewriting as clients and engines see it, over real sockets."""

import json
import threading
from pathlib import Path

import pytest

from proxy.prompt.parts import Scope
from proxy.rewrite import service
from proxy.rewrite.learn import reviewer
from proxy.rewrite.planner import Planner
from proxy.rewrite.records import LayoutIndex
from proxy.store.base import key_for
from proxy.store.records import encode
from testkit.model_engine import ScriptedModel, pose_as_llamacpp
from testkit.proxy import CHAT
from testkit.serving import eventually
from tests.rewrite.shapes import CLOCK, MEMORIES, PROFILE
from tests.rewrite.test_messages import RUBRIC, report
from tests.rewrite.traffic import (
    RULES,
    TOOLS,
    Client,
    When,
    assert_safe,
    chat,
    dialogue,
    message,
    system_of,
)
from tests.traits import templates

CLOCKED = Client([CLOCK, RULES])
ADMIN = {"authorization": "Bearer admin-token-of-the-test"}


def send(proxy, request, **headers):
    response = proxy.http.post(
        CHAT, content=json.dumps(request), headers={"content-type": "application/json", **headers}
    )
    assert response.status_code == 200, response.text
    return response.headers["x-warmfront-rewrite"]


def layouts(proxy):
    return proxy.http.get("/admin/layouts", headers=ADMIN).json()["layouts"]


def wait_for(proxy, *places):
    eventually(lambda: [p["place"] for view in layouts(proxy) for p in view["parts"] if p["changes"]] == list(places))


def teach(proxy, client, requests, *places):
    """Returns the traffic that is left."""
    traffic = client.traffic(requests + 8)
    for _ in range(requests):
        send(proxy, next(traffic)[1])
    wait_for(proxy, *places)
    return traffic


@pytest.fixture
def start(start_proxy):
    return lambda **settings: start_proxy(admin_token="admin-token-of-the-test", **settings)


def test_with_a_clock_the_second_request_is_rearranged_so_that_the_third_is_warm(proxy, engine):
    assert [send(proxy, request) for _, request in CLOCKED.traffic(3)] == ["none", "system-end", "system-end"]
    assert system_of(engine.calls[-1].json) == f"{RULES}\n\n{CLOCK.text(When(2, 2))}"
    eventually(lambda: proxy.metric("rewrites_total", action="system-end") == 2)
    assert proxy.metric("prefix_losses_total", cause="volatile_span") == 2


def test_a_model_has_places_of_its_own(start):
    proxy = start(models={"m": {"places": ["late-system"]}})
    assert [send(proxy, request) for _, request in CLOCKED.traffic(2)] == ["none", "none"]
    assert [send(proxy, {**request, "model": "other"}) for _, request in CLOCKED.traffic(2)] == ["none", "system-end"]


def test_a_conversation_whose_rewrite_was_refused_goes_on_as_it_was_sent(proxy, engine):
    client = Client([PROFILE, RULES])
    send(proxy, next(client.traffic())[1])
    engine.script = lambda call: (
        call.reply() if system_of(call.json).startswith("<") else call.respond({"error": {}}, 400)
    )
    assert [send(proxy, client.request(When(1, 1), turns)) for turns in dialogue(1, 3)] == ["none"] * 3
    assert len(engine.calls) == 5


def test_a_layout_is_shown_with_its_reasons_and_in_bounded_size(start):
    proxy = start()
    teach(proxy, CLOCKED, 2, "system-end")
    [view] = layouts(proxy)
    clock, rules = view["parts"]
    assert (view["model"], view["requests"]) == ("m", 2)
    assert (clock["text"], clock["reason"]) == (CLOCK.text(When(1, 1)), "differs between conversations")
    assert (rules["length"], rules["changes"], len(rules["text"]) < 300) == (len(RULES), False, True)


def test_well_ordered_requests_arrive_byte_for_byte(proxy, engine):
    for _, request in Client([RULES, PROFILE]).traffic(8):
        assert send(proxy, request) == "none"
        assert engine.calls[-1].body == json.dumps(request).encode()


def test_a_nonce_is_dropped_from_the_first_request_on(proxy, engine):
    nonce = message("system", "x-anthropic-billing-header: cc_version=1; cch=00a1f;")
    rest = [message("system", RULES), message("user", "Hi")]
    assert send(proxy, {"model": "m", "messages": [nonce, *rest]}) == "nonce"
    assert engine.calls[-1].json["messages"] == rest


def test_requests_that_differ_only_in_moved_text_get_answers_of_their_own(start, engine):
    proxy = start()
    teach(proxy, CLOCKED, 2, "system-end")
    for number in (7, 8, 7):
        send(proxy, {**CLOCKED.request(When(number, 0), [message("user", "Hi")]), "temperature": 0})
    assert len(engine.calls) == 4


def test_refused_requests_teach_nothing(start, engine):
    proxy = start()
    engine.script = lambda call: call.respond({"error": {"message": "no"}}, 401)
    for _, request in CLOCKED.traffic(4):
        assert proxy.http.post(CHAT, json=request).status_code == 401
    assert layouts(proxy) == []


def test_observe_changes_nothing_and_counts_what_would_be_saved(start, engine):
    proxy = start(rewrite={"mode": "observe"})
    for _, request in teach(proxy, CLOCKED, 2, "system-end"):
        send(proxy, request)
        assert engine.calls[-1].body == json.dumps(request).encode()
    eventually(lambda: layouts(proxy)[0]["requests"] == 10)
    sent, rewritten = (proxy.metric("observed_prefill_characters_total", prompt=name) for name in ("sent", "rewritten"))
    assert sent > 10 * len(RULES)
    assert 2 * len(RULES) < rewritten < 0.8 * sent


def test_a_purge_forgets_layouts(start):
    proxy = start()
    _, request = next(teach(proxy, CLOCKED, 2, "system-end"))
    assert proxy.http.post("/admin/purge", json={"model": "m"}, headers=ADMIN).status_code == 200
    assert send(proxy, request) == "none"


def fail(*_, **__):
    raise RuntimeError("secret prompt")


@pytest.mark.parametrize(
    ("owner", "name", "mode"),
    [
        (Planner, "plan", "rewrite"),
        (Planner, "accept", "rewrite"),
        (service, "may_need_edits", "rewrite"),
        (reviewer, "conduct", "learning"),
    ],
)
def test_a_fault_costs_a_counter_and_one_warning_but_no_request(proxy, engine, monkeypatch, caplog, owner, name, mode):
    monkeypatch.setattr(owner, name, fail)
    for _, request in Client([RULES, PROFILE]).traffic(3):
        assert send(proxy, request) == "none"
    eventually(lambda: proxy.metric("degraded_total", mode=mode) >= 1)
    assert caplog.text.count(f"{mode}: RuntimeError") == 1
    assert "secret" not in caplog.text


def test_a_tenant_whose_reviews_took_its_share_of_the_cpu_is_served_without_them(start, monkeypatch):
    monkeypatch.setattr(reviewer, "TENANT_SHARE", 0)
    monkeypatch.setattr(reviewer, "BURST", 0)
    proxy = start()
    assert [send(proxy, request) for _, request in CLOCKED.traffic(2)] == ["none"] * 2
    assert proxy.metric("degraded_total", mode="learning_backlog") == 1


def test_one_tenants_slow_review_does_not_hold_up_the_learning_of_another(proxy, monkeypatch):
    started, release, conduct = threading.Event(), threading.Event(), reviewer.conduct

    def stuck_at_first(review):
        if not started.is_set():
            started.set()
            release.wait(60)
        return conduct(review)

    monkeypatch.setattr(reviewer, "conduct", stuck_at_first)
    try:
        with monkeypatch.context() as impatient:
            impatient.setattr(service, "MAX_WAIT", 0)
            assert [send(proxy, request, authorization="Bearer slow") for _, request in CLOCKED.traffic(3)] == [
                "none"
            ] * 3
        assert started.wait(30)
        assert [send(proxy, request) for _, request in CLOCKED.traffic(2)] == ["none", "system-end"]
    finally:
        release.set()


@pytest.fixture
def replica(start, redis_server):
    return lambda **settings: start(redis=redis_server.url, timeouts={"redis": 10}, **settings)


def stored(redis_server, prefix):
    return [key for key in redis_server.keys("form") if prefix.encode() in key]


@pytest.mark.parametrize("changes_every", [100, 6], ids=["profile", "profile and memories"])
def test_with_two_replicas_a_conversation_keeps_its_prefix_while_its_own_stands_still(
    replica, engine, redis_server, changes_every
):
    replicas, last = [replica(), replica()], {}
    for when, request in Client([PROFILE]).traffic(15, at_once=3, length=9):
        system = f"{PROFILE.text(when)}\n\n{MEMORIES.text(When(when.request // changes_every, 0))}\n\n{RULES}"
        send(replicas[when.request % 2], chat(system, *request["messages"][1:], tools=TOOLS))
        eventually(lambda when=when: len(stored(redis_server, "request-")) > when.request)
        head = [engine.calls[-1].json["messages"][0], engine.calls[-1].json["tools"]]
        assert last.setdefault((when.conversation, system), head) == head
        assert PROFILE.text(when) in system_of(engine.calls[-1].json)
    assert head[0]["content"].startswith((RULES, "<memories>"))
    values = b"".join(redis_server.client.get(key) for key in redis_server.keys("form"))
    assert b"member" not in values
    assert all(redis_server.client.ttl(key) > 0 for key in redis_server.keys("form") + redis_server.keys("layout"))


def test_a_user_message_comes_back_in_its_order_on_another_replica(replica, engine, redis_server):
    first, second = (replica(rewrite={"mode": "full"}) for _ in range(2))
    texts = [f"{report(number)}\n\n{RUBRIC}" for number in range(3)]
    assert [send(first, chat(None, text)) for text in texts][::2] == ["none", "user-template"]
    eventually(lambda: len(stored(redis_server, "request-")) == 3)
    for at in (0, 2):
        send(second, chat(None, texts[at], "A fault.", "Why?"))
        assert engine.calls[-1].json["messages"][0] == engine.calls[at].json["messages"][0]


def test_replicas_share_the_order_of_tools(replica, engine, redis_server):
    first = replica()
    for shift in range(3):
        send(first, chat(None, f"Question {shift}", tools=TOOLS[shift:] + TOOLS[:shift]))
    eventually(lambda: len(redis_server.keys("layout")) == 2)
    send(replica(), chat(None, "Hi", tools=TOOLS[::-1]))
    assert engine.calls[-1].json["tools"] == TOOLS


def test_a_restarted_replica_is_warm_from_its_first_request_on(replica, engine, redis_server):
    when, request = next(teach(replica(), CLOCKED, 2, "system-end"))
    eventually(lambda: len(redis_server.keys("layout")) == 2)
    assert send(replica(), request) == "system-end"
    assert_safe(CLOCKED, when, engine.calls[-1].json)


def test_layouts_of_earlier_versions_are_migrated_or_learned_anew(replica, engine, redis_server):
    send(replica(), chat("Another text.", "Hi"))
    scope = Scope(eventually(lambda: redis_server.keys("form"))[0].decode().split(":")[3], "m")
    folder = Path(__file__).parents[1] / "fixtures" / "records"
    names = ["layout-entry-v1", "layout-entry-v2", "layout-entry-v3", "layout-tools-v1"]
    entries = {name: (folder / f"{name}.bin").read_bytes() for name in names}
    torn = {"literals": ["<member>\nName: ", f"\n</member>\n\n{RULES}"], "slots": [{"place": "last-message"}]}
    entries["torn"] = encode({"v": 2, "layout": torn})
    entries["index-2"] = encode(LayoutIndex({name: name for name in entries}))
    redis_server.client.mset({key_for("layout", scope, name): raw for name, raw in entries.items()})
    proxy, member = replica(), "<member>\nName: Ada\n</member>"
    assert send(proxy, chat(f"{member}\n\n{RULES}", "Hi")) == "system-end"
    assert engine.calls[-1].json == chat(f"{RULES}\n\n{member}", "Hi")
    rules = '"rules": "Be brief, and ask for the card before you lend."'
    assert send(proxy, chat(f'{{"user": "Ada", {rules}}}', "Hi")) == "none"
    assert proxy.metric("degraded_total") == 0


@pytest.mark.parametrize("kind", ["llamacpp", "vllm"])
@pytest.mark.parametrize(
    ("template", "joins"), [(templates.RAISING, True), (templates.IN_PLACE, False)], ids=["refusing", "taking"]
)
def test_leading_system_messages_are_joined_from_the_first_request_on_if_the_template_refuses_two(
    start, engine, kind, template, joins
):
    async def script(call):
        is_refused = joins and call.json["messages"][1]["role"] == "system"
        await (
            call.respond({"error": {"message": "System text must come first."}}, 400) if is_refused else call.reply()
        )

    if kind == "llamacpp":
        pose_as_llamacpp(engine)
    else:
        engine.pages["/v1/models"]["data"][0]["owned_by"] = "vllm"
        engine.pages["/version"] = {"version": "0.11.0"}
    engine.script = script
    ScriptedModel(engine, template)
    messages = [message("system", "Be brief."), message("system", "Lend no tents."), message("user", "Hi")]
    start().sdk.chat.completions.create(model="m", messages=messages)
    joined = [message("system", "Be brief.\n\nLend no tents."), messages[-1]]
    assert [call.json["messages"] for call in engine.calls] == [joined if joins else messages]


def test_a_purge_deletes_what_is_stored_of_conversations(replica, redis_server):
    proxy = replica()
    send(proxy, chat(RULES, "Hi"))
    eventually(lambda: redis_server.keys("form"))
    assert proxy.http.post("/admin/purge", json={"model": "m"}, headers=ADMIN).status_code == 200
    assert redis_server.keys("form") == []


def test_a_damaged_record_is_counted_and_written_again(replica, redis_server):
    teach(replica(), CLOCKED, 2, "system-end")
    eventually(lambda: len(redis_server.keys("layout")) == 2)
    for key in redis_server.keys("layout"):
        redis_server.client.set(key, b"junk", ex=100)
    proxy = replica()
    teach(proxy, CLOCKED, 2, "system-end")
    eventually(lambda: all(redis_server.client.get(key) != b"junk" for key in redis_server.keys("layout")))
    assert proxy.metric("degraded_total", mode="damaged_record") == 1


def test_layouts_are_learned_while_redis_is_down(replica, redis_server):
    proxy = replica()
    redis_server.stop()
    assert send(proxy, next(teach(proxy, CLOCKED, 2, "system-end"))[1]) == "system-end"
