"""All that one process knows of each tenant and model, within one bound on memory."""

from collections.abc import Callable, Iterator

from cachetools import LRUCache

from proxy.model.mode import Mode
from proxy.prompt.parts import Prompt, Scope
from proxy.rewrite.causes import SeenTurns
from proxy.rewrite.documents import DocumentIndex
from proxy.rewrite.layout import Layout, Marks
from proxy.rewrite.learn.applications import Application, Applications
from proxy.rewrite.learn.samples import PromptHead
from proxy.rewrite.ordering import TextOrder, ToolOrder
from proxy.rewrite.policy import Policy
from proxy.rewrite.text.outline import Outline, shape_of
from proxy.rewrite.tools import NO_TOOLS, ToolList

MAX_SCOPES = 4096
MAX_SIZE = 96_000_000  # about bytes
MAX_ORDERS = 4096
MAX_PARSED = 8_000_000  # characters of all scopes; parsed, they take about five times that
MAX_TOOL_LISTS = 16_000_000  # bytes
MAX_TOOLS = 1024


class Knowledge:
    """What is known of one scope."""

    def __init__(self) -> None:
        self.systems = Applications(in_message=False)
        self.templates = Applications(in_message=True)
        self.documents = DocumentIndex()
        self.turns = SeenTurns()
        self.orders: LRUCache[int, tuple[TextOrder, ToolOrder]] = LRUCache(MAX_ORDERS)
        """How each system text with its tools, and each long user message, was last sent, by its digest."""
        self.news: set[str] = set()
        """The names of the applications that other replicas have yet to hear of."""
        self.revision = 0
        """It changes with any layout."""
        self.accepted = 0
        """How many of its requests an engine has accepted."""
        self.uses_stored_turns = False
        """True once a request has gone on from a response that the engine stored."""
        self.last_used = 0.0
        self.mode: Mode = "system-only"
        self.policy = Policy(frozenset())
        """Both are those of its latest request."""

    def __iter__(self) -> Iterator[Application]:
        yield from self.systems
        yield from self.templates

    @property
    def size(self) -> int:
        return sum(own.size for own in self) + self.documents.size + self.turns.size + 400 * len(self.orders)


class Scopes:
    def __init__(self) -> None:
        least = MAX_SIZE // MAX_SCOPES
        self._known: LRUCache[Scope, Knowledge] = LRUCache(
            MAX_SIZE, lambda known: min(max(known.size, least), MAX_SIZE)
        )

    def __iter__(self) -> Iterator[tuple[Scope, Knowledge]]:
        return iter(list(self._known.items()))

    def get(self, scope: Scope) -> Knowledge | None:
        return self._known.get(scope)

    def enter(self, scope: Scope) -> Knowledge:
        if (known := self._known.get(scope)) is None:
            known = self._known[scope] = Knowledge()
        return known

    def weigh(self, scope: Scope, known: Knowledge) -> None:
        """Count what it has gained. The scopes that were used longest ago make room."""
        if self._known.get(scope) is known:
            self._known[scope] = known

    def forget(self, covers: Callable[[Scope], bool]) -> None:
        for scope in [scope for scope in self._known if covers(scope)]:
            del self._known[scope]

    def drop(self, scope: Scope) -> None:
        self._known.pop(scope, None)


class Parsed:
    """The outline that all texts of one shape share, and what was last found out about them."""

    def __init__(self, outline: Outline) -> None:
        self.outline = outline
        self.applications: dict[object, tuple[str, int]] = {}
        """For the latest tools, the application's name and the scope's revision when it was found."""
        self._marks: tuple[Layout, Marks] | None = None

    def marks(self, layout: Layout) -> Marks:
        if self._marks is None or self._marks[0] is not layout:
            self._marks = layout, layout.marks(self.outline)
        return self._marks[1]


class ParseCache:
    """Recent texts and lists of tools, so that each is parsed once."""

    def __init__(self) -> None:
        self._texts: LRUCache[tuple[Scope, int], Parsed] = LRUCache(MAX_PARSED, lambda own: len(own.outline.text) + 500)
        self._tools: LRUCache[tuple[Scope, int], ToolList] = LRUCache(
            MAX_TOOL_LISTS, lambda own: len(own.encoded) + 500
        )

    def text(self, scope: Scope, text: str) -> Parsed:
        key = scope, shape_of(text)
        if (parsed := self._texts.get(key)) is None:
            parsed = self._texts[key] = Parsed(Outline(text))
        return parsed

    def tools(self, scope: Scope, prompt: Prompt) -> ToolList:
        """Too many tools count as none, and so stay as they are."""
        if not 0 < len(prompt.tools) <= MAX_TOOLS or len(prompt.encoded_tools) > MAX_TOOL_LISTS // 8:
            return NO_TOOLS
        key = scope, prompt.tools_digest
        if (tools := self._tools.get(key)) is None:
            tools = self._tools[key] = ToolList(prompt.encoded_tools, prompt.tools_digest, prompt.tools)
        return tools

    def drop(self, scope: Scope, head: PromptHead) -> None:
        self._texts.pop((scope, shape_of(head.text)), None)
        self._tools.pop((scope, head.tools.digest), None)

    def recall_tools(self, scope: Scope, digest: int) -> ToolList | None:
        return self._tools.get((scope, digest)) if digest else NO_TOOLS

    def forget(self, covers: Callable[[Scope], bool]) -> None:
        for cache in (self._texts, self._tools):
            for key in [key for key in cache if covers(key[0])]:
                del cache[key]
