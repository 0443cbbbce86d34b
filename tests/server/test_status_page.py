"""The status page in a real browser."""

import asyncio
import os
import re
import signal
import subprocess

import pytest
from selenium.webdriver.common.by import By

from proxy import Settings, create_app
from proxy.config.settings import load_settings
from proxy.telemetry.activity import Activity
from testkit.browser import Page, chromium
from testkit.caching_engine import PrefixCache
from testkit.commands import warmfront
from testkit.engine import EngineCall, completion
from testkit.model_engine import ScriptedModel, forgetful, pose_as_llamacpp
from testkit.proxy import Proxy, each_worker
from testkit.serving import eventually, served
from tests.traits import templates

ADMIN = {"authorization": "Bearer token"}
MARKUP = "</pre><script>document.title='ran'</script><img src=x onerror=\"document.title='ran'\"> &amp;"
RULES = "".join(f"Platform {number} serves trains to the coast.\n" for number in range(60))
TENANTS = {"shop": {"keys": ["shop"]}, "lab": {"keys": ["lab"], "rewrite": "observe"}}


@pytest.fixture(scope="module")
def browser():
    with chromium() as driver:
        yield driver


@pytest.fixture
def page(browser):
    yield Page(browser)
    browser.get("about:blank")


@pytest.fixture
def proxy(start_proxy):
    return start_proxy(admin_token="token")


def clocked(minute, *turns, system=RULES):
    """Messages with a clock at the top. The turns are the user's and the assistant's by turns."""
    messages = [{"role": "system", "content": f"Current time: {minute // 60:02}:{minute % 60:02}\n\n{system}"}]
    turns = turns or [f"Question {minute}"]
    return messages + [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(turns)]


def converse(proxy, turns, **options):
    """One conversation, whose clock moves with each turn. Returns the last rewrite."""
    for turn in range(turns):
        history = [f"Message {number}. {'Tell me more. ' * 20}" for number in range(2 * turn + 1)]
        response = proxy.chat(messages=clocked(turn, *history), stream=True, **options)
    return response.headers["x-warmfront-rewrite"]


def teach(proxy, system, model="m"):
    """Sends a prompt with a timestamp until Warmfront has learned to move the timestamp."""
    minutes = iter(range(10_000))

    def moved():
        messages = clocked(next(minutes), system=system)
        return "system-end" in proxy.chat(model=model, messages=messages).headers["x-warmfront-rewrite"]

    eventually(moved)


def test_the_page_is_off_without_the_setting(start_proxy):
    proxy = start_proxy()
    for path in ("/admin", "/admin/", "/admin/status.js"):
        response = proxy.http.get(path, headers=ADMIN)
        assert response.status_code == 404
        assert "admin_token" in response.text


def test_the_page_holds_no_data_and_forbids_outside_assets(proxy, engine):
    empty = proxy.http.get("/admin/")
    teach(proxy, RULES)
    assert proxy.http.get("/admin/").text == empty.text
    policy = dict(rule.split(" ", 1) for rule in empty.headers["content-security-policy"].split("; "))
    assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
    assert set(policy.values()) == {"'none'", "'self'", "'script'"}
    calls = len(engine.calls)
    assert proxy.http.get("/admin/__init__.py").status_code == 404
    assert len(engine.calls) == calls


def test_statistics_hold_the_histogram_of_first_tokens(proxy):
    for _ in range(3):
        proxy.chat(stream=True)
    eventually(lambda: proxy.metric("requests_total") == 3)
    ttft = proxy.http.get("/admin/stats", headers=ADMIN).json()["ttft"]
    assert {cache: seen["count"] for cache, seen in ttft.items()} == {"miss": 1, "hit": 2}
    assert ttft["hit"]["within"]["160.0"] == 2
    assert ttft["hit"]["seconds"] == proxy.metric("ttft_seconds_sum", cache="hit")


def test_only_the_token_opens_the_page_and_locking_empties_it(page, proxy):
    teach(proxy, RULES)
    for wrong in ("guess", "€"):
        page.open(proxy, wrong)
        page.wait("#refusal", "not the admin token")
        assert "Platform" not in page.browser.page_source
    page.enter(" token ")
    page.wait("#prompts", "Platform 0 serves")
    assert page.browser.current_url == f"{proxy.url}/admin/"
    assert page.browser.execute_script("return localStorage.length + sessionStorage.length") == 0
    page.click("#lock")
    assert "Platform" not in page.browser.page_source
    assert page.browser.find_element(By.ID, "token").is_displayed()


