"""Requests on the status page, its totals, and how it can be used."""

import asyncio
import re
from typing import get_args

import pytest
from selenium.webdriver.common.keys import Keys

from proxy.engines.info import FrontKind
from proxy.model.errors import EndReason
from proxy.model.outcome import Delivery, Outcome, UpstreamTrace
from proxy.telemetry.request_list import LATEST, SLOW_IN_AN_HOUR, Ended, Query, RequestList, Times
from testkit.caching_engine import CachingScript
from testkit.engine import completion
from testkit.serving import eventually
from tests.server.status.traffic import ADMIN, RULES, TITLE, ask, clocked, converse, messages, teach

LOW_CONTRAST = """
const channels = (colour) => colour.match(/[\\d.]+/g).map((n, at) => (at < 3 && colour[0] === 'r' ? n / 255 : +n));
const behind = (node) => {
  if (!node) return [1, 1, 1];
  const [r, g, b, alpha = 1] = channels(getComputedStyle(node).backgroundColor);
  return alpha === 1 ? [r, g, b] : behind(node.parentElement).map((c, at) => c * (1 - alpha) + [r, g, b][at] * alpha);
};
const linear = (c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4);
const light = ([r, g, b]) => 0.2126 * linear(r) + 0.7152 * linear(g) + 0.0722 * linear(b) + 0.05;
const hasText = (node) => [...node.childNodes].some((own) => own.nodeType === Node.TEXT_NODE && own.data.trim());
return [...document.querySelectorAll('body *')].filter(hasText).filter((node) => {
  const ratio = light(channels(getComputedStyle(node).color)) / light(behind(node));
  return Math.max(ratio, 1 / ratio) < 4.5;
}).map((node) => node.textContent);
"""
TOO_WIDE = """return [...document.querySelectorAll('.card :is(td, dd, pre, p, select, input, button)')]
  .filter((node) => node.getBoundingClientRect().right > node.closest('.card').getBoundingClientRect().right)
  .map((node) => node.outerHTML)"""


def details(page):
    return dict(zip(page.texts("#request dt"), page.texts("#request dd"), strict=True))


def abandon(proxy, engine):
    script, latch = engine.script, engine.hold()
    proxy.open_stream("Never mind").close()
    eventually(lambda: engine.calls[-1].abandoned)
    latch.open()
    engine.script = script


def open_recent(page, proxy):
    """The totals then leave out what earlier tests have sent."""
    page.open(proxy)
    page.click("#recent-label")


def test_a_slow_request_is_found_after_many_quick_ones_and_shows_where_its_time_went(page, shared, shared_engine):
    teach(shared)
    shared_engine.script = CachingScript(on_cold=lambda: asyncio.sleep(0.2))
    ask(shared, clocked(3, "A question that is private"), headers={"x-request-id": "the-slow-one"})
    for _ in range(50):
        shared.chat(stream=True)
    page.look(shared)
    page.choose("#show", "Slowest first token")
    page.find("#find").send_keys("SLOW")
    page.wait("#latest tbody tr:only-child", "system-end")
    page.click("#latest td:nth-child(3)")
    stages = dict(text.split(" ", 1) for text in page.texts("#request .legend li"))
    assert list(stages) == ["Queue", "Warmfront", "Prefill", "Writing"]
    assert re.fullmatch(r"[2-9]\d\d ms|[\d.]+ s", stages["Prefill"])
    shown = details(page)
    assert (shown["Id"], shown["Application"]) == ("the-slow-one", TITLE)
    assert re.fullmatch(r"0 of 2,\d+ prompt tokens \(0%\)", shown["Reused"])
    assert re.fullmatch(r"About 2,\d+ tokens read againChanging text .* at system\[0\] line 1\.", shown["Prefix lost"])
    assert shown["Moved"] == "To the end of the system text: 19 characters with “Current time:”"
    listed = shared.http.get("/admin/requests?limit=200", headers=ADMIN).text
    assert not re.search("private|railway|Current time", listed)


