"""Replays an application's recent requests under a layout, and counts the characters that an engine would read."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import msgspec

from proxy.engines.info import Retention
from proxy.engines.prefix_cache import PrefixCache
from proxy.prompt.parts import PIECE_BREAK, Prompt, Tail, Turn
from proxy.prompt.prefixes import Parts, size_of
from proxy.rewrite.guard import guarded, guarded_message, guarded_tools
from proxy.rewrite.layout import Layout, Marks, order_of
from proxy.rewrite.learn.samples import PromptHead, Sample
from proxy.rewrite.ordering import TOOLS_AS_SENT, Arrangement, TextOrder, ToolOrder, arrange
from proxy.rewrite.policy import PER_TURN, Permissions, Place, Policy, open_places
from proxy.rewrite.text.outline import Outline
from proxy.rewrite.tools import ToolList, in_order

ANY_TOKEN = Retention(block_size=1)  # a layout must suit every engine of a pool, and checkpoints can be placed for it
WRAPPER = 32  # characters that a message of its own adds, or the marks around moved text


class Cost(NamedTuple):
    prefill: int
    history: int
    """The part of that which is turns read again."""
    moved: int
    """The text that changed its place among other text. A cut moves none."""

    @property
    def expected(self) -> int:
        """Conversations go on, so their history will cost more than it has so far."""
        return self.prefill + self.history


class Forwarded(NamedTuple):
    order: TextOrder
    text: Arrangement
    head: Parts
    per_turn: tuple[Place, str] | None


class Replay:
    """The first request is cold under every layout, and is not counted."""

    def __init__(self, samples: Sequence[Sample], outlines: Mapping[str, Outline], policy: Policy) -> None:
        self.samples, self.outlines, self.policy = samples, outlines, policy
        self.requests = len(samples) - (samples[0].earlier is None)
        self._marks: dict[tuple[str, int], Marks] = {}
        self._forwarded: dict[Hashable, Forwarded] = {}
        self._tools: dict[tuple[int, ToolOrder], bytes] = {}

    def cost(self, layout: Layout, permissions: Permissions) -> Cost:
        engine = PrefixCache(ANY_TOKEN)
        prefill = history = moved = 0
        for sample in self.samples:
            earlier = self.forwarded(sample.earlier, sample, layout, permissions) if sample.earlier else None
            now = self.forwarded(sample.head, sample, layout, permissions)
            if earlier:
                engine.insert(earlier.head)
            missing = size_of(now.head) - engine.insert(now.head)[1].size
            if earlier or sample is not self.samples[0]:
                is_lost = earlier.head != now.head if earlier else missing > 0
                again = sample.history if is_lost else self._read_again(sample, earlier, now)
                if now.per_turn and (is_lost or earlier is None or earlier.per_turn != now.per_turn):
                    missing += len(now.per_turn[1]) + WRAPPER
                prefill, history = prefill + missing + again + sample.new, history + again
                moves = (own for own in now.order.moves if own.place in PER_TURN or own.end < len(sample.head.text))
                moved += sum(move.end - move.start for move in moves)
        return Cost(prefill, history, moved)

    def cost_of_switching(self, old: Layout, new: Layout, permissions: Permissions) -> int:
        """How much more the latest request reads in the new layout, if the others were sent in the old one."""
        *others, last = self.samples
        engine = PrefixCache(ANY_TOKEN)
        for one in others:
            engine.insert(self.forwarded(one.head, one, old, permissions).head)
        heads = [self.forwarded(last.head, last, layout, permissions).head for layout in (old, new)]
        before, after = (size_of(head) - engine.match(head).size for head in heads)
        return after - before

    def marks(self, text: str, layout: Layout) -> Marks:
        key = text, hash(layout.fixed)
        if key not in self._marks:
            self._marks[key] = layout.marks(self.outlines[text])
        return self._marks[key]

    def forwarded(self, head: PromptHead, sample: Sample, layout: Layout, permissions: Permissions) -> Forwarded:
        """Most of the layouts that are tried agree on most requests, so each result is kept."""
        marks, tools = self.marks(head.text, layout), layout.tool_order(permissions)
        placements = {key: own for key, own in layout.placements(permissions).items() if key in marks}
        key = head, sample.closed, sample.ends_with_result, id(marks), frozenset(placements.items()), tools
        if key not in self._forwarded:
            self._forwarded[key] = self._forward(head, sample, layout, permissions)
        return self._forwarded[key]

    def _forward(self, head: PromptHead, sample: Sample, layout: Layout, permissions: Permissions) -> Forwarded:
        text, outline = head.text, self.outlines[head.text]
        order = order_of(outline, self.marks(text, layout), layout.placements(permissions), len(head.tools.encoded))
        if layout.in_message:
            order = guarded_message(order, text, outline, permissions, self.policy)
        else:
            places = open_places(self.policy, sample.closed, at_result=sample.ends_with_result)
            order = guarded(order, text, outline, places, permissions, self.policy)
        arranged = arrange(text, order)
        tools = self._encoded(
            head.tools, guarded_tools(layout.tool_order(permissions), head.tools, outline, permissions)
        )
        per_turn = next(((place, own) for place, own in arranged.moved.items() if place in PER_TURN), None)
        return Forwarded(order, arranged, (b"%d" % head.before, *self._as_read(arranged, head, tools)), per_turn)

    def _as_read(self, arranged: Arrangement, head: PromptHead, tools: bytes) -> list[bytes]:
        pieces = arranged.text.split(PIECE_BREAK)
        late = [(Place.AFTER_TOOLS, "system"), (Place.FIRST_MESSAGE, "user")]
        turns = [Turn(role, arranged.moved[place]) for place, role in late if place in arranged.moved]
        first = sum(map(bool, pieces[: head.first_message])) or 1
        prompt = Prompt(tuple(filter(None, pieces)), [{}] * bool(tools), turns, Tail.USER, first, known_tools=tools)
        return [part.utf8 for part in prompt.in_engine_order(self.policy.template)]

    def _encoded(self, tools: ToolList, order: ToolOrder) -> bytes:
        if order == TOOLS_AS_SENT or not tools.encoded:
            return tools.encoded
        if (tools.digest, order) not in self._tools:
            self._tools[tools.digest, order] = msgspec.json.encode(in_order(tools.decoded(), order))
        return self._tools[tools.digest, order]

    def _read_again(self, sample: Sample, earlier: Forwarded | None, now: Forwarded) -> int:
        """The old value leaves the history, so the turns behind it are read again."""
        if earlier is None or earlier.per_turn is None or earlier.per_turn == now.per_turn:
            return 0
        at_user = earlier.per_turn[0] is Place.BESIDE_LAST and not self.policy.system_after_results
        return sample.since_user if at_user else sample.since_change