def test_without_traffic_it_gives_the_address_and_an_example_that_works(page, proxy, engine):
    page.open(proxy)
    page.wait("#verdict", "Healthy")
    assert "No requests yet" in page.visible_text()
    assert "unknown" not in page.visible_text()
    assert page.text("#address") == f"{proxy.url}/v1"
    subprocess.run(["sh", "-c", f"{page.text('#example')} --noproxy '*'"], check=True, capture_output=True)
    assert engine.calls[0].json["model"] == "m"
    page.wait("#requests", "1")
    assert "No requests yet" not in page.visible_text()
    assert proxy.metric("requests_total") == 1, "the page's own requests must not count"
    assert page.browser.get_log("browser") == []


def test_an_engine_that_fails_every_chat_is_not_healthy_and_failures_are_not_misses(page, proxy, engine):
    proxy.chat()
    proxy.chat()
    working, engine.script = engine.script, lambda call: call.respond({"error": {"message": "broken"}}, 500)
    for number in range(4):
        proxy.chat(f"Question {number}")
    page.open(proxy)
    page.wait("#verdict", "Requests are failing")
    assert page.text("#trouble") == f"{engine.url}: 4 of its latest 5 requests failed."
    assert page.texts("#hit-rate, #requests, #requests + .note") == ["50%", "6", "4 failed, 0 not cacheable"]
    assert page.texts("#latest .state") == ["failed, 500"] * 4 + ["hit", "miss"]
    engine.script = working
    proxy.chat("Again")
    page.wait("#verdict", "Some requests failed")


def test_requests_that_are_all_refused_are_not_healthy(page, proxy, engine):
    engine.script = lambda call: call.respond({"error": {"message": "wrong key"}}, 401)
    for _ in range(3):
        proxy.chat()
    page.open(proxy)
    page.wait("#verdict", "Requests are refused")
    assert "401" in page.text("#trouble")
    assert page.texts("#health .state") == ["up", "up"]


def test_each_prompt_is_shown_in_its_own_mode(page, start_proxy):
    tenants = TENANTS | {"help": {"keys": ["help"], "rewrite": "full"}}
    proxy = start_proxy(admin_token="token", tenants=tenants, rewrite={"mode": "system-only"})
    rewrites = {key: converse(proxy, 6, headers={"x-api-key": key}) for key in tenants}
    assert rewrites["help"] == "last-message"
    assert "last-message" not in rewrites["shop"] + rewrites["lab"]
    page.open(proxy)
    page.wait("#mode", "Mode system-only but observe for lab, full for help")
    shown = {re.search(r"tenant (\w+)", text)[1]: text for text in page.texts("#prompts details")}
    assert re.search("mode full.*1 part moved.*Into the last message", shown["help"], re.DOTALL)
    assert re.search("mode observe.*1 part would move.*Would go to the end", shown["lab"], re.DOTALL)
    assert "Rewritten" not in shown["lab"]
    assert "mode system-only" in shown["shop"]
    assert "last message" not in shown["shop"]
    assert re.search(r"rewriting would have had the engine read \d+% less", page.text("#added-note"))


def test_a_tenant_is_shown_by_its_name_and_purged_from_the_page(page, start_proxy):
    proxy = start_proxy(admin_token="token", tenants=TENANTS)

    def results():
        return [proxy.chat(messages=clocked(0), headers={"x-api-key": key}).headers["x-cache"] for key in TENANTS]

    results()
    page.open(proxy)
    page.wait("#prompts", "tenant shop")
    page.choose("#purge-tenant", "shop")
    page.click("#purge button")
    page.click("#confirm button")  # Cancel
    assert results() == ["HIT", "HIT"]
    page.click("#purge button")
    assert page.text("#purge-question") == "Purge tenant shop?"
    page.click("#confirmed")
    page.wait("#purged", "Purged.")
    eventually(lambda: "tenant shop" not in page.text("#prompts"))
    assert results() == ["MISS", "HIT"]


def test_the_shortened_digest_that_the_page_shows_purges_its_tenant(page, proxy):
    proxy.chat(messages=clocked(0))
    page.open(proxy)
    page.wait("#prompts", "tenant")
    digest = re.search(r"tenant (\w+)", page.text("#prompts summary"))[1]
    assert proxy.http.post("/admin/purge", json={"tenant": digest}, headers=ADMIN).json()["deleted"] > 0
    assert proxy.chat(messages=clocked(0)).headers["x-cache"] == "MISS"


