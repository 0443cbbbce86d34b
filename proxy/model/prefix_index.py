"""Finds the recent prompt that shares the longest prefix with a new one. In sorted order, that is a neighbour."""

from bisect import bisect_left, insort_left
from collections import OrderedDict
from collections.abc import Collection, Iterator
from operator import attrgetter
from typing import Generic, NamedTuple, TypeVar

from proxy.prompt.parts import Scope
from proxy.prompt.prefixes import common_length

ENTRY_OVERHEAD = 1500  # bytes charged per entry; set high, so that even tiny prompts stay few enough to scan quickly

Data = TypeVar("Data", str, bytes)
Value = TypeVar("Value")

_DATA = attrgetter("data")


class PromptOwner(NamedTuple):
    """Partitions the index: a prompt is only compared with those of the same owner."""

    scope: Scope
    variant: str = ""


class IndexedPrompt(Generic[Data, Value]):
    __slots__ = ("data", "owner", "size", "value")

    def __init__(self, owner: PromptOwner, data: Data, value: Value, size: int) -> None:
        self.owner = owner
        self.data: Data = data
        self.value = value
        self.size = size + ENTRY_OVERHEAD


class PrefixIndex(Generic[Data, Value]):
    """Prompts, sorted for each owner. It iterates from the oldest. Only `shrink` bounds its size."""

    def __init__(self) -> None:
        self._sorted: dict[PromptOwner, list[IndexedPrompt[Data, Value]]] = {}
        self._by_age: OrderedDict[IndexedPrompt[Data, Value], None] = OrderedDict()
        self.size = 0

    def __iter__(self) -> Iterator[IndexedPrompt[Data, Value]]:
        return iter(self._by_age)

    def __contains__(self, entry: object) -> bool:
        return entry in self._by_age

    def closest(self, owner: PromptOwner, data: Data) -> tuple[IndexedPrompt[Data, Value] | None, int]:
        """The owner's entry that shares the longest prefix with `data`, and that prefix's length."""
        row = self._sorted.get(owner, [])
        at = bisect_left(row, data, key=_DATA)
        best, longest = None, 0
        for entry in row[max(at - 1, 0) : at + 1]:
            if (length := common_length(entry.data, data)) > longest:
                best, longest = entry, length
        return best, longest

    def insert(self, entry: IndexedPrompt[Data, Value]) -> None:
        insort_left(self._sorted.setdefault(entry.owner, []), entry, key=_DATA)
        self._by_age[entry] = None
        self.size += entry.size

    def remove(self, entry: IndexedPrompt[Data, Value]) -> None:
        row = self._sorted[entry.owner]
        del row[row.index(entry, bisect_left(row, entry.data, key=_DATA))]
        if not row:
            del self._sorted[entry.owner]
        del self._by_age[entry]
        self.size -= entry.size

    def remove_all(self, entries: Collection[IndexedPrompt[Data, Value]]) -> None:
        """Removes entries in one pass, which is faster than a search for each, as a search compares whole prompts."""
        for entry in entries:
            del self._by_age[entry]
            self.size -= entry.size
        for owner in {entry.owner for entry in entries}:
            if row := list(filter(self._by_age.__contains__, self._sorted.pop(owner))):
                self._sorted[owner] = row

    def shrink(self, max_size: int) -> None:
        """If it is larger, removes the oldest entries, and a sixteenth more so that this is rare."""
        if self.size <= max_size:
            return
        entries, excess = [], self.size - max_size + self.size // 16
        for entry in self._by_age:
            if excess <= 0:
                break
            entries.append(entry)
            excess -= entry.size
        self.remove_all(entries)
