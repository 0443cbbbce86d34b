"""The `warmfront` command under a sampling profiler. SIGUSR1 starts it, and SIGUSR2 writes its counts to `$SAMPLES`.

It samples by CPU time. One that looks in from outside finds the process mostly where the scheduler stopped it.
"""

import json
import os
import runpy
import signal
from collections import Counter
from pathlib import Path
from types import FrameType

SECONDS_BETWEEN_SAMPLES = 0.001


def part_of(frame: FrameType | None) -> str:
    """A library's time counts for the part of Warmfront that called it."""
    while frame is not None:
        package, *names = frame.f_globals.get("__name__", "").split(".")
        if package == "uvicorn":
            return "uvicorn and the event loop"
        if package == "proxy" and names:
            return names[0]
        frame = frame.f_back
    return "other"


def function_of(frame: FrameType | None) -> str:
    """The innermost of Warmfront's functions, or else the part."""
    own = frame
    while own is not None and not own.f_globals.get("__name__", "").startswith(("proxy.", "uvicorn")):
        own = own.f_back
    return f"{own.f_globals['__name__']}.{own.f_code.co_qualname}" if own else part_of(frame)


def main() -> None:
    samples: Counter[str] = Counter()
    name_of = function_of if os.environ.get("BY_FUNCTION") else part_of

    def start(*_: object) -> None:
        samples.clear()
        signal.setitimer(signal.ITIMER_PROF, SECONDS_BETWEEN_SAMPLES, SECONDS_BETWEEN_SAMPLES)

    def stop(*_: object) -> None:
        signal.setitimer(signal.ITIMER_PROF, 0)
        Path(os.environ["SAMPLES"]).write_text(json.dumps(samples))

    signal.signal(signal.SIGPROF, lambda _, frame: samples.update([name_of(frame)]))
    signal.signal(signal.SIGUSR1, start)
    signal.signal(signal.SIGUSR2, stop)
    runpy.run_module("proxy", run_name="__main__")


if __name__ == "__main__":
    main()