def test_percentiles_lie_among_the_real_times_and_generating_stands_beside_waiting(page, proxy, monkeypatch):
    # Each request is noted with given times, so that none has to take them.
    waits, note = [1.05 + 0.04 * number / 9 for number in range(10)], Activity.note

    def with_given_times(activity, outcome):
        outcome.delivery.first_token = outcome.started + waits.pop()
        outcome.delivery.last_token = outcome.delivery.first_token + 3.21
        note(activity, outcome)

    monkeypatch.setattr(Activity, "note", with_given_times)
    for number in range(10):
        proxy.chat(str(number), stream=True)
    page.open(proxy)
    page.wait("#requests", "10")
    _, answers, median, p95, *generating = page.texts("#times td")
    assert (answers, median) == ("10", page.text("#first-token"))
    assert (median in ("1.06 s", "1.07 s"), p95 in ("1.08 s", "1.09 s")) == (True, True), (median, p95)
    assert generating == ["Generating", "10", "3.21 s", "3.21 s"]
    assert page.texts("#shares li") == ["25% waiting", "75% generating"]
    assert "max_output_tokens" in page.text("#advice")


def test_a_restart_under_traffic_gives_no_negative_figure(page, engine, stack):
    # The new process has more requests and less time in all, so no single total shows that it is new.
    def application():
        return create_app(Settings(upstream=engine.url, admin_token="token", ahead="off"))

    engine.script = lambda call: call.reply(lambda: asyncio.sleep(0.2))
    with served(application(), lifespan="on") as port:
        proxy = Proxy(port)
        stack.callback(proxy.http.close)
        proxy.chat()
        page.open(proxy)
        page.wait("#requests", "1")
        page.click("#recent-label")
        page.browser.execute_script("window.online = fetch; fetch = () => Promise.reject(new Error('offline'))")
    page.wait("#verdict", "No answer since")
    engine.script = EngineCall.reply
    with served(application(), port, lifespan="on"):
        for number in range(3):
            proxy.chat(str(number))
        page.browser.execute_script("fetch = online")
        page.wait("#verdict", "Healthy")
        assert page.text("#requests") == "0"
        proxy.chat("One more")
        page.wait("#requests", "1")
        assert re.fullmatch(r"[\d.]+ m?s", page.text("#first-token"))
        assert not re.search(r"(?<!\w)-\d", page.visible_text())


def test_the_recent_period_leaves_out_what_came_before(page, proxy, engine):
    usage = {"prompt_tokens": 2000, "completion_tokens": 7, "prompt_tokens_details": {"cached_tokens": 1500}}
    engine.script = lambda call: call.respond(completion("yes", usage=usage))
    proxy.chat()
    page.open(proxy)
    page.wait("#requests", "1")
    assert page.texts("#reuse, #hit-rate") == ["75%", "0%"]
    proxy.chat()
    page.wait("#hit-rate", "50%")
    page.click("#recent-label")
    assert page.texts("#reuse, #hit-rate, #requests, #added-output") == ["–", "100%", "1", "7 fewer"]
    assert page.text("#added-waiting") == "unknown", "no stream has shown how fast the engine generates"


def test_the_trend_bridges_a_pause(page, proxy):
    page.open(proxy)
    stats = proxy.http.get("/admin/stats", headers=ADMIN).json()
    script = """return import('./figures.js').then(({ History }) => {
      const history = new History();
      return arguments[1].map(([time, hit]) => {
        history.add({ ...arguments[0], answered: { hit } }, time);
        return history.trend().at(-1)[1].answered.hit;
      });
    })"""
    assert page.browser.execute_script(script, stats, [[0, 10], [2, 11], [4, 13], [64, 20]]) == [0, 1, 3, 7]


def test_reuse_that_the_engine_had_anyway_is_not_added(page, proxy, engine):
    engine.script = PrefixCache()
    for number in range(5):
        proxy.chat(messages=clocked(0, f"Question {number}"), stream=True)
    page.open(proxy)
    page.wait("#added-note", "5 of 5 engine calls")
    assert page.texts("#reuse, #added-prompt") == ["80%", "–"]
    assert page.gain("#added-waiting") < 0, "Warmfront's own delay is all that it added"


