"""Under steady load through two replicas, a pool found by DNS goes from two engines to four and back."""

import argparse
import asyncio
import itertools
import random
import tempfile
import time
from collections import Counter
from contextlib import ExitStack

import httpx

from loadtests.cluster.network import private_network
from testkit import prose
from testkit.engine import DONE, EngineCall, ScriptedEngine, chunk, completion
from testkit.proxy import CHAT, content_of, in_process
from testkit.redis_server import RedisServer

NAME, PORT = "engines.cluster.test", 8000
ADDRESSES = [f"127.0.0.{number}" for number in (2, 3, 4, 5)]
SYSTEM = prose.paragraph(random.Random("system"), 3000)
ANSWER_SECONDS = 0.2
PAUSE_SECONDS = 1.0  # between the turns of a conversation, on average
GRACE_SECONDS = 1.0  # from leaving the name to stopping, which is less than a replica takes to notice
MOVED = "turns that were moved to one of the first two engines"


class Pod:
    """An engine that poses as vLLM, and answers with its address."""

    def __init__(self, address: str) -> None:
        self.engine = ScriptedEngine(host=address, port=PORT)
        self.engine.pages |= {
            "/v1/models": {"object": "list", "data": [{"id": "m", "owned_by": "vllm"}]},
            "/metrics": b"vllm:num_requests_running 0.0\n",
            "/health": {},
        }
        self.engine.script = self._answer
        self.was_warmed = False
        self.answers = self.open = 0
        self.is_stopping = False

    async def _answer(self, call: EngineCall) -> None:
        if "max_tokens" in call.json:  # the clients set no limit, so this call is Warmfront's own
            self.was_warmed |= not self.answers and SYSTEM in str(call.json["messages"][0]["content"])
            return await call.respond(completion("", usage={"prompt_tokens": len(call.body) // 4}))
        if self.is_stopping:
            return await call.drop()
        self.answers += 1
        self.open += 1
        try:
            if not call.json["stream"]:
                await asyncio.sleep(ANSWER_SECONDS)
                return await call.respond(completion(self.engine.host))
            await call.write(chunk({"role": "assistant", "content": self.engine.host}))
            await asyncio.sleep(ANSWER_SECONDS)
            return await call.write(chunk(finish="stop"), DONE)
        finally:
            self.open -= 1

    async def stop(self) -> None:
        """As a server on SIGTERM: it takes no more requests, and finishes those that it has."""
        self.is_stopping = True
        while self.open:  # noqa: ASYNC110 (it changes in another thread)
            await asyncio.sleep(0.01)
        await asyncio.to_thread(self.engine.stop)


async def talk(
    user: int, turns: int, replicas: list[str], zone: dict[str, list[str]], end: float, counts: Counter[str]
) -> None:
    """Holds one conversation after another. Each turn goes to either replica."""
    rng = random.Random(user)
    async with httpx.AsyncClient(timeout=30, trust_env=False, verify=False) as client:
        for conversation in itertools.count():
            messages, last = [{"role": "system", "content": SYSTEM}], None
            for turn in range(rng.randint(turns // 2, 3 * turns // 2)):
                await asyncio.sleep(rng.uniform(0, 2 * PAUSE_SECONDS))
                if time.monotonic() > end:
                    return
                question = f"{user}/{conversation}/{turn}: {prose.paragraph(rng, 200)}"
                messages.append({"role": "user", "content": question})
                body = {"model": "m", "messages": messages, "stream": rng.random() < 0.5}
                response = await client.post(rng.choice(replicas) + CHAT, json=body)
                counts["requests"] += 1
                if response.status_code != 200 or '"error"' in response.text:
                    counts["failed"] += 1
                    break
                engine = content_of(response)
                counts[_course(last, engine, zone[NAME])] += 1
                messages.append({"role": "assistant", "content": engine})
                last = engine


def _course(last: str | None, engine: str, listed: list[str]) -> str:
    if last is None:
        return "first turns"
    if engine == last:
        return "turns that stayed on their engine"
    if last not in listed:
        return "turns whose engine had left"
    return MOVED if engine in ADDRESSES[:2] else "turns that were moved to a new engine"


async def run(options: argparse.Namespace, replicas: list[str], pods: list[Pod], zone: dict[str, list[str]]) -> int:
    counts: Counter[str] = Counter({"requests": 0, "failed": 0, MOVED: 0})
    seconds = options.seconds
    end = time.monotonic() + 3 * seconds
    async with asyncio.TaskGroup() as group:
        for user in range(options.users):
            group.create_task(talk(user, options.turns, replicas, zone, end, counts))
        await asyncio.sleep(seconds)
        zone[NAME] = ADDRESSES
        await asyncio.sleep(seconds)
        zone[NAME] = ADDRESSES[:2]
        await asyncio.sleep(GRACE_SECONDS)
        await asyncio.gather(*(pod.stop() for pod in pods[2:]))
    for name, count in counts.items():
        print(f"{name}: {count}")
    print("answers of each engine:", *(pod.answers for pod in pods))
    print("new engines that read the system text before their first client:", sum(pod.was_warmed for pod in pods[2:]))
    return int(bool(counts["failed"]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--users", type=int, default=24)
    parser.add_argument("--turns", type=int, default=10, help="of a conversation, on average")
    parser.add_argument("--seconds", type=float, default=30, help="of each of the three phases")
    options = parser.parse_args()
    with private_network() as zone, ExitStack() as stack:
        zone[NAME] = ADDRESSES[:2]
        pods = [Pod(address) for address in ADDRESSES]
        for pod in pods:
            stack.callback(pod.engine.start().stop)
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        stack.callback((redis := RedisServer(folder).start()).stop)
        flags = ["--upstream", f"dns+http://{NAME}:{PORT}", "--redis", redis.url]
        env = {"WARMFRONT_AHEAD": "auto", "WARMFRONT_TIMEOUTS__REDIS": "5"}
        replicas = [
            stack.enter_context(in_process(*flags, env=env | {"XDG_STATE_HOME": f"{folder}/{number}"})).url
            for number in range(2)
        ]
        return asyncio.run(run(options, replicas, pods, zone))


if __name__ == "__main__":
    raise SystemExit(main())
