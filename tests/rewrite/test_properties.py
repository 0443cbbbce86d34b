"""What holds for every rewrite, over seeded traffic of unlike applications and over damaged text."""

import json
import random
import re
from collections import Counter

import pytest
from proxy.rewrite.apply.arrange import arrange
from proxy.rewrite.apply.guard import guarded_text
from proxy.rewrite.form import Move, TextForm

from proxy.dialects.registry import CHAT
from proxy.prompt.parts import SEAM
from proxy.rewrite.policy import Place, Policy
from tests.rewrite.applications import APPLICATIONS
from tests.rewrite.traffic import TEMPLATES, TOOLS, Front, When, context_of, message, prefill, schedule, system_of

DAMAGE = [
    "```",
    "</clauses>",
    "[Context]",
    "[End of context]",
    "{",
    "}",
    "---",
    "## ",
    ":",
    "\r",
    " \n",
    "\n\n",
    "09:30",
    "\t",
]


def lines(text):
    return [line.strip() for line in text.splitlines() if line.strip()]


def holds_in_order(whole, part):
    return any(whole[start : start + len(part)] == part for start in range(len(whole)))


def traffic(seed, applications):
    """Several applications on one key, each with its own way of sending its blocks."""
    chance = random.Random(seed)
    forms = [chance.choice(["string", "string", "parts", "messages"]) for _ in applications]
    line_end = chance.choice(["\n", "\r\n"])
    for index, (conversation, turns) in enumerate(
        schedule(36, length=chance.choice([2, 9]), at_once=len(applications))
    ):
        which = conversation % len(applications)
        blocks = applications[which](When(index, conversation))
        texts = [block.text.replace("\n", line_end) for block in blocks]
        system = {
            "string": [message("system", (2 * line_end).join(texts))],
            "parts": [message("system", [{"type": "text", "text": text} for text in texts])],
            "messages": [message("system", text) for text in texts],
        }[forms[which]]
        yield blocks, turns, {"model": "m", "messages": [*system, *turns], "tools": TOOLS}


@pytest.mark.parametrize("template", TEMPLATES.values(), ids=TEMPLATES.keys())
@pytest.mark.parametrize("seed", range(8))
def test_every_block_arrives_with_its_lines_in_order_and_in_a_role_that_it_may_have(template, seed):
    applications = [APPLICATIONS[seed]] if seed < len(APPLICATIONS) else random.Random(seed).sample(APPLICATIONS, 2)
    front, sent, forwarded = Front(template), [], []
    for blocks, turns, request in traffic(seed, applications):
        got = front.send(request)
        system, context = lines(system_of(got)), lines(context_of(got))
        assert Counter(system + context) == Counter(line for block in blocks for line in lines(block.text))
        for text, may_leave in blocks:
            assert holds_in_order(system, lines(text)) or (may_leave and holds_in_order(context, lines(text))), text
        said = [(one["role"], one["content"]) for one in got["messages"] if one["role"] != "system"]
        unwrapped = [
            message(role, re.sub(r"(?s)\A\[Context]\n.*\n\[End of context]\n\n", "", text)) for role, text in said
        ]
        assert (unwrapped, got["tools"]) == (turns, TOOLS)
        sent.append(request)
        forwarded.append(got)
    assert sum(one is not other for one, other in zip(sent, forwarded, strict=True)) > len(sent) / 2
    assert prefill(forwarded, template) < prefill(sent, template)


@pytest.mark.parametrize("seed", range(12))
def test_damaged_text_loses_no_line_and_keeps_its_pins(seed):
    chance, rewritten = random.Random(seed), 0
    front = Front(chance.choice(list(TEMPLATES.values())), fixed=["first"], volatile=["stage"], documents="order")
    for blocks, turns, _ in traffic(seed, [APPLICATIONS[seed % len(APPLICATIONS)]]):
        own = "\n\n".join(block.text for block in blocks).split("\n")
        for _ in range(chance.choice([0, 0, 1, 3])):
            own.insert(chance.randrange(len(own)), chance.choice(DAMAGE))
        request = {"messages": [message("system", "\n".join(own)), *turns], "tools": TOOLS}
        got = front.send(request)
        rewritten += got is not request
        assert Counter((system_of(got) + "\n" + context_of(got)).split()) == Counter("\n".join(own).split())
        pinned = [line for line in lines("\n".join(own)) if "first" in line]
        assert [line for line in lines(CHAT.prompt(got).system[0]) if "first" in line] == pinned
        json.dumps(got)
    assert rewritten


def test_the_guard_lets_no_form_lose_or_repeat_a_character_or_take_prose_out_of_the_role():
    chance, moved = random.Random(0), 0
    text = f"Aa bb.\nCc dd.{SEAM}\n\n  Ee ff.\n- Gg\n- Hh\n\nIi jj."
    policy = Policy(frozenset(Place))

    def span():
        return tuple(sorted(chance.sample(range(-1, len(text) + 2), 2)))

    for _ in range(3000):
        moves = tuple(Move(*span(), chance.choice(list(Place)[1:]), chance.choice([None, "\n", "x"])) for _ in range(2))
        orders = ((span(), span()),) * (chance.random() < 0.2)
        form = guarded_text(text, TextForm(moves, orders, cue=chance.choice([0, 6, 99])), policy, policy.places, ())
        arranged = arrange(text, form)
        elsewhere = [own for place, own in arranged.moved.items() if place is not Place.TEXT_END]
        assert sorted("".join((arranged.text + "".join(elsewhere)).split())) == sorted("".join(text.split()))
        assert arranged.text.count(SEAM) == 1
        assert Place.LAST_MESSAGE not in arranged.moved
        moved += bool(arranged.moved)
    assert moved > 300