def test_a_prefix_is_lost_only_where_the_engine_read_known_text_again(page, shared, shared_engine):
    def lost():
        return [text.partition("about")[0] for text in page.texts("#latest td:last-child")][::-1]

    teach(shared, headers={"x-request-id": "losses"})
    ask(shared, clocked(3, "Tell me more. " * 60), headers={"x-request-id": "losses"})
    ask(shared, clocked(4, "Tell me more. " * 60, "Yes.", "Go on."), headers={"x-request-id": "losses"})
    shared_engine.script = CachingScript()
    ask(
        shared, clocked(4, "Tell me more. " * 60, "Yes.", "Go on.", "Yes.", "More."), headers={"x-request-id": "losses"}
    )
    page.look(shared)
    clock = "Changing text in the system prompt"
    assert lost() == ["", clock, "", "", clock, "The engine"]


def test_a_model_that_the_engine_does_not_list_has_its_name_but_no_label(page, shared):
    assert [shared.chat(model="unlisted").headers["x-cache"] for _ in range(3)] == ["MISS", "HIT", "HIT"]
    page.look(shared)
    assert page.texts("#latest td:nth-child(2)")[:3] == ["unlistedchat · shop"] * 3
    assert "unlisted" not in shared.http.get("/metrics").text


def test_the_tiles_count_their_answers_and_no_abandoned_request(page, shared, shared_engine):
    shared.chat("Before the period", stream=True)
    open_recent(page, shared)
    for _ in range(2):
        shared.chat(stream=True)
    abandon(shared, shared_engine)
    page.wait("#requests", "3")
    assert page.text("#hit-rate + .note") == "1 of 2 cacheable answers"
    assert page.text("#requests + .note") == "0 failed, 1 abandoned, 0 not cacheable"
    assert page.text("#first-token + .note").startswith("median of 1 answer;")
    assert page.texts("#latest .state")[:3] == ["abandoned", "hit", "miss"]


def test_a_refresh_keeps_the_focus_and_what_is_unfolded(page, shared):
    teach(shared)
    page.open(shared)
    focused = "return document.activeElement === arguments[0]"
    for minute, selector in enumerate(("#prompts li.system-end button", "#latest button"), 3):
        control = page.find(selector)
        page.run("arguments[0].focus()", control)
        for _ in range(6):  # they push the row out of the list
            shared.chat(stream=True)
        ask(shared, clocked(minute))
        page.wait("#prompts li.system-end", f"09:{minute:02}")
        assert page.run(focused, control)
    page.press(Keys.ENTER)
    assert details(page)["Application"] == TITLE
    page.press(Keys.ESCAPE)
    assert page.run(focused, control)
    page.find("#prompts summary").send_keys(Keys.ENTER)
    ask(shared, clocked(12))
    page.wait("#prompts li.system-end", "09:12")
    assert page.texts("#prompts details[open]") == []
    assert len(page.texts("#latest tbody tr")) == 6


def test_all_text_has_contrast_and_everything_fits_a_phone(page, shared, shared_engine):
    converse(shared, range(5), model="a-model-with-a-long-name" * 3)
    abandon(shared, shared_engine)
    shared_engine.script = lambda call: call.respond({"error": {"message": "broken"}}, 500)
    shared.chat("Fails")
    shared.http.post("/admin/approvals", json={"move": "fixed", "text": "Permissions:" * 9}, headers=ADMIN)
    page.look(shared, width=360)
    page.click("#suggestions summary")
    page.click("#latest tr:nth-child(3) button")
    assert page.texts("#latest .state")[:3] == ["failed, 500", "abandoned", "miss"]
    assert page.run(TOO_WIDE) == []
    assert page.run("return document.documentElement.scrollWidth") <= 360
    for scheme in ("dark", "light"):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        page.browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        assert page.run(LOW_CONTRAST) == []


def test_unknown_is_explained_for_an_answer_without_usage(page, shared, shared_engine):
    shared_engine.script = lambda call: call.respond(completion("yes"))
    open_recent(page, shared)
    assert [shared.chat().headers["x-cache"] for _ in range(2)] == ["MISS", "HIT"]
    page.wait("#added-output", "unknown")
    assert "reported no usage" in page.text("#added-note")
    page.wait("#summary-note", "reported no usage")


