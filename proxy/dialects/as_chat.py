"""The chat request that llama.cpp makes of a request in another API. Only a chat can be given to its template."""

from collections.abc import Iterator
from typing import Any

from proxy.dialects.content import TEXT_TYPES
from proxy.dialects.shapes import as_list, as_object, as_text
from proxy.model.dialect import Dialect
from proxy.model.wire import encode
from proxy.prompt.parts import Json

KEPT_FIELDS = ("model", "chat_template_kwargs")


class _NotText(Exception):
    """The prompt has a part that its rendering would not show, such as an image."""


def is_converted(dialect: Dialect) -> bool:
    return dialect.name in ("messages", "responses")


def as_chat(dialect: Dialect, request: Json) -> Json | None:
    """None if the prompt is more than text. A chat of OpenAI's or Ollama's API is returned as it is."""
    convert = {"messages": _from_messages, "responses": _from_responses}.get(dialect.name, _from_chat)
    try:
        return convert(request)
    except _NotText:
        return None


def _from_chat(request: Json) -> Json:
    for message in map(as_object, as_list(request.get("messages"))):
        if message.get("images"):
            raise _NotText
        _parts(message.get("content"))
    return request


def _from_messages(request: Json) -> Json:
    messages = [{"role": "system", "content": _joined(request["system"])}] if request.get("system") is not None else []
    for message in map(as_object, as_list(request.get("messages"))):
        messages += _from_blocks(message) if isinstance(message.get("content"), list) else [message]
    functions = [
        {"name": tool.get("name"), "description": tool.get("description", ""), "parameters": tool.get("input_schema")}
        for tool in map(as_object, as_list(request.get("tools")))
    ]
    return _chat(request, messages, functions)


def _from_blocks(message: Json) -> Iterator[Json]:
    by_type: dict[str, list[Json]] = {"text": [], "thinking": [], "redacted_thinking": [], "tool_use": []}
    results: list[Json] = []
    for block in map(as_object, message["content"]):
        kind = as_text(block.get("type"))
        if kind != "tool_result" and kind not in by_type:
            raise _NotText
        by_type.get(kind, results).append(block)
    calls = [
        _call(block.get("id"), block.get("name"), encode(block.get("input", {})).decode())
        for block in by_type["tool_use"]
    ]
    reasoning = "".join(as_text(block.get("thinking")) for block in by_type["thinking"])
    own = {"content": _parts(by_type["text"]), "tool_calls": calls, "reasoning_content": reasoning}
    if own := {name: value for name, value in own.items() if value}:
        yield {"role": message.get("role"), "content": "", **own}
    for block in results:
        yield {"role": "tool", "tool_call_id": block.get("tool_use_id"), "content": _joined(block.get("content"))}


def _from_responses(request: Json) -> Json:
    messages: list[Json] = []
    if "instructions" in request:
        messages.append({"role": "system", "content": as_text(request["instructions"])})
    given = request.get("input")
    for item in [{"role": "user", "content": given}] if isinstance(given, str) else map(as_object, as_list(given)):
        if item.get("type") == "function_call_output":
            messages.append(
                {"role": "tool", "tool_call_id": item.get("call_id"), "content": _parts(item.get("output"))}
            )
        elif item.get("role", "assistant") != "assistant":
            messages.append({"role": item["role"], "content": _parts(item.get("content"))})
        else:
            if not messages or messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": []})
            _add_output(messages[-1], item)
    tools = [tool for tool in map(as_object, as_list(request.get("tools"))) if tool.get("type") == "function"]
    chat = _chat(request, messages, [{name: tool[name] for name in tool if name != "type"} for tool in tools])
    effort = as_object(request.get("reasoning")).get("effort")
    return {**chat, "reasoning_effort": effort} if effort else chat


def _add_output(answer: Json, item: Json) -> None:
    """The items of one answer become one message."""
    if item.get("type") == "function_call":
        answer.setdefault("tool_calls", []).append(_call(item.get("call_id"), item.get("name"), item.get("arguments")))
    elif item.get("type") == "reasoning":
        answer["reasoning_content"] = as_text(as_object(next(iter(as_list(item.get("content"))), None)).get("text"))
    elif "role" in item:
        answer["content"] += _parts(item.get("content"))
    else:
        raise _NotText


def _chat(request: Json, messages: list[Json], functions: list[Json]) -> Json:
    tools = {"tools": [{"type": "function", "function": function} for function in functions]} if functions else {}
    return {**{name: request[name] for name in KEPT_FIELDS if name in request}, "messages": messages, **tools}


def _call(id: Any, name: Any, arguments: Any) -> Json:
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _parts(content: Any) -> list[Json]:
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else list(map(as_object, as_list(content)))
    if any(part.get("type") not in TEXT_TYPES for part in parts):
        raise _NotText
    return [{"type": "text", "text": as_text(part.get("text"))} for part in parts]


def _joined(content: Any) -> str:
    return "".join(part["text"] for part in _parts(content))
