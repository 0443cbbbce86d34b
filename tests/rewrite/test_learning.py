"""How applications and layouts come about, hold, and follow a client that changes."""

import random

import pytest

from proxy.prompt.parts import Scope
from proxy.rewrite import knowledge
from proxy.rewrite.layout import Rate
from proxy.rewrite.learn.applications import MAX_APPLICATIONS, MAX_NEW
from tests.rewrite.shapes import CLOCK, MEMORIES, PROFILE, PROSE, ROLE, TABLE
from tests.rewrite.traffic import (
    IN_PLACE,
    RULES,
    SCOPE,
    TEMPLATES,
    THINGS,
    TOOLS,
    UNKNOWN,
    Client,
    Front,
    PerChat,
    PerTurn,
    Variant,
    When,
    assert_safe,
    chat,
    context_of,
    dialogue,
    full,
    handbook,
    message,
    replay,
    schedule,
    system_of,
)

each_template = pytest.mark.parametrize("template", TEMPLATES.values(), ids=TEMPLATES.keys())


def share_one_key(clients, requests=18):
    """Each conversation belongs to one of the clients. Returns the last request of each, as sent and as forwarded."""
    front, last = Front(IN_PLACE), {}
    for index, (conversation, messages) in enumerate(schedule(requests, length=3, at_once=len(clients))):
        which, when = conversation % len(clients), When(index, conversation)
        request = clients[which].request(when, messages)
        last[which] = (request, front.send(request))
        assert_safe(clients[which], when, last[which][1])
    return [last[which] for which in range(len(clients))]


@each_template
def test_with_a_clock_and_all_approved_the_fourth_turn_is_warm(template):
    _, proxied, _ = replay(Client([CLOCK, RULES]), full(template), skip=3, requests=4, at_once=1)
    assert proxied < 700


def test_a_triage_agent_does_not_switch_off_the_repair_for_its_specialist():
    triage, specialist = share_one_key([Client([PROSE, "Pass the member on."]), Client([PROSE, CLOCK, RULES])], 30)
    assert triage[1] is triage[0]
    assert specialist[1]["messages"][-2]["content"].startswith("Current time")


@pytest.mark.parametrize("other", [CLOCK, MEMORIES], ids=["same", "tag"])
def test_applications_that_share_a_policy_each_get_a_layout(other):
    own = "Speak like a ship's cook, and call each member a sailor."
    one, two = share_one_key([Client([PROSE, CLOCK, RULES]), Client([own, other, RULES], tools=TOOLS[:3])])
    assert one[1]["messages"][0]["content"] == f"{PROSE}\n\n{RULES}"
    assert two[1]["messages"][0]["content"] == f"{own}\n\n{RULES}"


def test_optional_sections_go_behind_a_large_static_text():
    def section(thing):
        return PerChat(
            lambda w: (
                f"## {thing.title()} club\nMention the {thing} club."
                * (random.Random(f"{thing}{w.conversation}").random() < 0.5)
            )
        )

    client = Client([ROLE, *map(section, THINGS[:5]), RULES], form="sparse", tools=[])
    direct, proxied, _ = replay(client, Front(), skip=10, requests=14, length=1)
    assert proxied < direct / 4


def test_nothing_learned_crosses_to_another_tenant_or_model():
    client, front = Client([CLOCK, RULES]), full()
    replay(client, front, skip=0, requests=3)
    assert front.rewrite.actions
    request = client.request(When(9, 9), [message("user", "Hi")])
    assert front.send(request, Scope("other", "m")) is request
    assert front.send(request, Scope(SCOPE.tenant, "other")) is request


@each_template
def test_a_conversation_whose_text_stands_still_keeps_its_order_while_layouts_change(template):
    client, front = Client([PROFILE, CLOCK, PROSE]), full(template)
    still, own = "\n\n".join(client.texts(When(0, 99))), dialogue(99, 8)
    for _, request in client.traffic(8, at_once=2):
        assert system_of(front.send(chat(still, *next(own), tools=TOOLS))) == still
        front.send(request)
    assert front.rewrite.actions


def test_a_new_layout_waits_for_a_conversation_that_would_lose_its_prefix_to_it():
    def system(turn, card):
        return f"{MEMORIES.text(When(turn, 0))}\n\nCard: {card}\n\n{PROSE}"

    front, own, others = Front(IN_PLACE), dialogue(0, 10), (next(dialogue(n, 1)) for n in range(1, 99))
    for turn in range(5):
        first = front.send(chat(system(turn, 1), *next(own), tools=TOOLS))["messages"][0]
    for turn in range(5, 10):
        other = front.send(chat(system(100 + turn, turn), *next(others), tools=TOOLS))["messages"][0]
        assert front.send(chat(system(turn, 1), *next(own), tools=TOOLS))["messages"][0] == first
    assert (first["content"], other["content"]) == (f"Card: 1\n\n{PROSE}", PROSE)


@pytest.mark.parametrize(("template", "part"), [(UNKNOWN, TABLE), (IN_PLACE, CLOCK)], ids=["table", "clock"])
def test_a_layout_settles(template, part):
    front, layouts = Front(template), []
    for _, request in Client([part, RULES]).traffic(32):
        front.send(request)
        layouts.append(front.applications[0].layout)
    assert layouts[22:] == layouts[-1:] * 10


