"""Puts a random mark at the start of each prompt, so that one run cannot reuse the engine's cache from another.

An engine reuses only a prefix. Prompts with different marks share nothing, and those with the same mark share as much
as they did without it.
"""

import secrets
from collections.abc import Sequence
from typing import Any

from proxy.commands.bench.exchange import ApiRequest
from proxy.dialects.shapes import as_list, as_object, as_text
from proxy.model.wire import overlay


def new_mark() -> str:
    """Returns a random mark. It always has eight digits, so that every mark takes the same number of tokens."""
    return f"Run {10**7 + secrets.randbelow(9 * 10**7)}."


def marked(query: ApiRequest, mark: str, nonces: Sequence[str] = ()) -> ApiRequest:
    """Returns the request with `mark` at the start of its first text and of each tool's description.

    A first line that starts with one of `nonces` stays first, because engines drop it only there.
    """
    dialect, request = query
    done = False

    def edit(_: str, text: str) -> str:
        nonlocal done
        line, newline, rest = text.partition("\n") if text.startswith(tuple(nonces)) else ("", "", text)
        if done or not rest:
            return text
        done = True
        return f"{line}{newline}{mark}\n\n{rest}"

    changes = dict(dialect.edit_text(request, edit))
    if tools := as_list(request.get("tools")):  # some templates put them before the system text
        changes["tools"] = [_marked_tool(tool, mark) for tool in tools]
    return ApiRequest(dialect, overlay(request, changes))


def _marked_tool(tool: Any, mark: str) -> Any:
    """Returns the tool with the mark in its description. All tools are marked, since any may come first."""
    if function := as_object(as_object(tool).get("function")):
        return {**tool, "function": _marked_tool(function, mark)}
    if "name" not in as_object(tool):
        return tool
    return {**tool, "description": f"{mark} {as_text(tool.get('description'))}"}
