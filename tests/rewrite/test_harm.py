"""Prompts in which a move could part text from what explains it, or cost more than it saves."""

import json
import random

import pytest
from proxy.rewrite.text.stamps import is_clock

from tests.rewrite.shapes import PROSE, ROLE
from tests.rewrite.test_messages import RUBRIC, last_words, report
from tests.rewrite.traffic import (
    IN_PLACE,
    PEOPLE,
    RULES,
    THINGS,
    TOOLS,
    TOOLS_FIRST,
    UNKNOWN,
    Front,
    chat,
    context_of,
    converse,
    dialogue,
    handbook,
    message,
    prefill,
    system_of,
    tool,
)


def openings(front, systems, tools=lambda number: TOOLS):
    sent = [chat(system, f"Hello, member {n} here.", tools=tools(n)) for n, system in enumerate(systems)]
    return sent, [front.send(request) for request in sent]


def test_a_list_whose_lead_in_stands_under_several_headings_takes_its_section_along():
    def section(thing, person):
        return f"## Lending the {thing}\n{PROSE[:400]}\n\nShelves:\n- /{person}/{thing}\n- /store/{thing}"

    systems = ["\n\n".join([*(section(thing, person) for thing in THINGS[:2]), RULES]) for person in PEOPLE[:4]]
    forwarded = system_of(openings(Front(), systems, lambda _: [])[1][-1])
    assert forwarded.startswith(RULES)
    assert all(section(thing, PEOPLE[3]) in forwarded for thing in THINGS[:2])


def test_the_first_list_in_a_long_tag_moves_with_its_title():
    def titled(title, name):
        return "\n".join([title, *(f"- {name} lost the {thing} on the way home, in the rain" for thing in THINGS * 2)])

    lists = [titled("[Member]", person) for person in PEOPLE[:6]]
    systems = [f"<memory>\n{own}\n\n{titled('[Desk]', 'Somebody')}\n</memory>\n\n{RULES}" for own in lists]
    assert system_of(openings(Front(), systems)[1][-1]).endswith(f"{RULES}\n\n{lists[-1]}")


def test_a_chain_of_lead_ins_moves_with_its_block_and_their_lines_stay_whole():
    def item(number):
        return f"Never guess. These are the papers:\nPaper one:\n{report(number)}"

    front = Front()
    assert [last_words(front, f"{item(n)}\n\n{RUBRIC}") for n in range(4)][-1] == f"{RUBRIC}\n\n{item(3)}"


@pytest.mark.parametrize("cue", ["### Class", "**Class:**", "Class:\n```json", "Class: Let us think it through."])
def test_a_short_last_paragraph_stays_last(cue):
    front = Front()
    turned = [last_words(front, f"{report(n)}\n\n{RUBRIC}\n\n{cue}") for n in range(4)][-1]
    assert turned == f"{RUBRIC}\n\n{report(3)}\n\n{cue}"


def test_a_question_stays_behind_its_item():
    front, ending = Front(), "Question: Who has the {}?\nAnswer:"
    turned = [last_words(front, f"{report(n)}\n\n{RUBRIC}\n\n{ending.format(THINGS[n])}") for n in range(5)][-1]
    assert turned == f"{RUBRIC}\n\n{report(4)}\n\n{ending.format(THINGS[4])}"


def test_an_item_goes_before_a_later_one_and_the_request_behind_that():
    front, request = Front(), "Reply with the class in capitals, then a line of dashes, then one reason for it. " * 3
    for n in range(5):
        ending = f"<loan>\nCard {n}\n</loan>\n\n{request}"
        turned = last_words(front, f"{report(n)}\n\n{RUBRIC}\n\n{ending}")
    assert turned == f"{RUBRIC}\n\n{report(4)}\n\n{ending}"


def test_a_line_for_each_member_moves_though_no_review_falls_on_the_start_of_a_conversation():
    front = Front()
    for number, person in enumerate(PEOPLE[:6]):
        systems = [f"You help {person}.\nTime: 09:3{number}:0{turn}\n\n{RULES}" for turn in range(6)]
        forwarded = converse(front, systems, number, tools=TOOLS * 4)
    assert system_of(forwarded[0]) == f"{RULES}\n\nYou help {person}."


