"""Templates in user messages, and the order of retrieved documents."""

import random

import pytest

from proxy.dialects.registry import DIALECTS, MESSAGES
from proxy.prompt.parts import Scope
from proxy.rewrite import documents
from tests.rewrite.shapes import PROSE
from tests.rewrite.traffic import (
    PEOPLE,
    RULES,
    THINGS,
    Front,
    chat,
    dialogue,
    full,
    handbook,
    message,
    prefill,
    system_of,
)

RUBRIC = "Sort the report into one class.\n" + "\n".join(
    f"- {thing}: faults above 20 euros on a {thing}" for thing in THINGS
)


def report(number):
    return f'Report:\n"""\n{PEOPLE[number % 12]} says that the {THINGS[number % 11]} broke on day {number}.\n"""'


def last_words(front, text):
    return front.send(chat(None, text))["messages"][-1]["content"]


@pytest.mark.parametrize("ending", ["", "\n\nClass:"], ids=["none", "cue"])
def test_the_static_part_of_a_template_goes_first_only_once_that_is_approved(ending):
    front = Front()
    texts = [f"{report(number)}\n\n{RUBRIC}{ending}" for number in range(5)]
    turned = [f"{RUBRIC}\n\n{report(number)}{ending}" for number in range(5)]
    assert [last_words(front, text) for text in texts[:3]] == texts[:3]
    assert front.approve() == ["user-template"]
    assert [last_words(front, text) for text in texts[3:]] == turned[3:]
    assert front.rewrite.actions == ("user-template",)


@pytest.mark.parametrize("gap", ["\n", "\n\n"], ids=["next line", "next paragraph"])
def test_a_cue_right_after_the_item_stays_last(gap):
    front = full()
    texts = [f"{RUBRIC}\n\n{report(number)}{gap}The class of this report:" for number in range(6)]
    assert [last_words(front, text) for text in texts] == texts


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/responses", "/v1/messages"])
def test_a_template_is_turned_round_within_its_own_part_on_every_api(path):
    field, kind = ("input", "input_text") if "responses" in path else ("messages", "text")
    front, image = full(), {"type": "image", "url": "a"}
    for number in range(3):
        parts = [{"type": kind, "text": f"{report(number)}\n\n{RUBRIC}"}, image]
        sent = front.send({field: [message("user", parts)]}, dialect=DIALECTS[path])
    assert sent[field] == [message("user", [{"type": kind, "text": f"{RUBRIC}\n\n{report(2)}"}, image])]


def test_a_message_comes_back_as_history_in_the_form_that_it_had():
    front = full()
    texts = [f"{report(number)}\n\n{RUBRIC}" for number in range(5)]
    first = [last_words(front, text) for text in texts]
    again = [front.send(chat(None, text, "A fault.", "Why?"))["messages"][0]["content"] for text in texts]
    assert again == first


def test_a_few_fixed_lines_behind_a_long_item_stay_there():
    ending = "Say what it is about, in words that a child knows, and name each thing that it has a rule for. " * 3
    front, sent = (
        full(),
        [chat(None, f"<report>\n{handbook([f'tent {n}'] * 4)}\n</report>\n\n{ending}") for n in range(6)],
    )
    assert [front.send(request) for request in sent] == sent


def long_report(number):
    return f"<report>\n{handbook([f'{thing} {number}' for thing in THINGS])}\n</report>"


@pytest.mark.parametrize(
    ("first", "share"),
    [
        (lambda number, turn: f"{report(10 * number + turn)}\n\n{RULES}", 0.75),
        (lambda number, turn: f"{long_report(number)}\n\n{RUBRIC}" + "\n\nBe brief this time." * (turn == 0), 1),
        (lambda number, turn: f"{long_report(number)}\n\n{RUBRIC}\n\nDone:" + f"\n- step {number}" * (turn + 1), 1),
    ],
    ids=["a new item", "a reminder that goes", "a list that grows"],
)
def test_a_first_message_that_comes_back_changed_keeps_its_template(first, share):
    steps = [(number, *step) for number in range(5) for step in enumerate(dialogue(number, 3))]
    front, sent = full(), [chat(None, first(number, turn), *turns[1:]) for number, turn, turns in steps]
    assert prefill([front.send(request) for request in sent], skip=6) <= share * prefill(sent, skip=6)


def test_examples_that_fit_a_template_all_stay_as_they_are():
    front = full()
    for number in range(4):
        first, second, last = (f"{report(3 * number + at)}\n\n{RULES}" for at in range(3))
        sent = front.send(chat(None, first, "tent", second, "loom", last))["messages"]
        assert (sent[0]["content"], sent[2]["content"]) == (first, second)


