"""Does a new order within a user message harm the answers? Asks a real engine directly and through Warmfront.

python -m loadtests.reordering template --upstream http://127.0.0.1:8080
"""

import argparse
import json
import statistics
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import openai

from loadtests.reordering.job import Job
from loadtests.reordering.passages import retrieval
from loadtests.reordering.tickets import classification
from testkit import processes

MOST_LOSS = 3.0  # percentage points
JOBS = {"template": (classification, "keep"), "documents": (retrieval, "order")}


class Reply(NamedTuple):
    text: str
    rewrite: str


def replies(client: openai.OpenAI, model: str, prompts: Sequence[str], limit: int) -> list[Reply]:
    create = client.chat.completions.with_raw_response.create
    responses = [
        create(model=model, messages=[{"role": "user", "content": prompt}], temperature=0, max_tokens=limit)
        for prompt in prompts
    ]
    return [
        Reply(raw.parse().choices[0].message.content or "", raw.headers.get("x-warmfront-rewrite", ""))
        for raw in responses
    ]


def report(name: str, marks: Sequence[tuple[bool, bool]]) -> float:
    """Print a row for these pairs of marks, and return their mean difference in percentage points."""
    changes = [100.0 * (after - before) for before, after in marks]
    mean, margin = statistics.fmean(changes), 1.96 * statistics.stdev(changes) / len(changes) ** 0.5
    right = [sum(side) for side in zip(*marks, strict=True)]
    interval = f"{mean:+.1f} ({mean - margin:+.1f} to {mean + margin:+.1f})"
    print("|", " | ".join(map(str, [name, len(marks), *right, changes.count(-100), changes.count(100), interval])), "|")
    return mean


def compare(job: Job, direct: Sequence[Reply], proxied: Sequence[Reply]) -> bool:
    """Only the cases that were rewritten count, as the others would water the difference down."""
    print("Rewrites:", dict(Counter(reply.rewrite for reply in proxied)))
    rows = [row for row in zip(job.cases, direct, proxied, strict=True) if job.rewrite in row[2].rewrite]
    if len(rows) < max(2, len(job.cases) / 2):
        sys.exit(f"Only {len(rows)} cases were rewritten as `{job.rewrite}`, so the check would prove nothing")
    print("\n| check | cases | right as sent | right as rewritten | lost | won | difference in points (95% interval) |")
    print("|---" * 7 + "|")
    differences = []
    for name, check in job.checks.items():
        marks = [(check(a.text, case.expected[name]), check(b.text, case.expected[name])) for case, a, b in rows]
        differences.append(report(name, marks))
        if not any(as_sent for as_sent, _ in marks):
            sys.exit(f"No {name} was right as sent, so the check proves nothing")
    return min(differences) >= -MOST_LOSS


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=JOBS)
    parser.add_argument("--upstream", required=True, metavar="URL", help="an engine that asks for no key")
    parser.add_argument("--model", help="default: the engine's first")
    parser.add_argument("--cases", type=int, help="default: all")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--save", type=Path, metavar="FILE.json", help="write every case and reply here")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    make, documents = JOBS[options.job]
    job = make(options.seed)
    job = job._replace(cases=job.cases[: options.cases])
    prompts = [case.prompt for case in job.cases]
    upstream = options.upstream.rstrip("/").removesuffix("/v1")
    engine = openai.OpenAI(base_url=f"{upstream}/v1", api_key="none", max_retries=0)
    model = options.model or engine.models.list().data[0].id
    mode = "full" if job.rewrite == "user-template" else "system-only"  # a user message moves only with approval
    with processes.warmfront(
        "--upstream", upstream, cache="off", rewrite={"documents": documents, "mode": mode}
    ) as proxy:
        front = engine.with_options(base_url=f"{proxy.url}/v1")
        replies(front, model, job.lessons, limit=1)
        proxied = replies(front, model, prompts, job.answer_tokens)
    direct = replies(engine, model, prompts, job.answer_tokens)
    if options.save:
        options.save.write_text(json.dumps(list(zip(job.cases, direct, proxied, strict=True))), encoding="utf-8")
    holds = compare(job, direct, proxied)
    print("\nThe answers hold." if holds else "\nThe answers suffer.")
    return int(not holds)


if __name__ == "__main__":
    sys.exit(main())