def test_reuse_that_the_engine_had_anyway_is_not_added(page, shared):
    open_recent(page, shared)
    for number in range(5):
        ask(shared, messages(RULES, f"Question {number}"))
    page.wait("#added-note", "5 of 5 engine calls")
    assert page.texts("#reuse, #added-prompt") == ["80%", "–"]


def test_a_rewrite_that_costs_the_engine_more_shows_as_more(page, shared, shared_engine):
    # A pin moves a line that never changes behind the history, so the engine reads it again for each conversation.
    shared.http.post("/admin/approvals", json={"move": "volatile", "text": "Always mention"}, headers=ADMIN)
    open_recent(page, shared)
    direct, system = CachingScript(), f"Always mention {'the coast, ' * 50}and the sea.\n\n{RULES}"
    for number in range(5):
        ask(shared, prompt := clocked(0, f"{number} tickets, please.", "Where to?", "To the coast.", system=system))
        direct.read({"messages": prompt})
    page.wait("#added-note", "5 of 5 engine calls")
    assert (gain := direct.tokens_read - shared_engine.script.tokens_read) < -1500
    assert page.gain("#added-prompt") == pytest.approx(gain, rel=0.1)
    assert page.texts("#added-prompt .more")


def test_percentiles_lie_among_the_real_times_and_the_trend_bridges_a_pause(page, shared):
    stats = shared.http.get("/admin/stats", headers=ADMIN).json()
    page.look(shared)
    script = """return Promise.all([import('./figures.js'), import('./times.js')]).then(([figures, times]) => {
      const history = new figures.History();
      const trend = arguments[1].map(([time, hit]) => {
        history.add({ ...arguments[0], answered: { hit } }, time);
        return history.trend().at(-1)[1].answered.hit;
      });
      times.showTimes({ times: { ...arguments[0].times, ...arguments[2] } });
      return [trend, [...document.querySelectorAll('#times td, #shares li, #advice')].map((node) => node.textContent)];
    })"""
    times = {"first_token": {"1": [6, 6.36], "2": [4, 4.34]}, "generating": {"3": [10, 32.1]}, "whole": {}, "hit": {}}
    trend, (*shown, advice) = page.run(script, stats, [[0, 10], [2, 11], [4, 13], [64, 20]], times)
    assert trend == [0, 1, 3, 7]
    assert shown[:2] == ["25% waiting", "75% generating"]
    assert shown[3:] == ["10", "1.06 s", "1.08 s", "Generating", "10", "3.21 s", "3.21 s"]
    assert "max_output_tokens" in advice


def test_servers_that_load_models_and_models_that_keep_only_checkpoints_have_their_words(page, shared):
    stats = shared.http.get("/admin/stats", headers=ADMIN).json()
    page.look(shared)
    stats["upstreams"] = [stats["upstreams"][0] | {"front": front} for front in get_args(FrontKind)]
    model = {"model": "m", "upstream": "e", "template": {}, "scores": []}
    model |= {"resumes": "checkpoints", "resumes_text": "Why.", "resumes_advice": "A flag."}
    script = """return Promise.all([import('./health.js'), import('./models.js')]).then(([health, models]) => {
      health.showHealth(arguments[0], { latest: arguments[0], recent: () => arguments[0] });
      models.showModels([arguments[1]]);
      return [...document.querySelectorAll(':is(#health, #models) td:nth-child(2)')].map((node) => node.textContent);
    })"""
    *kinds, _, resumes = page.run(script, stats, model)
    assert [kind.removesuffix("HTTP/1.1") for kind in kinds] == ["llama.cpp’s router", "llama-swap", "LM Studio"]
    assert resumes == "only at checkpointsWhy.A flag."


def test_an_alarm_takes_three_failures_and_ends_with_an_answer_or_after_a_minute(page, shared):
    stats = shared.http.get("/admin/stats", headers=ADMIN).json()
    page.look(shared)
    cases = {("x", 1): "some errors", (".xxx", 1): "failing", ("xxx.", 1): "up", ("xxx", 61): "up"}
    cases[("x.x.", 1)] = "some errors"
    calls = [[[stats["now"] - age, mark == "x"] for mark in marks] for marks, age in cases]
    stats["upstreams"] = [stats["upstreams"][0] | {"calls": own} for own in calls]
    script = """return import('./health.js').then(({ showHealth }) => {
      showHealth(arguments[0], { latest: arguments[0], recent: () => arguments[0] });
      return [...document.querySelectorAll('#health .state')].map((node) => node.textContent);
    })"""
    assert page.run(script, stats)[:-1] == list(cases.values())


