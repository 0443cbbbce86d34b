"""Compares an application's recent requests: which text is fixed, which parts change and how often, how tools vary."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import pairwise

import msgspec

from proxy.rewrite.layout import NAME_LENGTH, Layout, Marks, Part, Rate, marks_in
from proxy.rewrite.learn.samples import Sample
from proxy.rewrite.ordering import ToolOrder
from proxy.rewrite.policy import Name
from proxy.rewrite.text.lists import sorting_orders
from proxy.rewrite.text.outline import Outline, label_of
from proxy.rewrite.text.units import Kind
from proxy.rewrite.tools import ToolList, name_of, with_sorted_lists

COMMON_VALUE = 3  # conversations; a second value after one that so many shared is a redeploy
PROSE_VALUES = 4  # before several bare paragraphs move, since two requests may share a document by chance
MANY_ORDERS = 3
LEAST_CHANGES = 2  # within conversations, before a part counts as changing in most turns
LEAST_ADDITIONS = 8  # the same for a part that only grows, as a file does while it is edited
SINGLE_TURNS = 6  # requests, before an application counts as one whose conversations do not go on
FEW_SENTENCES = 4
MAX_PARTS = 64

Value = tuple[str, ...]


def changes_in(samples: Sequence[Sample], outlines: Mapping[str, Outline], *, in_message: bool) -> Layout:
    """A layout in which nothing moves yet. `outlines` has the samples' texts, and the earlier ones."""
    common = frozenset.intersection(*(outline.distinct for outline in outlines.values()))
    fixed = _in_one_order(common, list(outlines.values()))
    labels = _labels(fixed, list(outlines.values()))
    marks = {text: marks_in(outline, fixed, labels) for text, outline in outlines.items()}
    parts = {}
    for key in dict.fromkeys(key for own in reversed(marks.values()) for key in own):
        values = {text: tuple(text[start:end] for start, end in own.get(key, ())) for text, own in marks.items()}
        text = next(text for text in reversed(marks) if key in marks[text])
        is_prose = _spans_paragraphs(outlines[text], marks[text], key)
        is_shuffled = all(common.issuperset(value) for value in values.values())
        name, before = _name(key, outlines[text], marks[text], fixed), text[: marks[text][key][0][0]]
        gap = before[len(before.rstrip()) :]
        goes_on = bool(name.after) and gap.count("\n") < 2 and not all(values.values())
        parts[key] = Part(name, _rate(values, samples, is_prose), is_shuffled, goes_on)
        if len(parts) > MAX_PARTS:
            return Layout(fixed, in_message=in_message)
    return Layout(fixed, parts, in_message)


def tool_orders(samples: Sequence[Sample], *, sorts_lists: bool) -> Iterator[ToolOrder]:
    """The orders that might give these requests' tools a longer common start, the least change first."""
    lists = [sample.head.tools for sample in samples]
    distinct = list({own.digest: own for own in lists}.values())
    if len(distinct) < 2 or _is_redeploy([own.digest for own in lists], samples):
        return
    sequences = [tuple(tool.name for tool in own.tools) for own in lists]
    switches = sum(one != other for one, other in pairwise(sequences))
    exact, keyless = defaultdict[str, set[int]](set), defaultdict[str, set[int]](set)
    for tool in (tool for own in distinct for tool in own.tools):
        exact[tool.name].add(tool.exact)
        keyless[tool.name].add(tool.keyless)
    keys = frozenset(name for name in exact if len(exact[name]) > len(keyless[name]))
    changing = {name for name in keyless if len(keyless[name]) > 1}
    shuffled = _with_shuffled_lists(distinct, changing) if sorts_lists else frozenset[str]()
    first = frozenset.intersection(*(own.names for own in distinct)) - (changing - shuffled)
    for by_name in (False, True)[: 1 + (max(len(set(sequences)), switches) >= MANY_ORDERS)]:
        yield ToolOrder(by_name, frozenset(), keys, shuffled)
        if first and len(first) < len(exact):
            yield ToolOrder(by_name, first, keys, shuffled)


