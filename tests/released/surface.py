"""Lists what a checkout offers to users, and sends the traffic whose stored records a release must keep finding.

To pin a new release, run `python -m tests.released.surface FILE.json` in a checkout of it.
"""

import ast
import inspect
import json
import random
import re
import socket
import sys
import tempfile
import time
from base64 import b64encode
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import typer.main
from pydantic import BaseModel

import proxy
from proxy.cli import cli
from testkit import prose
from testkit.engine import ScriptedEngine
from testkit.proxy import CHAT, Proxy, chat_body
from testkit.redis_server import RedisServer
from testkit.serving import served

CHECKOUT = Path(__file__).parents[2]
ENGINE_HOST = "engine.test"
KEY, OTHER_KEY = {"authorization": "Bearer red-1"}, {"authorization": "Bearer blue-1"}
TOOL = {"type": "function", "function": {"name": "find", "parameters": {"type": "object", "properties": {}}}}
TURNS = [{"role": "system", "content": "Be brief. ü語"}, {"role": "user", "name": "ada", "content": "Hi"}]
# Each of these is stored: its path, its body and its extra headers.
CACHED_REQUESTS = [
    (CHAT, chat_body(), {}),
    (CHAT, chat_body(messages=TURNS, tools=[TOOL], temperature=0.7, seed=1, top_p=1.0, user="u"), {}),
    (CHAT, chat_body(seed=2**70), {}),
    (CHAT, chat_body(temperature=1), {"x-warmfront-cache": "always"}),
    (CHAT, chat_body(), {"x-warmfront-rewrite": "off", "origin": "https://app.test"}),
    (CHAT + "?api-version=1", chat_body(), {}),
    ("/v1/completions", {"model": "m", "temperature": 0, "max_tokens": 16, "prompt": "Once"}, {}),
    ("/v1/responses", {"model": "m", "temperature": 0, "max_output_tokens": 16, "input": "Hi", "store": False}, {}),
    ("/v1/messages", chat_body(max_tokens=16, system="Be brief."), {"anthropic-version": "2023-06-01"}),
    ("/v1/embeddings", {"model": "m", "input": ["one", "two"]}, {}),
]
POOL = [f"http://{ENGINE_HOST}:{port}" for port in (8000, 8001)]
RULES = "\n\n".join(prose.paragraph(random.Random(number), 300) for number in range(4))
CHATS = 8


def member_chat(member, turns=1):
    """Its system text opens with a block that differs between conversations."""
    said = [f"I am member {member}, and this is my message number {at}." for at in range(2 * turns - 1)]
    history = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(said)]
    system = f"<member>\nCard: {1000 + 37 * member}\n</member>\n\n{RULES}"
    return {"model": "m", "messages": [{"role": "system", "content": system}, *history]}


def plain_chat(member, turns=1):
    """No release rewrites it, so all send it in the same form."""
    return {
        "model": "m",
        "messages": [{"role": "system", "content": RULES}, *member_chat(member, turns)["messages"][1:]],
    }


def flags():
    """Such as `serve --port` and `serve $WARMFRONT_CONFIG`."""
    main = typer.main.get_command(cli)
    for name, command in {"warmfront": main, **main.commands}.items():
        for parameter in command.params:
            yield from (f"{name} {flag}" for flag in parameter.opts + parameter.secondary_opts)
            if parameter.envvar:
                yield f"{name} ${parameter.envvar}"


def settings(annotation=proxy.Settings, path=""):
    """Such as `timeouts.idle`, and `cache=off` for each value of a setting that is a choice."""
    if inspect.isclass(annotation) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield (inner := f"{path}.{name}".lstrip("."))
            yield from settings(field.annotation, inner)
    elif isinstance(annotation, str):
        yield f"{path}={annotation}"
    else:
        for argument in getattr(annotation, "__args__", ()):
            yield from settings(argument, path)


def python_names():
    yield from (name for name in proxy.__all__ if getattr(proxy, name))
    yield from (f"create_app({name})" for name in inspect.signature(proxy.create_app).parameters)


def metrics():
    """Such as `counter errors{reason}`. They are read from the source, as some exist only with certain settings."""
    for path in (CHECKOUT / "proxy").rglob("*.py"):
        for call in (node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Call)):
            method = re.fullmatch(r"(?:self|.*metrics)\.(counter|histogram|level|flag)", ast.unparse(call.func))
            literals = [argument.value for argument in call.args if isinstance(argument, ast.Constant)]
            if method and literals:
                name, _, *labels = literals
                kind = "gauge" if method[1] in ("level", "flag") else method[1]
                yield f"{kind} {name}"
                yield from (f"{kind} {name}{{{label}}}" for label in labels)


