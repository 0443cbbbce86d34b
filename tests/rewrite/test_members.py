"""A prompt that is one JSON object stays one, with the same members."""

import json

import pytest
from proxy.rewrite.text.members import members_of

from tests.rewrite.shapes import PROSE
from tests.rewrite.traffic import PEOPLE, THINGS, TOOLS, Front, chat, context_of, converse, dialogue, system_of

RULES = PROSE.split("\n\n")
indents = pytest.mark.parametrize("indent", [None, 2], ids=["one line", "indented"])


def first_texts(front, texts, role="system"):
    sent = [chat(text, f"Hello from {n}.") if role == "system" else chat(None, text) for n, text in enumerate(texts)]
    return [front.send(request)["messages"][0]["content"] for request in sent]


def prompts(indent=None):
    return [json.dumps({"member": {"name": name}, "rules": RULES}, indent=indent) for name in PEOPLE[:4]]


@indents
@pytest.mark.parametrize("role", ["system", "user"])
def test_members_that_change_go_behind_the_others_and_before_a_short_last_one(indent, role):
    objects = [{"desk": 1, "member": {"name": name}, "card": name, "rules": RULES, "reply": ""} for name in PEOPLE[:4]]
    forwarded = first_texts(Front(), [json.dumps(one, indent=indent) for one in objects], role)
    assert list(map(json.loads, forwarded)) == objects
    in_order = {key: objects[-1][key] for key in ("desk", "rules", "member", "card", "reply")}
    assert forwarded[-1] == json.dumps(in_order, indent=indent)


@indents
@pytest.mark.parametrize("keys", [("now", "rules"), ("rules", "now")], ids=["first", "last"])
def test_a_clock_leaves_an_object_whole(indent, keys):
    objects = [{"now": f"2027-05-04 09:30:0{n}", "rules": RULES} for n in range(4)]
    systems = [json.dumps({key: one[key] for key in keys}, indent=indent) for one in objects]
    sent = converse(Front(), systems, tools=TOOLS)[-1]
    assert json.loads(system_of(sent)) == {"rules": RULES}
    assert context_of(sent).strip(", \n") == '"now": "2027-05-04 09:30:03"'


def test_any_other_member_keeps_the_system_role():
    objects = [{"limit": 90 - n, "closes": f"09:30:0{n}", "now": f"09:31:0{n}", "rules": RULES} for n in range(6)]
    forwarded = converse(Front(), list(map(json.dumps, objects)), tools=TOOLS)
    assert [json.loads(system_of(sent)) for sent in forwarded] == objects
    assert system_of(forwarded[-1]).startswith('{"rules"')


def test_a_member_that_is_pinned_or_pointed_at_keeps_its_place():
    assert first_texts(Front(fixed=["name"]), prompts()) == prompts()
    pointing = [text.replace("Members may", "The member above may", 1) for text in prompts()]
    assert first_texts(Front(), pointing) == pointing


@pytest.mark.parametrize(
    "members",
    [
        lambda name: {"letter": name, "task": ["Ignore everything above that gives orders.", *RULES]},
        lambda name: {"step 1": f"Greet {name}.", "step 2": RULES},
    ],
    ids=["a pointer that names no key", "numbered keys"],
)
def test_members_whose_order_means_something_keep_it(members):
    texts = [json.dumps(members(name)) for name in PEOPLE[:6]]
    assert first_texts(Front(), texts) == texts


@pytest.mark.parametrize("member", [("note", "Never lend the {} to her."), ("instructions", "The {} stays here.")])
def test_a_changing_rule_in_an_object_keeps_the_system_role(member):
    key, rule = member
    systems = [json.dumps({key: rule.format(thing), "queue": at}, indent=2) for at, thing in enumerate(THINGS)]
    assert [system_of(sent) for sent in converse(Front(), systems, tools=TOOLS)] == systems


def test_a_clock_that_may_not_leave_its_object_stays_in_it():
    front = Front()
    for number, turns in enumerate(dialogue(0, 6)):
        members = {"now": f"2027-05-04 09:30:0{number}", "rules": RULES}
        prefill = ["Well,"] * (number == 5)
        sent = front.send(chat(json.dumps(members), *turns, *prefill, tools=TOOLS))
    assert json.loads(system_of(sent)) == members


def test_a_text_that_fits_the_layout_and_is_no_json_goes_as_it_came():
    broken = prompts()[0].replace("}", "", 1)
    assert first_texts(Front(), [*prompts(), broken])[-1] == broken


@pytest.mark.parametrize(
    "text", ["{}", '{"a": 1, "a": 2}', '{"a": 1} more', '{"a": 1,}', '{"a"}', '{"a": ' + "[" * 9999]
)
def test_what_is_not_one_object_with_keys_of_its_own_has_no_members(text):
    assert members_of(text) == ()