def test_a_rewrite_that_costs_the_engine_more_shows_as_more(page, start_proxy, engine):
    # A pin moves a line that never changes behind the history, so the engine reads it again for each conversation.
    proxy = start_proxy(admin_token="token", rewrite={"volatile": ["Always mention"]})
    engine.script, direct = PrefixCache(), PrefixCache()
    system = f"Always mention {'the coast, ' * 50}and the sea.\n\n{RULES}"
    for number in range(5):
        messages = clocked(0, f"{number} tickets, please.", "Where to?", "To the coast.", system=system)
        proxy.chat(messages=messages, stream=True)
        direct.read({"messages": messages})
    page.open(proxy)
    page.wait("#added-note", "5 of 5 engine calls")
    assert direct.tokens_read - engine.script.tokens_read < -1500
    assert page.gain("#added-prompt") == pytest.approx(direct.tokens_read - engine.script.tokens_read, rel=0.1)
    assert page.texts("#added-prompt .more")


def test_a_long_list_says_what_it_left_out_and_starts_with_the_rewritten_prompt(page, proxy):
    teach(proxy, RULES)
    for number in range(52):
        system = {"role": "system", "content": "Be brief."}
        for question in range(4):
            messages = [system, {"role": "user", "content": str(question)}]
            proxy.chat(messages=messages, headers={"x-api-key": str(number)})
    page.open(proxy)
    page.wait("#left-out", "3 more prompts not shown")
    first, *others = page.texts("#prompts summary")
    assert ("1 part moved" in first, len(others)) == (True, 49)
    assert int(re.search(r"(\d+) requests", first)[1]) < 4, "it is not among the busiest"


def test_the_lines_that_pin_a_text_are_settings_that_pin_it(page, proxy, start_proxy, tmp_path):
    teach(proxy, RULES)
    page.open(proxy)
    page.wait("#prompts li.system-end", "Current time")
    page.click("#prompts li.system-end button")
    assert page.text("#pin-lines") == 'rewrite:\n  fixed:\n    - "Current time:"'
    page.click("#pin [value=volatile]")
    (tmp_path / "settings.yaml").write_text(page.text("#pin-lines"))
    pinned = start_proxy(rewrite=load_settings(tmp_path / "settings.yaml").rewrite)
    assert pinned.chat(messages=clocked(0)).headers["x-warmfront-rewrite"] == "last-message"
    awkward = ' "#\\ é\u2028\x85: {'
    page.browser.execute_script("document.querySelector('#pin-phrase').value += arguments[0]", awkward)
    page.click("#pin [value=fixed]")
    (tmp_path / "settings.yaml").write_text(page.text("#pin-lines"))
    assert load_settings(tmp_path / "settings.yaml").rewrite.fixed == (f"Current time:{awkward}",)


def test_two_workers_show_as_one(page, start_command, engine, stack):
    proxy = start_command("--upstream", engine.url, "--workers", 2, env={"WARMFRONT_ADMIN_TOKEN": "token"})
    workers = each_worker(proxy, stack)
    engine.script, direct = PrefixCache(), PrefixCache()
    # Every conversation changes its worker after each turn, and needs no rewrite after its first.
    for conversation in range(8):
        for turn in range(2):
            messages = clocked(conversation, *[f"Message {conversation}.{number}" for number in range(2 * turn + 1)])
            request_id = {"x-request-id": f"{conversation}.{turn}"}
            workers[(conversation + turn) % 2].chat(messages=messages, stream=True, headers=request_id)
            direct.read({"messages": messages})
            eventually(lambda: proxy.metric("comparisons_total") == len(engine.calls))

    for worker in workers:
        stats = worker.http.get("/admin/stats", headers=ADMIN).json()
        assert [request["id"] for request in stats["latest"]] == [
            call.headers["x-request-id"] for call in engine.calls[::-1]
        ]
    page.open(proxy)
    page.wait("#workers", "2 of 2 workers")
    assert page.texts("#requests, #times td:nth-child(2)") == ["16"] * 3
    assert sum(int(re.search(r"(\d+) request", text)[1]) for text in page.texts("#prompts summary")) == 16
    assert page.gain("#added-prompt") == pytest.approx(direct.tokens_read - engine.script.tokens_read, rel=0.05)
    assert "Changing text in the system prompt" in page.text("#latest")

    def results():
        return [worker.chat(stream=True).headers["x-cache"] for worker in workers]

    assert (results(), results()) == (["MISS"] * 2, ["HIT"] * 2)
    page.click("#purge button")
    page.click("#confirmed")
    page.wait("#purged", "Purged.")
    assert results() == ["MISS"] * 2

    page.wait("#requests", "22")
    oldest = stats["answering"][0]
    os.kill(int(oldest.rpartition("-")[2]), signal.SIGKILL)
    page.wait("#verdict", "1 of 2 workers answer")
    assert page.text("#requests") == "22"


