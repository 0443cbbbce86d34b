"""Generated clients, and a Warmfront without sockets to send their requests through."""

import random
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import count

from proxy.config.rewrite import RewriteOptions
from proxy.dialects.registry import CHAT
from proxy.engines.info import Retention
from proxy.engines.prefix_cache import PrefixCache, as_read
from proxy.model.wire import overlay
from proxy.prompt.parts import Rewrite, Scope
from proxy.prompt.template import LateSystem, TemplateShape, ToolsAt
from proxy.rewrite.approvals import configured, for_scope
from proxy.rewrite.planner import Planner
from proxy.rewrite.policy import policy_for

UNKNOWN = TemplateShape()
IN_PLACE = TemplateShape(ToolsAt.AFTER_FIRST_SYSTEM, LateSystem.IN_PLACE)
TOOLS_FIRST = TemplateShape(ToolsAt.FIRST, LateSystem.REFUSED)
TEMPLATES = {"unknown": UNKNOWN, "in-place": IN_PLACE, "tools-first": TOOLS_FIRST}
SCOPE = Scope("0" * 32, "m")
THINGS = ["atlas", "cello", "drill", "easel", "kayak", "ladder", "loom", "projector", "sextant", "telescope", "tent"]
PEOPLE = ["Amara", "Bastian", "Chiyo", "Dmitri", "Eilidh", "Femi", "Gunnar", "Halima", "Iker", "Jorun", "Kwame", "Lior"]
DUTIES = [
    "Check that the member has no overdue loan before you lend out the {0}.",
    "The {0} may be kept for two weeks, and renewed once if nobody is waiting for it.",
    "If the {0} comes back damaged, describe the damage and refer the member to the workshop.",
    "Never promise the {0} for a day on which the library is closed.",
]


def handbook(things=THINGS, title="Lending handbook"):
    """Some kilobytes of instructions."""
    sections = [f"## The {thing}\n\n" + "\n".join(f"- {duty.format(thing)}" for duty in DUTIES) for thing in things]
    return "\n\n".join([f"# {title}", f"You help members borrow things, from the {things[0]} on.", *sections])


def tool(name, *parameters):
    properties = {parameter: {"type": "string", "description": f"The {parameter}."} for parameter in parameters}
    schema = {"type": "object", "properties": properties, "required": list(parameters)}
    return {"type": "function", "function": {"name": name, "description": f"Does {name}.", "parameters": schema}}


RULES = handbook()
TOOLS = [tool(f"reserve_{thing}", "member", "day", "branch") for thing in THINGS]


@dataclass
class When:
    """What a client knows as it builds a request."""

    request: int
    conversation: int
    seconds_apart: float = 6.137

    @property
    def now(self):
        return datetime(2027, 5, 4, 9, 30, 1, 500) + timedelta(seconds=self.seconds_apart * self.request)

    @property
    def turn(self):
        """Chance that is drawn anew for each request."""
        return random.Random(self.request * 2)

    @property
    def chat(self):
        """Chance that holds for a whole conversation."""
        return random.Random(self.conversation * 2 + 1)

    @property
    def person(self):
        return PEOPLE[self.conversation % len(PEOPLE)]

    @property
    def number(self):
        return self.chat.randrange(10_000, 99_999)


@dataclass
class Changing:
    text: Callable[[When], str]


class PerTurn(Changing):
    """Changes with each request."""


class PerChat(Changing):
    """Differs between conversations."""


class Variant(Changing):
    """Has a few values, or changes seldom."""


def message(role, content):
    return {"role": role, "content": content}


def dialogue(number, length, opening=None):
    """The messages of each request of one conversation."""
    chance = random.Random(number)
    history = [message("user", opening or f"Hello, member {number} here. May I borrow the {chance.choice(THINGS)}?")]
    for step in range(length):
        yield list(history)
        thing, ticket = chance.choice(THINGS), chance.randrange(10**6)
        history.append(message("assistant", f"I have put the {thing} aside under ticket {ticket}. " * 4))
        history.append(message("user", f"Thanks for ticket {ticket}. And the {thing}, in week {step + 1}?"))


def schedule(requests, *, length=8, at_once=4, opening=None):
    """(conversation, messages) for each request, of conversations that take turns."""
    numbers, live = count(), []
    for _ in range(requests):
        while True:
            if len(live) < at_once:
                number = next(numbers)
                live.insert(0, (number, dialogue(number, length, opening)))
            number, steps = live.pop(0)
            if messages := next(steps, None):
                live.append((number, steps))
                yield number, messages
                break


