import json

import pytest

from proxy.commands.explain.sections import divided
from proxy.tokens.tokenizer import load
from testkit.commands import warmfront
from tests.rewrite.traffic import RULES, TOOLS, Client, chat, message
from tests.tokens import models

TAGS = len("<found>\n</found>\n\n")  # they never change, and so count as instructions
EXAMPLES = "## Examples\n\n" + "Member: Is the tent in?\nDesk: Yes, on shelf four.\n" * 8


@pytest.fixture
def families(tmp_path):
    def run(requests, *flags):
        (log := tmp_path / "log.json").write_text(json.dumps(requests))
        return json.loads(warmfront("explain", log, "--json", *flags).stdout)["families"]

    return run


def found(number):
    return f"<found>\nRecord {number:04} says that the loom is on loan.\nShelf: {number:04}\n</found>"


def test_each_part_of_a_prompt_gets_its_own_tokens(families):
    shots = ["Is the kayak in? " * 4, "It is. " * 4]
    requests = [
        chat(f"{found(n)}\n\n{RULES}\n\n{EXAMPLES}", *shots, f"Hi {n}" * 10, "Hello." * 20, "Which?" * 10)
        | {"tools": TOOLS}
        for n in range(6)
    ]
    [family] = families(requests)
    characters = {
        "instructions": len(RULES) + TAGS,
        "examples": len(EXAMPLES + "".join(shots)),
        "tools": sum(len(json.dumps(tool)) for tool in TOOLS),
        "documents": len(found(0)) + 2 - TAGS,
        "history": 160,
        "last_message": 60,
    }
    assert family["tokens"].pop("exact") is False
    assert family["tokens"] == pytest.approx({part: size / 4 for part, size in characters.items()}, abs=1.5)


def test_the_opening_of_one_conversation_is_history(families):
    turns = ["A" * 400, "B" * 400, "C" * 40, "D" * 400, "E" * 40]
    [family] = families([chat(RULES, *turns[:3]), chat(RULES, *turns)])
    assert (family["tokens"]["examples"], family["tokens"]["history"]) == (0, 255)


def test_a_template_in_a_user_message_is_divided_too(families):
    [family] = families([{"messages": [message("user", f"{found(n)}\n\n{RULES}")]} for n in range(6)])
    tokens = [family["tokens"][part] for part in ("instructions", "documents", "last_message")]
    assert tokens == pytest.approx([(len(RULES) + TAGS) / 4, (len(found(0)) + 2 - TAGS) / 4, 0], abs=1)


def test_a_tokenizer_gives_exact_counts(families, tmp_path):
    folder = str(models.save(tmp_path / "tokenizer", models.byte_level()))
    [family] = families([request for _, request in Client([RULES], tools=[]).traffic(2)], "--tokenizer", folder)
    assert (family["tokens"]["instructions"], family["tokens"]["exact"]) == (len(load(folder).encode(RULES)) // 4, True)


@pytest.mark.parametrize(
    ("text", "kind", "expected"),
    [
        ("Be kind.\n## Examples\nA\n### One\nB\n## Tone\nC\n", "examples", "## Examples\nA\n### One\nB\n"),
        (
            "<good_example>\n# Title\nA\n</good_example>\nB\n",
            "examples",
            "<good_example>\n# Title\nA\n</good_example>\n",
        ),
        ("<example>A</example>\nB\n", "examples", "<example>A</example>\n"),
        ("For example:\n\n```\n# A\n\nB\n```\n\nC\n", "examples", "For example:\n\n```\n# A\n\nB\n```\n"),
        ("Be kind.\n\nSources:\n- A\n- B\n\nBe brief.", "documents", "Sources:\n- A\n- B\n"),
        ("## Rules for sources\nCite them.\n", "documents", ""),
    ],
)
def test_a_title_holds_to_the_end_of_its_section(text, kind, expected):
    assert "".join(run for own, run in divided(text, ()) if own == kind) == expected
