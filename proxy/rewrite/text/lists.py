"""Sorts bulleted lists."""

import re
from collections.abc import Iterable

from proxy.prompt.parts import PIECE_BREAK
from proxy.rewrite.text.outline import Span

_REST = rf"[^\r\n{PIECE_BREAK}]"
# A bullet, with the lines under it that are indented further.
_ITEM = re.compile(
    rf"^(?P<indent>[ \t]*+)(?P<item>(?P<mark>[-*+•◦▪–]) {_REST}*+(?:\r?\n(?P=indent)[ \t]++{_REST}++)*+)", re.MULTILINE
)


def sorting_orders(text: str) -> list[tuple[Span, ...]]:
    """For each list that is not sorted, the spans of its items in sorted order."""
    lists: list[list[Span]] = []
    kind = None
    for found in _ITEM.finditer(text):
        if kind != found.group("indent", "mark") or text[lists[-1][-1][1] : found.start()].strip():
            lists.append([])
        kind = found.group("indent", "mark")
        lists[-1].append(found.span("item"))
    orders = [sorted(items, key=lambda span: text[span[0] : span[1]]) for items in lists]
    return [tuple(order) for items, order in zip(lists, orders, strict=True) if order != items]


def reordered(text: str, orders: Iterable[tuple[Span, ...]]) -> str:
    """The text with the spans of each order in each other's positions. Its length stays the same."""
    swaps = sorted(pair for order in orders for pair in zip(sorted(order), order, strict=True))
    pieces, position = [], 0
    for (start, end), (new_start, new_end) in swaps:
        pieces += [text[position:start], text[new_start:new_end]]
        position = end
    return "".join([*pieces, text[position:]])
