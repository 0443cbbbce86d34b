"""Reads a template's shape from the way it renders a few conversations whose messages are marks."""

import re
from collections.abc import Mapping
from os.path import commonprefix
from typing import Any, Literal, NamedTuple

from proxy.prompt.template import LateSystem, TemplateShape, ToolsAt

SYSTEM, LATE, FIRST_USER, ASSISTANT = "Zqfirst", "Zqlate", "Zqopening", "Zqreply"
LAST_USER, RESULT, TOOL = "Zqclosing", "Zqresult", "Zqtool"
CALL_ID = "call00001"  # Mistral's templates want nine letters and digits

Conversation = Literal["usual", "second", "before-last", "after-result"]


class Case(NamedTuple):
    """One of the marked requests."""

    conversation: Conversation
    tools: bool


Renderings = Mapping[Case, str | None]
"""The rendered prompts. None stands for a request that the template or the engine refused."""

_SYSTEM = {"role": "system", "content": SYSTEM}
_LATE = {"role": "system", "content": LATE}
_FIRST_USER = {"role": "user", "content": FIRST_USER}
_ASSISTANT = {"role": "assistant", "content": ASSISTANT}
_LAST_USER = {"role": "user", "content": LAST_USER}
_CALL = {
    "role": "assistant",
    "content": "",
    "tool_calls": [{"id": CALL_ID, "type": "function", "function": {"name": "look", "arguments": '{"at": "x"}'}}],
}
_RESULT = {"role": "tool", "tool_call_id": CALL_ID, "name": "look", "content": RESULT}
_PARAMETERS = {"type": "object", "properties": {"at": {"type": "string", "description": "Where"}}, "required": ["at"]}
_TOOL = {"type": "function", "function": {"name": "look", "description": TOOL, "parameters": _PARAMETERS}}
_CONVERSATIONS: Mapping[Conversation, list[Any]] = {
    "usual": [_SYSTEM, _FIRST_USER, _ASSISTANT, _LAST_USER],
    "second": [_SYSTEM, _LATE, _FIRST_USER, _ASSISTANT, _LAST_USER],
    "before-last": [_SYSTEM, _FIRST_USER, _ASSISTANT, _LATE, _LAST_USER],
    "after-result": [_SYSTEM, _FIRST_USER, _CALL, _RESULT, _LATE],
}

BASELINE = Case("usual", tools=False)
REQUESTS: Mapping[Case, dict[str, Any]] = {
    Case(name, tools): {"messages": messages, **({"tools": [_TOOL]} if tools else {})}
    for tools in (False, True)
    for name, messages in _CONVERSATIONS.items()
}
"""Chat requests without a model. Many templates take another path when there are tools, so each comes in both forms."""


def read_shape(renderings: Renderings) -> TemplateShape:
    """The shape that the renderings of `REQUESTS` show. It is unknown unless the baseline shows every message."""
    baseline = renderings[BASELINE] or ""
    if not all(mark in baseline for mark in (SYSTEM, FIRST_USER, ASSISTANT, LAST_USER)):
        return TemplateShape()
    return TemplateShape(_tools_at(renderings), _late_system(renderings, baseline), _refuses_second(renderings))


def _refuses_second(renderings: Renderings) -> bool:
    return any(
        renderings[Case("usual", tools)] is not None and renderings[Case("second", tools)] is None
        for tools in (False, True)
    )


def _tools_at(renderings: Renderings) -> ToolsAt:
    usual = renderings[Case("usual", tools=True)] or ""
    if TOOL not in usual:
        return ToolsAt.NOWHERE
    if _in_order(usual, ASSISTANT, TOOL):
        return ToolsAt.LAST_USER
    if not _in_order(usual, SYSTEM, TOOL):
        return ToolsAt.FIRST
    second = renderings[Case("second", tools=True)] or ""
    return ToolsAt.AFTER_FIRST_SYSTEM if _in_order(second, TOOL, LATE) else ToolsAt.AFTER_SYSTEM


def _late_system(renderings: Renderings, baseline: str) -> LateSystem:
    takes_tools = renderings[Case("usual", tools=True)] is not None
    late = {
        case: text or ""
        for case, text in renderings.items()
        if case.conversation != "usual" and (takes_tools or not case.tools)
    }
    header = _system_header(baseline, late[Case("before-last", tools=False)])
    if header and all(_is_in_place(case.conversation, text, header, baseline) for case, text in late.items()):
        return LateSystem.IN_PLACE
    if all(_in_order(text, SYSTEM, LATE, FIRST_USER) for text in late.values()):
        return LateSystem.GATHERED
    return LateSystem.REFUSED


def _system_header(baseline: str, before_last: str) -> str:
    """What sets the opening of a late system message apart from that of a user's: `system\\n` in ChatML.

    It is empty unless it names the role with a word that also stands before the first system message.
    """
    as_user, as_system = _between(baseline, ASSISTANT, LAST_USER), _between(before_last, ASSISTANT, LATE)
    if as_system.startswith(as_user.rstrip()):
        return ""
    header = as_system[len(commonprefix([as_user, as_system])) :]  # noqa: RUF071 (these are not paths)
    role_names = set(_words(as_system)) - set(_words(as_user))
    return header if role_names.intersection(_words(baseline.partition(SYSTEM)[0])) else ""


def _is_in_place(conversation: Conversation, text: str, header: str, baseline: str) -> bool:
    if text.count(SYSTEM) != 1 or text.count(LATE) != 1:
        return False
    has_header = text.partition(LATE)[0].endswith(header)
    if conversation == "second":
        continues_first = not _between(text, SYSTEM, LATE).strip()
        return _in_order(text, SYSTEM, LATE, FIRST_USER) and (has_header or continues_first)
    if conversation == "before-last":
        return has_header and _in_order(text, SYSTEM, ASSISTANT, LATE, LAST_USER)
    # Some templates open the assistant's turn only after a user's message or a tool's.
    opens_answer = _words(text)[-1] == _words(baseline)[-1]
    is_last = _in_order(text, SYSTEM, FIRST_USER, LATE) and RESULT not in text.partition(LATE)[2]
    return has_header and is_last and opens_answer


def _in_order(text: str, *marks: str) -> bool:
    positions = [text.find(mark) for mark in marks]
    return -1 not in positions and positions == sorted(positions)


def _between(text: str, left: str, right: str) -> str:
    return text.partition(left)[2].partition(right)[0] if _in_order(text, left, right) else ""


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.lower())
