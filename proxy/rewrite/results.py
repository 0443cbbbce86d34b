"""Gives one spelling to tool calls and results that a client sends back with their keys in another order."""

import re
import zlib

import msgspec

from proxy.prompt.parts import Prompt, SetJson, Turn

MAX_LENGTH = 200_000  # characters
_ARGUMENTS = re.compile(r"^[\w.-]+\((\{.*\})\)$", re.MULTILINE)  # of a call, as a turn has it
_decode = msgspec.json.Decoder(float_hook=lambda number: msgspec.Raw(number.encode())).decode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


def letters_of(turn: Turn) -> int:
    """A digest of a result in JSON that is the same for every order of its characters. 0 for any other turn."""
    if turn.role != "tool" or not turn.text.startswith(("{", "[")) or len(turn.text) > MAX_LENGTH:
        return 0
    return len(turn.utf8) << 16 | zlib.adler32(turn.utf8) & 0xFFFF  # the lower half is the sum of the bytes


def respelled(prompt: Prompt) -> list[SetJson]:
    """The results, and the arguments of the calls."""
    found = [(at, turn.text) for at, turn in enumerate(prompt.turns) if letters_of(turn)]
    calls = ((at, turn.text) for at, turn in enumerate(prompt.turns) if turn.role == "assistant" and "({" in turn.text)
    found += [(at, arguments) for at, text in calls for arguments in _ARGUMENTS.findall(text[:MAX_LENGTH])]
    return [SetJson(at, text, new) for at, text in found if (new := with_sorted_keys(text)) != text]


def with_sorted_keys(text: str) -> str:
    """Numbers keep their spelling. What is no JSON, or has a key twice, is returned as it is."""
    try:
        result = msgspec.json.format(_encode_sorted(_decode(text)), indent=0).decode()
    except (ValueError, RecursionError):
        return text
    return result if result.count(":") == text.count(":") else text
