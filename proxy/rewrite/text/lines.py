"""Divides a text into lines, and finds the pairs of lines that enclose others: tags, code fences and delimiters."""

import re
from collections import defaultdict
from enum import Enum, auto

from msgspec import Struct

from proxy.prompt.parts import PIECE_BREAK

TITLE_LENGTH = 80  # characters
LONG_LINE = 20_000  # characters; no pattern reads more of a line at once, since it holds the interpreter lock
PLAIN_TITLE_RANK = 7  # below every Markdown heading
COLONS = (":", "：")

_SENTENCE_END = re.compile(r"[.!?。！？।؟…][\"'”’)*_]*$")
_HEADING = re.compile(r"(#{1,6})[ \t]")
_MARKED_TITLE = re.compile(r"([-=*_~═─━]{2,12}+) ?\w.*\1|(<h\d>).*|(#)[^\x00-\x7f].*|[一二三四五六七八九十]+(、).*")
_PLAIN_TITLE = re.compile(r"\*\*[^*]+\*\*|【[^】]+】|\[[^\]:]+\]|[^\W\d_][^\d:：]{3,}")
_ITEM = re.compile(r"(?:[-*+•◦▪–]|\(?\w{1,2}[.)])[ \t]|[|・\[{}\]]|> |\"[^\"]{1,80}\": ")
_FIELD = re.compile(r"[^.!?:：]{1,48}(?::\**[ \t]|：)\s*+\S(?!.*[.!?。] ++\w)")
_FENCE = re.compile(r"`{3,12}|~{3,12}|\"\"\"|'''")
_OPENING_TAG = re.compile(r"<([^\W\d][\w:.-]{0,200}+)[^<>]{0,400}+(?<!/)>")
_CLOSING_TAG = re.compile(r"</([^\W\d][\w:.-]{0,200})")
_DELIMITER = re.compile(r"([-=*#<\[({ ]*+)(?:(begin|start)\b|(end\b|/))?(?: of\b)?[ _]*+", re.IGNORECASE)
_MARKS = frozenset("`~\"'-=_*#═─━<>[({BbSsEe")  # with which a fence, a rule or a delimiter may start


class TextLine(Struct, frozen=True, gc=False):
    """A line that is not blank, without the whitespace around it."""

    start: int
    end: int
    text: str
    starts_piece: bool
    follows_blank: bool
    is_indented: bool
    is_item: bool
    """True for a line of a list, a table or a JSON value."""

    @property
    def is_field(self) -> bool:
        """True for a label with its value, such as `Time: 09:30`."""
        return len(self.text) <= LONG_LINE and bool(_FIELD.match(self.text)) and not self.text.endswith(COLONS)

    @property
    def is_label(self) -> bool:
        """True for a few words that are no sentence, and so may name the text below them."""
        is_short = len(self.text) <= TITLE_LENGTH
        return is_short and not (_SENTENCE_END.search(self.text) or self.is_field or self.is_item or self._is_value)

    @property
    def _is_value(self) -> bool:
        """True for digits without a word, or in one word, such as a date, an id or `now=1809000000`."""
        is_one_word = " " not in self.text and self.text.isascii()
        return any(map(str.isdigit, self.text)) and (is_one_word or not any(map(str.isalpha, self.text)))


class Enclosure(Enum):
    TAG = auto()
    FENCE = auto()
    DELIMITERS = auto()
    """Such as two rows of dashes, or `[STATE]` and `[/STATE]`."""


Pairs = dict[int, tuple[int, Enclosure]]
"""For each line that opens an enclosure, the line that closes it."""


def lines_of(text: str) -> list[TextLine]:
    lines, position = [], 0
    for piece in text.split(PIECE_BREAK):
        is_first = after_blank = True
        for raw in piece.replace("\r\n", " \n").replace("\r", "\n").split("\n"):
            if own := raw.strip():
                indent = raw.index(own[0])
                start, is_item = position + indent, _ITEM.match(own) is not None
                lines.append(TextLine(start, start + len(own), own, is_first, after_blank, indent > 0, is_item))
                is_first = False
            position, after_blank = position + len(raw) + 1, not own
    return lines