def documented(heading):
    """The names in the first table under a heading of the page of metrics, which another test checks."""
    section = re.split(rf"(?m)^#+ {heading}\n", (CHECKOUT / "docs/reference/metrics.md").read_text())[1].split("\n#")[0]
    return re.findall(r"(?m)^\| `(.*?)` \|", section)


def surface():
    lists = {
        "flags": flags(),
        "settings": settings(),
        "python_names": python_names(),
        "metrics": metrics(),
        "response_headers": documented("Response headers"),
        "log_fields": documented("Request fields"),
    }
    return {kind: sorted(set(names)) for kind, names in lists.items()}


async def answer_any_route(call):
    if call.path == CHAT:
        return await call.reply()
    if call.path == "/v1/embeddings":
        vectors = [{"index": index, "embedding": [0.5, index]} for index in range(len(call.json["input"]))]
        return await call.respond({"data": vectors, "model": "m"})
    recording = CHECKOUT / f"tests/fixtures/wire/vllm/{call.path.split('/')[2]}.response.txt"
    body = re.split(rb"\r?\n\r?\n", recording.read_bytes(), maxsplit=1)[1]
    return await call.respond(body.replace(b'"length"', b'"stop"').replace(b'"max_tokens"', b'"end_turn"'))


@contextmanager
def proxy_with_fixed_upstream(engine, redis_server, urls=POOL[:1], **options):
    """A cache key covers the engine's URL, so a fixed URL is made to resolve to the engine's port of the moment."""
    resolve = socket.getaddrinfo

    def resolve_engine(host, port, *rest, **named):
        return resolve(*(("127.0.0.1", engine.port) if host == ENGINE_HOST else (host, port)), *rest, **named)

    upstream = [{"url": url, "http": "1.1"} for url in urls]
    options |= {"upstream": upstream, "redis": redis_server.url, "timeouts": {"redis": 10}, "cache_ttl": 4e9}
    engine.script = answer_any_route
    with (
        patch("socket.getaddrinfo", resolve_engine),
        served(proxy.create_app(proxy.Settings(**options)), lifespan="on", loop="asyncio") as port,
    ):
        running = Proxy(port)
        with running.http:
            yield running


TENANCIES = {"by key": {}, "by name": {"tenants": {"red": {"keys": ["red-1"]}}}}


def converse(running, engine):
    """Leaves a purge, a layout, conversations and routes. Returns the engine that got each plain chat."""
    running.http.post("/admin/purge", json={"model": "other"}, headers={"authorization": "Bearer admin"})
    for member in range(CHATS):
        time.sleep(0.2)  # some releases learn in the background
        running.http.post(CHAT, json=member_chat(member), headers=KEY).raise_for_status()
    for turns in (1, 2):
        for member in range(CHATS):
            running.http.post(CHAT, json=plain_chat(member, turns), headers=OTHER_KEY).raise_for_status()
    time.sleep(1)
    return [call.headers["host"] for call in engine.calls[-CHATS:]]


def stored_records():
    """Every key and value that the traffic leaves in Redis, and where its conversations went."""
    with tempfile.TemporaryDirectory() as folder:
        engine, redis_server = ScriptedEngine().start(), RedisServer(folder).start()
        try:
            for options in TENANCIES.values():
                with proxy_with_fixed_upstream(engine, redis_server, **options) as running:
                    for path, body, headers in CACHED_REQUESTS:
                        response = running.http.post(path, json=body, headers=KEY | headers)
                        assert "; stored" in response.headers["cache-status"] or "embed" in path, (path, response.text)
                    running.http.post("/v1/responses", json={"model": "m", "input": "Hi", "store": True}, headers=KEY)
            with proxy_with_fixed_upstream(engine, redis_server, POOL, admin_token="admin") as running:
                hosts = converse(running, engine)
            client = redis_server.client
            keys = sorted(set(client.keys()) - set(redis_server.keys("ahead")))  # those last for seconds
            values = {key.decode(): b64encode(client.get(key)).decode() for key in keys}
            return {"redis": values, "hosts": hosts}
        finally:
            engine.stop()
            redis_server.stop()


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps(surface() | stored_records(), indent=1) + "\n")
