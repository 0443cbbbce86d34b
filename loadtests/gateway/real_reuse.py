"""Interleaved conversations to two llama.cpp servers, by round robin and through Warmfront."""

import argparse
import itertools
import random
from collections.abc import Iterator
from contextlib import ExitStack

import httpx

from loadtests.gateway import processes
from loadtests.overhead.subjects import redis
from scripts.testbed import engines
from testkit import prose

CONVERSATIONS = 12
TURNS = 4
# Each server can hold a little more than half of the conversations: one in each slot, and none parked in memory.
SLOTS = 8
ARGUMENTS = ("-np", SLOTS, "-c", SLOTS * 512, "--cache-ram", 0, "--slot-prompt-similarity", 0.5, "-t", 1)


def converse(urls: Iterator[str]) -> float:
    """The percentage of prompt tokens that the servers report as cached."""
    rng = random.Random(0)
    system = {"role": "system", "content": "You work for a shop."}
    conversations = [[system] for _ in range(CONVERSATIONS)]
    read = reused = 0
    with httpx.Client(timeout=60, trust_env=False) as client:
        for turn in range(TURNS):
            for messages in rng.sample(conversations, CONVERSATIONS):
                messages.append({"role": "user", "content": prose.paragraph(rng, 1 if turn else 160)})
                request = {"model": "smol", "messages": messages, "max_tokens": 2, "temperature": 0}
                answer = client.post(f"{next(urls)}/v1/chat/completions", json=request).raise_for_status().json()
                messages.append({"role": "assistant", "content": answer["choices"][0]["message"]["content"]})
                read += answer["usage"]["prompt_tokens"]
                reused += answer["usage"]["prompt_tokens_details"]["cached_tokens"]
    return 100 * reused / read


def measure(*, replicas: int) -> float:
    with ExitStack() as stack:
        servers = [stack.enter_context(engines.llamacpp(*ARGUMENTS)) for _ in range(2)]
        store = stack.enter_context(redis())
        fronts = [stack.enter_context(processes.warmfront(servers, store)) for _ in range(replicas)]
        reuse = converse(itertools.cycle(server.url for server in fronts or servers))
        calls = [server.log.read_text().count("prompt eval time") for server in servers]
    print(f"{f'Warmfront, {replicas} replicas' if replicas else 'round robin'}: {reuse:.1f}% reused, calls {calls}")
    return reuse


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    engines.install()
    round_robin, routed = measure(replicas=0), measure(replicas=2)
    processes.conclude({"Warmfront reuses more than round robin": routed > round_robin})
