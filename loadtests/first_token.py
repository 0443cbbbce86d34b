"""Time to first token with the `openai` SDK and real Ollama, when a 2,000-token system prompt opens with a clock.

Fails unless Warmfront is at least 15 times faster from its fifth request on.
"""

import argparse
import random
import sys
from datetime import UTC, datetime
from statistics import median
from time import perf_counter

import openai

from scripts.testbed import engines
from testkit import processes, prose

CHARACTERS = 8600
DIRECT_REQUESTS, PROXIED_REQUESTS = 2, 10
WARM_FROM = 5
TARGET = 15


def ask(client: openai.OpenAI, system: str, question: str) -> tuple[float, int]:
    """Seconds to the first token, and the prompt's tokens."""
    messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
    started, first = perf_counter(), None
    for chunk in client.chat.completions.create(
        model="smol", messages=messages, max_tokens=4, stream=True, stream_options={"include_usage": True}
    ):
        if first is None and chunk.choices:
            first = perf_counter()
    return first - started, chunk.usage.prompt_tokens


def series(side: str, url: str, requests: int) -> list[float]:
    """Each side has a policy of its own, so that it finds nothing of the other's in the engine."""
    client = openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0)
    policy = prose.system_prompt(random.Random(side), CHARACTERS)
    times = []
    for number in range(1, requests + 1):
        clock = f"Current time: {datetime.now(UTC).isoformat(timespec='milliseconds')}"
        seconds, tokens = ask(client, f"{clock}\n\n{policy}", f"Where is order {number}?")
        print(f"{side:<10} request {number:>2}: {seconds:6.2f} s for {tokens:,} tokens", flush=True)
        times.append(seconds)
    return times


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    engines.install()
    with engines.ollama() as ollama:
        ask(openai.OpenAI(base_url=f"{ollama.url}/v1", api_key="unused"), "Be brief.", "Hello.")  # loads the model
        direct = min(series("direct", ollama.url, DIRECT_REQUESTS))
        with processes.warmfront("--upstream", ollama.url) as proxy:
            warm = series("Warmfront", proxy.url, PROXIED_REQUESTS)[WARM_FROM - 1 :]
    print(f"The fastest direct request took {direct / median(warm):.1f} times as long as the median one through")
    print(f"Warmfront from request {WARM_FROM} on, and {direct / max(warm):.1f} times as long as the slowest of those.")
    if direct / max(warm) < TARGET:
        sys.exit(f"The target of {TARGET} times is missed.")


if __name__ == "__main__":
    main()