def test_a_system_text_of_messages_never_moves_whole():
    front = full()
    for number, turns in enumerate(dialogue(0, 6)):
        request = {"model": "m", "system": f"Current time: 09:30:0{number}", "messages": turns}
        assert front.send(request, dialect=MESSAGES) is request


def test_questions_that_a_person_types_above_one_pasted_text_are_not_rearranged():
    front = Front()
    for question in [
        "Sum this up for me.",
        "Is a kayak on offer?",
        "What about fines?",
        "Make it shorter.",
        "Any typos?",
    ]:
        assert last_words(front, f"{question}\n\n{PROSE}") == f"{question}\n\n{PROSE}"


def test_a_template_within_one_conversation_is_left_since_its_history_differs():
    front, turns = full(), []
    for number in range(6):
        turns += [f"{report(number)}\n\n{RUBRIC}"]
        request = chat(None, *turns)
        assert front.send(request) is request
        turns += [f"That is a fault of class {number}."]


def test_a_template_keeps_a_fixed_phrase_in_place():
    front = full(fixed=["Report:"])
    assert all(last_words(front, f"{report(n)}\n\n{RUBRIC}").startswith("Report:") for n in range(5))


def leaflet(number):
    thing = THINGS[number % 11]
    return (
        f"Leaflet {number} is about the {thing}. " * 4
        + f"\n\nKeep {thing} {number} dry, and bring it back in time, with all of its parts."
    )


RUNS = {
    "tags": lambda numbers: "\n".join(f'<doc id="{n}">\n{leaflet(n).strip()}\n</doc>' for n in numbers),
    "fields": lambda numbers: "\n\n".join(f"source: {n}.md\n{leaflet(n).strip()}" for n in numbers),
    "numbers": lambda numbers: "\n\n".join(f"[{n}] {leaflet(n).strip()}" for n in numbers),
    "bare": lambda numbers: "\n\n".join(leaflet(n).strip() for n in numbers),
}


def retrievals(run, requests=24):
    chance = random.Random(3)
    for number in range(requests):
        numbers = chance.sample(range(6), 4)
        yield numbers, f"{RULES}\n\nLeaflets:\n<found>\n{run(numbers)}\n</found>", f"Question {number}?"


@pytest.mark.parametrize("run", RUNS.values(), ids=RUNS.keys())
@pytest.mark.parametrize("role", ["system", "user"])
def test_documents_that_the_engine_has_read_come_first_each_with_its_own_label(run, role):
    front, sent, forwarded = Front(documents="order"), [], []
    for numbers, text, question in retrievals(run):
        sent.append(chat(text, question) if role == "system" else chat(None, f"{text}\n\nQuestion: {question}"))
        forwarded.append(front.send(sent[-1]))
        text = forwarded[-1]["messages"][0]["content"]
        assert all(run([number]) in text for number in numbers)
        assert len(text) == len(sent[-1]["messages"][0]["content"])
    assert prefill(forwarded, skip=16) < prefill(sent, skip=16) / 2


def test_documents_keep_their_rank_by_default():
    front = Front()
    for _, text, question in retrievals(RUNS["tags"], 12):
        assert system_of(front.send(chat(text, question))) == text


def test_the_documents_of_one_tenant_do_not_order_those_of_another():
    front, text = Front(documents="order"), f"{RULES}\n\nLeaflets:\n<found>\n{{}}\n</found>"
    for tenant, numbers in [("a", [0, 1]), ("a", [2, 3]), ("b", [4, 5]), ("b", [6, 7])]:
        front.send(chat(text.format(RUNS["tags"](numbers)), "Hi"), Scope(tenant, "m"))
    request = chat(text.format(RUNS["tags"]([3, 2])), "Hi")
    assert front.send(request, Scope("b", "m")) is request
    assert system_of(front.send(request, Scope("a", "m"))) == text.format(RUNS["tags"]([2, 3]))


def test_the_index_of_documents_is_bounded(monkeypatch):
    monkeypatch.setattr(documents, "MAX_SEQUENCES", 50)
    monkeypatch.setattr(documents, "MAX_PARAGRAPHS", 50)
    index = documents.DocumentIndex()
    for first in range(0, 400, 4):
        text = RUNS["bare"](range(first, first + 4))
        index.order(text, (0, len(text)), 0)
    assert index.size <= 300 * 100
