"""How families and layouts come about, hold, and follow a client that changes."""

import random
from datetime import timedelta

import pytest

from proxy.prompt.parts import Scope
from proxy.rewrite import knowledge
from proxy.rewrite.layout import Change
from proxy.rewrite.learn import families
from tests.rewrite.shapes import CLOCK, MEMORIES, PASSAGES, PROFILE, PROSE, ROLE, SPOKEN_CLOCK, TABLE
from tests.rewrite.traffic import (
    IN_PLACE,
    RULES,
    SCOPE,
    TEMPLATES,
    THINGS,
    TOOLS,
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
    handbook,
    message,
    prefill,
    replay,
    schedule,
    system_of,
)

each_template = pytest.mark.parametrize("template", TEMPLATES.values(), ids=TEMPLATES.keys())


def share_one_key(clients, requests=60):
    """Each conversation belongs to one of the clients. Returns the last request of each, as sent and as forwarded."""
    front, last = Front(), {}
    for index, (conversation, messages) in enumerate(schedule(requests, length=3, at_once=len(clients))):
        which, when = conversation % len(clients), When(index, conversation)
        request = clients[which].request(when, messages)
        last[which] = (request, front.send(request))
        assert_safe(clients[which], when, last[which][1])
    return [last[which] for which in range(len(clients))]


@each_template
@pytest.mark.parametrize("length", [1, 8], ids=["single turns", "one conversation"])
def test_with_a_clock_the_third_request_is_warm(template, length):
    _, proxied, _ = replay(Client([CLOCK, RULES]), Front(template), skip=2, requests=3, length=length, at_once=1)
    assert proxied < 700


def test_a_triage_agent_does_not_switch_off_the_repair_for_its_specialist():
    triage, specialist = share_one_key([Client([PROSE, "Pass the member on."]), Client([PROSE, CLOCK, RULES])])
    assert triage[1] is triage[0]
    assert system_of(specialist[1]) == f"{PROSE}\n\n{RULES}"


@pytest.mark.parametrize(
    "varying",
    [lambda w: f"Card: {w.number}", lambda w: f"You are helping {w.person}.", lambda w: f"{w.person} {w.number}"],
)
@pytest.mark.parametrize("order", [1, -1])
def test_a_fixed_first_line_is_not_moved_because_another_applications_varies(varying, order):
    clients = [Client([PerChat(varying), RULES]), Client(["You are the night desk.", RULES])]
    varied, fixed = share_one_key(clients[::order])[::order]
    assert system_of(varied[1]).startswith(RULES)
    assert fixed[1] is fixed[0]


@pytest.mark.parametrize("other", [CLOCK, SPOKEN_CLOCK, MEMORIES, PASSAGES], ids=["same", "clock", "tag", "passages"])
def test_applications_that_share_a_policy_each_get_a_layout(other):
    own = "Speak like a ship's cook. " * 2 + handbook(["pot"])
    one, two = share_one_key([Client([CLOCK, PROSE, RULES]), Client([other, own, RULES])])
    assert system_of(one[1]) == f"{PROSE}\n\n{RULES}"
    assert system_of(two[1]).startswith(f"{own}\n\n{RULES}")


def test_optional_sections_go_behind_a_large_static_text():
    def section(thing):
        return PerChat(
            lambda w: (
                f"## {thing.title()} club\nMention the {thing} club."
                * (random.Random(f"{thing}{w.conversation}").random() < 0.5)
            )
        )

    client = Client([ROLE, *map(section, THINGS[:5]), RULES], form="sparse", tools=[])
    direct, proxied, _ = replay(client, Front(), skip=12, requests=30, length=1)
    assert proxied < direct / 4


def test_nothing_learned_crosses_to_another_tenant_or_model():
    client, front = Client([CLOCK, RULES]), Front()
    replay(client, front, skip=0, requests=5)
    request = client.request(When(9, 9), [message("user", "Hi")])
    assert front.send(request, Scope("other", "m")) is request
    assert front.send(request, Scope("tenant", "other")) is request


