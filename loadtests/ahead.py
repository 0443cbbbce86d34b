"""Reading ahead on a real engine: the time to first token with real answers and pauses, and what it costs others.

`turns` fails unless each conversation's median is within 1.5 times that of reading only the new message.
"""

import argparse
import random
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from statistics import median
from time import perf_counter, sleep

import httpx
import openai
from prometheus_client.parser import text_string_to_metric_families

from scripts.testbed import engines, programs
from scripts.testbed.servers import free_port, running
from testkit import processes, prose

KINDS = ("window", "title", "clock", "retrieved")
TOPICS = ("a lighthouse", "a harbour", "an old train", "a market", "a storm", "a library", "a bakery", "a bridge")
TURNS, MEASURED = 7, 3
ANSWER_TOKENS = 48
TARGET = 1.5

Messages = list[dict[str, str]]


def message(role: str, text: str) -> dict[str, str]:
    return {"role": role, "content": text}


def ask(client: openai.OpenAI, messages: Messages, tokens: int) -> tuple[float, str]:
    """Seconds to the first token, and the answer."""
    started, first, text = perf_counter(), None, ""
    for chunk in client.chat.completions.create(model="smol", messages=messages, max_tokens=tokens, stream=True):
        text += (chunk.choices and chunk.choices[0].delta.content) or ""
        first = first or (perf_counter() if text else None)
    return (first or perf_counter()) - started, text


@dataclass
class Chat:
    kind: str
    system: str
    history: Messages

    def request(self, turn: int, *, tuned: bool = False) -> Messages:
        """`tuned` puts the clock where a careful client would."""
        system, said = self.system, self.question(turn)
        if self.kind == "clock":
            clock = f"Current time: 2026-05-04 09:{10 + turn}:{17 + 5 * turn}"
            system, said = (
                (system, f"[Context]\n{clock}\n[End of context]\n\n{said}") if tuned else (f"{clock}\n\n{system}", said)
            )
        if self.kind == "retrieved":
            said = f"Notes:\n{prose.system_prompt(random.Random(turn), 200)[-160:]}\n\nRequest: {said}"
        history = self.history[: 2 * turn][-4:] if self.kind == "window" else self.history[: 2 * turn]
        return [message("system", system), *history, message("user", said)]

    def question(self, turn: int) -> str:
        return f"Please tell me a long story about {TOPICS[turn]}, and about the people who work there."


def converse(client: openai.OpenAI, chat: Chat, pause: float) -> list[float]:
    times = []
    for turn in range(TURNS):
        seconds, answer = ask(client, chat.request(turn), ANSWER_TOKENS)
        times.append(seconds)
        chat.history += [message("user", chat.question(turn)), message("assistant", answer)]
        if chat.kind == "title":
            ask(client, [message("user", f"Write a title for this:\n{answer[:120]}")], 4)
        sleep(pause if turn < TURNS - 1 else 0)
    return times


def only_new_message(engine: openai.OpenAI, request: Messages) -> float:
    """The time to first token straight from the engine, when it holds all that comes before the last message."""
    ask(engine, [*request[:-1], message("user", ".")], 2)
    return ask(engine, request, 2)[0]


@contextmanager
def warmfront(upstream: str, ahead: str, *flags: str, mode: str = "system-only") -> Iterator[str]:
    with processes.warmfront("--upstream", upstream, *flags, ahead=ahead, rewrite={"mode": mode}) as proxy:
        yield proxy.url


def client_of(url: str) -> openai.OpenAI:
    return openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0)


def counts(url: str) -> dict[str, int]:
    families = text_string_to_metric_families(httpx.get(f"{url}/metrics", trust_env=False).text)
    samples = [s for family in families for s in family.samples if "_ahead_" in s.name and s.name.endswith("_total")]
    return {s.labels.get("outcome", s.name.removeprefix("warmfront_ahead_")): int(s.value) for s in samples}