def test_markup_in_a_prompt_or_a_model_name_stays_text(page, start_proxy, start_engine):
    proxy = start_proxy(admin_token="token", upstream=start_engine(models=[MARKUP]).url)
    teach(proxy, f"{MARKUP}\n{RULES}", model=MARKUP)
    page.open(proxy)
    page.wait("#prompts li.static pre", MARKUP)
    (clock,) = page.texts("#prompts li.system-end pre")
    assert re.fullmatch(r"Current time: \d\d:\d\d", clock)
    assert page.texts("#prompts summary b") == [MARKUP]
    assert MARKUP in page.texts("#health td")
    page.wait("#causes", "A new system prompt")
    assert page.texts("main script, main img") == []
    assert page.browser.title == "Warmfront"
    assert page.browser.get_log("browser") == []


def test_every_place_has_its_words_and_its_turn_in_the_rewritten_strip(page, proxy):
    page.open(proxy)
    places = ["last-message", "first-message", "late-system", "message-end", "stay"]
    parts = [{"text": "x", "length": 1, "changes": p != "late-system", "place": p, "reason": "r"} for p in places]
    layout = {"tenant": "t", "model": "m", "family": "f", "role": "user", "requests": 3, "parts": parts}
    layout |= {"mode": "full", "rewritten": True}
    script = """return import('./prompts.js').then(({ showPrompts }) => {
      showPrompts({ layouts: [arguments[0]], left_out: 0 }, 1);
      const all = (selector) => [...document.querySelectorAll(`#prompts ${selector}`)];
      const strip = all('.strip + .strip div span:not(.history)').map((node) => node.className);
      return [strip, ...['summary', 'li.late-system div'].map((selector) => all(selector)[0].textContent)];
    })"""
    strip, summary, behind_cut = page.browser.execute_script(script, layout)
    assert strip == places[::-1]
    assert re.search("template in user messages.*4 parts moved", summary)
    assert re.match("Into a later system message.*Static", behind_cut)


def test_the_page_tells_when_redis_the_engine_or_warmfront_fails(page, start_proxy, engine, redis_server, stack):
    proxy = start_proxy(admin_token="token", redis=redis_server.url, timeouts={"redis": 10})
    page.open(proxy)
    page.wait("#verdict", "Healthy")
    redis_server.stop()
    eventually(lambda: proxy.chat() and not proxy.http.get("/admin/stats", headers=ADMIN).json()["store"]["healthy"])
    page.wait("#verdict", "Redis is failing")
    engine.stop()
    assert proxy.chat("Anyone?").status_code == 502
    page.wait("#verdict", "No engine is up")
    assert page.texts("#health .state") == ["down", "failing"]
    page.wait("#faults", "engine_unreachable 1")
    stack.close()
    page.wait("#verdict", "No answer since")


def test_a_models_template_and_verdict_are_shown_and_every_table_fits_a_phone(page, engine, start_proxy, start_redis):
    pose_as_llamacpp(engine)
    engine.script = PrefixCache()
    ScriptedModel(engine, templates.IN_PLACE, forgetful)
    redis = start_redis()
    warmfront("check", "--upstream", engine.url, "--port", 0, "--redis", redis.url)
    proxy = start_proxy(admin_token="token", redis=redis.url)
    converse(proxy, 4)

    page.open(proxy, width=360)

    page.wait("#models", "failed36 of 36 right as sent, 12 of 36 right second, 12 of 36 right before the last")
    assert page.texts("#models td")[:4] == ["m", engine.url, "after the first system message", "stays in place"]
    [view] = proxy.http.get("/admin/stats", headers=ADMIN).json()["traits"]
    assert view["template"] == {"tools": "after-first-system", "late_system": "in-place", "one_system_message": False}
    assert view["probe"] == "failed"
    page.wait("#latest", "system-end")
    too_wide = """return [...document.querySelectorAll('.card :is(td, pre, p, select, button)')]
      .filter((node) => node.getBoundingClientRect().right > node.closest('.card').getBoundingClientRect().right)
      .map((node) => node.textContent)"""
    assert page.browser.execute_script(too_wide) == []
    assert page.browser.execute_script("return document.documentElement.scrollWidth") <= 360
