"""Compares lists of tools, and puts them in order. No text leaves a tool."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from xxhash import xxh3_64_intdigest

from proxy.dialects.shapes import as_object, as_text
from proxy.prompt.lazy import lazy
from proxy.prompt.parts import Json
from proxy.rewrite.ordering import ToolOrder
from proxy.rewrite.text.lists import reordered, sorting_orders
from proxy.rewrite.text.veto import veto_in_descriptions

_encode = msgspec.json.Encoder().encode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


class Tool(NamedTuple):
    name: str
    exact: int
    """A digest that changes with any byte."""
    keyless: int
    """One that is the same for every order of its keys."""


class ToolList:
    """The tools of a request. Decoded they take eight times the memory, so it keeps their JSON."""

    def __init__(self, encoded: bytes, digest: int, tools: Sequence[Json]) -> None:
        self.encoded, self.digest = encoded, digest
        self.tools = tuple(
            Tool(name_of(tool), xxh3_64_intdigest(_encode(tool)), xxh3_64_intdigest(_encode_sorted(tool)))
            for tool in tools
        )
        self.names = frozenset(tool.name for tool in self.tools)

    def decoded(self) -> list[Json]:
        return msgspec.json.decode(self.encoded, type=list[Json]) if self.encoded else []

    @lazy
    def veto(self) -> str:
        return veto_in_descriptions("\n".join(map(_description, self.decoded())))


NO_TOOLS = ToolList(b"", 0, ())


def in_order(tools: Sequence[Json], order: ToolOrder) -> Sequence[Json]:
    """Tools that need no change are returned as the same object."""
    arranged = [_spelled(tool, order) for tool in tools]
    if order.by_name:
        arranged.sort(key=name_of)
    if order.first:
        arranged.sort(key=lambda tool: name_of(tool) not in order.first)
    return tools if all(new is old for new, old in zip(arranged, tools, strict=True)) else arranged


def name_of(tool: Json) -> str:
    return as_text(as_object(tool.get("function", tool)).get("name") or tool.get("type"))[:128]


def with_sorted_lists(tool: Json) -> Json:
    description = _description(tool)
    if not (orders := sorting_orders(description)):
        return tool
    function = {**tool.get("function", tool), "description": reordered(description, orders)}
    return {**tool, "function": function} if "function" in tool else function


def _spelled(tool: Json, order: ToolOrder) -> Json:
    name = name_of(tool)
    tool = with_sorted_lists(tool) if name in order.sorted_lists else tool
    if name in order.sorted_keys and (encoded := _encode_sorted(tool)) != _encode(tool):
        return msgspec.json.decode(encoded, type=Json)
    return tool


def _description(tool: Json) -> str:
    return as_text(as_object(tool.get("function", tool)).get("description"))
