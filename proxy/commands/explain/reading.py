"""Turns a request into the prompt that a typical chat template makes of it."""

import json

from proxy.dialects.shapes import as_list, as_object, is_objects
from proxy.model.dialect import Dialect
from proxy.prompt.parts import Json, Prompt

REASONING_TYPES = ("reasoning", "thinking", "redacted_thinking")


def as_read(dialect: Dialect, request: Json) -> Prompt | None:
    """Tool calls get their markup. Reasoning is left out: templates drop it, or the engine holds it as its own."""
    turns = {
        name: [_message(message) for message in request[name] if message.get("type") not in REASONING_TYPES]
        for name in ("messages", "input")
        if is_objects(request.get(name))
    }
    return dialect.prompt({**request, **turns})


def _message(message: Json) -> Json:
    if message.get("type") == "function_call":
        return {"role": "assistant", "content": _call(message)}
    if message.get("role") != "assistant":
        return message
    content = message.get("content")
    parts = [{"type": "text", "text": content}] if content and isinstance(content, str) else as_list(content)
    calls = [as_object(as_object(call).get("function", call)) for call in as_list(message.get("tool_calls"))]
    parts = [part for part in parts if as_object(part).get("type") not in REASONING_TYPES]
    return {"role": "assistant", "content": parts + [{"type": "text", "text": _call(call)} for call in calls]}


def _call(call: Json) -> str:
    fields = {"name": call.get("name"), "arguments": call.get("arguments")}
    return f"<tool_call>{json.dumps(fields, ensure_ascii=False)}</tool_call>"
