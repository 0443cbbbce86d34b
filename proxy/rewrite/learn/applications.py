"""Tells which application a text comes from. Clients do not say, so the text and the tools must."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from weakref import ref

from cachetools import LRUCache
from msgspec import Struct
from msgspec.structs import replace

from proxy.prompt.parts import digest_of
from proxy.rewrite.layout import Layout
from proxy.rewrite.learn.review import WINDOW, Review, ReviewResult
from proxy.rewrite.learn.samples import PromptHead, Sample
from proxy.rewrite.policy import Policy
from proxy.rewrite.suggestions import Proposal, phrases_of
from proxy.rewrite.text.outline import Outline

MAX_APPLICATIONS = 128  # that were seen more than once, of one kind in one scope
MAX_NEW = 64
MAX_WINDOW_SIZE = 4_000_000  # characters of one application's samples
LANDMARKS = 8
TITLE_WITHIN = 8000  # characters
YOUNG = 8  # samples, each of which is reviewed
LONGEST_INTERVAL = 1024  # samples between two reviews
NEW_PART_INTERVAL = 3  # the same, while texts have a part that no review has seen


class Signature(Struct, frozen=True, array_like=True):
    """Of an application's latest request."""

    opening: str
    length: int
    tools: frozenset[str] | None
    """Their names. None if they are not known."""


