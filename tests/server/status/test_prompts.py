"""The learned prompts on the status page, and what an operator decides there."""

import re
from itertools import permutations

from selenium.webdriver.common.keys import Keys

from tests.server.status.traffic import ADMIN, MARKUP, RULES, TITLE, ask, clocked, converse, key, messages, teach


def settings_of(proxy):
    return [own["setting"] for own in proxy.http.get("/admin/suggestions", headers=ADMIN).json()["approvals"]]


def test_a_pin_acts_at_once_for_its_tenant_and_model_alone_and_is_revoked(page, shared):
    teach(shared)
    page.look(shared)
    teach(shared, headers=key("desk"))
    teach(shared, model="other")
    page.click("#prompts li.system-end [data-action=pin]")
    assert page.find("#pin-phrase").get_property("value") == "Current time:"
    page.press(Keys.ENTER)
    page.wait("#notice", "Pinned.")
    assert settings_of(shared) == [{"move": "fixed", "text": ["Current time:"], "tenant": "shop", "model": "m"}]
    rewrites = [ask(shared, clocked(3), **options) for options in ({}, {"headers": key("desk")}, {"model": "other"})]
    assert rewrites == ["none", "system-end", "system-end"]
    assert "It is pinned" in page.text("#prompts li.stay")

    page.click("#prompts li.stay [data-action=revoke]")
    page.wait("#notice", "Revoked.")
    assert ask(shared, clocked(4)) == "system-end"

    page.click("#prompts li.system-end [data-action=pin]")
    page.click("#pin [value=volatile]")
    page.click("#pin .primary")
    page.wait("#approvals", "Pinned: always moves")
    assert ask(shared, clocked(5)) == "last-message"


def test_a_moved_text_without_a_label_is_pinned_without_its_value(page, shared):
    def stamped(minute):
        return ask(shared, messages(f"2026-03-02T09:{minute:02}:11\n\n{RULES}", f"Hello {minute}"), headers=key("help"))

    assert [stamped(minute) for minute in range(4)][-1] == "system-end"
    page.look(shared)
    page.click("#prompts li.system-end [data-action=pin]")
    assert not re.search(r"\d", page.find("#pin-phrase").get_property("value"))
    page.press(Keys.ENTER)
    page.wait("#notice", "Pinned.")
    assert stamped(30) == "none"
    assert TITLE in settings_of(shared)[0]["application"]


def test_a_moved_part_of_a_user_message_is_pinned(page, shared):
    def filled(number):
        prompt = [{"role": "user", "content": f"Ticket number: {number}\n\n{RULES}"}]
        return ask(shared, prompt, headers=key("help"))

    assert [filled(number) for number in range(4)][-1] == "user-template"
    page.look(shared)
    page.click("#prompts li.message-end [data-action=pin]")
    page.press(Keys.ENTER)
    page.wait("#notice", "Pinned.")
    assert (filled(4), settings_of(shared)[0]["text"]) == ("none", ["Ticket number:"])


def test_a_suggestion_is_approved_and_revoked_by_keyboard(page, shared):
    assert converse(shared, range(5)) == "system-end"
    page.look(shared)
    page.wait("#suggestions", "Current time: 09:0")
    assert re.search(r"Into the last message.*\d+% less.*leaves the system role", page.text("#suggestions"), re.DOTALL)
    for _ in range(8):
        if page.run("return document.activeElement.dataset.action") != "approve":
            page.press(Keys.TAB)
    page.press(Keys.ENTER)
    page.wait("#notice", "Approved.")
    assert page.run("return document.activeElement.id") == "notice"
    assert page.texts("#suggestions article") == []
    assert converse(shared, [5]) == "last-message"
    assert page.texts("#approvals td")[1:3] == ["“Current time:”", f"m · tenant shop{TITLE}"]

    page.find("#approvals button").send_keys(Keys.ENTER)
    page.wait("#notice", "Revoked.")
    assert converse(shared, [6]) == "system-end"


def test_a_dropped_nonce_and_reordered_tools_are_shown(page, shared):
    tools = [{"type": "function", "function": {"name": name, "description": f"{name} " * 80}} for name in "abcd"]
    for turn, order in enumerate(list(permutations(tools))[3::4]):
        prompt = messages(f"x-anthropic-billing-header: cch={turn}f;\n{RULES}", f"Task {turn}")
        rewrite = ask(shared, prompt, tools=order)
    assert rewrite == "nonce, tool-order"
    page.look(shared)
    assert page.text("#prompts summary").endswith("tools put in one order, nonce dropped")
    ordered, dropped = page.texts("#prompts li.edit")
    assert ordered.startswith("4 toolsTools put in one order")
    assert dropped == "x-anthropic-billing-header: …Nonce droppedin 6 requests"