@dataclass
class Client:
    parts: list
    joiner: str = "\n\n"
    form: str = "string"
    tools: list = field(default_factory=lambda: TOOLS)

    def texts(self, when, *kinds):
        chosen = [part for part in self.parts if not kinds or type(part) in kinds]
        return [part if isinstance(part, str) else part.text(when) for part in chosen]

    def request(self, when, messages):
        texts = self.texts(when)
        system = {
            "string": [message("system", self.joiner.join(texts))],
            "sparse": [message("system", self.joiner.join(filter(None, texts)))],
            "parts": [message("system", [{"type": "text", "text": text} for text in texts if text])],
            "messages": [message("system", text) for text in texts if text],
        }[self.form]
        return {"model": "m", "messages": [*system, *messages], **({"tools": self.tools} if self.tools else {})}

    def traffic(self, requests=64, seconds_apart=6.137, **options):
        for index, (conversation, messages) in enumerate(schedule(requests, **options)):
            when = When(index, conversation, seconds_apart)
            yield when, self.request(when, messages)


class Front:
    """Rewrites and learns as the server does, with no delay. Its model has passed the probe."""

    def __init__(self, template=UNKNOWN, *, passed_probe=True, **options):
        self.planner, self.template = Planner(), template
        self.configure(passed_probe=passed_probe, **options)
        self.rewrite = Rewrite()
        """What was done to the latest request."""
        self.now = 0.0

    def configure(self, *, passed_probe=True, **options):
        own = RewriteOptions(**options)
        self.policy = policy_for(own, own.mode, own.places, self.template, passed_probe=passed_probe)
        self.approvals = configured(own)

    def send(self, request, scope=SCOPE, dialect=CHAT):
        self.now += 1
        approvals = for_scope(self.approvals, scope)
        self.rewrite = self.planner.step(scope, dialect.prompt(request), self.policy, approvals, self.now).rewrite
        return overlay(request, dialect.apply(request, self.rewrite)) if self.rewrite.edits else request

    @property
    def applications(self):
        return [application for _, known in self.planner.scopes for application in known.systems]

    @property
    def suggestions(self):
        """Those that are open."""
        known = [(scope, application) for scope, known in self.planner.scopes for application in known]
        return [found for own in known for found in self.planner.suggestions(*own, for_scope(self.approvals, own[0]))]

    def approve(self):
        """Approves every open suggestion, and returns their moves."""
        suggestions = self.suggestions
        self.approvals |= {own.id: own.approval for own in suggestions}
        return [own.move for own in suggestions]


def full(template=UNKNOWN, **options):
    """A `Front` that approves everything."""
    return Front(template, mode="full", **options)


def chat(system, *turns, **fields):
    """A request whose turns alternate between the user and the assistant."""
    messages = [
        turn if isinstance(turn, dict) else message(("user", "assistant")[at % 2], turn)
        for at, turn in enumerate(turns)
    ]
    return {"model": "m", "messages": [*([message("system", system)] if system else []), *messages], **fields}


def converse(front, systems, number=0, **fields):
    """Send one conversation with these system texts, and return its requests as they were forwarded."""
    steps = zip(systems, dialogue(number, len(systems)), strict=True)
    return [front.send(chat(system, *history, **fields)) for system, history in steps]


def squeezed(*texts):
    return "".join("".join(texts).split())


def system_of(request):
    """All text in the system role, wherever it stands."""
    prompt = CHAT.prompt(request)
    return "\n".join([*prompt.system, *(turn.text for turn in prompt.turns if turn.role == "system")])


def context_of(request):
    turns = "\n".join(turn.text for turn in CHAT.prompt(request).turns)
    found = re.search(r"\[Context([ \d]*)]\n(.*)\n\[End of context\1]", turns, re.DOTALL)
    return found[2] if found else ""


def prefill(requests, template=UNKNOWN, skip=0):
    cache = PrefixCache(Retention(), memory=1 << 30)
    reads = [cache.insert(as_read(CHAT.prompt(request), template)) for request in requests]
    return sum(held.size - reuse.size for held, reuse in reads[skip:])


def assert_safe(client, when, forwarded):
    """Instructions keep the system role, and no part is torn."""
    system = squeezed(system_of(forwarded))
    for text in client.texts(when, str, Variant, PerChat):
        assert squeezed(text) in system, f"request {when.request}: not whole in the system text: {text[:80]!r}"
    for text in client.texts(when, PerTurn):
        assert squeezed(text) in system + squeezed(context_of(forwarded)), f"request {when.request}: torn: {text!r}"


def tuned(client, when, request):
    """The request with its static text first, as its author would send it who may not use another role."""
    texts = [text for kinds in ((str, Variant), (PerChat,), (PerTurn,)) for text in client.texts(when, *kinds)]
    turns = [one for one in request["messages"] if one["role"] != "system"]
    return {**request, "messages": [message("system", "\n\n".join(texts)), *turns]}


def replay(client, front, *, skip, **options):
    """Check that every request is safe. Returns the prefill after the first few: direct, proxied, and tuned."""
    versions = [], [], []
    for when, request in client.traffic(**options):
        forwarded = front.send(request)
        assert_safe(client, when, forwarded)
        for own, version in zip(versions, (request, forwarded, tuned(client, when, request)), strict=True):
            own.append(version)
    return [prefill(own, front.template, skip) for own in versions]
