"""Reading and rewriting a prompt made of system text, tools and a list of messages."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from msgspec import UNSET

from proxy.dialects import content
from proxy.dialects.identity import identity
from proxy.dialects.shapes import as_list, as_object, as_text, is_objects
from proxy.model.dialect import Changes
from proxy.prompt.parts import AddContext, Json, Prompt, Rewrite, SetJson, SetTools, Tail, TextEdit, Turn, last_said

SYSTEM_ROLES = ("system", "developer")
TAILS = {"user": Tail.USER, "tool": Tail.TOOL}
MARKER = "cache_control"
_TOOL_RESPONSE = re.compile(r"\s*<tool_response>")


class KnownTurns(NamedTuple):
    """The first turns of a request, as they were read from the same messages of an earlier one."""

    prompt: Prompt
    leading: int
    """How many messages come before the turns."""
    length: int
    tools: Any
    """The earlier request's field."""


class Conversation(ABC):
    messages_field = "messages"
    system_field: str | None = None
    """A top-level field whose text comes before the messages."""
    takes_system_messages = True

    @abstractmethod
    def _turn(self, message: Json) -> Turn: ...

    @abstractmethod
    def _tail(self, request: Json, last: Json) -> Tail: ...

    def _with_context(self, last: Json, context: str, tail: Tail) -> Json:
        add = content.with_text_first if tail is Tail.USER else content.with_text_last
        return {**last, "content": add(last["content"], context, "text")}

    def _messages(self, request: Json) -> list[Json] | None:
        messages = request.get(self.messages_field)
        return messages if is_objects(messages) else None

    def _as_sent(self, request: Json, messages: list[Json]) -> Any:
        """The value of `messages_field`, in the form that the client chose."""
        return messages

    def _leading(self, request: Json, messages: list[Json]) -> int:
        """How many messages at the start are system text."""
        for index, message in enumerate(messages):
            if message.get("role") not in SYSTEM_ROLES:
                return index
        return len(messages)

    def identity(self, request: Json) -> Json:
        return identity(request, self.messages_field)

    def _system_message(self, role: str, text: str) -> Json:
        return {"role": role, "content": text}

    def _is_stored(self, request: Json) -> bool | None:
        """Whether the engine keeps the turns. None if the request leaves that to the engine."""
        return False

    def prompt(self, request: Json, known: KnownTurns | None = None) -> Prompt | None:
        messages = self._messages(request)
        if not messages:
            return None
        leading = self._leading(request, messages)
        contents = [request.get(self.system_field)] if self.system_field else []
        system = [own for own in map(content.pieces, contents + [m.get("content") for m in messages[:leading]]) if own]
        earlier, shared = (known.prompt, known.length) if known and known.leading == leading else (None, 0)
        turns = list(earlier.turns[:shared]) if earlier else []
        user_pieces = {at: pieces for at, pieces in earlier.user_pieces.items() if at < shared} if earlier else {}
        for message in messages[leading + shared :]:
            turns.append(turn := self._turn(message))
            if turn.role == "user" and type(said := message.get("content")) is not str:
                user_pieces[len(turns) - 1] = content.pieces(said)
        tools: Any = request.get("tools")
        same_tools = known.prompt if known and known.tools is tools else None
        prompt = Prompt(
            known_chain=earlier.chain[:shared] if earlier else (),
            system=tuple(piece for own in system for piece in own),
            tools=same_tools.tools if same_tools else _unmarked(tools),
            turns=turns,
            tail=self._open_tail(request, messages, turns),
            first_message=len(system[0]) if system else 1,
            user_pieces=user_pieces,
            takes_system_messages=self.takes_system_messages,
            stored=self._is_stored(request),
        )
        return prompt.following(known.prompt) if known else prompt

    def history(self, request: Json) -> list[Json]:
        messages = self._messages(request) or []
        return messages[self._leading(request, messages) :]

    def with_history(self, request: Json, messages: list[Json]) -> Changes:
        sent = self._messages(request) or []
        return {self.messages_field: sent[: self._leading(request, sent)] + messages}

    def _open_tail(self, request: Json, messages: list[Json], turns: list[Turn]) -> Tail:
        # Templates such as Qwen3's take a user message for a tool's result only if these tags are its first and last.
        last = last_said(turns)
        if not turns or (turns[last].role == "user" and _TOOL_RESPONSE.match(turns[last].text)):
            return Tail.CLOSED
        return self._tail(request, messages[last])

    def edit_text(self, request: Json, edit: TextEdit) -> Changes:
        messages = self._messages(request)
        if not messages:
            return {}
        changes, edited = self._edit_system(request, messages, partial(edit, "system"))

        def edit_user(text: str) -> str:
            return edit("user", text) or text  # APIs refuse a user message without text

        for at, message in enumerate(edited):
            if message.get("role") == "user":
                before = message.get("content")
                if (after := content.edited(before, edit_user)) is not before:
                    edited[at] = {**message, "content": after}
        return changes | self._message_changes(request, messages, edited)

    def apply(self, request: Json, rewrite: Rewrite) -> Changes:
        messages = self._messages(request)
        if not messages:
            return {}
        leading = self._leading(request, messages)
        changes, system = self._edit_system(request, messages[:leading], _replacing(rewrite.texts(None)))
        turns = messages[leading:]
        for at in rewrite.edited_turns():
            turns[at] = {**turns[at], "content": content.edited(turns[at]["content"], _replacing(rewrite.texts(at)))}
        for edit in rewrite.edits:
            if isinstance(edit, AddContext):
                if not turns or (tail := self._tail(request, turns[edit.turn])) is Tail.CLOSED:
                    return {}  # half of this rewrite would lose the moved text
                turns[edit.turn] = self._with_context(turns[edit.turn], edit.text, tail)
            elif isinstance(edit, SetJson):
                turns[edit.turn] = _with_string(turns[edit.turn], edit.old, edit.new)
            elif isinstance(edit, SetTools):
                changes["tools"] = _marked_as(as_list(request.get("tools")), edit.tools)
        role = messages[0]["role"] if leading else "system"
        turns = rewrite.rearranged(turns, partial(self._system_message, role))
        return changes | self._message_changes(request, messages, system + turns)

    def _edit_system(
        self, request: Json, messages: list[Json], edit: Callable[[str], str | None]
    ) -> tuple[Json, list[Json]]:
        """The change to `system_field`, and a new list of the messages."""
        changes: Json = {}
        if self.system_field:
            before = request.get(self.system_field)
            if (after := content.edited(before, edit)) is not before:
                changes[self.system_field] = UNSET if after is None else after
        leading = self._leading(request, messages)
        kept = []
        for message in messages[:leading]:
            before = message.get("content")
            after = content.edited(before, edit)
            if after is before:
                kept.append(message)
            elif after is not None:
                kept.append({**message, "content": after})
        return changes, kept + messages[leading:]

    def _message_changes(self, request: Json, before: list[Json], after: list[Json]) -> Json:
        return {} if after == before else {self.messages_field: self._as_sent(request, after)}