def _in_one_order(common: frozenset[str], outlines: Sequence[Outline]) -> frozenset[str]:
    """The sentences that always have the same neighbour on one side. The items of a shuffled list have not."""
    sequences = {("", *(own for _, own in outline.sentences if own in common), "") for outline in outlines}
    pairs = set.intersection(*(set(pairwise(sequence)) for sequence in sequences))
    fixed = frozenset(sentence for pair in pairs for sentence in pair if sentence)
    return fixed - _in_shuffled_lists(outlines) if len(sequences) > 1 else fixed


def _in_shuffled_lists(outlines: Sequence[Outline]) -> set[str]:
    """The sentences of bulleted lists that come in several orders. Within an item, they keep their neighbours."""
    orders: defaultdict[Value, set[Value]] = defaultdict(set)
    for text in (outline.text for outline in outlines):
        for spans in sorting_orders(text):
            items = tuple(text[start:end] for start, end in sorted(spans))
            orders[tuple(sorted(items))].add(items)
    shuffled = (items for items, own in orders.items() if len(own) > 1)
    return {sentence for items in shuffled for sentence in Outline("\n".join(items)).distinct}


def _labels(fixed: frozenset[str], outlines: Sequence[Outline]) -> set[str]:
    """The labels that exactly one changing sentence has in each text. In a long passage, only a colon makes one."""
    found = []
    for outline in outlines:
        counts, allowed = Counter[str](), set[str]()
        for spans in marks_in(outline, fixed, frozenset()).values():
            labels = [label_of(outline.text[start:end]) for start, end in spans]
            counts.update(labels)
            allowed.update(label for label in labels if len(spans) <= FEW_SENTENCES or label.endswith((":", "：")))
        found.append({label for label in allowed if label and counts[label] == 1})
    return set.intersection(*found)


def _name(key: str, outline: Outline, marks: Marks, fixed: frozenset[str]) -> Name:
    if not key.startswith("\n"):
        return Name(key)
    following = (own for start, own in outline.sentences if start > marks[key][0][0] and own in fixed)
    return Name("", key[1:], next(following, "")[:NAME_LENGTH])


def _spans_paragraphs(outline: Outline, marks: Marks, key: str) -> bool:
    start, end = marks[key][0][0], marks[key][-1][1]
    return sum(unit.kind is Kind.PARAGRAPH and start < unit.end and unit.start < end for unit in outline.units) > 1


def _rate(values: Mapping[str, Value], samples: Sequence[Sample], is_prose: bool) -> Rate:
    steps = [(values[one.earlier.text], values[one.head.text]) for one in samples if one.earlier]
    changes = [(old, new) for old, new in steps if old != new]
    is_too_early = is_prose and len(set(values.values())) < PROSE_VALUES
    if is_too_early or _is_redeploy([values[sample.head.text] for sample in samples], samples):
        return Rate.RARE
    if not any(sample.earlier or sample.steady_steps for sample in samples):  # each conversation is one turn
        is_always_new = len(set(values.values())) == len(samples) >= SINGLE_TURNS
        return Rate.MOST_TURNS if is_always_new else Rate.PER_CONVERSATION
    only_grows = all(set(old) < set(new) for old, new in changes)
    turns = len(steps) + sum(sample.steady_turns for sample in samples)
    if len(changes) >= (LEAST_ADDITIONS if only_grows else LEAST_CHANGES) and 2 * len(changes) > turns:
        return Rate.MOST_TURNS
    return Rate.SOME_TURNS if changes else Rate.PER_CONVERSATION


def _is_redeploy(values: Sequence[Hashable], samples: Sequence[Sample]) -> bool:
    """True for one switch from a value that many conversations shared. The new value will be shared too."""
    users = {sample.conversation for sample, value in zip(samples, values, strict=True) if value == values[0]}
    return sum(one != other for one, other in pairwise(values)) <= 1 and len(users) >= COMMON_VALUE


def _with_shuffled_lists(lists: Sequence[ToolList], names: set[str]) -> frozenset[str]:
    """Those of these tools that are all equal once the lists in their descriptions are sorted."""
    spellings: defaultdict[str, set[bytes]] = defaultdict(set)
    for tool in (tool for own in lists if names for tool in own.decoded() if name_of(tool) in names):
        spellings[name_of(tool)].add(msgspec.json.encode(with_sorted_lists(tool), order="sorted"))
    return frozenset(name for name, own in spellings.items() if len(own) == 1)
