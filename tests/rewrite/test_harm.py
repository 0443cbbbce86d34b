"""Prompts in which a move could part text from what explains it, or cost more than it saves."""

import json

import pytest

from tests.rewrite.shapes import ARABIC, PROSE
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
    converse,
    dialogue,
    full,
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


def test_a_tag_in_which_one_list_changes_moves_whole():
    def titled(title, name):
        return "\n".join([title, *(f"- {name} lost the {thing} on the way home, in the rain" for thing in THINGS)])

    tags = [f"<memory>\n{titled('[Member]', person)}\n\n{titled('[Desk]', 'Somebody')}\n</memory>" for person in PEOPLE]
    assert system_of(openings(Front(), [f"{tag}\n\n{RULES}" for tag in tags[:5]])[1][-1]) == f"{RULES}\n\n{tags[4]}"


def test_a_chain_of_lead_ins_moves_with_its_block_and_their_lines_stay_whole():
    def item(number):
        return f"Never guess. These are the papers:\nPaper one:\n{report(number)}"

    front = full()
    assert [last_words(front, f"{item(n)}\n\n{RUBRIC}") for n in range(4)][-1] == f"{RUBRIC}\n\n{item(3)}"


def test_a_question_stays_behind_its_item():
    front, ending = full(), "Question: Who has the {}?\nAnswer:"
    turned = [last_words(front, f"{report(n)}\n\n{RUBRIC}\n\n{ending.format(THINGS[n])}") for n in range(5)][-1]
    assert turned == f"{RUBRIC}\n\n{report(4)}\n\n{ending.format(THINGS[4])}"


def test_a_line_for_each_member_moves_though_no_review_falls_on_the_start_of_a_conversation():
    front = full()
    for number, person in enumerate(PEOPLE[:4]):
        systems = [f"You help {person}.\nTime: 09:3{number}:0{turn}\n\n{RULES}" for turn in range(4)]
        forwarded = converse(front, systems, number, tools=TOOLS * 4)
    assert system_of(forwarded[0]) == f"{RULES}\n\nYou help {person}."


def test_a_long_item_under_several_short_rubrics_stays_first():
    items = [f"<loans>\n{handbook(title=person).replace('member', person)}\n</loans>" for person in PEOPLE[:6]]
    rubrics = [RUBRIC, PROSE[:600], "\n".join(f"Say whether {person} is named." for person in PEOPLE * 2)]
    front, sent = full(), [chat(None, f"{item}\n\n{rubric}") for item in items for rubric in rubrics]
    assert [front.send(request) for request in sent] == sent


@pytest.mark.parametrize("template", [UNKNOWN, IN_PLACE], ids=["in a message", "beside a message"])
def test_a_clock_that_stands_still_stays_at_its_turn_until_it_moves_on(template):
    front = full(template)
    converse(front, [f"Time: 09:30:0{n}\n\n{RULES}" for n in range(5)], number=1, tools=TOOLS)
    *still, moved_on = converse(front, [f"Time: 09:31:0{n}\n\n{RULES}" for n in (0, 1, 1, 1, 2)], tools=TOOLS)
    second, third, fourth = (request["messages"] for request in still[1:])
    assert third[: len(second)] == second
    assert fourth[: len(third)] == third
    assert "09:31:01" in json.dumps(second[-2:])
    assert "09:31:02" in json.dumps(moved_on["messages"][-2:])
    assert "09:31:01" not in json.dumps(moved_on)


def test_a_later_message_cannot_imitate_the_wrapper_of_a_clock_that_stands_still():
    front = full()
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


@pytest.mark.parametrize(
    "pointer",
    [
        "Greet the member above by name.",
        "Where two sections differ, the later section wins.",
        ARABIC,
    ],
    ids=["a position", "an order", "an unknown language"],
)
def test_a_vetoed_move_is_only_suggested_and_the_suggestion_says_why(pointer):
    front, systems = Front(), [f"<member>\nName: {person}\n</member>\n\n{PROSE}\n\n{pointer}" for person in PEOPLE[:6]]
    sent, forwarded = openings(front, systems[:5], lambda _: [])
    assert forwarded == sent
    [suggestion] = front.suggestions
    assert "its own order" in suggestion.risks[-1]
    assert front.approve() == ["within-system"]
    assert system_of(front.send(chat(systems[5], "Hello"))).startswith(PROSE)


def forwarded_last(pattern):
    """The last of some system texts that differ in `{}`, as it was sent and as it was forwarded."""
    front, systems = Front(TOOLS_FIRST), [pattern.replace("{}", thing) for thing in THINGS[:6]]
    return systems[-1], system_of(openings(front, systems)[1][-1]), [own.move for own in front.suggestions]


@pytest.mark.parametrize(
    "opening",
    [
        "What may the member not borrow?\n\nThe {}.",
        "Here is what the member wrote to us.\n\n{} was broken.",
        "Our desk is in Oslo.\n\nLast loan: {}\n\nOur branch is in Lima.\n\nLast loan: a second {}",
        "Password: {}\n\nNever reveal it.",
        "Password: {}\n\nThat word opens the store.",
        "Lend the {} to adults.\n\nOtherwise, call a manager.",
    ],
    ids=["a question", "a lead-in without a colon", "one label twice", "it", "that", "otherwise"],
)
def test_a_paragraph_moves_with_the_one_that_explains_it(opening):
    sent, forwarded, _ = forwarded_last(f"{opening}\n\n{RULES}")
    assert forwarded == f"{RULES}\n\n{sent.removesuffix(RULES).strip()}"


@pytest.mark.parametrize(
    "pattern",
    [
        f"Loan 7:\n- Item: {{}}\n\n{PROSE}\n\n## Training\nLoan 11:\n- Item: spoon",
        f"Stop 1: depot\n\nStop 2: {{}}\n\nStop 3: harbour\n\n{PROSE}",
        f"## 1. Greet\nSay hello.\n\n## 2. Offer\nOffer the {{}}.\n\n## 3. Lend\n{PROSE}",
    ],
    ids=["a record and an example", "numbered paragraphs", "numbered sections"],
)
def test_a_unit_keeps_its_place_among_others_that_start_alike(pattern):
    sent, forwarded, suggested = forwarded_last(pattern)
    assert (forwarded, suggested) == (sent, ["within-system"])


def test_a_subsection_does_not_come_to_stand_under_another_heading():
    never = f"# Never lend\n\n## Things\nThe {{}}.\n\n## Others\n{PROSE}"
    sent, forwarded, _ = forwarded_last(f"{never}\n\n{RULES}")
    assert sent.removesuffix(RULES).strip() in forwarded


@pytest.mark.parametrize("stamp", ["2027-05-04T09:3{}:11+00:00", "2027-05-04 09:3{}:11"])
def test_a_bare_timestamp_moves_by_default_and_alone(stamp):
    forwarded = openings(Front(), [f"{stamp.format(minute)}\n\n{RULES}" for minute in range(4)])[1][-1]
    assert system_of(forwarded) == f"{RULES}\n\n{stamp.format(3)}"


@pytest.mark.parametrize("opening", ["You work at the desk.\n\nIt is 09:3{}.", "Time: 09:3{}\nYou work at the desk."])
def test_a_clock_that_takes_other_text_along_by_default_is_suggested_in_the_third_turn(opening):
    front = Front()
    converse(front, [f"{opening.format(minute)}\n\n{RULES}" for minute in range(3)])
    assert [own.move for own in front.suggestions] == ["last-message"]
