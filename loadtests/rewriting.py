"""Do the rewriter's time and memory grow with the size of a prompt, and no faster?

python -m loadtests.rewriting
"""

import argparse
import sys
import time
import tracemalloc
from collections.abc import Callable

from proxy.config.rewrite import RewriteOptions
from proxy.dialects.registry import CHAT
from proxy.prompt.parts import Json, Scope
from proxy.prompt.template import TemplateShape
from proxy.rewrite.planner import Planner
from proxy.rewrite.policy import policy_for

REQUESTS = 4
MOST_GROWTH = 15  # for ten times the size

Shape = Callable[[int, int], Json]
"""Takes a size and the number of a request."""


def rules(size: int) -> str:
    return "\n".join(f"- Parcels of class {n} go by barge unless they are marked otherwise." for n in range(size // 68))


def chat(system: str, user: str, tools: list[Json] | None = None) -> Json:
    return {"messages": [{"role": "system", "content": system}, {"role": "user", "content": user}], "tools": tools}


def system_text(size: int, number: int) -> Json:
    return chat(f"Depot: {number}\n\n# Rules\n{rules(size)}", f"Question {number}")


def user_message(size: int, number: int) -> Json:
    return chat("Route parcels.", f"<parcel>\nNumber {number}\n</parcel>\n\n{rules(size)}")


def tools(size: int, number: int) -> Json:
    descriptions = [f"Lists depot {number}.", *(f"Routes group {n}.\n{rules(2000)}" for n in range(size // 2000))]
    functions = [{"name": f"tool_{n}", "description": text} for n, text in enumerate(descriptions)]
    return chat("Route parcels.", f"Question {number}", [{"type": "function", "function": one} for one in functions])


def documents(size: int, number: int) -> Json:
    """Every second request ends with the first half of the documents that the one before it had."""
    half = size // 10_000
    order = [run * half + n for run in (2 * number, 2 * number + 1 - 3 * (number % 2)) for n in range(half)]
    passages = [
        f'<doc id="{n}">\n' + "\n".join(f"Lock {n} of canal {k} opens at dawn." for k in range(140)) + "\n</doc>"
        for n in order
    ]
    return chat("Route parcels by the following documents:\n" + "\n".join(passages), f"Question {number}")


def serve(requests: list[Json]) -> tuple[str, ...]:
    """Learn from the requests and rewrite them. Returns what was done to the last."""
    policy = policy_for(RewriteOptions(documents="order"), "full", "auto", TemplateShape(), passed_probe=False)
    planner, actions = Planner(), tuple[str, ...]()
    for number, request in enumerate(requests):
        prompt = CHAT.prompt(request)
        assert prompt is not None
        rewrite = planner.step(Scope("", ""), prompt, policy, {}, number).rewrite
        CHAT.apply(request, rewrite)
        actions = rewrite.actions
    return actions


def measure(shape: Shape, size: int) -> tuple[float, int]:
    """The least CPU time of two runs, and the peak of memory."""
    requests = [shape(size, number) for number in range(REQUESTS)]
    times = []
    for _ in range(2):
        started = time.process_time()
        if not serve(requests):
            sys.exit(f"{shape.__name__}: nothing was rewritten, so the figures would prove nothing")
        times.append(time.process_time() - started)
    tracemalloc.start()
    serve(requests)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return min(times), peak


def main() -> int:
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter).parse_args()
    print("| part | size | CPU at a tenth | CPU | times | memory at a tenth | memory | times |\n" + "|---" * 8 + "|")
    worst = 0.0
    # A user message of over 64,000 characters is not rearranged.
    for shape, size in {system_text: 1_000_000, user_message: 60_000, tools: 1_000_000, documents: 1_000_000}.items():
        (cpu, memory), (more_cpu, more_memory) = measure(shape, size // 10), measure(shape, size)
        times = f"{cpu * 1000:.0f} ms | {more_cpu * 1000:.0f} ms | {more_cpu / cpu:.1f}"
        sizes = f"{memory / 1e6:.1f} MB | {more_memory / 1e6:.1f} MB | {more_memory / memory:.1f}"
        print(f"| {shape.__name__.replace('_', ' ')} | {size // 1000} kB | {times} | {sizes} |", flush=True)
        worst = max(worst, more_cpu / cpu, more_memory / memory)
    return int(worst > MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
