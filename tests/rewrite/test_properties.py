"""What holds for every rewrite by default. Prompts are built from known units, so no parser judges the result."""

import random
from collections import Counter
from itertools import pairwise
from typing import NamedTuple

import pytest

from proxy.config.rewrite import Approval
from proxy.rewrite.guard import guarded, guarded_message
from proxy.rewrite.ordering import AS_SENT, ListOrder, Move, TextOrder, arrange
from proxy.rewrite.policy import Permissions, Place, Policy
from proxy.rewrite.text.outline import Outline
from tests.rewrite.traffic import DUTIES, TEMPLATES, TOOLS, Front, context_of, message, schedule, system_of

NAMES = ["alder", "birch", "cedar", "dune", "fjord", "heath", "knoll", "marsh", "nettle", "orchard"]
UNDER_NO_HEADING = [
    "{duties}\nThe {name} costs {value} euros.",
    "Allergies of the {name}:\n\n- nuts {value} for the {name}\n- milk for the {name}",
    "Stops of the {name}:\n1. North of the {name}\n2. Gate {value} of the {name}\n3. South of the {name}",
    "The {name} has these shelves:\n| {name} | left |\n| top of the {name} | {value} |",
    "The log of the {name} follows.\n\n```{name}\nopened the {name}\n\n# {name} {value}\n```",
    "<{name}>\n{duties}\n\nLimit of the {name}: {value}\n\n## Notes on the {name}\nKeep the {name} dry.\n</{name}>",
    "Time at the {name}: {value}",
]
SECTIONS = [
    "## The {name}\n{duties}\n\nNever lend more than {value} of the {name}. Ask for a card.\n\nKeep the {name} dry.",
    "## The {name}\n\n{duties}\n\nWaiting for the {name}:\n- Member {value} wants the {name}\n- Femi wants the {name}",
    "## The {name}\nSolution for the {name}: {value}\n{duties}",
]
DAMAGE = ["```", "</alder>", "[Context]", "[End of context]", "{", "---", "## ", ":", "\r", " \n", "\n\n", "\t"]


class Unit(NamedTuple):
    pattern: str
    name: str
    changes: str

    def text(self, request=0, conversation=0):
        value = {"never": 7, "per conversation": 100 + conversation, "per turn": 1000 + request}[self.changes]
        duties = " ".join(duty.format(self.name) for duty in DUTIES)
        return self.pattern.format(name=self.name, value=value, duties=duties)


def units_for(chance):
    """Units under no heading come first, since a section would take in whatever followed it."""
    patterns = chance.choices(UNDER_NO_HEADING, k=chance.randint(2, 4)) + chance.choices(SECTIONS, k=3)
    changes = chance.choices(["per conversation", "per turn"], k=2) + ["never"] * (len(patterns) - 2)
    chance.shuffle(changes)
    return [Unit(*own) for own in zip(patterns, NAMES, changes, strict=False)]


def units_in(text, units):
    """The indices of the units of which the text consists. It fails if anything else is in it, such as half a unit."""
    found = []
    while text := text.lstrip():
        whole = [at for at, unit in enumerate(units) if text.startswith(unit)]
        assert whole, f"no whole unit starts here: {text[:200]!r}"
        found.append(whole[0])
        text = text[len(units[whole[0]]) :]
    return found


def assert_whole_and_in_order(units, head, later, *, nests=False):
    """`head` is what stays, with what went to its end. Each of the `later` texts is what went to one other place.

    With `nests`, units may also go to the end of those, as they do from the second half of a text that is cut.
    """
    first, *others = (units_in(text, units) for text in (head, *later))
    assert sorted(first + [at for own in others for at in own]) == list(range(len(units)))
    assert sum(one > other for one, other in pairwise(first)) <= 1
    assert all(sum(one > other for one, other in pairwise(own)) <= nests for own in others)


def text_of(system):
    content = system["content"]
    return content if isinstance(content, str) else "\n\n".join(part["text"] for part in content)


@pytest.mark.parametrize("template", TEMPLATES)
def test_by_default_only_system_messages_change_and_units_arrive_whole_and_in_order(template):
    rewritten = 0
    for seed in range(8):
        chance, front = random.Random(f"{template} {seed}"), Front(TEMPLATES[template])
        units, line_end, in_parts = units_for(chance), chance.choice(["\n", "\r\n"]), chance.random() < 0.3
        for index, (conversation, turns) in enumerate(schedule(6, length=3, at_once=2)):
            texts = [unit.text(index, conversation).replace("\n", line_end) for unit in units]
            system = [{"type": "text", "text": text} for text in texts] if in_parts else (2 * line_end).join(texts)
            # This would pay as a template, if user messages could be rearranged.
            turns[0] = message("user", "\n\n".join(unit.text(conversation, conversation) for unit in units))
            request = {"messages": [message("system", system), *turns], "tools": TOOLS}
            got = front.send(request)
            assert [one for one in got["messages"] if one["role"] != "system"] == turns
            assert got["tools"] == TOOLS
            head, *later = (text_of(one) for one in got["messages"] if one["role"] == "system")
            assert_whole_and_in_order(texts, head, later)
        rewritten += got is not request
    assert rewritten >= 4