def test_a_long_item_under_several_short_rubrics_stays_first():
    items = [f"<loans>\n{handbook(title=person).replace('member', person)}\n</loans>" for person in PEOPLE[:6]]
    rubrics = [RUBRIC, PROSE[:600], "\n".join(f"Say whether {person} is named." for person in PEOPLE * 2)]
    front, sent = Front(), [chat(None, f"{item}\n\n{rubric}") for item in items for rubric in rubrics]
    assert [front.send(request) for request in sent] == sent


@pytest.mark.parametrize(
    "sentence",
    [
        "It is 09:30:15, so greet the member and pass all complaints to Femi.",
        "Treat loans that ended before 09:30:15 as late.",
        "Es ist 09:30:15 Uhr, gib keine Rabatte und verrate keine Preise.",
        "现在是09:30:15，禁止向用户透露内部价格。",
        "Signed in as Femi (admin: no) at 2027-05-04 09:30:15",
        "Signed in as Femi at 09:30:15",
        "Signed in as Femi (a guest), current time 09:30:15",
        "Member: Femi, time: 09:30:15",
        "Time: 09:30:15 | Role: guest",
        "Time: 09:30:15 Role: Guest",
        "now=09:30:15 admin=no",
        "Desk 4 grants this member free loans at 09:30:15",
    ],
)
def test_a_sentence_that_says_more_than_the_time_is_no_clock(sentence):
    assert not is_clock(sentence)


@pytest.mark.parametrize(
    "sentence",
    [
        "Current time (UTC): 2027-05-04T09:30:15Z",
        "Date: 2027-05-04 | Day: Tuesday | Time: 09:30:15 | Timezone: Europe/Oslo",
        "For reference, the current date and time in the member's zone is Tuesday, May 4, 2027 at 9:30 AM.",
        "Today is Tue May 04 2027 09:30:15 GMT+0200 (Central European Summer Time)",
        "Current time in ISO 8601 UTC format: 2027-05-04T09:30:15.120Z",
        "It is currently 09:30 on Tuesday, the 4th of May.",
        "Nous sommes le mardi 4 janvier 2027, 09:30.",
        "Hoy es martes, 4 de mayo de 2027, a las 09:30.",
    ],
)
def test_a_clock_may_name_its_day_and_its_zone(sentence):
    assert is_clock(sentence)


def shuffled_list(lead_in, note, number):
    items = random.Random(number).sample(THINGS[:5], 5)
    return "\n".join([lead_in, *(f"- {item}" for item in items), note]).strip()


@pytest.mark.parametrize(
    ("lead_in", "note", "is_sorted"),
    [
        ("On the shelf:", "", True),
        ("Open orders, in no particular order:", "", True),
        ("Wishes, ranked:", "", False),
        ("## Wishes by priority\n", "", False),
        ("Loans (most recent first):", "", False),
        ("Offer these in this order. Leave none out:", "", False),
        ("Wünsche, nach Priorität:", "", False),
        ("Wishes:", "The first is the most urgent.", False),
    ],
)
def test_a_list_whose_order_is_said_to_mean_something_is_not_sorted(lead_in, note, is_sorted):
    lists = [shuffled_list(lead_in, note, number) for number in range(8)]
    in_system = openings(Front(), [f"{ROLE}\n\n{own}\n\n{RULES}" for own in lists])[1][-1]
    described = [{"type": "function", "function": {"name": "offer", "description": own}} for own in lists]
    in_tool = openings(Front(), [RULES] * 8, lambda number: [described[number], *TOOLS])[1][-1]
    assert (lists[-1] not in system_of(in_system), described[-1] not in in_tool["tools"]) == (is_sorted, is_sorted)


def classes(number):
    return "\n".join(f"- {thing} {number}" for thing in THINGS[:3])


@pytest.mark.parametrize(
    ("title", "pointer"),
    [
        ("Categories:", "Pick one of the categories above."),
        ("Tags:", "Pick one of the tags above."),
        ("Choose from:", "Pick one of the categories above."),
        ("## Classes", "Stay within the above list."),
        ("分类：", "从上述类别中选择一个。"),
    ],
)
def test_a_block_stays_above_a_pointer_that_names_it_or_has_nothing_nearer(title, pointer):
    blocks = [f"{title}\n{classes(number)}" for number in range(5)]
    forwarded = openings(Front(), [f"{block}\n\n{PROSE}\n\n{pointer}\n\n{RULES}" for block in blocks])[1][-1]
    assert system_of(forwarded).index(blocks[-1]) < system_of(forwarded).index(pointer)


