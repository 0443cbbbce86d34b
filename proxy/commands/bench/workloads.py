"""The built-in traffic. Every request has temperature 0."""

import random
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from types import MappingProxyType
from typing import NamedTuple

from proxy.commands.bench.exchange import ApiRequest, chat
from proxy.dialects.registry import OLLAMA_CHAT
from proxy.prompt.parts import Json

ROOMS = ("reading room", "archive", "map room", "front desk", "music library", "workshop", "gallery", "study hall")
ITEMS = ("novels", "atlases", "records", "journals", "manuscripts", "laptops", "scores", "films", "dictionaries")
READERS = ("students", "children", "visitors", "teachers", "researchers", "new members", "pensioners")
RULES = (
    "In the {room}, {readers} may borrow {items} for up to {days} days.",
    "When {readers} return {items} late, send them to the {room} within {days} days.",
    "The {room} holds reserved {items} for {readers} for {days} days and then releases them.",
    "Never promise {readers} that damaged {items} will be back in the {room} in under {days} days.",
)
TURNS = 10  # turns in one conversation


def handbook(characters: int) -> str:
    """A system prompt of about this length."""
    rng = random.Random(0)
    text = "You answer questions for the city library. Follow these rules.\n"
    while len(text) < characters:
        words = {"room": rng.choice(ROOMS), "items": rng.choice(ITEMS), "readers": rng.choice(READERS)}
        text += "\n- " + rng.choice(RULES).format(days=rng.randrange(2, 30), **words)
    return text


def question(number: int) -> str:
    return f"My card is {100 + number}. May I borrow {ITEMS[number % len(ITEMS)]}?"


def _clock(number: int) -> str:
    now = datetime(2026, 5, 4, 9, 30, tzinfo=UTC) + timedelta(seconds=7 * number)
    return f"Current time: {now:%Y-%m-%d %H:%M:%S} UTC\n\n"


def _clocked(count: int, characters: int) -> Iterator[ApiRequest]:
    rules = handbook(characters)
    return (chat(_clock(number) + rules, question(number)) for number in range(count))


def _conversations(count: int, characters: int) -> Iterator[ApiRequest]:
    rules = handbook(characters)
    for number in range(count):
        earlier = range(number - number % TURNS, number)
        history = [text for turn in earlier for text in (question(turn), "Yes. Please ask at the front desk.")]
        yield chat(_clock(number) + rules, *history, question(number))


def _tool(items: str, description: str) -> Json:
    parameters = {"type": "object", "properties": {"title": {"type": "string"}}, "required": ["title"]}
    function = {"name": f"find_{items}", "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


def _shuffled_tools(count: int, characters: int) -> Iterator[ApiRequest]:
    rng = random.Random(0)
    rules = handbook(characters // 2).splitlines()[2:]
    tools = [_tool(items, " ".join([f"Find {items}.", *rules[at::4]])) for at, items in enumerate(ITEMS[:4])]
    for number in range(count):
        yield chat(handbook(0), question(number), tools=rng.sample(tools, len(tools)))


def _repeats(count: int, characters: int) -> Iterator[ApiRequest]:
    rules, different = handbook(characters), max(count * 2 // 5, 1)
    return (chat(rules, question(number % different)) for number in range(count))


def _well_ordered(count: int, characters: int) -> Iterator[ApiRequest]:
    rules = handbook(characters)
    return (chat(rules, question(number)) for number in range(count))


def _long_answers(count: int, characters: int) -> Iterator[ApiRequest]:
    rules = handbook(characters)
    return (chat(rules, f"{question(number)} Explain the rules in detail.") for number in range(count))


def in_ollama_api(query: ApiRequest) -> ApiRequest:
    """One of these requests for `/api/chat`, which has the same messages and tools."""
    request = dict(query.request)
    options = {"temperature": request.pop("temperature")}
    return ApiRequest(OLLAMA_CHAT, request | {"options": options})


class WorkloadSpec(NamedTuple):
    summary: str
    queries: Callable[[int, int], Iterator[ApiRequest]]
    """Builds the requests, given their number and the length of their static text in characters."""
    cold: bool
    """True if every request misses the engine's prefix cache when it is sent directly."""
    live: bool = False
    """True for a chat with real answers and pauses."""


RECIPES: Mapping[str, WorkloadSpec] = MappingProxyType(
    {
        "clock": WorkloadSpec("the system prompt opens with the time", _clocked, cold=True),
        "conversation": WorkloadSpec("chats of ten turns under such a clock", _conversations, cold=True),
        "pauses": WorkloadSpec("a sliding window, with real answers and pauses", _long_answers, cold=True, live=True),
        "tools": WorkloadSpec("the same tools in a changing order", _shuffled_tools, cold=True),
        "repeats": WorkloadSpec("most questions were asked before", _repeats, cold=False),
        "well-ordered": WorkloadSpec("nothing to repair or repeat", _well_ordered, cold=False),
    }
)
USUAL = ("clock", "repeats", "well-ordered")