@pytest.mark.parametrize("mode", ["system-only", "full"])
@pytest.mark.parametrize("seed", range(4))
def test_damaged_text_loses_no_word_and_keeps_its_pins(seed, mode):
    chance = random.Random(seed)
    units = [Unit("Queue at the {name}: {value}", "orchard", "per turn"), *units_for(chance)]
    front = Front(chance.choice(list(TEMPLATES.values())), mode=mode, fixed=["cedar"], volatile=["Queue at"])
    for index, (conversation, turns) in enumerate(schedule(6, length=3, at_once=2)):
        lines = "\n\n".join(unit.text(index, conversation) for unit in units).split("\n")
        for _ in range(chance.choice([0, 1, 3])):
            lines.insert(chance.randrange(2, len(lines)), chance.choice(DAMAGE))
        got = front.send({"messages": [message("system", "\n".join(lines)), *turns], "tools": TOOLS})
        assert Counter(f"{system_of(got)}\n{context_of(got)}".split()) == Counter("\n".join(lines).split())
        assert got["messages"][0]["content"].count("cedar") == "".join(lines).count("cedar")
        assert front.rewrite.actions


def any_order(chance, text, edges, approvals):
    """Its spans are whole units, or start and end at a line, or anywhere."""
    line_ends = [at for at, letter in enumerate(text) if letter == "\n"]

    def span():
        offsets = [*line_ends, *(at + 1 for at in line_ends)] if chance.random() < 0.5 else range(-1, len(text) + 2)
        whole = chance.choice(edges)
        return chance.choice([whole, whole, whole, (whole[0], len(text)), tuple(sorted(chance.sample(offsets, 2)))])

    moves = [Move(*span(), chance.choice(list(Place)), chance.choice(approvals)) for _ in range(chance.randint(1, 3))]
    lists = [ListOrder((span(), span()), chance.choice(approvals))] * (chance.random() < 0.2)
    return TextOrder(tuple(moves), tuple(lists), chance.choice([0, 0, -3, 6, 40, 9999]))


def any_orders(approvals, ending=()):
    for seed in range(10):
        chance = random.Random(seed)
        units = [unit.text() for unit in units_for(chance)] + list(ending)
        text = "\n\n".join(units)
        edges, outline = [(text.index(unit), text.index(unit) + len(unit)) for unit in units], Outline(text)
        for _ in range(200):
            yield units, outline, any_order(chance, text, edges, approvals)


def test_without_an_approval_the_guard_lets_no_ordering_tear_a_unit_or_take_it_out_of_the_role():
    policy, moved = Policy(frozenset(Place)), 0
    for units, outline, order in any_orders(["", "", "", "revoked", "all"]):
        text = outline.text
        assert guarded_message(order, text, outline, Permissions(), policy) == AS_SENT
        arranged = arrange(text, guarded(order, text, outline, policy.places, Permissions(), policy))
        assert set(arranged.moved) <= {Place.TEXT_END, Place.AFTER_TOOLS, Place.BESIDE_LAST}
        later = [own for place, own in arranged.moved.items() if place is not Place.TEXT_END]
        assert_whole_and_in_order(units, arranged.text, later, nests=True)
        moved += bool(arranged.moved)
    assert moved > 100


def test_with_an_approval_the_guard_lets_no_ordering_lose_or_repeat_a_character():
    policy, moved = Policy(frozenset(Place)), 0
    permissions = Permissions({"given": Approval(move="last-message", text=("Time",))})
    for _, outline, order in any_orders(["", "given"]):
        arranged = arrange(outline.text, guarded(order, outline.text, outline, policy.places, permissions, policy))
        sent = (Place.AFTER_TOOLS, Place.FIRST_MESSAGE, Place.BESIDE_LAST, Place.LAST_MESSAGE)
        arrived = arranged.text + "".join(arranged.moved.get(place, "") for place in sent)
        assert Counter("".join(arrived.split())) == Counter("".join(outline.text.split()))
        moved += bool(arranged.moved)
    assert moved > 100


def test_the_guard_lets_no_ordering_change_the_order_of_a_text_that_speaks_of_it():
    policy, cut = Policy(frozenset(Place)), 0
    for units, outline, order in any_orders([""], ["## Rank\nWhere two sections differ, the later section wins."]):
        arranged = arrange(outline.text, guarded(order, outline.text, outline, policy.places, Permissions(), policy))
        later = [arranged.moved.get(place, "") for place in (Place.AFTER_TOOLS, Place.BESIDE_LAST)]
        assert units_in("".join([arranged.text, *later]), units) == list(range(len(units)))
        cut += any(later)
    assert cut > 10