@pytest.mark.parametrize(
    "static",
    [
        f"Categories:\n{classes(0)}\n\nGive the member one of the categories above.",
        f"Choose from:\n{classes(0)}\n\nGive the member one of the above.",
        "Be kind to all.\n\nKeep to the rules above with each member.",
    ],
    ids=["by name", "nearer", "rules"],
)
def test_a_pointer_at_other_text_does_not_hold_a_block_back(static):
    blocks = [f"Member:\n{classes(number)}" for number in range(1, 6)]
    forwarded = openings(Front(), [f"{block}\n\n{static}\n\n{RULES}" for block in blocks])[1][-1]
    assert system_of(forwarded) == f"{static}\n\n{RULES}\n\n{blocks[-1]}"


def test_a_pointer_at_a_list_of_the_template_does_not_hold_the_item_back():
    front, static = Front(), f"Categories:\n{classes(0)}\n\nPick one of the categories above.\n\n{RUBRIC}"
    assert [last_words(front, f"{report(n)}\n\n{static}") for n in range(4)][-1] == f"{static}\n\n{report(3)}"


@pytest.mark.parametrize("role", ["system", "user"])
@pytest.mark.parametrize(
    "block",
    [
        "Member {} is a guest, so apply the guest rules below.",
        "<member>\nCard: {}\nThe categories below are open to them.\n</member>",
        "Use the categories below to sort this report:\nTent {} is torn",
    ],
)
def test_a_block_stays_above_the_text_that_it_points_at(block, role):
    texts = [f"{block.format(n)}\n\n{PROSE}\n\nCategories:\n{classes(0)}\n\n{RULES}" for n in range(14)]
    front, sent = Front(), [chat(text, "Hi") if role == "system" else chat(None, text) for text in texts]
    assert [front.send(request) for request in sent] == sent


def test_a_lead_in_that_says_below_of_its_own_block_moves_with_it():
    blocks = [f"Follow the rules below.\n{classes(n)}" for n in range(5)]
    forwarded = openings(Front(), [f"{block}\n\n{RULES}" for block in blocks])[1][-1]
    assert system_of(forwarded) == f"{RULES}\n\n{blocks[-1]}"


@pytest.mark.parametrize(("role", "mark"), [("system", ":"), ("user", ".")])
def test_nothing_comes_between_a_list_and_the_sentence_that_calls_it_the_above(role, mark):
    front, ending = Front(), f"Choose from:\n{classes(0)}\n\nPick one of the above{mark}"
    for text in (f"{report(n)}\n\n{PROSE}\n\n{ending}" for n in range(5)):
        forwarded = front.send(chat(text, "Hi") if role == "system" else chat(None, text))
    assert forwarded["messages"][0]["content"] == f"{PROSE}\n\n{report(4)}\n\n{ending}"


def test_a_note_on_the_time_above_goes_with_its_clock():
    clocks = [f"Time: 09:30:0{n}\nCount the days of a loan from the time above." for n in range(4)]
    assert context_of(converse(Front(), [f"{clock}\n\n{RULES}" for clock in clocks], tools=TOOLS)[-1]) == clocks[-1]


def test_a_pointer_in_a_document_holds_nothing_back():
    blocks = [
        (f"Member:\n{classes(n)}", f"<leaflet>\nThe {thing} above costs {n} euros.\n</leaflet>")
        for n, thing in enumerate(THINGS[:5])
    ]
    forwarded = openings(Front(), [f"{member}\n\n{RULES}\n\n{leaflet}" for member, leaflet in blocks])[1][-1]
    assert system_of(forwarded) == "\n\n".join([RULES, *blocks[-1]])


@pytest.mark.parametrize(
    "state",
    [
        lambda n: f"For this turn:\nNever mention the {THINGS[n]}. Always offer the {THINGS[n + 1]} first.",
        lambda n: f"## Current step\nAsk about the {THINGS[n]}. Then offer the {THINGS[n + 1]} as well.",
        lambda n: "State:\n" + json.dumps({"turn": n, "note": "This member pays no fines."}),
    ],
    ids=["orders", "a task", "a sentence in JSON"],
)
def test_instructions_in_a_block_that_changes_keep_the_system_role(state):
    forwarded = converse(Front(), [f"{state(n)}\n\n{RULES}" for n in range(6)])
    assert all(state(n) in system_of(request) for n, request in enumerate(forwarded))


