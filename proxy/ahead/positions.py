"""Finds a position of a prompt's parts in the text that the engine renders from them. Does no I/O."""

import re

from proxy.prompt.parts import Turn
from proxy.prompt.prefixes import Parts, common_length

PART_OPENING = Turn("", "").utf8.partition(b"\n")[0]
TEXT_FOLLOWS = b"|>\n"
LONGEST_LINE = 256  # bytes
LOOK_BACK = 1024
ANCHOR = 48
MAX_ANCHORS = 8

# Text that no template escapes or spells in another way.
_PLAIN = re.compile(rb"""[^\s"'\\<>&|{}\[\]][^\n"'\\<>&|{}\[\]]{10,}[^\s"'\\<>&|{}\[\]]""")


def first(parts: Parts, size: int) -> Parts:
    """The first `size` bytes."""
    for at, part in enumerate(parts):
        if size <= len(part):
            return (*parts[:at], part[:size])
        size -= len(part)
    return parts


def text_start(parts: Parts, index: int) -> int:
    """Where the text of a part starts, after its role."""
    return sum(map(len, parts[:index])) + parts[index].index(TEXT_FOLLOWS, len(PART_OPENING)) + len(TEXT_FOLLOWS)


def line_start(text: bytes, at: int) -> int:
    """The start of the line, or in a long one of the word. Prompts that part in a line may share a little of it."""
    start = max(at - LONGEST_LINE, 0)
    return text.rfind(b"\n", start, at) + 1 or text.rfind(b" ", start, at) + 1 or at


def rendered_before(text: bytes, at: int, rendering: bytes) -> bytes:
    """The rendering up to where `text`, the joined parts, is at `at`, or up to a little earlier. Empty if unknown."""
    if text.endswith(TEXT_FOLLOWS, 0, at):  # the template's own text before a message belongs to the prefix
        anchor = text[at : at + ANCHOR].partition(PART_OPENING)[0].rstrip()
        if anchor and (end := _end_of_same(anchor, text, at + len(anchor), rendering)):
            return rendering[: end - len(anchor)]
    for plain in list(_PLAIN.finditer(text, max(at - LOOK_BACK, 0), at))[: -MAX_ANCHORS - 1 : -1]:
        if end := _end_of_same(plain[0][-ANCHOR:], text, plain.end(), rendering):
            rest = text[plain.end() : at].partition(PART_OPENING[:2])[0]
            return rendering[: end + common_length(rest, rendering[end : end + len(rest)])]
    return b""


def _end_of_same(anchor: bytes, text: bytes, end: int, rendering: bytes) -> int:
    """Where the occurrence that ends at `end` of the text ends in the rendering. 0 unless both have as many."""
    if text.count(anchor) != rendering.count(anchor):
        return 0
    return len(rendering) - len(rendering.split(anchor, text.count(anchor, 0, end))[-1])
