"""Cuts a request short, so that a long prefix is read in small calls, each of which extends the one before."""

from msgspec import UNSET

from proxy.ahead.predict import placeholders_after
from proxy.ahead.prefix import MARKUP, size_of
from proxy.model.dialect import Dialect
from proxy.model.wire import overlay
from proxy.prompt.parts import Address, Json, Prompt, Rewrite, SetText
from proxy.prompt.template import TemplateShape


def cut(dialect: Dialect, request: Json, template: TemplateShape, size: int) -> Json:
    """The request with only the first `size` characters that the engine reads, and then a placeholder.

    A tool, a tool call or an image is not split, so the result may have more.
    """
    prompt = dialect.prompt(request)
    if prompt is None:
        return request
    parts = prompt.in_engine_order(template)
    tools_at = next((at for at, part in enumerate(parts) if part.role == "tools"), len(parts))
    before_tools, tools_size = size_of(parts[:tools_at]), size_of(parts[tools_at : tools_at + 1])
    in_tools = min(max(size - before_tools, 0), tools_size)
    if in_tools < tools_size:
        request = _with_first_tools(request, in_tools / tools_size)
    left = size - in_tools
    system_size = size_of([part for part in parts if part.role != "tools"]) - size_of(prompt.turns)
    if left < system_size:
        request = _with_system_start(dialect, request, prompt, left)
    history = _history_start(dialect.history(request), prompt, left - system_size)
    if not history or prompt.turns[len(history) - 1].role not in ("user", "tool"):
        history += placeholders_after(dialect, history)
    return overlay(request, dialect.with_history(request, history))


def _with_first_tools(request: Json, share: float) -> Json:
    """One tool always stays, since templates open differently when there are none."""
    sizes = [len(str(tool)) for tool in request["tools"]]
    count, left = 0, share * sum(sizes)
    while count < len(sizes) and (left > 0 or not count):
        count, left = count + 1, left - sizes[count]
    choice = {"tool_choice": UNSET} if isinstance(request.get("tool_choice"), dict) else {}
    return overlay(request, {"tools": request["tools"][:count], **choice})


def _with_system_start(dialect: Dialect, request: Json, prompt: Prompt, size: int) -> Json:
    edits, left = [], max(size, 1)
    for at, piece in enumerate(prompt.system):
        edits.append(SetText(Address(None, at), piece[: max(left, 0)]))
        left -= len(piece)
    return overlay(request, dialect.apply(request, Rewrite(tuple(edits))))


def _history_start(messages: list[Json], prompt: Prompt, size: int) -> list[Json]:
    kept: list[Json] = []
    for message, turn in zip(messages, prompt.turns, strict=True):
        if size <= 0 and not (kept and turn.role == "tool"):  # a call needs all its results
            break
        field = "output" if "output" in message else "content"
        is_plain = message.get(field) == turn.text
        kept.append({**message, field: turn.text[: max(size, 1)]} if is_plain else message)
        size -= len(turn.text) + MARKUP
    return kept