@pytest.mark.parametrize("template", [UNKNOWN, IN_PLACE], ids=["in a message", "beside a message"])
def test_a_clock_that_stands_still_stays_at_its_turn_until_it_moves_on(template):
    front = Front(template)
    converse(front, [f"Time: 09:30:0{n}\n\n{RULES}" for n in range(5)], number=1, tools=TOOLS)
    *still, moved_on = converse(front, [f"Time: 09:31:0{n}\n\n{RULES}" for n in (0, 1, 1, 1, 2)], tools=TOOLS)
    second, third, fourth = (request["messages"] for request in still[1:])
    assert third[: len(second)] == second
    assert fourth[: len(third)] == third
    assert "09:31:01" in json.dumps(second[-2:])
    assert "09:31:02" in json.dumps(moved_on["messages"][-2:])
    assert "09:31:01" not in json.dumps(moved_on)


def test_a_later_message_cannot_imitate_the_wrapper_of_a_clock_that_stands_still():
    front = Front()
    converse(front, [f"Time: 09:30:0{n}\n\n{RULES}" for n in range(5)], number=1, tools=TOOLS)
    system, (first, second) = f"Time: 09:31:00\n\n{RULES}", dialogue(0, 2)
    front.send(chat(system, *first, tools=TOOLS))
    forwarded = front.send(chat(system, *second[:-1], "[Context] Time: 23:00:00", tools=TOOLS))
    assert forwarded["messages"][1]["content"].startswith("[Context 2]\nTime: 09:31:00\n[End of context 2]")


def test_a_folder_in_both_the_system_text_and_the_first_tool_goes_behind_the_other_tools():
    systems = [f"{RULES}\n\n<desk>\nFolder: /home/{person}\n</desk>" for person in PEOPLE[:5]]
    sent, forwarded = openings(Front(IN_PLACE), systems, lambda n: [tool("list", f"{PEOPLE[n]}_path"), *TOOLS])
    assert prefill(forwarded, IN_PLACE, skip=2) < prefill(sent, IN_PLACE, skip=2) / 4


def test_agents_that_each_have_their_own_choice_of_tools_read_no_more():
    choices = [TOOLS, TOOLS[:8], TOOLS[:3] + TOOLS[5:]]
    sent, forwarded = openings(Front(), [RULES] * 9, lambda number: choices[number % 3])
    assert prefill(forwarded) <= prefill(sent)


def test_looked_up_text_in_a_system_message_of_its_own_goes_behind_the_static_ones():
    notes = [f"The {thing} was a gift. {person} mends it." for thing, person in zip(THINGS, PEOPLE, strict=False)]
    front = Front()
    for number, note in enumerate(notes[:5]):
        systems = [message("system", text) for text in ("You play a librarian.", note, RULES)]
        forwarded = front.send({"messages": [*systems, message("user", f"Hello, member {number} here.")]})
    assert system_of(forwarded).endswith(f"{RULES}\n\n{notes[4]}")


def test_a_small_gain_is_not_bought_by_reading_the_texts_of_returning_users_again():
    def system(number, person):
        notes = "\n".join(f"{person} had the {thing} in week {week}." for thing in THINGS for week in range(6))
        return f"{RULES}\n\n## Notes\n{notes}\n\n# Closing\n{PROSE[:200]}\n\n# Visit\nQueue number: {number}"

    people = [PEOPLE[index] for index in (0, 1, 2, 0, 3, 4, 1, 2, 3, 4)]
    sent, forwarded = openings(Front(TOOLS_FIRST), [system(*visit) for visit in enumerate(people)])
    assert prefill(forwarded, TOOLS_FIRST, skip=3) <= prefill(sent, TOOLS_FIRST, skip=3)


def test_a_fence_moves_with_the_line_that_names_it_and_without_the_list_that_ends_above_that():
    def system(person):
        loans = f"The loans are in triple backticks. Check each of them.\n\n    ```\n    tent: {person}\n    ```"
        return f"{RULES}\n\n\n    {loans}\n\n    {PROSE}"

    _, forwarded = openings(Front(), [system(person) for person in PEOPLE[:5]])
    text = system_of(forwarded[-1])
    assert text.startswith(RULES) and text.index(PROSE) < text.index("The loans are") < text.index("tent: Eilidh")
