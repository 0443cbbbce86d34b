"""Time to first token of simultaneous requests that share a cold prefix, on llama.cpp with four slots.

scripts/run python -m loadtests.cold_prefix
"""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import mean

import httpx

from scripts.testbed import engines, standins
from testkit import prose
from testkit.proxy import CHAT, in_process

PREFIX_CHARACTERS = 18_600  # about 4,000 tokens
ANSWER_TOKENS = 4  # a stand-in reads so fast that more would take as long as the prefix


def first_token_seconds(client: httpx.Client, system: str, number: int) -> float:
    messages = [{"role": "system", "content": system}, {"role": "user", "content": f"What is rule {number}?"}]
    writing = {"max_tokens": ANSWER_TOKENS, "logit_bias": [[" sea", 100]], "stream": True}
    started = time.perf_counter()
    with client.stream("POST", CHAT, json={"model": "m", "messages": messages, **writing}) as response:
        times = [time.perf_counter() for line in response.raise_for_status().iter_lines() if "sea" in line]
    return times[0] - started


def burst(url: str, requests: int, seed: str) -> float:
    system = seed + prose.paragraph(random.Random(seed), PREFIX_CHARACTERS)
    with httpx.Client(base_url=url, timeout=120, trust_env=False) as client, ThreadPoolExecutor(requests) as threads:
        return mean(threads.map(partial(first_token_seconds, client, system), range(requests)))


def main() -> None:
    engines.install()
    print(f"{'model':12}{'requests':>9}{'direct':>9}{'through':>9}")
    for kind in standins.ARCHITECTURES:
        with (
            engines.llamacpp_standin(kind) as server,
            in_process("--upstream", server.url, env={"WARMFRONT_AHEAD": "auto"}) as proxy,
        ):
            for requests in (8, 1):
                direct, through = (burst(url, requests, f"{requests} {url}") for url in (server.url, proxy.url))
                print(f"{kind:12}{requests:9}{direct:9.2f}{through:9.2f}", flush=True)


if __name__ == "__main__":
    main()
