"""Says where and why a prompt, as the client sent it, parts from what the engine has already read."""

from enum import StrEnum, auto
from typing import NamedTuple

from proxy.conversations.linking import DISTINCTIVE, Link, request_ends, stored_key
from proxy.prompt.parts import PIECE_BREAK, Prompt, digest_of
from proxy.prompt.prefixes import common_length
from proxy.rewrite.ordering import Forwarding
from proxy.rewrite.recent_digests import RecentDigests
from proxy.rewrite.tools import ToolList

MAX_SEEN = 8192
MAX_NOTED = 256  # turns of one request


class Cause(StrEnum):
    NEW_PROMPT = auto()
    VOLATILE_SPAN = auto()
    TOOL_ORDER = auto()
    CHANGED_TOOL = auto()
    HISTORY_EDIT = auto()
    VOLATILE_MESSAGE = auto()


class Loss(NamedTuple):
    cause: Cause
    at: str


def system_loss(text: str, earlier: str, *, is_volatile: bool) -> Loss:
    """For a system text that the engine has not read. `earlier` is the nearest that it has."""
    offset = common_length(text, earlier)
    piece_start = text.rfind(PIECE_BREAK, 0, offset) + 1
    piece, line = text.count(PIECE_BREAK, 0, piece_start), text.count("\n", piece_start, offset) + 1
    return Loss(Cause.VOLATILE_SPAN if is_volatile else Cause.NEW_PROMPT, f"system[{piece}] line {line}")


def tools_loss(tools: ToolList, earlier: ToolList) -> Loss | None:
    if tools.digest == earlier.digest:
        return None
    known = {tool.keyless for tool in earlier.tools}
    if known == {tool.keyless for tool in tools.tools}:
        moved = (at for at, (new, old) in enumerate(zip(tools.tools, earlier.tools, strict=False)) if new != old)
        cause, index = Cause.TOOL_ORDER, next(moved, None)
    else:
        changed = (at for at, tool in enumerate(tools.tools) if tool.keyless not in known)
        cause, index = Cause.CHANGED_TOOL, next(changed, None)
    return Loss(cause, "tools" if index is None else f"tools[{index}]")


class SeenTurns:
    """Digests of the recent turns of one scope, each alone and with all that came before it."""

    def __init__(self) -> None:
        self._seen = RecentDigests(MAX_SEEN)

    @property
    def size(self) -> int:
        return 80 * len(self._seen)

    def loss(self, prompt: Prompt, link: Link[Forwarding], *, is_template: bool) -> Loss | None:
        """Notes the request's turns, and names the first that is new if that makes the engine read old ones again.

        `is_template` says that its last message has known text behind new text.
        """
        if not prompt.turns:
            return None
        first, last = link.new_from if link.exact else self.first_new(prompt), len(prompt.turns) - 1
        new = prompt.turns[first : first + MAX_NOTED]
        digests = [turn.digest(1) for turn in new if len(turn.text) >= DISTINCTIVE]
        loss = None
        if new and not (link.exact and link.direct):
            if link.previous and not link.exact:
                loss = Loss(Cause.HISTORY_EDIT, f"turns[{min(first, link.new_from - 1)}]")
            elif (edited := self._edited(prompt, first)) is not None:
                loss = Loss(Cause.HISTORY_EDIT, f"turns[{edited}]")
            elif not link.exact and (is_template or self._seen.among(digests)):
                loss = Loss(Cause.VOLATILE_MESSAGE, f"turns[{first}]")
        chain = prompt.chain[first : first + MAX_NOTED]
        self._seen.add(chain, digests, _edges(prompt, last), [stored_key(prompt, last)])
        return loss

    def first_new(self, prompt: Prompt) -> int:
        """How many of the turns an earlier request started with too."""
        return next((at for at in range(len(prompt.turns), 0, -1) if prompt.chain[at - 1] in self._seen), 0)

    def _edited(self, prompt: Prompt, first: int) -> int | None:
        """Finds the edits that keep a request from being linked to the one before it."""
        end, last = next(request_ends(prompt), None), len(prompt.turns) - 1
        if end is None or end < first:
            return None
        if prompt.chain[end] not in self._seen and any(edge in self._seen for edge in _edges(prompt, end)):
            return end  # it came back without a reminder or retrieved text that it had
        is_resent = len(prompt.turns[last].text) >= DISTINCTIVE and stored_key(prompt, last) in self._seen
        return first if is_resent else None


def _edges(prompt: Prompt, at: int) -> list[int]:
    """Digests of the start and of the end of a turn, each with all the turns before it."""
    text, before = prompt.turns[at].text, prompt.chain[at - 1] if at else 0
    return [digest_of(edge, before) for edge in (text[:DISTINCTIVE], text[-DISTINCTIVE:]) if len(edge) == DISTINCTIVE]