def test_odd_requests_do_not_hide_a_learned_move(page, shared):
    teach(shared)
    ask(shared, messages(RULES, "This one has no clock."))
    ask(shared, clocked(7, system=f"{RULES}\nIf two rules clash, the later section wins."))
    page.look(shared)
    assert page.texts("#prompts summary .note")[0].endswith("1 part moved")
    assert "5 requests" in page.text("#prompts summary")
    assert page.text("#prompts li.system-end pre").startswith("Current time:")


def test_each_prompt_is_shown_in_its_own_mode_and_has_an_excerpt_while_collapsed(page, shared):
    rewrites = {tenant: converse(shared, range(5), headers=key(tenant)) for tenant in ("shop", "lab", "help")}
    assert rewrites == {"shop": "system-end", "lab": "none", "help": "last-message"}
    page.open(shared)
    assert page.text("#mode") == "Mode system-only but observe for lab, full for help"
    shown = {re.search(r"tenant (\w+)", text)[1]: text for text in page.texts("#prompts details")}
    assert re.search("mode full.*1 part moved.*Into the last message", shown["help"], re.DOTALL)
    assert re.search("mode observe.*1 part would move.*Would go to the end", shown["lab"], re.DOTALL)
    assert "Rewritten" not in shown["lab"]
    assert "last message" not in shown["shop"]
    assert page.find("#prompts details:not([open])").text.startswith(TITLE)
    page.wait("#added-note", "rewriting would have had the engine read")


def test_a_purge_counts_answers_and_takes_only_its_tenant(page, shared):
    def results():
        return [shared.chat(messages=clocked(0), headers=key(own)).headers["x-cache"] for own in ("shop", "desk")]

    results()
    page.look(shared)
    page.choose("#purge-tenant", "shop")
    page.click("#purge button")
    page.click("#confirm button")  # Cancel
    assert results() == ["HIT", "HIT"]
    page.click("#purge button")
    assert page.text("#purge-question") == "Purge tenant shop?"
    page.click("#confirmed")
    page.wait("#notice", "Purged 1 cached answer,")
    assert "tenant shop" not in page.text("#prompts")
    assert results() == ["MISS", "HIT"]


def test_markup_in_a_prompt_or_a_model_name_stays_text(page, shared):
    teach(shared, f"{MARKUP}\n{RULES}", model=MARKUP)
    page.look(shared)
    assert MARKUP in page.text("#prompts li.static pre")
    assert page.text("#prompts summary .note").startswith(MARKUP)
    assert MARKUP in page.text("#health td")
    page.click("#latest button")
    assert MARKUP in page.texts("#request dd")
    assert page.texts(":is(main, dialog) :is(script, img)") == []
    assert page.browser.title == "Warmfront"
    assert page.browser.get_log("browser") == []


def test_a_long_list_says_what_it_left_out_and_starts_with_the_rewritten_prompt(page, shared):
    teach(shared)
    for number in range(52):
        ask(shared, messages("Be brief.", "Hello"), model=str(number))
    for question in range(4):
        ask(shared, messages("Be brief.", str(question)), model="0")
    page.look(shared)
    assert "3 more prompts not shown" in page.text("#left-out")
    first, second, *others = page.texts("#prompts summary")
    assert ("1 part moved" in first, "5 requests" in second, len(others)) == (True, True, 48)


def test_every_place_has_its_words_and_its_turn_in_the_rewritten_strip(page, shared):
    teach(shared)
    [layout] = shared.http.get("/admin/layouts", headers=ADMIN).json()["layouts"]
    page.look(shared)
    places = ["last-message", "first-message", "late-system", "message-end", "list-order", "stay"]
    parts = [layout["parts"][0] | {"changes": place != "late-system", "place": place} for place in places]
    script = """return import('./prompts.js').then(({ showPrompts }) => {
      showPrompts({ layouts: [arguments[0]], left_out: 0 }, { workers: 1, settings: { nonces: [] } });
      const all = (selector) => [...document.querySelectorAll(`#prompts ${selector}`)];
      const strip = all('.strip + .strip div span:not(.history)').map((node) => node.className);
      return [strip, ...['summary', 'li.late-system div'].map((selector) => all(selector)[0].textContent)];
    })"""
    strip, summary, behind_cut = page.run(script, layout | {"role": "user", "parts": parts})
    assert strip == ["list-order", "stay", *places[3::-1]]
    assert re.search("template in user messages.*5 parts moved", summary)
    assert re.match("Into a later system message.*Static", behind_cut)
