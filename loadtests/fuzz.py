"""Fuzzes the HTTP server, the HTTP client and the stream formats for a bounded time. It opens no socket."""

import argparse
import asyncio
import logging
import time
from collections import Counter

from testkit.fuzz.targets import TARGETS, check

MAX_FAULTS = 3


async def fuzz(name: str, seed: int, seconds: float) -> bool:
    kinds: Counter[str] = Counter()
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline and kinds["FAULT"] < MAX_FAULTS:
        try:
            kinds[await check(name, seed)] += 1
        except Exception as error:
            kinds["FAULT"] += 1
            print(f"{name}, seed {seed}: {error!r:.2000}")
        seed += 1
    print(f"{name}: {kinds.total():,} inputs, {dict(kinds)}")
    return not kinds["FAULT"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m loadtests.fuzz", description=__doc__)
    parser.add_argument("--target", action="append", choices=TARGETS, help="default: all")
    parser.add_argument("--seconds", type=float, default=60, help="for each target")
    parser.add_argument("--seed", type=int, default=0, help="the first one")
    options = parser.parse_args()
    logging.getLogger("uvicorn.error").setLevel(logging.ERROR)
    passed = [asyncio.run(fuzz(name, options.seed, options.seconds)) for name in options.target or TARGETS]
    raise SystemExit(not all(passed))


if __name__ == "__main__":
    main()
