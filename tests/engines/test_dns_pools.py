"""An upstream whose engines are the addresses of a name."""

import gc
import itertools
import socket
from contextlib import suppress
from functools import partial

import pytest
import trustme
from pydantic_settings import SettingsError

from proxy.config.settings import load_settings
from proxy.engines.engine import Engine
from scripts.testbed.servers import free_port
from testkit.engine import ScriptedEngine
from testkit.proxy import content_of
from testkit.serving import eventually
from tests.ahead.engine import Chat, Model
from tests.engines.test_http2 import as_asgi, hypercorn

NAME = "localhost"  # so that no query can leave this machine
ADMIN = {"authorization": "Bearer token"}


class Pods(dict):
    """Scripted engines on one port, by the last number of their address, and the resolver that lists them."""

    def __init__(self, stack):
        self.stack, self.port = stack, free_port()
        self.url = f"dns+http://{NAME}:{self.port}"
        self.listed, self.proxies = [], []
        self._system_resolver = socket.getaddrinfo

    def start(self, *numbers):
        for number in numbers:
            engine = self[number] = ScriptedEngine(host=f"127.0.0.{number}", port=self.port).start()
            self.stack.callback(engine.stop)

    def getaddrinfo(self, host, port, *more, **options):
        if host != NAME:
            return self._system_resolver(host, port, *more, **options)
        if not (listed := self.listed):
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [found for address in listed for found in self._system_resolver(address, port, *more, **options)]

    def list(self, *numbers):
        """Changes what the name says, and waits until every proxy has probed those engines."""
        self.listed = [f"127.0.0.{number}" for number in numbers]
        for proxy in self.proxies:
            eventually(lambda proxy=proxy: members(proxy) == self.listed)


def members(proxy):
    upstreams = proxy.http.get("/admin/stats", headers=ADMIN).json()["upstreams"]
    return [upstream["url"].partition("#")[2] for upstream in upstreams if upstream["models"]]


@pytest.fixture
def pods(stack, monkeypatch):
    pods = Pods(stack)
    monkeypatch.setattr("socket.getaddrinfo", pods.getaddrinfo)
    monkeypatch.setattr("proxy.engines.dns.LOOKUP_SECONDS", 0.02)
    monkeypatch.setattr("proxy.engines.per_engine.FOLLOW_SECONDS", 0.02)
    monkeypatch.setattr("proxy.engines.fleet.GAUGE_SECONDS", 0.02)
    monkeypatch.setattr("proxy.engines.fleet.WARM_UP_SECONDS", 0)
    return pods


@pytest.fixture
def start_gateway(start_proxy, pods):
    def start(**settings):
        settings = {"upstream": pods.url, "admin_token": "token", "timeouts": {"redis": 10}} | settings
        pods.proxies.append(start_proxy(**settings))
        return pods.proxies[-1]

    return start


def turn(conversation, number):
    roles = ["user", "assistant"] * number + ["user"]
    said = [{"role": role, "content": f"{conversation}/{n}"} for n, role in enumerate(roles)]
    return [{"role": "system", "content": "You answer questions about trains."}, *said]


def conversations_on(engine):
    return {first["content"] for call in engine.calls for first in call.json["messages"][1:2]}


def test_a_pool_goes_from_two_engines_to_four_and_back_behind_two_replicas(pods, start_gateway, redis_server, threads):
    pods.start(2, 3, 4, 5)
    pods.list(2, 3)
    replicas = [start_gateway(redis=redis_server.url) for _ in range(2)]
    turns, stored = dict.fromkeys(range(24), 0), itertools.count(1)

    def talk(replica, conversations):
        """One at a time, since a busy engine may rightly lose a conversation."""
        for conversation in conversations:
            assert content_of(replica.chat(messages=turn(conversation, turns[conversation]), temperature=1))
            turns[conversation] += 1

    def one_turn_each(conversations, meanwhile=lambda: None):
        replicas.reverse()
        talking = [threads.submit(talk, replicas[half], range(half, conversations, 2)) for half in range(2)]
        meanwhile()
        for each in talking:
            each.result()
        # These engines answer before a route can reach Redis. Writes keep their order, so a later one is waited for.
        for replica, count in zip(replicas, stored, strict=False):
            replica.chat(str(count))
            eventually(lambda count=count: len(redis_server.keys("completion")) == count)

    def shrink():
        pods.list(2, 3)
        pods[4].stop()
        pods[5].stop()

    one_turn_each(8)
    one_turn_each(8, lambda: pods.list(2, 3, 4, 5))
    one_turn_each(24)
    one_turn_each(24)
    held = [conversations_on(engine) for engine in pods.values()]
    assert held[2] | held[3]
    assert sum(map(len, held)) == 24
    one_turn_each(24, shrink)
    one_turn_each(24)
    assert not conversations_on(pods[2]) & conversations_on(pods[3])
    assert [replica.metric("upstream_engines", upstream=pods.url) for replica in replicas] == [2, 2]
    assert "127.0.0." not in replicas[0].http.get("/metrics").text