def turns(upstream: str, options: argparse.Namespace) -> bool:
    ratios = []
    for kind in options.kinds:
        chat = Chat(kind, prose.system_prompt(random.Random(), 400), [])
        mode = "full" if kind == "clock" else "system-only"  # a clock leaves the system role only with approval
        with warmfront(upstream, options.ahead, mode=mode) as url:
            times, work = converse(client_of(url), chat, options.pause), counts(url)
        last = range(TURNS - MEASURED, TURNS)
        least = median(only_new_message(client_of(upstream), chat.request(turn, tuned=True)) for turn in last)
        ratios.append((waited := median(times[-MEASURED:])) / least)
        print(f"{kind:<10} {waited:.2f} s, new message alone {least:.2f} s: {ratios[-1]:.2f} times")
        print(f"{'':<10} turns {' '.join(f'{seconds:.2f}' for seconds in times)}; {work}", flush=True)
    return max(ratios) <= TARGET


def unrelated(upstream: str, options: argparse.Namespace) -> bool:
    """Times a short request that arrives while a long window is read ahead, and on an idle engine."""
    rng, system = random.Random(0), message("system", "Answer briefly.")
    history = [message(("user", "assistant")[at % 2], prose.system_prompt(rng, 900)[-700:]) for at in range(4)]
    alone, meanwhile = [], []
    with warmfront(upstream, options.ahead) as url:
        client = client_of(url)
        for turn in range(6):
            said = message("user", prose.system_prompt(rng, 900)[-700:])
            history = [*history, said, message("assistant", ask(client, [system, *history, said], 2)[1])][-4:]
            if turn:  # by now the window is known
                sleep(rng.uniform(0.2, 0.9))
                meanwhile.append(ask(client, [message("user", f"{turn} What is {TOPICS[turn]}?")], 2)[0])
        work = counts(url)
    for turn in range(1, 6):
        ask(client_of(upstream), [system, message("user", ".")], 1)
        alone.append(ask(client_of(upstream), [message("user", f"{turn}. What is {TOPICS[turn]}?")], 2)[0])
    batch = ask(client_of(upstream), [message("user", prose.system_prompt(random.Random(), 2100))], 1)[0]
    print(f"unrelated request: {median(alone):.2f} s alone, else {' '.join(f'{one:.2f}' for one in meanwhile)}; {work}")
    print(f"it waited at most {max(meanwhile) - median(alone):.2f} s longer; about 512 tokens take {batch:.2f} s")
    return max(meanwhile) - median(alone) <= batch


def steady(upstream: str, options: argparse.Namespace) -> bool:
    """Two replicas with one Redis. A client of one keeps the engine busy, while a chat with pauses uses the other."""
    port, done = free_port(), threading.Event()
    flags = ("--redis", f"redis://127.0.0.1:{port}")
    redis = [programs.ensure("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", ""]

    def keep_busy(url: str) -> int:
        client, history = client_of(url), []
        while not done.is_set():
            history.append(message("user", f"Tell me story number {len(history)}."))
            history.append(message("assistant", ask(client, history[-5:], 24)[1]))
        return len(history) // 2

    with (
        running(redis, port),
        warmfront(upstream, options.ahead, *flags) as one,
        warmfront(upstream, options.ahead, *flags) as other,
        ThreadPoolExecutor(1) as threads,
    ):
        busy = threads.submit(keep_busy, one)
        try:
            converse(client_of(other), Chat("window", "You tell stories.", []), 1)
            work = [counts(one), counts(other)]
        finally:
            done.set()
    print(f"calls that read ahead during {busy.result() + TURNS} requests, for each replica: {work}")
    return not any(work)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", help="ollama, llamacpp, or the URL of an engine that serves the model `smol`")
    parser.add_argument("measure", choices=("turns", "unrelated", "steady"))
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--pause", type=float, default=5, help="seconds between turns")
    parser.add_argument("--ahead", choices=("auto", "off"), default="auto")
    options = parser.parse_args()
    with ExitStack() as stack:
        upstream = options.engine
        if start := {"ollama": engines.ollama, "llamacpp": engines.llamacpp}.get(upstream):
            engines.install()
            upstream = stack.enter_context(start()).url
        ask(client_of(upstream), [message("user", "Hello.")], 1)  # loads the model
        holds = {"turns": turns, "unrelated": unrelated, "steady": steady}[options.measure](upstream, options)
    sys.exit(0 if holds else "The target is missed.")


if __name__ == "__main__":
    main()