@each_template
@pytest.mark.parametrize("parts", [[PROFILE], [PROFILE, CLOCK], [TABLE, PROFILE]], ids=["profile", "clock", "table"])
def test_a_conversation_whose_text_stands_still_keeps_its_form_while_layouts_change(template, parts):
    client, front = Client([*parts, RULES]), Front(template)
    still = client.texts(When(0, 99))
    own, heads = dialogue(99, 30), set()
    for _, request in client.traffic(30):
        sent = front.send(chat("\n\n".join(still), *next(own), tools=TOOLS))
        heads.add(system_of(sent))
        front.send(request)
    assert front.rewrite.actions
    assert heads == {"\n\n".join(still)}


def test_a_new_layout_waits_for_a_conversation_that_would_lose_its_prefix_to_it():
    def system(turn, card):
        return f"{MEMORIES.text(When(turn, 0))}\n\nCard: {card}\n\n{RULES}"

    front, own, others = Front(IN_PLACE), dialogue(0, 20), (next(dialogue(n, 1)) for n in range(1, 99))
    for turn in range(10):
        first = front.send(chat(system(turn, 1), *next(own), tools=TOOLS))["messages"][0]
    for turn in range(10, 20):
        other = front.send(chat(system(100 + turn, turn), *next(others), tools=TOOLS))["messages"][0]
        assert front.send(chat(system(turn, 1), *next(own), tools=TOOLS))["messages"][0] == first
    assert (first["content"], other["content"]) == (f"Card: 1\n\n{RULES}", RULES)


@each_template
@pytest.mark.parametrize("part", [CLOCK, TABLE, PROFILE], ids=["clock", "table", "profile"])
def test_a_layout_settles(template, part):
    client, front, layouts = Client([part, RULES]), Front(template), []
    for _, request in client.traffic(90):
        front.send(request)
        layouts.append(front.families[0].layout)
    assert len(set(layouts[30:])) == 1


def test_a_large_block_that_changes_now_and_then_is_not_worth_sending_anew_each_turn():
    def archive(when):
        chance = random.Random(f"{when.conversation} {when.request // 12}")
        return "<archive>\n" + "\n".join(f"Entry {chance.random()}" for _ in range(300)) + "\n</archive>"

    direct, proxied, _ = replay(Client([RULES, PerTurn(archive)], tools=[]), Front(), skip=0, requests=72)
    assert proxied <= direct


@pytest.mark.parametrize("slot", [CLOCK, TABLE], ids=["clock", "table"])
@pytest.mark.parametrize(
    "redeployed",
    [
        RULES.replace("two weeks", "ten days"),
        f"# Minors\nNever lend to them.\n\n{RULES}",
        f"{RULES}\n\nBe brief.",
        PROSE,
    ],
    ids=["edited", "added beside the slot", "added at the end", "replaced"],
)
def test_a_redeployed_prompt_is_adopted_and_its_new_text_keeps_the_system_role(slot, redeployed):
    client = Client([slot, Variant(lambda w: RULES if w.request < 20 else redeployed)])
    direct, proxied, _ = replay(client, Front(), skip=44, requests=56, length=16)
    assert proxied < direct / 5


def test_a_clock_in_each_users_own_zone_is_a_clock():
    clock = PerTurn(lambda w: f"Local time: {w.now + timedelta(hours=w.conversation * 5 % 11):%H:%M:%S}")
    front = Front()
    for when, request in Client([clock, RULES]).traffic(12, seconds_apart=40, length=1):
        front.now = 40.0 * when.request
        front.send(request)
    assert front.rewrite.actions == ("last-message",)


def test_a_clock_is_known_by_the_time_that_has_passed_however_long_that_is():
    front = Front()
    for when, request in Client([CLOCK, RULES]).traffic(3, seconds_apart=7700, length=1):
        front.now = 7700.0 * when.request
        front.send(request)
    assert front.rewrite.actions == ("last-message",)


def test_a_clock_runs_on_through_noon_and_midnight():
    front, client = Front(), Client([ROLE, SPOKEN_CLOCK, RULES], " ")
    sent = [front.send(request) for _, request in client.traffic(70, seconds_apart=901)]
    assert all(context_of(one) for one in sent[1:])