class Application:
    def __init__(self, name: str, layout: Layout, signature: Signature) -> None:
        self.name, self.signature = name, signature
        self.samples: deque[Sample] = deque(maxlen=WINDOW)
        self.retired: deque[Layout] = deque(maxlen=2)
        """Earlier layouts, which running conversations may still have."""
        self.proposals: Sequence[Proposal] = ()
        self.requests = self.sampled = 0
        self.wants_probe = False
        self.has_news = False
        """True if its proposals may have changed since they were announced."""
        self.policy: Policy | None = None
        """That of its latest review."""
        self.respelled: Proposal | None = None
        """Set once tools' results have come back with their keys in another order."""
        self.fixed = layout.fixed
        """The sentences that its latest review found fixed."""
        self._unreviewed, self._interval, self._longest_history = 0, 1, 0
        self._known_parts = frozenset(layout.parts)
        self._title: tuple[Layout | None, str] = None, ""
        self.layout = layout
        self.adopt(layout)

    @property
    def size(self) -> int:
        """About how many bytes it takes."""
        return 3 * self.layout.size + 2 * len(self.samples) * self.signature.length + 2000

    @property
    def title(self) -> str:
        """The start of its fixed text."""
        text = self.samples[-1].head.text if self.samples else ""
        if self._title[0] is not self.layout and text:
            self._title = self.layout, "".join(phrases_of(Outline(text[:TITLE_WITHIN]), self.layout)[:1])
        return self._title[1]

    @property
    def is_learning(self) -> bool:
        return self.sampled <= YOUNG or self._interval == 1

    def adopt(self, layout: Layout) -> None:
        if self.layout.acts and self.layout != layout:
            self.retired.appendleft(self.layout)
        self.layout = layout
        longest = sorted(layout.fixed, key=lambda sentence: (-len(sentence), sentence))[: 8 * LANDMARKS]
        self.landmarks = frozenset(longest if len(self.samples) < 2 else longest[:LANDMARKS])
        """Some of its fixed sentences, by which most other applications are ruled out at once."""

    def add(self, sample: Sample, outline: Outline) -> None:
        is_news = bool(self.samples) and (sample.head != self.samples[-1].head or sample.earlier is not None)
        if sample.history > 2 * self._longest_history:  # other places may pay now
            self._longest_history, self._interval = sample.history, 1
        sample.outline = ref(outline)
        self.samples.append(sample)
        self.sampled += is_news
        self._unreviewed += is_news
        self.signature = Signature(outline.opening, len(outline.text), sample.head.tools.names)
        while len(self.samples) > 3 and len(self.samples) * len(outline.text) > MAX_WINDOW_SIZE:
            self.samples.popleft()

    def has_sent(self, head: PromptHead, outline: Outline) -> bool:
        return _fit(self, head, outline) is not None

    def due_review(self, policy: Policy, parts: Iterable[str]) -> Review | None:
        """Reviews become rarer while they change nothing. `parts` are the keys of those in the latest text."""
        interval = self._interval if self._known_parts.issuperset(parts) else min(self._interval, NEW_PART_INTERVAL)
        is_due = self._unreviewed >= (1 if self.sampled <= YOUNG else interval) or (
            self.sampled and policy != self.policy
        )
        return Review(list(self.samples), self.layout, policy) if is_due and len(self.samples) > 1 else None

    def conclude(self, review: Review, result: ReviewResult) -> bool:
        """Returns whether the layout has changed."""
        is_settled = _places(result.layout) == _places(self.layout)
        self._unreviewed, self._interval = (
            0,
            min(self.sampled // 2, 2 * self._interval, LONGEST_INTERVAL) if is_settled else 1,
        )
        self._known_parts, self.policy, self.wants_probe = result.known_parts, review.policy, result.wants_probe
        self.fixed = result.fixed
        if review.layout is not self.layout:  # another replica's has come meanwhile
            return False
        self.proposals, self.has_news = result.proposals, True
        if is_new := result.layout != self.layout:
            self.adopt(result.layout)
        return is_new


class Applications:
    """Those of one scope, for system texts or for user messages. Texts that come once push out none of the others."""

    def __init__(self, *, in_message: bool) -> None:
        self._in_message = in_message
        self._new: LRUCache[str, Application] = LRUCache(MAX_NEW)
        self._known: LRUCache[str, Application] = LRUCache(MAX_APPLICATIONS)

    def __iter__(self) -> Iterator[Application]:
        return iter([*self._known.values(), *self._new.values()])

    def get(self, name: str) -> Application | None:
        if name in self._new:
            self._known[name] = self._new.pop(name)
        return self._known.get(name)

    def find(self, head: PromptHead, outline: Outline) -> Application | None:
        """The one that fits best. Replicas that know the same ones choose the same."""
        found = [(fit, own.layout.acts, own.name) for own in self if (fit := _fit(own, head, outline))]
        return self.get(max(found)[2]) if found else None

    def start(self, head: PromptHead, outline: Outline) -> Application:
        name = f"{digest_of(head.text, head.tools.digest):016x}"
        signature = Signature(outline.opening, len(head.text), head.tools.names)
        self._known.pop(name, None)
        self._new[name] = Application(name, Layout(outline.distinct, in_message=self._in_message), signature)
        return self._new[name]

    def adopt(self, name: str, layout: Layout, signature: Signature) -> None:
        """Take over another replica's layout."""
        if application := self.get(name):
            application.adopt(layout)
        else:
            self._known[name] = Application(name, layout, signature)

    def split(self, application: Application, outliers: Sequence[Sample]) -> None:
        outlines = [Outline(sample.head.text) for sample in outliers]
        other = self.start(outliers[-1].head, outlines[-1])
        other.adopt(replace(other.layout, fixed=frozenset.intersection(*(own.distinct for own in outlines))))
        for sample, outline in zip(outliers, outlines, strict=True):
            other.add(sample, outline)
        application.samples = deque((one for one in application.samples if one not in outliers), WINDOW)

    def withdraw(self, application: Application, sample: Sample) -> None:
        if sample in application.samples:
            application.samples.remove(sample)
        if not application.samples and application.name in self._new:
            del self._new[application.name]


def _fit(application: Application, head: PromptHead, outline: Outline) -> tuple[bool, int] | None:
    """Whether they open alike, and the fixed text that it has less what it lacks. None for another application."""
    signature, layout, names = application.signature, application.layout, head.tools.names
    opens_alike, own = signature.opening == outline.opening, names if signature.tools is None else signature.tools
    if not opens_alike and (names != own or application.landmarks.isdisjoint(outline.distinct)):
        return None
    if 2 * len(names & own) < min(len(names), len(own)) or bool(names) != bool(own):
        return None
    shared = sum(map(len, layout.fixed & outline.distinct))
    shorter, longer = sorted((len(head.text), signature.length))
    has_its_fixed_text = bool(layout.parts) and shared >= 0.7 * layout.size
    is_similar = shared >= longer * (0.15 if 2 * shorter >= longer else 0.4)
    return (opens_alike, 2 * shared - layout.size) if opens_alike or has_its_fixed_text or is_similar else None


def _places(layout: Layout) -> object:
    return {(part.place, part.suggested) for part in layout.parts.values()}, layout.tools, layout.suggested_tools
