"""Puts prompts together. A scene is one system prompt with six questions, so the engine reads most of it once."""

import json
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from proxy.commands.verify.answers import ModelAnswer
from proxy.commands.verify.questions import blocks, facts
from proxy.commands.verify.questions.blocks import Block
from proxy.commands.verify.questions.facts import Draw, Fact
from proxy.commands.verify.questions.values import BUSINESSES, CITIES, CODES, ITEMS, NAMES, ROOMS
from proxy.prompt.parts import Json
from proxy.rewrite.edits import WRAPPER_MARK

QUESTIONS_PER_SCENE = 6
_TAG = re.compile(r"</?\w+>")


class SceneQuestion(NamedTuple):
    topic: str
    """Where the answer is: `moved` or `static` system text, or the `conversation`."""
    turns: list[Json]
    answer: str
    tool: str | None = None
    """The tool to call, with the answer as its argument."""

    def is_answered_by(self, reply: ModelAnswer) -> bool:
        if self.tool:
            return [call.name for call in reply.calls] == [self.tool] and self.is_in(reply.calls[0].arguments)
        # A reply that copies out the prompt's markup has not answered, even if the answer is among what it copies.
        copies = WRAPPER_MARK.search(reply.text) or _TAG.search(reply.text)
        return not reply.calls and not copies and self.is_in(reply.text)

    def is_in(self, text: str) -> bool:
        return bool(re.search(rf"\b{re.escape(self.answer)}(?:s|st|nd|rd|th)?\b", text, re.IGNORECASE))


class SceneTool(NamedTuple):
    name: str
    description: str
    parameter: str
    values: Sequence[str]
    requests: tuple[str, ...]
    about_the_user: tuple[str, str]
    """A field of the profile, and a request whose argument is that field's value."""

    def schema(self) -> Json:
        parameters = {
            "type": "object",
            "properties": {self.parameter: {"type": "string"}},
            "required": [self.parameter],
        }
        function = {"name": self.name, "description": self.description, "parameters": parameters}
        return {"type": "function", "function": function}


TOOLS = (
    SceneTool(
        "get_weather", "Get the weather in a city.", "city", CITIES,
        ("What is the weather in {}?", "Is it raining in {}?", "Check the weather for {}."),
        ("City", "What is the weather in my city?"),
    ),
    SceneTool(
        "get_balance", "Get the balance of a card.", "card_number", CODES,
        ("What is the balance of card {}?", "How much is left on card {}?", "Check card {}."),
        ("Card number", "What is the balance of my card?"),
    ),
    SceneTool(
        "list_bookings", "List the bookings of a person.", "name", NAMES,
        ("What has {} booked?", "Show the bookings of {}.", "Does {} have any bookings?"),
        ("Name", "List the bookings under my name."),
    ),
)  # fmt: skip


class Scene(NamedTuple):
    shape: "Shape"
    block: str
    static: str
    tools: list[Json]
    questions: list[SceneQuestion]

    def request(self, turns: list[Json]) -> Json:
        system = {"role": "system", "content": f"{self.block}\n\n{self.static}"}
        return {"messages": [system, *turns], **({"tools": self.tools} if self.tools else {})}


class Setting(NamedTuple):
    """What a scene's questions can be about."""

    moved: list[Fact]
    rules: list[Fact]
    order: Fact
    tools: list[SceneTool]


class Shape(NamedTuple):
    name: str
    block: Callable[[Draw], Block]
    ask: Callable[[Draw, Setting], list[SceneQuestion]]
    per_turn: bool = True
    """False if the block stays the same within a conversation."""
    has_tools: bool = False

    def scene(self, number: int) -> Scene:
        draw = Draw(f"{self.name} {number}")
        block, rules, [order] = self.block(draw), draw.facts(facts.RULES, 4), draw.facts(facts.ORDERS, 1)
        tools = [draw.random.choice(TOOLS[:-1]), TOOLS[-1]] if self.has_tools else []  # `_results` calls the last
        opening = f"You are the assistant of a {draw.value(BUSINESSES)}."
        static = f"{opening}\n\n{' '.join(rule.text for rule in rules)}\n\n{order.text} Answer in one short sentence."
        questions = self.ask(draw, Setting(draw.random.sample(block.facts, len(block.facts)), rules, order, tools))
        return Scene(self, block.text, static, [tool.schema() for tool in tools], questions)


def user(text: str) -> Json:
    return {"role": "user", "content": text}


def exchange(said: str, answer: str = "Thank you. How can I help?") -> list[Json]:
    return [user(said), {"role": "assistant", "content": answer}]


def _chat(draw: Draw, setting: Setting) -> list[SceneQuestion]:
    """Half of the scenes are a conversation's first turn, and half its second."""
    earlier = draw.facts(facts.SAID_EARLIER, draw.random.randrange(2))
    history = [message for fact in earlier for message in exchange(f"Hello. {fact.text}")]
    own = draw.facts(facts.IN_THE_QUESTION, 2 - len(earlier))
    topics = {
        "moved": setting.moved[:2],
        "static": [draw.random.choice(setting.rules), setting.order],
        "conversation": earlier + [fact._replace(question=f"{fact.text} {fact.question}") for fact in own],
    }
    return [
        SceneQuestion(topic, [*history, user(fact.question)], fact.answer)
        for topic, own in topics.items()
        for fact in own
    ]


def _calls(draw: Draw, setting: Setting) -> list[SceneQuestion]:
    """Requests for a tool, with an argument from the profile where there is one, and two that need no tool."""
    fields = {fact.text.partition(":")[0]: fact.answer for fact in setting.moved}
    questions = []
    for tool in setting.tools:
        for request in draw.random.sample(tool.requests, 2):
            value = draw.value(tool.values)
            questions.append(SceneQuestion("conversation", [user(request.format(value))], value, tool.name))
        field, request = tool.about_the_user
        if field in fields:
            questions[-1] = SceneQuestion("moved", [user(request)], fields[field], tool.name)
    plain = {"moved": setting.moved[0], "static": setting.rules[0]}
    return questions + [SceneQuestion(topic, [user(fact.question)], fact.answer) for topic, fact in plain.items()]


def _results(draw: Draw, setting: Setting) -> list[SceneQuestion]:
    """Each question is followed by a call and its result, which has the answer to two of them."""
    topics = {"moved": setting.moved[:2], "static": setting.rules[:2]}
    asked = [(topic, fact.question, fact.answer) for topic, own in topics.items() for fact in own]
    name, item, room = draw.value(NAMES), draw.value(ITEMS), draw.value(ROOMS)
    asked += [("conversation", f"What has {name} booked?", item), ("conversation", f"Where is {name}'s booking?", room)]
    function = {"name": "list_bookings", "arguments": json.dumps({"name": name})}
    call = {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"id": "call00001", "type": "function", "function": function}],
    }
    result = {"role": "tool", "tool_call_id": "call00001", "content": json.dumps({"booked": item, "where": room})}
    return [SceneQuestion(topic, [user(question), call, result], answer) for topic, question, answer in asked]


SHAPES = (
    Shape("clock", blocks.clock, _chat),
    Shape("profile", blocks.profile, _chat, per_turn=False),
    Shape("table", blocks.table, _chat),
    Shape("passages", blocks.passages, _chat),
    Shape("memories", blocks.memories, _chat),
    Shape("state", blocks.state, _chat),
    Shape("clock, tool call", blocks.clock, _calls, has_tools=True),
    Shape("profile, tool call", blocks.profile, _calls, per_turn=False, has_tools=True),
    Shape("state, tool result", blocks.state, _results, has_tools=True),
)