def test_the_conversations_of_a_lone_engine_stay_when_another_joins(pods, start_gateway):
    pods.start(2, 3)
    pods.list(2)
    proxy = start_gateway()
    for number in range(2):
        for conversation in range(20):
            proxy.chat(messages=turn(conversation, number), temperature=1)
        pods.list(2, 3)
    assert not pods[3].calls


def test_busy_engines_do_not_look_overloaded_beside_one_that_has_just_joined(pods, start_gateway):
    pods.start(2, 3)
    pods.list(2)
    proxy = start_gateway()
    for conversation in range(80):
        proxy.chat(messages=turn(conversation, 0), temperature=1)
    latch = pods[2].hold()
    pods.list(2, 3)
    streams = [proxy.open_stream(messages=turn(conversation, 1), temperature=1) for conversation in range(6)]
    latch.open()
    assert [stream.read() and stream.status_code for stream in streams] == [200] * 6
    assert not pods[3].calls


def test_an_engine_that_joins_reads_the_system_text_before_it_gets_clients(pods, start_gateway, monkeypatch):
    monkeypatch.setattr("proxy.engines.fleet.WARM_UP_SECONDS", 600)
    pods.start(2, 3)
    old, new = Model(pods[2], "vllm"), Model(pods[3], "vllm")
    pods.list(2)
    proxy = start_gateway(ahead="auto")
    chat = Chat(proxy).say(4)
    eventually(lambda: old.holds(chat.prefix))
    pods.list(2, 3)
    for name in "abcdef":
        Chat(proxy, name=name).say()
    eventually(lambda: new.holds(chat.prefix[:1]))
    assert not new.real

    monkeypatch.setattr("proxy.engines.fleet.WARM_UP_SECONDS", 0)
    names = iter(range(1000))
    eventually(lambda: Chat(proxy, name=str(next(names))).say() and new.real)
    assert new.real[0].characters < 100


def test_an_engine_that_leaves_finishes_its_streams_and_is_then_forgotten(pods, start_gateway):
    pods.start(2, 3)
    pods.list(2)
    proxy, latch = start_gateway(), pods[2].hold()
    stream = proxy.open_stream()
    pods.list(3)
    latch.open()
    stream.read()
    assert content_of(stream) == "reply 1"

    def is_forgotten():
        gc.collect()
        return not any(type(each) is Engine and each.name == f"{pods.url}#127.0.0.2" for each in gc.get_objects())

    eventually(is_forgotten)


def test_many_engines_that_stop_before_the_name_shows_it_cost_no_request(pods, start_gateway):
    pods.start(2, 3, 4, 5, 6)
    pods.list(2, 3, 4, 5, 6)
    proxy = start_gateway()
    pods.list(2, 3, 4, 5, 6)
    pods[6].script = lambda call: call.respond({})
    for number in (2, 3, 4, 5):
        pods[number].stop()
    assert proxy.http.post("/v1/files", content=b"x").status_code == 200


def test_a_request_is_retried_on_an_engine_that_joined_after_it_began(pods, start_gateway, threads):
    pods.start(2, 3)
    pods.list(2)
    proxy, latch = start_gateway(), pods[2].hold()

    async def dies(call):
        await latch.wait()
        await call.drop()

    pods[2].script = dies
    answer = threads.submit(proxy.chat, temperature=1)
    eventually(lambda: pods[2].calls)
    pods.list(3)
    latch.open()
    assert (answer.result().status_code, len(pods[3].calls)) == (200, 1)


def test_a_name_that_does_not_resolve_never_empties_the_pool(pods, start_gateway, caplog):
    pods.start(2)
    proxy = start_gateway()
    assert proxy.chat().json()["error"]["code"] == "engine_unreachable"
    pods.list(2)
    assert content_of(proxy.chat()) == "reply 1"

    failed, pods.listed = proxy.metric("degraded_total", mode="dns"), []
    eventually(lambda: proxy.metric("degraded_total", mode="dns") > failed + 2)
    assert content_of(proxy.chat("Again")) == "reply 2"
    assert caplog.text.count("does not resolve") == 2


