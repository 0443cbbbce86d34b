"""Time to first token of a long chat after llama.cpp restarts, and after its router swaps to another model and back.

scripts/run python -m loadtests.restarts [MODEL.gguf]
"""

import json
import random
import re
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

import httpx

from scripts.testbed import engines
from scripts.testbed.servers import Server, free_port
from testkit import prose
from testkit.proxy import CHAT, in_process
from testkit.serving import eventually

TURNS, TURN_CHARACTERS = 10, 2800  # about 6,000 tokens
ANSWER = "The ferry."
WRITING = {"max_tokens": 8, "grammar": f'root ::= "{ANSWER}"', "chat_template_kwargs": {"enable_thinking": False}}
FLAGS = ("-c", 8192, "-t", 2, "-fa", "off", "-ctk", "f32", "-ctv", "f32")  # the quickest prefill on a CPU


class Turn(NamedTuple):
    seconds: float
    prompt_tokens: int
    tokens_read: int
    """By the engine since the model was loaded, Warmfront's own calls included."""


class Chat:
    def __init__(self, url: str, engine_url: str) -> None:
        self._url, self._engine_url, rng = url, engine_url, random.Random(0)
        self._messages = [{"role": "system", "content": "You answer questions about these notes."}]
        for _ in range(TURNS):
            self._messages += [{"role": "user", "content": prose.paragraph(rng, TURN_CHARACTERS)}]
            self._messages += [{"role": "assistant", "content": ANSWER}]

    def turn(self) -> Turn:
        self._messages.append({"role": "user", "content": f"Question {len(self._messages)}: what leaves next?"})
        seconds, timings = ask(self._url, "m", self._messages)
        self._messages.append({"role": "assistant", "content": ANSWER})
        page = httpx.get(f"{self._engine_url}/metrics?model=m", trust_env=False).text
        read = re.findall(r"(?m)^llamacpp:prompt_tokens_total (\S+)", page)[0]
        return Turn(seconds, timings["prompt_n"] + timings["cache_n"], int(float(read)))


def ask(url: str, model: str, messages: list[dict[str, str]]) -> tuple[float, dict[str, int]]:
    """The time to the first token, and the engine's `timings`."""
    body = {"model": model, "messages": messages, "stream": True, **WRITING}
    started = time.perf_counter()
    with httpx.stream("POST", url + CHAT, json=body, timeout=600, trust_env=False) as response:
        lines = response.raise_for_status().iter_lines()
        events = [(time.perf_counter(), json.loads(line[6:])) for line in lines if line.startswith("data: {")]
    first = next(at for at, event in events if event["choices"][0]["delta"].get("content"))
    return first - started, events[-1][1]["timings"]


def measure(start: Callable[[], AbstractContextManager[Server]], *, swaps: bool) -> tuple[Turn, Turn]:
    """The turn after the engine has lost the chat: direct, and through Warmfront."""
    with ExitStack() as running:
        url = running.enter_context(start()).url

        def lose_chat(through: str) -> None:
            if swaps:
                ask(through, "other", [{"role": "user", "content": "Hello."}])
            else:
                running.close()
                running.enter_context(start())

        with in_process("--upstream", url, env={"WARMFRONT_AHEAD": "auto"}) as proxy:
            chat = Chat(proxy.url, url)
            chat.turn()
            eventually(lambda: proxy.metric("slot_files_total", action="save"), 60)
            chat.turn()  # which waits until the save has ended
            lose_chat(proxy.url)
            through = chat.turn()
        lose_chat(url)
        return Chat(url, url).turn(), through


def main() -> None:
    engines.install()
    model = Path(sys.argv[1]).resolve() if sys.argv[1:] else engines.SMOL_GGUF
    print(f"{'after a':10}{'prompt':>8}{'read, direct':>14}{'through':>9}{'seconds, direct':>17}{'through':>9}")
    for event in ("restart", "swap"):
        with tempfile.TemporaryDirectory() as models, tempfile.TemporaryDirectory() as slots:
            Path(models, "m.gguf").symlink_to(model)
            Path(models, "other.gguf").symlink_to(engines.standin("dense"))
            flags = (*FLAGS, "--slot-save-path", slots)
            single = partial(engines.llamacpp_standin, "dense", "-m", model, *flags, port=free_port())
            router = partial(engines.llamacpp_router, Path(models), *flags)
            direct, through = measure(router if event == "swap" else single, swaps=event == "swap")
        tokens = f"{through.prompt_tokens:8}{direct.tokens_read:14}{through.tokens_read:9}"
        print(f"{event:10}{tokens}{direct.seconds:17.2f}{through.seconds:9.2f}", flush=True)


if __name__ == "__main__":
    main()
