"""Edits a request so that its answer has at most a given number of tokens."""

from collections.abc import Collection
from typing import Any

from proxy.dialects.shapes import as_count, as_object, is_number
from proxy.model.dialect import Changes, Dialect
from proxy.model.wire import overlay
from proxy.prompt.parts import Json

# An engine may read any of these on any of its `/v1` routes, and each prefers another.
LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict")
FEWEST_TOKENS = 2  # that Warmfront asks for by itself. With 1, llama.cpp can abort on a recurrent model
LEAST_THINKING_BUDGET = 1024


def with_limit(dialect: Dialect, request: Json, tokens: int) -> Json:
    """The request with this limit in the place of its own, whether that is higher or lower."""
    request = {name: value for name, value in request.items() if name.casefold() not in LIMITS}
    if isinstance(options := request.get("options"), dict):
        request["options"] = {name: value for name, value in options.items() if name != "num_predict"}
    return overlay(request, dialect.cap_output(request, tokens))


def fewest_tokens(request: Json, own_name: str) -> Changes:
    """Set every limit to `FEWEST_TOKENS`. `own_name` is the one that all engines read."""
    limits = dict.fromkeys([*_spellings(request, LIMITS), own_name], FEWEST_TOKENS)
    return {**limits, **_thinking_within(request, FEWEST_TOKENS)}


def own_limit(request: Json) -> int | None:
    """The lowest limit that the request sets on its answer."""
    limits = (as_count(request[name]) for name in _spellings(request, LIMITS))
    return min(filter(None, limits), default=None)


def capped_fields(request: Json, cap: int, own_name: str, least: int) -> Changes:
    """Lower every limit to the cap. `own_name` is the one that all engines read, so it is added if it is missing."""
    names = _spellings(request, LIMITS)
    limits = {name: _lowered(request[name], cap, least) for name in names}
    changes = {name: limit for name, limit in limits.items() if not _is_same(request[name], limit)}
    if request.get(own_name) is None:
        changes[own_name] = min(limits.values(), default=cap)
    if changes and is_number(request.get("min_tokens")) and request["min_tokens"] > cap:  # or vLLM refuses it
        changes["min_tokens"] = cap
    return {**changes, **_thinking_within(request, cap)} if changes else changes


def _thinking_within(request: Json, cap: int) -> Changes:
    """In the Messages API, a budget for thinking must be at least 1,024 and below the limit, or vLLM refuses it."""
    thinking = as_object(request.get("thinking"))
    budget: Any = thinking.get("budget_tokens")
    if thinking.get("type") != "enabled" or not is_number(budget) or budget < cap:
        return {}
    if cap > LEAST_THINKING_BUDGET:  # half leaves room for the answer
        return {"thinking": {**thinking, "budget_tokens": max(cap // 2, LEAST_THINKING_BUDGET)}}
    # To turn thinking off would change the prompt. This kind has no budget.
    others = {name: value for name, value in thinking.items() if name != "budget_tokens"}
    return {"thinking": {**others, "type": "adaptive"}}


def capped_options(request: Json, cap: int) -> Changes:
    """The same for Ollama's own API, which has the limit among its options."""
    options = {name: as_object(request.get(name)) for name in _spellings(request, ["options"]) or ["options"]}
    limits = {name: _lowered(own.get("num_predict"), cap, least=1) for name, own in options.items()}
    return {
        name: {**own, "num_predict": limits[name]}
        for name, own in options.items()
        if not _is_same(own.get("num_predict"), limits[name])
    }


def _spellings(request: Json, names: Collection[str]) -> list[str]:
    """Ollama reads the names of fields without regard to case."""
    return [name for name in request if name.casefold() in names]


def _lowered(limit: Any, cap: int, least: int) -> int:
    """The limit as a whole number, at most the cap. One below `least` means that there is none."""
    try:
        number = float(limit)  # some engines take "9" for 9, and others ignore it
    except (TypeError, ValueError, OverflowError):
        return cap
    return int(number) if least <= number <= cap else cap


def _is_same(sent: Any, limit: int) -> bool:
    return is_number(sent) and bool(sent == limit)
