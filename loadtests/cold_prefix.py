"""Time to first token of simultaneous requests that share a cold prefix, on llama.cpp with four slots.

scripts/run python -m loadtests.cold_prefix [MODEL.gguf]
"""

import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import mean, median

import httpx

from scripts.testbed import engines, standins
from testkit import prose
from testkit.proxy import CHAT, in_process

PREFIX_CHARACTERS = 18_600  # about 4,000 tokens
ANSWER_TOKENS = 4  # a stand-in reads so fast that more would take as long as the prefix
ROUNDS = 5


def first_token_seconds(client: httpx.Client, system: str, number: int) -> float:
    messages = [{"role": "system", "content": system}, {"role": "user", "content": f"What is rule {number}?"}]
    writing = {"max_tokens": ANSWER_TOKENS, "logit_bias": [[" sea", 100]], "stream": True}
    started = time.perf_counter()
    with client.stream("POST", CHAT, json={"model": "m", "messages": messages, **writing}) as response:
        times = [time.perf_counter() for line in response.raise_for_status().iter_lines() if "sea" in line]
    return times[0] - started


def burst(url: str, requests: int, seed: str) -> float:
    """The mean time to first token. Each burst has a key of its own, so that it is an application's first."""
    system = seed + prose.paragraph(random.Random(seed), PREFIX_CHARACTERS)
    client = httpx.Client(base_url=url, headers={"authorization": f"Bearer {seed}"}, timeout=600, trust_env=False)
    with client, ThreadPoolExecutor(requests) as threads:
        return mean(threads.map(partial(first_token_seconds, client, system), range(requests)))


def main() -> None:
    engines.install()
    models = [Path(name) for name in sys.argv[1:]] or [engines.standin(kind) for kind in standins.ARCHITECTURES]
    print(f"{'model':24}{'requests':>9}{'direct':>9}{'through':>9}{'share':>7}")
    for model in models:
        with (
            engines.llamacpp_standin("dense", "-m", model, "-c", 32768) as server,
            in_process("--upstream", server.url, env={"WARMFRONT_AHEAD": "auto"}) as proxy,
        ):
            for requests in (8, 1):
                rounds = [
                    [burst(url, requests, f"{number}-{requests}-{url}") for url in (server.url, proxy.url)]
                    for number in range(ROUNDS)
                ]
                direct, through = map(median, zip(*rounds, strict=True))
                share = median(through / direct for direct, through in rounds)
                print(f"{model.stem:24}{requests:9}{direct:9.2f}{through:9.2f}{share:7.0%}", flush=True)


if __name__ == "__main__":
    main()
