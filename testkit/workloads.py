"""Interleaved conversations of many shapes."""

import random
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from testkit import prose

TURNS = 6
QUESTION = 250  # characters
ANSWER = 550

Message = tuple[str, str]


@dataclass(frozen=True)
class Workload:
    name: str
    applications: int = 1
    """Each has a system prompt of its own. The first is the most popular, by Zipf's law."""
    system: int = 3000
    clock: bool = False
    profile: bool = False
    examples: int = 0
    greeting: bool = False
    uneven: bool = False
    generations: int = 1
    """With more than one, a new conversation takes the place of each that ends."""


WORKLOADS = (
    Workload("one system prompt"),
    Workload("20 applications", applications=20),
    Workload("no system prompt", system=0),
    Workload("a clock", clock=True),
    Workload("a profile", profile=True),
    Workload("shared examples", examples=3),
    Workload("the same first words", greeting=True),
    Workload("uneven lengths", uneven=True),
    Workload("steady state", applications=8, uneven=True, generations=5),
    Workload("all of these", 8, clock=True, profile=True, examples=3, greeting=True, uneven=True, generations=2),
)


@dataclass
class Conversation:
    policy: str
    profile: str
    turns: list[Message]
    sent: int
    """How many of the turns its next request has."""

    @property
    def answer(self) -> str:
        return self.turns[self.sent][1]


class Traffic:
    """Of the open conversations that are not waiting for an answer, any may speak next."""

    def __init__(self, workload: Workload, conversations: int = 200, seed: int = 0) -> None:
        self._workload = workload
        self._rng = rng = random.Random(seed)
        self._now = datetime(2026, 3, 2, 9)
        self._applications = [
            (prose.system_prompt(rng, workload.system) if workload.system else "", self._exchanges(workload.examples))
            for _ in range(workload.applications)
        ]
        everyone = [self._conversation(number) for number in range(conversations * workload.generations)]
        self._ready, self._later = everyone[:conversations], deque(everyone[conversations:])
        self.requests = sum(len(one.turns) - one.sent + 1 for one in everyone) // 2
        texts = {text for one in self._ready for text in (one.policy, one.profile, *(text for _, text in one.turns))}
        self.characters = sum(map(len, texts))
        """What a cache needs to hold the first generation whole."""

    def _exchanges(self, count: int) -> list[Message]:
        sizes = [("user", QUESTION), ("assistant", ANSWER)] * count
        return [(role, prose.paragraph(self._rng, size)) for role, size in sizes]

    def _conversation(self, number: int) -> Conversation:
        workload, rng = self._workload, self._rng
        [(policy, examples)] = rng.choices(self._applications, [1 / (n + 1) for n in range(workload.applications)])
        turns = self._exchanges(1 + int(rng.expovariate(1 / (TURNS - 0.5))) if workload.uneven else TURNS)
        if workload.greeting:
            turns[0] = ("user", "Hello, I need help with an order.")
        profile = f"Customer {number:05} has this note: {prose.sentence(rng)}" if workload.profile else ""
        return Conversation(policy, profile, examples + turns, len(examples) + 1)

    def take(self) -> Conversation | None:
        return self._ready.pop(self._rng.randrange(len(self._ready))) if self._ready else None

    def answered(self, conversation: Conversation) -> None:
        conversation.sent += 2
        if conversation.sent < len(conversation.turns):
            self._ready.append(conversation)
        elif self._later:
            self._ready.append(self._later.popleft())

    def in_fixed_order(
        self, at_once: int, *, ordered: bool = False
    ) -> Iterator[tuple[Conversation, list[Message], str]]:
        """Each request with its answer, as they come if all take equally long. The order alone changes the reuse."""
        waiting: deque[Conversation] = deque()
        for _ in range(self.requests):
            while len(waiting) >= at_once or not (conversation := self.take()):
                self.answered(waiting.popleft())
            waiting.append(conversation)
            yield conversation, self.messages(conversation, ordered=ordered), conversation.answer

    def messages(self, conversation: Conversation, *, ordered: bool = False) -> list[Message]:
        """As a client sends them, with what changes at the top or, if `ordered`, where Warmfront would move it."""
        self._now += timedelta(seconds=1)
        clock = f"The current time is {self._now}." if self._workload.clock else ""
        turns = conversation.turns[: conversation.sent]
        parts = (
            [conversation.policy, conversation.profile]
            if ordered
            else [clock, conversation.profile, conversation.policy]
        )
        if ordered and clock:
            turns[-1] = ("user", f"[Context]\n{clock}\n[End of context]\n\n{turns[-1][1]}")
        system = "\n\n".join(filter(None, parts))
        return [("system", system), *turns] if system else turns
