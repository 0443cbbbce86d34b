"""A prompt and its rewrite, in terms that belong to no API. Dialects read the one and write the other."""

from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from typing import Any, Literal, NamedTuple, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import force_setattr
from xxhash import xxh3_64_intdigest

from proxy.prompt.lazy import lazy
from proxy.prompt.template import LateSystem, TemplateShape, ToolsAt

Json = dict[str, Any]
Message = TypeVar("Message")

PIECE_BREAK = "\x1e"
"""Joins the pieces of a system text. To Python it is whitespace and a line end."""

_OF_SYSTEM = ("system_text", "system_digest", "system_parts")
_OF_TOOLS = ("encoded_tools", "tools_digest", "tools_part")

TextEdit = Callable[[Literal["system", "user"], str], str]
"""Takes a piece of text with its role, and returns the text to send."""


class Scope(Struct, frozen=True, order=True, array_like=True, gc=False):
    """Whose request it is. Nothing learned or stored crosses from one scope to another.

    It is in the keys of the largest caches. The garbage collector would walk them all if it were a named tuple.
    """

    tenant: str
    """A digest, never a credential."""
    model: str
    """As the client named it."""


class Turn(Struct, frozen=True, gc=False):
    """A message after the leading system text."""

    role: str
    """`user`, `assistant`, `tool` (a tool's result, in whichever role the API carries it), or a late `system`."""
    text: str
    """What the engine reads of it: its text, its tool calls, and a short digest in place of each image."""
    utf8: bytes = b""
    """Its role and text, in markup of about the size that a template adds. It is always derived from them."""

    def __post_init__(self) -> None:
        force_setattr(self, "utf8", f"<|end|>\n<|{self.role}|>\n{self.text}".encode("utf-8", "surrogatepass"))

    def digest(self, seed: int = 0) -> int:
        return xxh3_64_intdigest(self.utf8, seed)


class Tail(Enum):
    """Where moved text may go in the last message. System messages after it do not count."""

    USER = auto()
    """Before the user's words."""
    TOOL = auto()
    """After the tool's result."""
    CLOSED = auto()
    """Nowhere: the prompt ends in an assistant prefill or something unknown."""


class Address(NamedTuple):
    """A piece of text: a message's string content, or one of its text parts."""

    turn: int | None
    """None for the leading system text."""
    piece: int


class SetText(NamedTuple):
    """An empty piece of system text is removed, as is a message left with none."""

    at: Address
    text: str


class InsertSystem(NamedTuple):
    before: int
    """A turn of the request as it came, or the number of turns for the end."""
    text: str


class MoveMessage(NamedTuple):
    turn: int
    before: int


class AddContext(NamedTuple):
    """Text for a user's message or a tool's result, already in its wrapper. A blank line parts it from their text."""

    text: str
    turn: int = -1


class SetJson(NamedTuple):
    """Another spelling of a tool's result, or of the arguments of a call."""

    turn: int
    old: str
    new: str


class SetTools(NamedTuple):
    tools: Sequence[Json]


Edit = SetText | InsertSystem | MoveMessage | AddContext | SetJson | SetTools


class Rewrite(Struct, frozen=True):
    """What to change in a prompt. The default changes nothing."""

    edits: tuple[Edit, ...] = ()
    actions: tuple[str, ...] = ()
    """What was done, as tokens from a fixed set, for the header, the log line and a metric label."""
    cause: str | None = None
    """Why the prompt, as the client sent it, loses its prefix: a token from a fixed set."""
    cause_at: str | None = None
    """Where, for the log line: a position, never the prompt's text."""

    def texts(self, turn: int | None) -> dict[int, str]:
        """The new text of each edited piece of a turn, or of the system text."""
        return {e.at.piece: e.text for e in self.edits if isinstance(e, SetText) and e.at.turn == turn}

    def edited_turns(self) -> set[int]:
        return {edit.at.turn for edit in self.edits if isinstance(edit, SetText) and edit.at.turn is not None}

    def rearranged(self, turns: list[Message], system_message: Callable[[str], Message]) -> list[Message]:
        """The turns with the inserted and the moved messages, each in its place."""
        placed = [edit for edit in self.edits if isinstance(edit, InsertSystem | MoveMessage)]
        if not placed:
            return turns
        moved = {edit.turn for edit in placed if isinstance(edit, MoveMessage)}
        places = [[] if index in moved else [turn] for index, turn in enumerate(turns)] + [[]]
        for edit in reversed(placed):
            places[edit.before].insert(
                0, turns[edit.turn] if isinstance(edit, MoveMessage) else system_message(edit.text)
            )
        return [message for place in places for message in place]


