"""The status page while parts of Warmfront start, fail and come back."""

import os
import re
import signal
import subprocess

import httpx
import pytest

from proxy import Settings, create_app
from testkit.caching_engine import CachingScript
from testkit.commands import warmfront
from testkit.engine import EngineCall
from testkit.model_engine import ScriptedModel, forgetful, pose_as_llamacpp
from testkit.proxy import each_worker
from testkit.serving import eventually
from tests.server.status.traffic import ADMIN, ask, clocked, converse
from tests.traits import templates


def fail(engine, status):
    engine.script = lambda call: call.respond({"error": {"message": "broken"}}, status)


def test_from_the_first_request_through_an_engines_faults(page, start_proxy, engine):
    proxy = start_proxy(admin_token="token")
    page.open(proxy)
    assert page.text("#verdict") == "Healthy"
    assert "No requests yet" in page.visible_text()
    assert "unknown" not in page.visible_text()
    assert page.text("#address") == f"{proxy.url}/v1"

    fail(engine, 500)
    subprocess.run(["sh", "-c", f"{page.text('#example')} --noproxy '*'"], check=True, capture_output=True)
    assert engine.calls[0].json["model"] == "m"
    page.wait("#verdict", "Some requests failed")
    assert page.texts("#verdict.bad, #health .bad") == [], "one 500 is no alarm"
    assert "No requests yet" not in page.visible_text()
    for _ in range(2):
        proxy.chat()
    page.wait("#verdict.bad", "Requests are failing")
    assert page.text("#trouble") == f"{engine.url}: 3 of its latest 3 requests failed."

    engine.stop()
    assert proxy.chat().status_code == 502
    page.wait("#verdict", "No engine is up")
    page.wait("#faults", "engine_unreachable 1")
    engine.start()
    page.wait("#verdict", "Healthy")

    fail(engine, 401)
    for _ in range(3):
        proxy.chat()
    page.wait("#verdict", "Requests are refused")
    assert page.texts("#health .state") == ["up", "up"]
    fail(engine, 500)
    proxy.chat()
    engine.script = EngineCall.reply
    proxy.chat()
    page.wait("#requests", "9")
    assert page.text("#verdict") == "Healthy"
    assert page.text("#hit-rate + .note") == "0 of 1 cacheable answer"
    assert page.text("#requests + .note") == "8 failed, 0 not cacheable"
    assert page.browser.get_log("browser") == []

    digest = page.text("#latest tr:first-child td:nth-child(2) .note").removeprefix("chat · ")
    eventually(lambda: proxy.chat().headers["x-cache"] == "HIT")
    proxy.http.post("/admin/purge", json={"tenant": digest}, headers=ADMIN)
    assert proxy.chat().headers["x-cache"] == "MISS"


def test_two_workers_show_as_one(page, start_command, engine, stack):
    proxy = start_command("--upstream", engine.url, "--workers", 2, env={"WARMFRONT_ADMIN_TOKEN": "token"})
    workers = each_worker(proxy, stack)
    engine.script, direct = CachingScript(), CachingScript()
    # Every conversation changes its worker after each turn, and needs no rewrite after its first.
    for conversation in range(5):
        for turn in range(2):
            prompt = clocked(conversation, *[f"Message {conversation}.{number}" for number in range(2 * turn + 1)])
            ask(workers[(conversation + turn) % 2], prompt, headers={"x-request-id": f"{conversation}.{turn}"})
            direct.read({"messages": prompt})
            eventually(lambda: proxy.metric("comparisons_total") == len(engine.calls))

    newest_first = [call.headers["x-request-id"] for call in engine.calls[::-1]]
    for worker in workers:
        stats = worker.http.get("/admin/stats", headers=ADMIN).json()
        listed = worker.http.get("/admin/requests", headers=ADMIN).json()["requests"]
        assert [own["id"] for own in stats["latest"]] == [own["id"] for own in listed] == newest_first
    page.open(proxy)
    assert "2 of 2 workers" in page.text("#workers")
    assert page.texts("#requests, #times td:nth-child(2)") == ["10"] * 3
    assert sum(int(re.search(r"(\d+) request", text)[1]) for text in page.texts("#prompts summary")) == 10
    assert page.gain("#added-prompt") == pytest.approx(direct.tokens_read - engine.script.tokens_read, rel=0.05)

    def results():
        return [worker.chat(stream=True).headers["x-cache"] for worker in workers]

    assert (results(), results()) == (["MISS"] * 2, ["HIT"] * 2)
    page.click("#purge button")
    page.click("#confirmed")
    page.wait("#notice", "Purged 12 cached answers")
    assert results() == ["MISS"] * 2

    page.wait("#requests", "16")
    os.kill(int(stats["answering"][0].rpartition("-")[2]), signal.SIGKILL)
    page.wait("#verdict", "1 of 2 workers answer")
    assert page.text("#requests") == "16"


def test_a_models_traits_are_shown_and_a_purge_error_ends_with_the_fault(page, engine, start_proxy, redis_server):
    pose_as_llamacpp(engine)
    engine.script = CachingScript()
    ScriptedModel(engine, templates.IN_PLACE, forgetful)
    warmfront("check", "--upstream", engine.url, "--port", 0, "--redis", redis_server.url)
    proxy = start_proxy(admin_token="token", redis=redis_server.url, timeouts={"redis": 10})
    converse(proxy, range(4))
    page.open(proxy, width=360)
    page.wait("#models", "failed36 of 36 right as sent, 12 of 36 right second, 12 of 36 right before the last")
    model, resumes, *template, _ = page.texts("#models td")
    assert (model, template) == (f"m{engine.url}", ["after the first system message", "stays in place"])
    assert page.texts("#health td")[1].startswith("llama.cpp")
    assert page.run("return document.documentElement.scrollWidth") <= 360
    stats = proxy.http.get("/admin/stats", headers=ADMIN).json()
    [view] = stats["traits"]
    assert view["template"] == {"tools": "after-first-system", "late_system": "in-place", "one_system_message": False}
    assert (view["probe"], view["resumes_text"] in resumes) == ("failed", True)
    assert {cache: seen["count"] for cache, seen in stats["ttft"].items()} == {"miss": 4}
    assert stats["ttft"]["miss"]["within"]["160.0"] == 4
    assert stats["ttft"]["miss"]["seconds"] == proxy.metric("ttft_seconds_sum", cache="miss")

    def is_healthy():
        return proxy.chat() and proxy.http.get("/admin/stats", headers=ADMIN).json()["store"]["healthy"]

    redis_server.stop()
    eventually(lambda: not is_healthy())
    page.wait("#verdict", "Redis is failing")
    page.click("#purge button")
    page.click("#confirmed")
    page.wait("#notice", "The purge failed")
    redis_server.start()
    eventually(is_healthy)
    eventually(lambda: not page.text("#notice"))


async def test_off_loopback_the_page_is_off_without_the_setting():
    application = create_app(Settings(upstream="http://127.0.0.1:1", host="0.0.0.0"))  # it is never served
    async with httpx.AsyncClient(transport=httpx.ASGITransport(application), base_url="http://localhost") as client:
        for path in ("/admin", "/admin/", "/admin/status.js"):
            response = await client.get(path, headers=ADMIN)
            assert (response.status_code, "admin_token" in response.text) == (404, True)
