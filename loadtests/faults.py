"""A long run, with each replica in a process of its own."""

import argparse
import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from loadtests.gateway.processes import conclude
from testkit.faults.run import run
from testkit.proxy import Proxy, in_process


@contextmanager
def start_replica(**settings: object) -> Iterator[Proxy]:
    with in_process(**settings) as replica:
        yield replica
        for line in [line for line in replica.log() if line["level"] == "error"][:10]:
            print("a replica logged:", line)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seconds", type=float, default=180)
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()
logging.getLogger("uvicorn.error").disabled = True  # only the engines run in this process, and they fail on purpose
report = run(start_replica, options.seed, lambda _, seconds: seconds > options.seconds)
print("requests:", len(report.results), dict(Counter(result for _, result in report.results).most_common()))
print("hits:", dict(report.count("hit")))
print("faults:", dict(report.ledger.faults.most_common()))
print(f"wrong hits: {len(report.wrong)}", *report.wrong[:10], sep="\n  ")
conclude(report.checks())