class Prompt(Struct, frozen=True, dict=True):
    """Its digests are 64 bits, and are equal in every process."""

    system: tuple[str, ...]
    """Each piece of text (a string content or a text part) of the leading system and developer messages."""
    tools: Sequence[Json]
    turns: Sequence[Turn]
    tail: Tail
    first_message: int = 1
    """How many of the pieces of `system` are in the first system message."""
    user_pieces: Mapping[int, Sequence[str]] = {}
    """By turn, the text parts of each user message whose content is a list."""
    takes_system_messages: bool = True
    """False if the API has no system message among the turns."""
    stored: bool | None = False
    """Whether the engine keeps the turns for a later request. None if the request leaves that to the engine."""
    known_chain: Sequence[int] = ()
    """The start of `chain`, if an earlier request had the same first turns."""
    known_tools: bytes = b""
    """`encoded_tools`, for a prompt that is made from them."""

    @lazy
    def system_text(self) -> str:
        """The pieces, joined by `PIECE_BREAK`. Empty if one has that character: they could not be parted again."""
        return "" if any(PIECE_BREAK in piece for piece in self.system) else PIECE_BREAK.join(self.system)

    @lazy
    def system_digest(self) -> int:
        return digest_of(self.system_text)

    @lazy
    def encoded_tools(self) -> bytes:
        return self.known_tools or (msgspec.json.encode(self.tools) if self.tools else b"")

    @lazy
    def tools_digest(self) -> int:
        return xxh3_64_intdigest(self.encoded_tools) if self.tools else 0

    @lazy
    def chain(self) -> list[int]:
        """For each turn, a digest of it and all the turns before it."""
        chain = list(self.known_chain)
        digest = chain[-1] if chain else 0
        for turn in self.turns[len(chain) :]:
            chain.append(digest := xxh3_64_intdigest(turn.utf8, digest))
        return chain

    @lazy
    def system_turns(self) -> tuple[int, ...]:
        return tuple([index for index, turn in enumerate(self.turns) if turn.role == "system"])

    def pieces_of(self, turn: int) -> Sequence[str]:
        """The text that can be edited in a turn."""
        role, text = self.turns[turn].role, self.turns[turn].text
        return self.user_pieces.get(turn, (text,)) if role == "user" else ()

    def text_at(self, at: Address) -> str:
        return (self.system if at.turn is None else self.pieces_of(at.turn))[at.piece]

    def turn_sizes(self) -> list[int]:
        return [len(turn.text) for turn in self.turns]

    def characters(self) -> int:
        """The size of its text, without the tools."""
        return sum(map(len, self.system)) + sum(self.turn_sizes())

    @lazy
    def system_parts(self) -> list[Turn]:
        return [Turn("system", "\n".join(pieces)) for pieces in _split(self.system, self.first_message) if pieces]

    @lazy
    def tools_part(self) -> Turn:
        return Turn("tools", self.encoded_tools.decode())

    def following(self, earlier: "Prompt") -> "Prompt":
        """Takes over what was worked out of another prompt's system text and tools, where they are the same."""
        same = _OF_SYSTEM if (self.system, self.first_message) == (earlier.system, earlier.first_message) else ()
        for name in (*same, *(_OF_TOOLS if self.tools is earlier.tools else ())):
            if name in earlier.__dict__:
                self.__dict__[name] = earlier.__dict__[name]
        return self

    def in_engine_order(self, template: TemplateShape) -> list[Turn]:
        """All that the engine reads, as its template lays it out. The tools are a turn of the role `tools`."""
        parts = [*self.system_parts, *self.turns]
        if template.late_system is LateSystem.GATHERED:
            parts.sort(key=lambda part: part.role != "system")
        if self.tools and template.tools is not ToolsAt.NOWHERE:
            parts.insert(_place_of_tools(parts, template.tools), self.tools_part)
        return parts

    def after(self, rewrite: Rewrite) -> "Prompt":
        """The prompt as the engine reads it once the rewrite is applied. It cannot be edited again in its turns."""
        if not rewrite.edits:
            return self
        turns, tools, texts = list(self.turns), self.tools, rewrite.texts(None)
        for at in rewrite.edited_turns():
            turns[at] = Turn("user", _with_pieces(turns[at].text, self.pieces_of(at), rewrite.texts(at)))
        for edit in rewrite.edits:
            if isinstance(edit, AddContext):
                role, own = turns[edit.turn].role, turns[edit.turn].text
                turns[edit.turn] = Turn(role, "\n\n".join((edit.text, own) if role == "user" else (own, edit.text)))
            elif isinstance(edit, SetJson):
                turns[edit.turn] = Turn(turns[edit.turn].role, turns[edit.turn].text.replace(edit.old, edit.new))
            elif isinstance(edit, SetTools):
                tools = edit.tools
        system = [texts.get(index, piece) for index, piece in enumerate(self.system)]
        first_message = sum(map(bool, system[: self.first_message])) or 1
        turns = rewrite.rearranged(turns, lambda text: Turn("system", text))
        return Prompt(tuple(filter(None, system)), tools, turns, self.tail, first_message).following(self)


def last_said(turns: Sequence[Turn]) -> int:
    """The last turn but for the system messages that follow it, counted from the end: -1 if none does."""
    if not turns or turns[-1].role != "system":
        return -1
    return next((-back for back in range(1, len(turns) + 1) if turns[-back].role != "system"), -1)


def digest_of(text: str, seed: int = 0) -> int:
    return xxh3_64_intdigest(text.encode(errors="surrogatepass"), seed)


def _place_of_tools(parts: Sequence[Turn], tools: ToolsAt) -> int:
    leading = next((index for index, part in enumerate(parts) if part.role != "system"), len(parts))
    if tools is ToolsAt.LAST_USER:
        return next((index for index in reversed(range(len(parts))) if parts[index].role == "user"), leading)
    if tools is ToolsAt.AFTER_FIRST_SYSTEM:
        return min(leading, 1)
    return 0 if tools is ToolsAt.FIRST else leading


def _with_pieces(text: str, pieces: Sequence[str], new: Mapping[int, str]) -> str:
    """The text of a turn with some of its pieces replaced. Each piece starts a line of it."""
    kept, rest = [], f"\n{text}"
    for index, piece in enumerate(pieces):
        before, _, rest = rest.partition(f"\n{piece}")
        kept += [before, "\n", new.get(index, piece)]
    return "".join([*kept, rest])[1:]


def _split(pieces: tuple[str, ...], count: int) -> tuple[tuple[str, ...], tuple[str, ...]]:
    return pieces[:count], pieces[count:]
