"""What counts as one unit, and texts that are hard to parse. A language model wrote the examples."""

import pytest

from proxy.rewrite.text.outline import Outline
from proxy.rewrite.text.units import MAX_LINES, Kind, units_of

WHOLE = {
    "a label and its list": "Allergic to:\n\n- soy\n- eggs",
    "a sentence and its list": "The member is allergic to these.\n\n* soy\n\n* eggs",
    "a label and its prose": "The member must never be served:\n\nsoy, eggs",
    "a Chinese label": "过敏食物：\n\n・大豆\n・鸡蛋",
    "a table": "Prices today\n\n| a | b |\n|---|---|\n| 1 | 2 |",
    "a fence": "The failing file.\n\n```\nx = 1\n\n# no heading\n```",
    "a quotation": "The customer wrote this.\n\n> I want milk.",
    "JSON with a blank line": 'Account data\n\n{\n "a": 1,\n\n "b": 2\n}',
    "named delimiters": "-----BEGIN LETTER-----\n\nDear sir.\n\nYours truly.\n\n-----END LETTER-----",
    "brackets": "[DOC]\n\nGood.\n\nA nice shop.\n\n[/DOC]",
    "a tag": "<review id='3'>\n\nGood.\n\nA nice shop.\n\n</review>",
    "single line ends": "Office in Lisbon\nLocal time: 09:30\nOpen all day",
}


def texts_of(text):
    return [text[unit.start : unit.end] for unit in units_of(text)]


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("name", WHOLE)
def test_what_belongs_together_is_one_unit(name, line_end):
    parts = [part.replace("\n", line_end) for part in ("You help cooks.", WHOLE[name], "Keep answers short.")]
    assert texts_of((2 * line_end).join(parts)) == parts


@pytest.mark.parametrize(
    "heading",
    ["## {}", "**{}**", "{}\n=====", "[{}]", "【{}】", "{}", "== {} ==", "--- {} ---", "<h2>{}</h2>", "一、{}"],
)
def test_a_section_runs_to_the_next_heading(heading):
    sections = [f"{heading.format(name)}\n\nAvoid soy.\n\nIt is serious." for name in ("FOODS", "RULES")]
    assert texts_of("\n\n".join(sections)) == sections


@pytest.mark.parametrize("piece", ["a", " ", "<", "<a", "</a>", ". ", "-", "a: ", "ا", '"a'])
def test_one_huge_line_is_one_unit(piece):
    """A pattern that backtracks would take hours here."""
    outline = Outline(f"x: y{piece * (200_000 // len(piece))}z")
    outline.parse()
    assert list(outline.movable) == [(0, len(outline.text))]


def test_thousands_of_tags_and_fences_that_are_never_closed_lose_no_text():
    text = "<a>\n\n" * 3000 + "```\n```x\n" * 1000
    assert "".join(texts_of(text)).replace("\n", "") == text.replace("\n", "")


def test_a_text_of_too_many_lines_is_not_divided():
    text = "# a\n" * (MAX_LINES + 1)
    assert [(unit.kind, unit.size) for unit in units_of(text)] == [(Kind.PARAGRAPH, len(text))]
