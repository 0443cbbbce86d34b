"""Short ways to write and read streams."""

import json
import re

from proxy.dialects.sse import EventSplitter

DONE = b"data: [DONE]\n\n"


def event(data):
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data)}\n\n".encode()


def chunk(delta, finish=None, index=0, **extra):
    choice = {"index": index, "delta": delta, "finish_reason": finish, **extra}
    return event({"id": "c1", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": [choice]})


def payloads(body):
    """The JSON of each event of a stream."""
    lines = (line for line in body.splitlines() if line.startswith(b"data: {"))
    return [json.loads(line.removeprefix(b"data: ")) for line in lines]


def read(dialect, *events):
    reader = dialect.reader(assemble=True)
    for one in EventSplitter().feed(b"".join(events)):
        reader.feed(one)
    return reader


def replayed(dialect, answer, request=None):
    return unmarked(b"".join(dialect.replay_stream(request or {}, json.dumps(answer).encode())))


def unmarked(body):
    """A hit with the engine's own id."""
    return re.sub(rb"_hit[0-9a-f]{16}", b"", body)


def without_nulls(value):
    """Removes null fields. SDKs treat them as absent, and engines differ between their JSON and their streams."""
    if isinstance(value, dict):
        return {name: without_nulls(inner) for name, inner in value.items() if inner is not None}
    return [without_nulls(inner) for inner in value] if isinstance(value, list) else value
