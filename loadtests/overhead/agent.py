"""The requests of coding agents: each repeats the one before it, and adds a tool call and its result."""

import random

import msgspec

from testkit import prose

TOOLS = 12
SYSTEM_CHARACTERS = 8_000
STEPS = 16  # then a conversation is rewound by as many, so that its size stays about the same
RESULT_LINES = (2, 5, 10, 20, 40)  # of about 110 bytes

_encode = msgspec.json.encode


class Agents:
    """Conversations with one system prompt and one set of tools, which take turns. Bodies average `size` bytes."""

    def __init__(self, rng: random.Random, size: int, conversations: int, fields: dict[str, object]) -> None:
        system = {"role": "system", "content": prose.system_prompt(rng, SYSTEM_CHARACTERS)}
        self._start = b'{"messages":[' + _encode(system)
        self._end = b"]," + _encode(fields | {"tools": [_tool(rng, number) for number in range(TOOLS)]})[1:]
        self._steps = [_step(rng) for _ in range(STEPS)]
        room = size - len(self._start) - len(self._end) - sum(map(len, self._steps)) // 2
        history = []
        while room > 0:
            history.append(_step(rng).replace(b"@", b"%d" % len(history)))
            room -= len(history[-1])
        self._history = b"".join(history)
        self._added: list[list[bytes]] = [[] for _ in range(conversations)]
        self._tasks: dict[int, bytes] = {}

    def body(self, ticket: int) -> list[bytes]:
        """The next request of the conversation whose turn it is, in pieces. Its last message names the ticket."""
        number = ticket % len(self._added)
        task = self._tasks.setdefault(number, b',{"role":"user","content":"Please fix the bug of report %d."}' % ticket)
        added = self._added[number]
        if len(added) == STEPS:
            added.clear()
        added.append(self._steps[len(added)].replace(b"@", b"%d" % ticket))
        return [self._start, task, self._history, b"".join(added), self._end]


def _tool(rng: random.Random, number: int) -> dict[str, object]:
    properties = {name: {"type": "string", "description": prose.sentence(rng)} for name in ("path", "pattern", "limit")}
    parameters = {"type": "object", "properties": properties, "required": ["path"]}
    function = {"name": f"tool_{number}", "description": prose.paragraph(rng, 600), "parameters": parameters}
    return {"type": "function", "function": function}


def _step(rng: random.Random) -> bytes:
    """A call and its result, each after a comma, with `@` in place of the ticket."""
    function = {"name": f"tool_{rng.randrange(TOOLS)}", "arguments": '{"path": "src/orders_@.py"}'}
    call = {"id": "call_@", "type": "function", "function": function}
    lines = [f'{number:4}\t    notes.append("{prose.sentence(rng)}")' for number in range(rng.choice(RESULT_LINES))]
    answer = {"role": "assistant", "content": prose.sentence(rng), "tool_calls": [call]}
    result = {"role": "tool", "tool_call_id": "call_@", "content": "\n".join([*lines, "# See ticket @"])}
    return b",%b,%b" % (_encode(answer), _encode(result))