def test_only_the_token_opens_the_page_and_locking_empties_it(page, shared):
    empty = shared.http.get("/admin/")
    teach(shared)
    assert shared.http.get("/admin/").text == empty.text
    policy = dict(rule.split(" ", 1) for rule in empty.headers["content-security-policy"].split("; "))
    assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
    assert set(policy.values()) == {"'none'", "'self'", "'script'"}
    assert shared.http.get("/admin/__init__.py").status_code == 404

    page.look(shared, token="guess")
    assert "not the admin token" in page.text("#refusal")
    assert "Platform" not in page.browser.page_source
    page.press(" token ", Keys.ENTER)
    page.wait("#prompts", "Platform 0 serves")
    page.click("#lock")
    assert "Platform" not in page.browser.page_source
    page.press("€", Keys.ENTER)
    page.wait("#refusal", "not the admin token")

    page.run("location.hash = 'token=tok%65n'")
    page.wait("#prompts", "Platform 0 serves")
    assert "tok" not in page.browser.current_url
    assert page.run("return localStorage.length + sessionStorage.length") == 0


@pytest.mark.parametrize("query", ["show=fastest", "limit=0", "limit=201", "limit=some", "serach=a"])
def test_a_query_that_is_not_understood_is_refused(shared, query):
    response = shared.http.get(f"/admin/requests?{query}", headers=ADMIN)
    assert (response.status_code, query.partition("=")[0] in response.text) == (400, True)


def ended(name, time, duration, trace=None, first_token=None):
    delivery = Delivery(200, EndReason.OK, first_token=first_token, streamed=first_token is not None)
    return Ended(time, duration, Outcome(name, "chat", started=0, trace=trace, delivery=delivery))


def test_slow_and_failed_requests_outlast_the_latest_and_old_ones_keep_out_no_new_ones():
    requests = RequestList()
    for number in range(2 * SLOW_IN_AN_HOUR):
        requests.add(ended("old", number, 100), failed=False)
    requests.add(ended("waits", 3600, 6, first_token=5), failed=False)
    requests.add(ended("writes", 3601, 9, first_token=0.01), failed=False)
    requests.add(ended("fails", 3602, 0.01), failed=True)
    for number in range(2 * LATEST):
        requests.add(ended("quick", 3603 + number, 0.1), failed=False)

    def listed(show):
        return list(dict.fromkeys(view.id for view in requests.select(Query(show, limit=200))))

    assert listed("latest") == ["quick"]
    assert listed("first-token")[:2] == ["old", "waits"]
    assert listed("duration")[:3] == ["old", "writes", "waits"]
    assert listed("failed") == ["fails"]
    assert len(requests.select(Query(find="old"))) == SLOW_IN_AN_HOUR


@pytest.mark.parametrize(
    ("trace", "first_token", "times"),
    [
        (None, 1, Times(10)),
        (UpstreamTrace(upstream="e", steps={"queue": 2}, sent_at=3), 7, Times(1, 2, 4, 3)),
        (UpstreamTrace(upstream="e", steps={"queue": 2}, sent_at=3), None, Times(1, 2, engine=7)),
        (UpstreamTrace(upstream="e", steps={"rewrite": 1}), None, Times(1, 9)),
        (UpstreamTrace(upstream="e", steps={"queue": 2}, sent_at=-5), 4, Times(0, 0, 4, 6)),
    ],
    ids=["a hit", "a stream", "a whole answer", "ended in the queue", "joined a call"],
)
def test_the_stages_add_up_to_the_duration(trace, first_token, times):
    requests = RequestList()
    requests.add(ended("one", 0, 10, trace, first_token), failed=False)
    assert requests.select(Query())[0].times == times