def test_a_large_block_that_changes_now_and_then_is_not_worth_sending_anew_each_turn():
    def archive(when):
        chance = random.Random(f"{when.conversation} {when.request // 6}")
        return "<archive>\n" + "\n".join(f"Entry {chance.random()}" for _ in range(100)) + "\n</archive>"

    direct, proxied, _ = replay(
        Client([RULES, PerTurn(archive)], tools=[]), full(), skip=0, requests=24, at_once=1, length=24
    )
    assert proxied <= direct


@pytest.mark.parametrize(
    ("added", "rules"),
    [("", RULES.replace("two weeks", "ten days")), ("Never lend to minors.", RULES), ("", PROSE)],
    ids=["edited", "added beside the clock", "replaced"],
)
def test_a_redeployed_prompt_is_adopted_and_its_new_text_keeps_the_system_role(added, rules):
    parts = [CLOCK, Variant(lambda w: added * (w.request > 3)), Variant(lambda w: rules if w.request > 3 else RULES)]
    direct, proxied, _ = replay(Client(parts, form="sparse"), full(), skip=9, requests=11, length=11, at_once=1)
    assert proxied < direct / 5


@pytest.mark.parametrize("opening", ["Hi", "Hello, I would like some help with a loan."])
def test_conversations_that_open_with_the_same_words_do_not_look_like_change(opening):
    client = Client([PerChat(lambda w: f"Card: {w.number}"), CLOCK, RULES])
    front = full()
    replay(client, front, skip=0, requests=16, length=4, at_once=2, opening=opening)
    assert front.rewrite.actions == ("system-end", "last-message")


def sliding(messages):
    return messages[-5:]


def reminded(messages):
    return [*messages[:-1], message("user", f"Remember to be polite.\n{messages[-1]['content']}")]


@pytest.mark.parametrize("edit", [sliding, reminded])
def test_conversations_are_followed_through_edits_to_their_history(edit):
    client, front = Client([PROFILE, MEMORIES, RULES]), full()
    for index, (conversation, messages) in enumerate(schedule(12, length=12, at_once=2)):
        when = When(index, conversation)
        sent = front.send(client.request(when, edit(messages)))
        assert_safe(client, when, sent)
    assert context_of(sent) == MEMORIES.text(when)


def test_prompts_that_are_new_every_time_push_out_no_layout():
    client, front, chance = Client([CLOCK, RULES]), full(), random.Random(0)
    replay(client, front, skip=0, requests=3, at_once=1)
    for _ in range(MAX_APPLICATIONS + 20):
        front.send(chat(". ".join("".join(chance.choices("abcdefgh ", k=30)) for _ in range(10)), "Hi"))
    assert len(front.applications) == MAX_NEW + 1
    assert context_of(front.send(client.request(When(9, 9), [message("user", "Hi")])))


def test_memory_is_bounded_over_all_scopes(monkeypatch):
    monkeypatch.setattr(knowledge, "MAX_SIZE", 200_000)
    front = full()
    for tenant in range(60):
        front.send(chat(RULES, "Hi"), Scope(str(tenant), "m"))
    assert sum(own.size for own in front.applications) <= 200_000
    assert front.planner.scopes.get(Scope("59", "m"))


def test_a_prompt_of_a_hundred_kilobytes_is_learned():
    rules = handbook([f"{thing} {number}" for number in range(28) for thing in THINGS])
    client, front = Client([CLOCK, rules]), Front()
    *_, (when, sent) = [(when, front.send(request)) for when, request in client.traffic(2)]
    assert system_of(sent) == f"{rules}\n\n{CLOCK.text(when)}"


def test_only_scopes_without_requests_expire_and_tools_alone_are_a_request():
    front, idle = full(), Scope("idle", "m")
    front.send(chat(RULES, "Hi"), idle)
    for shift in range(3):
        front.send(chat(None, "Hi", tools=TOOLS[shift:] + TOOLS[:shift]))
    front.planner.expire(front.now - 1)
    assert [scope for scope, _ in front.planner.scopes] == [SCOPE]
    assert front.send(chat(None, "Hi", tools=TOOLS[::-1]))["tools"] == TOOLS


def test_a_purge_of_one_tenant_leaves_the_conversations_of_another():
    client, front = Client([MEMORIES, RULES]), full()
    *lessons, (when, request) = client.traffic(8, at_once=1)
    for _, lesson in lessons:
        front.send(lesson)
    front.planner.forget(lambda scope: scope.tenant == "other")
    assert context_of(front.send(request)) == MEMORIES.text(when)


def test_conversations_that_open_with_the_same_words_are_not_taken_for_one_whose_profile_changes():
    front = full()
    for _, request in Client([PROFILE, RULES]).traffic(
        16, length=4, opening="Hello, I would like to borrow something."
    ):
        front.send(request)
    assert {part.rate for own in front.applications for part in own.layout.parts.values()} == {Rate.PER_CONVERSATION}


def test_a_clock_in_requests_of_one_turn_goes_behind_the_tools_once_it_is_approved():
    front = Front(mode="full")
    for n in range(10):
        forwarded = front.send(chat(f"Time: 09:30:{n:02}\n\n{RULES}", f"Question {n}", tools=TOOLS))
    assert [message["content"] for message in forwarded["messages"]] == [
        RULES,
        "[Context]\nTime: 09:30:09\n[End of context]\n\nQuestion 9",
    ]


def test_an_id_right_above_a_heading_is_no_title_of_it():
    front = Front()
    for n in range(3):
        forwarded = front.send(chat(f"timestamp=180900000{n}\n{RULES}", f"Question {n}"))
    assert forwarded["messages"][0]["content"] == f"{RULES}\n\ntimestamp=1809000002"