@pytest.mark.parametrize("at_once", [4, 20])
@pytest.mark.parametrize("opening", ["Hi", "Hello, I would like some help with a loan."])
def test_conversations_that_open_with_the_same_words_do_not_look_like_change(at_once, opening):
    client = Client([PerChat(lambda w: f"Card: {w.number}"), CLOCK, RULES])
    front = Front()
    replay(client, front, skip=0, requests=50, length=3, at_once=at_once, opening=opening)
    assert front.rewrite.actions == ("system-end", "last-message")


def sliding(messages):
    return messages[-5:]


def reminded(messages):
    return [*messages[:-1], message("user", f"Remember to be polite.\n{messages[-1]['content']}")]


@pytest.mark.parametrize("edit", [sliding, reminded])
def test_conversations_are_followed_through_edits_to_their_history(edit):
    client, front = Client([PROFILE, MEMORIES, RULES]), Front()
    for index, (conversation, messages) in enumerate(schedule(40, length=16)):
        when = When(index, conversation)
        sent = front.send(client.request(when, edit(messages)))
        assert_safe(client, when, sent)
    assert context_of(sent) == MEMORIES.text(when)


def test_examples_that_all_conversations_open_with_count_as_prefix():
    examples = [message(role, f"{role} example {n}. " * 20) for n in "123" for role in ("user", "assistant")]
    front, client = Front(), Client([RULES, CLOCK], tools=[])
    sent = [front.send(client.request(When(n, n), [*examples, message("user", f"Question {n}")])) for n in range(6)]
    assert prefill(sent, skip=3) < 3 * 200


def test_prompts_that_are_new_every_time_push_out_no_layout():
    client, front, chance = Client([CLOCK, RULES]), Front(), random.Random(0)
    replay(client, front, skip=0, requests=3)
    for _ in range(families.MAX_FAMILIES + 20):
        front.send(chat(". ".join("".join(chance.choices("abcdefgh ", k=30)) for _ in range(10)), "Hi"))
    assert len(front.families) == families.MAX_FAMILIES
    assert context_of(front.send(client.request(When(9, 9), [message("user", "Hi")])))


def test_memory_is_bounded_over_all_scopes(monkeypatch):
    monkeypatch.setattr(knowledge, "MAX_SIZE", 400_000)
    front = Front()
    for tenant in range(200):
        front.send(chat(RULES, "Hi"), Scope(str(tenant), "m"))
    assert sum(family.size for family in front.families) <= 400_000
    assert front.planner.scopes.get(Scope("199", "m"))


def test_a_prompt_of_a_megabyte_is_learned():
    rules = handbook([f"{thing} {number}" for number in range(270) for thing in THINGS])
    cut = rules.index("\n## ", 500_000) + 1
    client, front = Client([rules[:cut].rstrip(), CLOCK, rules[cut:]]), Front()
    *_, (when, sent) = [(when, front.send(request)) for when, request in client.traffic(2)]
    assert (system_of(sent), context_of(sent)) == (rules, CLOCK.text(when))


def test_only_scopes_without_requests_expire_and_tools_alone_are_a_request():
    front, idle = Front(), Scope("idle", "m")
    front.send(chat(RULES, "Hi"), idle)
    for shift in range(3):
        front.send(chat(None, "Hi", tools=TOOLS[shift:] + TOOLS[:shift]))
    front.planner.expire(front.now - 1)
    assert [scope for scope, _ in front.planner.scopes] == [SCOPE]
    assert front.send(chat(None, "Hi", tools=TOOLS[::-1]))["tools"] == TOOLS


def test_a_purge_of_one_tenant_leaves_the_conversations_of_another():
    client, front = Client([MEMORIES, RULES]), Front()
    *lessons, (when, request) = client.traffic(8, at_once=1)
    for _, lesson in lessons:
        front.send(lesson)
    front.planner.forget(lambda scope: scope.tenant == "other")
    assert context_of(front.send(request)) == MEMORIES.text(when)


def test_conversations_that_open_with_the_same_words_are_not_taken_for_one_whose_profile_changes():
    front = Front()
    for _, request in Client([PROFILE, RULES]).traffic(48, opening="Hello, I would like to borrow something."):
        front.send(request)
    assert [slot.change for family in front.families for slot in family.layout.slots] == [Change.PER_CONVERSATION]