def test_the_addresses_are_bounded(pods, start_gateway, monkeypatch):
    monkeypatch.setattr("proxy.engines.dns.MAX_ADDRESSES", 2)
    pods.start(2, 3, 4)
    pods.list(4, 3, 2)
    proxy = start_gateway()
    eventually(lambda: members(proxy) == ["127.0.0.2", "127.0.0.3"])
    assert proxy.metric("degraded_total", mode="dns")


def pose_as_vllm(engine, started, root="weights"):
    engine.pages["/v1/models"] = {"object": "list", "data": [{"id": "m", "owned_by": "vllm", "root": root}]}
    engine.pages |= {"/metrics": b"process_start_time_seconds %d.0\n" % started, "/health": {}}


def pose_as_llamacpp(engine, started, root="weights"):
    engine.pages["/v1/models"] = {"object": "list", "data": [{"id": "m", "owned_by": "llamacpp"}]}
    engine.pages |= {"/props": {"model_path": root, "media_marker": str(started)}, "/health": {}}


@pytest.mark.parametrize("pose", [pose_as_vllm, pose_as_llamacpp])
def test_stored_answers_outlast_scaling_but_not_a_rollout(pods, start_gateway, redis_server, pose):
    pods.start(2, 3, 4, 5)
    for number, engine in pods.items():
        pose(engine, number, "other weights" if number == 2 else "weights")
    pods.list(5)
    first = start_gateway(redis=redis_server.url)
    assert first.chat().headers["x-cache"] == "MISS"
    eventually(lambda: redis_server.keys("completion"))
    pods.list(3, 4, 5)
    assert first.chat().headers["x-cache"] == "HIT"
    second = start_gateway(redis=redis_server.url)
    assert second.chat().headers["x-cache"] == "HIT"
    pods.list(4, 5)
    assert [proxy.chat().headers["x-cache"] for proxy in (first, second)] == ["HIT", "HIT"]

    pods.list(2, 4, 5)
    assert first.chat().headers["x-cache"] == "MISS"
    pods.list(3, 4)  # they may have been started with other flags
    assert first.chat().headers["x-cache"] == "MISS"


def test_a_stored_response_stays_with_its_engine(pods, start_gateway):
    pods.start(2, 3, 4)
    for engine in pods.values():
        engine.script = lambda call: call.respond({"id": "resp_1", "object": "response", "output": []})
    pods.list(3)
    proxy = start_gateway()
    proxy.http.post("/v1/responses", json={"model": "m", "input": "Hello"})
    pods.list(2, 3, 4)
    for number in range(5):
        proxy.http.post("/v1/responses", json={"model": "m", "input": str(number), "previous_response_id": "resp_1"})
    assert len(pods[3].calls) == 6


@pytest.mark.parametrize("address", ["127.0.0.2", "::1"])
@pytest.mark.parametrize(("scheme", "http"), [("http", "1.1"), ("https", "auto")])
def test_the_engine_is_asked_by_its_name(pods, start_gateway, stack, scheme, http, address):
    authority, engine = trustme.CA(), ScriptedEngine()
    pem = stack.enter_context(authority.issue_cert(NAME).private_key_and_cert_chain_pem.tempfile())
    tls = {"certfile": pem, "keyfile": pem} if scheme == "https" else {}
    if address == "::1" and not has_ipv6():
        pytest.skip("this machine has no IPv6")
    port = stack.enter_context(hypercorn(partial(as_asgi, engine), address, **tls))
    pods.listed = [address]
    trusted = stack.enter_context(authority.cert_pem.tempfile())
    proxy = start_gateway(upstream={"url": f"dns+{scheme}://{NAME}:{port}/v1", "http": http, "ca_file": trusted})
    assert content_of(proxy.chat()) == "reply 1"
    assert (engine.calls[0].headers["host"], members(proxy)) == (f"{NAME}:{port}", [address])


def has_ipv6():
    with suppress(OSError), socket.create_server(("::1", 0), family=socket.AF_INET6):
        return True
    return False


def test_a_pod_with_an_address_of_each_family_is_one_engine(pods, start_gateway):
    pods.start(2)
    pods.listed = ["::1", "127.0.0.2"]
    upstreams = start_gateway().http.get("/admin/stats", headers=ADMIN).json()["upstreams"]
    assert [upstream["url"] for upstream in upstreams] == [f"{pods.url}#127.0.0.2"]


@pytest.mark.parametrize("url", ["dns+http://10.0.0.1", "dns+http://[::1]", "dns+ftp://a", "dns+http://a#10.0.0.1"])
def test_a_pool_needs_a_name(url):
    with pytest.raises(SettingsError, match=r"upstream\.0\.url"):
        load_settings(None, upstream=[url])