def pairs_in(lines: list[TextLine]) -> Pairs:
    """A tag that is never closed encloses nothing, since prose often mentions one."""
    pairs: Pairs = {}
    opened: defaultdict[tuple[Enclosure, str], list[int]] = defaultdict(list)
    at = 0
    while at < len(lines):
        text = lines[at].text
        if "<" not in text and (text[0] not in _MARKS or text.startswith(("- ", "* "))):
            at += 1
            continue
        if (end := _fence_end(lines, at)) > at:
            pairs[at], at = (end, Enclosure.FENCE), end + 1
            continue
        if "<" in text and (tag := _OPENING_TAG.match(text) or _OPENING_TAG.fullmatch(text, text.rfind("<"))):
            opened[Enclosure.TAG, tag[1]].append(at)
        ends = text if len(text) <= 2 * LONG_LINE else f"{text[:LONG_LINE]} {text[-LONG_LINE:]}"
        closed = [(Enclosure.TAG, name) for name in _CLOSING_TAG.findall(ends)] if "</" in ends else []
        if len(text) <= TITLE_LENGTH and (delimiter := _delimiter(lines, at)):
            name, may_open, may_close = delimiter
            if may_close and opened[Enclosure.DELIMITERS, name]:
                closed.append((Enclosure.DELIMITERS, name))
            elif may_open:
                opened[Enclosure.DELIMITERS, name].append(at)
        for key in closed:
            if opened[key]:
                pairs[opened[key].pop()] = at, key[0]
        at += 1
    return pairs


def marked_titles(lines: list[TextLine]) -> set[int]:
    """Lines such as `== Rules ==`, if several have the same marks. One alone may open a block that ends anywhere."""
    by_marks: defaultdict[str, list[int]] = defaultdict(list)
    for at, line in enumerate(lines):
        if line.follows_blank and len(line.text) <= TITLE_LENGTH and (title := _MARKED_TITLE.fullmatch(line.text)):
            by_marks[title[title.lastindex or 0]].append(at)
    return {at for own in by_marks.values() if len(own) > 1 for at in own}


def heading_at(lines: list[TextLine], at: int) -> tuple[int, int] | None:
    """The rank of the heading that starts at this line, and its last line."""
    line = lines[at]
    if line.text[0] == "#" and (marks := _HEADING.match(line.text)):
        return len(marks[1]), at
    if not line.follows_blank or len(line.text) > TITLE_LENGTH:
        return None
    below = [own.text for own in lines[at + 1 : at + 3]]
    if _is_rule(line.text):
        return (1, at + 2) if below[1:] == [line.text] and len(below[0]) <= TITLE_LENGTH else None
    if below and _is_underline(lines, at + 1):
        return 1 if below[0][0] == "=" else 2, at + 1
    is_marked = line.text[0] in "*【[" or (line.text.isupper() and line.is_label)
    return (PLAIN_TITLE_RANK, at) if is_marked and _PLAIN_TITLE.fullmatch(line.text) else None


def _fence_end(lines: list[TextLine], at: int) -> int:
    """The last line of the fence that opens at this one. One that is never closed ends with its piece."""
    opening = _FENCE.match(lines[at].text)
    if opening is None or opening[0] in lines[at].text[opening.end() :]:
        return at
    for end in range(at + 1, len(lines)):
        if lines[end].starts_piece:
            return end - 1
        if lines[end].text.endswith(opening[0]):
            return end
        if lines[end].text.startswith(opening[0]) and lines[at].text == opening[0]:
            return at  # this one opens a fence, so the first closed one that opened in the middle of a line
    return len(lines) - 1


def _delimiter(lines: list[TextLine], at: int) -> tuple[str, bool, bool] | None:
    """The name that pairs this line with another, whether it may open, and whether it may close."""
    text = lines[at].text
    if _is_rule(text):
        if at and _is_underline(lines, at):
            return None
        touches_next = at + 1 < len(lines) and not lines[at + 1].follows_blank
        return text.replace(">", "<"), touches_next or (at > 0 and lines[at - 1].text.endswith(COLONS)), True
    if text[0] not in "-=*#<[({BbSsEe" or not (found := _DELIMITER.match(text)):
        return None
    decoration, begins, ends = found.groups()
    name = text[found.end() :].rstrip("-=*#>])}: ")
    return name.casefold(), bool(begins or decoration) and not ends, bool(ends)


def _is_rule(text: str) -> bool:
    return text[0] in "-=_*~#═─━<>" and len(text) > 2 and text.count(text[0]) == len(text)


def _is_underline(lines: list[TextLine], at: int) -> bool:
    title, rule = lines[at - 1], lines[at]
    is_rule = rule.text[0] in "=-" and not rule.follows_blank and _is_rule(rule.text)
    return is_rule and title.follows_blank and title.is_label and not title.text.endswith(COLONS)
