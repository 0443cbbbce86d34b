"""One run. The seed fixes each client's requests and each sequence of faults, though not how they interleave."""

import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field

import httpx

from testkit import wire
from testkit.faults.engines import TENANT_HEADER, FaultyEngine, Ledger
from testkit.proxy import Proxy
from testkit.redis_server import RedisServer
from testkit.topologies import redis_server

TENANTS = ("red", "green", "blue")
QUESTIONS = [f"question {number}" for number in range(3)]
PATHS = (*wire.TEXT_PATHS, *wire.VECTOR_PATHS)
CLIENTS = 12
THINK_SECONDS = 0.02
REFRESH_SHARE = 0.15  # of requests say `no-cache`, so that the engines always have answers under way
SETTINGS = {
    "tenants": {name: {"keys": [f"key-{name}"]} for name in TENANTS},
    "cache_ttl": 5,
    "timeouts": {"first_byte": 1, "idle": 0.5},
}


@dataclass
class Report:
    ledger: Ledger = field(default_factory=Ledger)
    results: list[tuple[str, str]] = field(default_factory=list)
    """The path of each request, and how it ended."""
    hit_ids: list[str] = field(default_factory=list)
    wrong: list[str] = field(default_factory=list)
    internal_errors: float = 0
    """By the replicas' own count. A 500 may be an engine's, and an error in a stream has status 200."""

    def count(self, result: str) -> Counter[str]:
        return Counter(path for path, seen in list(self.results) if seen == result)

    def checks(self) -> dict[str, bool]:
        return {
            "every hit is a whole answer to its tenant's request": not self.wrong,
            "no two hits have one id": len(set(self.hit_ids)) == len(self.hit_ids),
            "every API had hits": set(self.count("hit")) == set(PATHS),
            "Warmfront itself never failed": not (self.internal_errors or self.count("broken connection")),
        }


def run(
    start_replica: Callable[..., AbstractContextManager[Proxy]], seed: int, is_enough: Callable[[Report, float], bool]
) -> Report:
    """Send requests until `is_enough(report, seconds so far)`."""
    report, over = Report(), threading.Event()
    with ExitStack() as stack:
        redis = stack.enter_context(redis_server())
        engines = [FaultyEngine(kind, report.ledger, seed) for kind in ("vllm", "sglang", "ollama")]
        for engine in engines:
            stack.callback(engine.server.start().stop)
        settings = {"upstream": [engine.server.url for engine in engines], "redis": redis.url, **SETTINGS}
        replicas = [stack.enter_context(start_replica(**settings)) for _ in range(2)]
        threads = stack.enter_context(ThreadPoolExecutor(CLIENTS + len(engines) + 1))
        stack.callback(over.set)

        def repeat(name: str, step: Callable[[random.Random], None], pause: float) -> None:
            rng = random.Random(f"{name} {seed}")
            while not over.wait(pause * rng.uniform(0.2, 1.8)):
                step(rng)

        steps = [(lambda rng: _ask(rng, replicas, report), THINK_SECONDS)] * CLIENTS
        steps += [(lambda _, engine=engine: engine.restart(), 3) for engine in engines]
        steps.append((lambda rng: _freeze(redis, rng.uniform(0.3, 0.8), report), 2))
        jobs = [threads.submit(repeat, str(number), *step) for number, step in enumerate(steps)]
        started = time.monotonic()
        while not (is_enough(report, time.monotonic() - started) or any(job.done() for job in jobs)):
            time.sleep(0.1)
        over.set()
        for job in jobs:
            job.result()
        report.internal_errors = sum(each.metric("requests_total", outcome="internal_error") for each in replicas)
    return report


def _freeze(redis: RedisServer, seconds: float, report: Report) -> None:
    report.ledger.faults["Redis frozen"] += 1
    redis.freeze()
    time.sleep(seconds)
    redis.thaw()


def _ask(rng: random.Random, replicas: Sequence[Proxy], report: Report) -> None:
    tenant, path, stream = rng.choice(TENANTS), rng.choice(PATHS), rng.random() < 0.5
    questions = rng.sample(QUESTIONS, 2 if path in wire.VECTOR_PATHS else 1)
    headers = {"authorization": f"Bearer key-{tenant}", TENANT_HEADER: tenant}
    if rng.random() < REFRESH_SHARE:
        headers["cache-control"] = "no-cache"
    try:
        response = rng.choice(replicas).http.post(path, json=wire.request(path, questions, stream), headers=headers)
    except httpx.TransportError:
        report.results.append((path, "broken connection"))
        return
    result = response.headers["x-cache"].lower() if response.status_code == 200 else f"status {response.status_code}"
    report.results.append((path, result))
    if result == "hit":
        name, answers = wire.read(path, response.text, stream)
        report.hit_ids += [name] if name else []
        for question, answer in zip(questions, answers, strict=True):
            if answer not in report.ledger.whole[tenant, path, question]:
                report.wrong.append(f"{tenant} asked {path} {question!r} and got {answer!r}")