def _replacing(texts: dict[int, str]) -> Callable[[str], str]:
    """An edit that is called for each piece in turn, and replaces those whose positions have a text."""
    positions = count()
    return lambda text: texts.get(next(positions), text)


def _with_string(value: Any, old: str, new: str) -> Any:
    """A JSON value with one string replaced. Each API keeps calls and results somewhere else in a message."""
    if type(value) is dict:
        return {name: _with_string(member, old, new) for name, member in value.items()}
    return [_with_string(item, old, new) for item in value] if type(value) is list else new if value == old else value


def _unmarked(tools: Any) -> Sequence[Json]:
    """Clients mark whichever tool comes last, which would make each order of the tools look like another set."""
    if not is_objects(tools):
        return ()
    return [{name: tool[name] for name in tool if name != MARKER} if MARKER in tool else tool for tool in tools]


def _marked_as(sent: list[Any], tools: Sequence[Json]) -> list[Json]:
    """The tools, each with the marker that it was sent with."""
    markers = {_name_of(tool): tool[MARKER] for tool in sent if MARKER in as_object(tool)}
    if not markers:
        return list(tools)
    return [{**tool, MARKER: markers.pop(_name_of(tool))} if _name_of(tool) in markers else tool for tool in tools]


def _name_of(tool: Json) -> str:
    return as_text(as_object(tool.get("function", tool)).get("name"))


def role_of(message: Json) -> str:
    role = message.get("role")
    if role in SYSTEM_ROLES:
        return "system"
    if role in ("tool", "function"):
        return "tool"
    return "user" if role == "user" else "assistant"


def sent_back(message: Json, reasoning_fields: Sequence[str]) -> list[Json]:
    """An answer's message as a client has it in its history."""
    others = {name: message[name] for name in ("tool_calls", *reasoning_fields) if message.get(name)}
    return [{"role": "assistant", "content": as_text(message.get("content")), **others}] if message else []


def has_only_client_tools(request: Json) -> bool:
    """False if a tool is of a kind that the engine itself may run, such as a web search or an MCP server."""
    kinds = (as_object(tool).get("type") for tool in as_list(request.get("tools")))
    return all(kind in (None, "function", "custom") for kind in kinds)


def without(request: Json, *names: str) -> Json:
    """The changes that remove these fields."""
    return {name: UNSET for name in names if name in request}


def is_content(value: Any) -> bool:
    return type(value) is str or is_objects(value)
