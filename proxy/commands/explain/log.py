"""Reads a log of requests: JSON values in a row or in an array, each a body, a line of a batch or a record."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import IO, NamedTuple

import msgspec

from proxy.dialects.registry import CHAT, DIALECTS, MESSAGES, OLLAMA_CHAT, OLLAMA_GENERATE, RESPONSES
from proxy.dialects.shapes import as_object, as_text
from proxy.model import wire
from proxy.model.dialect import Dialect
from proxy.model.errors import Failure
from proxy.model.recording import READABLE_VERSIONS, RECORD_VERSION, VERSION_FIELD
from proxy.pipeline.recording import EngineFacts
from proxy.prompt.parts import Json, Turn

MAX_BYTES = 1 << 30
_SPACE = re.compile(r"[\s\ufeff]*")  # logs that were joined have a byte order mark each
_BY_ENDING: dict[str, Dialect] = {
    **{path.removeprefix("/v1"): dialect for path, dialect in DIALECTS.items()},
    **{dialect.path: dialect for dialect in (OLLAMA_CHAT, OLLAMA_GENERATE)},
}
_OLLAMA_FIELDS = ("options", "keep_alive", "think")
_ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "image", "thinking")


class BadLog(Exception):
    pass


class Logged(NamedTuple):
    request: Json
    dialect: Dialect | None
    """None for a request that would only be passed on."""
    reply: Json | None = None
    """The assistant's message, in the form of the chat API."""
    tenant: str = ""
    """Its name, or else its digest. Only a record has one."""
    engine: EngineFacts | None = None
    answer: Sequence[Turn] = ()
    """The reply, as the engine holds it after the prompt."""

    @property
    def model(self) -> str:
        return str(self.request.get("model", ""))


def read_log(file: IO[bytes]) -> Iterator[Logged]:
    data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise BadLog("larger than 1 GiB; a part of the log will do")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise BadLog("line {}: not UTF-8".format(data.count(b"\n", 0, error.start) + 1)) from None
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    for start, end in _values(text):
        try:
            yield _request(*wire.parse(text[start:end].encode()))
        except (Failure, ValueError) as error:
            raise _bad(text, start, str(error)) from None


def _values(text: str) -> Iterator[tuple[int, int]]:
    """Where each value starts and ends."""
    decoder, in_array = json.JSONDecoder(), False
    position = _skip(text, 0)
    while position < len(text):
        if text[position] == ("]" if in_array else "["):
            in_array, position = not in_array, _skip(text, position + 1)
            continue
        try:
            end = decoder.raw_decode(text, position)[1]
        except json.JSONDecodeError as error:
            raise _bad(text, position, f"not valid JSON: {error}") from None
        except (RecursionError, ValueError):
            raise _bad(text, position, "nested too deeply, or a number is too long") from None
        yield position, end
        position = _skip(text, end)
        position = _skip(text, position + text.startswith(",", position))
    if in_array:
        raise _bad(text, len(text.rstrip()), "the array is not closed")


def _skip(text: str, position: int) -> int:
    found = _SPACE.match(text, position)
    return found.end() if found else position


def _bad(text: str, position: int, problem: str) -> BadLog:
    line = text.count("\n", 0, position) + 1
    return BadLog(f"line {line}: {problem}")


def _request(value: Json, exact: bool) -> Logged:
    url = value.get("url", value.get("path"))
    body = value.get("body", value.get("params", value))  # batches of OpenAI and of Anthropic
    if not isinstance(body, dict):
        raise ValueError("`body` is not a JSON object")
    if isinstance(url, str):
        path = url.partition("?")[0].rstrip("/")
        dialect = next((known for ending, known in _BY_ENDING.items() if path.endswith(ending)), None)
    else:
        dialect = _dialect_of(body)
    if VERSION_FIELD in value:  # a client's bad request must not spoil a recording
        if value[VERSION_FIELD] not in READABLE_VERSIONS:
            raise ValueError(f"`{VERSION_FIELD}` is not {RECORD_VERSION}; a newer Warmfront may have written this")
        is_understood = exact and dialect is not None and dialect.understands(body)
        try:
            engine = msgspec.convert(value.get("engine"), EngineFacts | None)
        except msgspec.ValidationError as error:
            raise ValueError(f"`engine` is not as Warmfront writes it: {error}") from None
        return Logged(body, dialect if is_understood else None, tenant=as_text(value.get("tenant")), engine=engine)
    if dialect in (CHAT, MESSAGES) and not isinstance(body.get("messages"), list):
        raise ValueError("`messages` is not a list")
    reply = as_object(value.get("reply")) if body is not value else {}
    answer = CHAT.prompt({"messages": [reply]}) if reply.get("role") == "assistant" else None
    return Logged(body, dialect if exact else None, reply if answer else None, answer=answer.turns if answer else ())


def _dialect_of(body: Json) -> Dialect | None:
    if any(name in body for name in _OLLAMA_FIELDS) and ("messages" in body or "prompt" in body):
        return OLLAMA_CHAT if "messages" in body else OLLAMA_GENERATE
    if "messages" in body:
        return MESSAGES if "system" in body or _has_anthropic_blocks(body["messages"]) else CHAT
    if "input" in body:
        return None if _is_embedding(body) else RESPONSES
    if "prompt" in body:
        return None
    raise ValueError("not a request: it has no `messages`, `input`, `prompt` or `body`")


def _is_embedding(body: Json) -> bool:
    """Both APIs take one text as `input`, so then only the other fields can tell."""
    if isinstance(body["input"], list):
        return not any(isinstance(item, dict) for item in body["input"])
    return "encoding_format" in body or "dimensions" in body


def _has_anthropic_blocks(messages: object) -> bool:
    contents = (
        [message.get("content") for message in messages if isinstance(message, dict)]
        if isinstance(messages, list)
        else []
    )
    blocks = [block for content in contents if isinstance(content, list) for block in content]
    return any(isinstance(block, dict) and block.get("type") in _ANTHROPIC_BLOCKS for block in blocks)
