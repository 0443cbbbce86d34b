"""Engines that fail as the real ones do, and write down each answer that they give."""

import asyncio
import itertools
import random
import re
import time
from collections import Counter, defaultdict

from testkit import wire
from testkit.engine import EngineCall, ScriptedEngine

TENANT_HEADER = "x-sent-by"  # Warmfront passes it on and does not read it
WORDS = 4
SECONDS_PER_WORD = 0.02
FAULTS = {"none": 80, "abort": 4, "drop": 4, "error event": 3, "empty": 3, "status 503": 3, "stall": 3}
HIDES_ABORTS = {"vllm": wire.RESPONSES, "sglang": wire.MESSAGES}
ABORT_ENDINGS = {wire.MESSAGES: None, wire.RESPONSES: "cancelled", wire.OLLAMA_CHAT: None, wire.OLLAMA_GENERATE: None}
SHUTDOWN_SECONDS = 1  # for which an engine aborts every request, and passes its health check
DOWN_SECONDS = 1

Question = tuple[str, str, str]  # the tenant, the path and the text


class Ledger:
    """No two calls get the same answer, so an answer shows which call it came from."""

    def __init__(self) -> None:
        self.whole: defaultdict[Question, set[str]] = defaultdict(set)
        self.faults: Counter[str] = Counter()
        self.serials = itertools.count(1)


class FaultyEngine:
    def __init__(self, kind: str, ledger: Ledger, seed: int) -> None:
        self.server = ScriptedEngine()
        self.server.script = self._answer
        self.server.pages |= _pages(kind)
        self._kind = kind
        self._ledger = ledger
        self._rng = random.Random(f"{kind} {seed}")
        self._shutting_down = False

    def restart(self) -> None:
        """Abort all answers, as vLLM does on SIGTERM, and come back later."""
        self._ledger.faults["restart"] += 1
        self.server.statuses["/ready"] = 503
        self._shutting_down = True
        time.sleep(SHUTDOWN_SECONDS)
        self.server.stop()
        time.sleep(DOWN_SECONDS)
        self._shutting_down = False
        self.server.statuses.clear()
        self.server.start()

    async def _answer(self, call: EngineCall) -> None:
        self.server.calls.clear()
        texts = re.findall(r"question \d+", call.body.decode())
        questions = [(call.headers.get(TENANT_HEADER, ""), call.path, text) for text in texts]
        [fault] = self._rng.choices(list(FAULTS), list(FAULTS.values()))
        if not questions:  # a request of Warmfront's own
            await call.respond(wire.document(call.path, "own", "Hi", "abort" if self._shutting_down else "stop"))
        elif fault == "status 503":
            self._ledger.faults[fault] += 1
            await call.respond({"error": {"message": "busy"}}, 503)
        elif call.path in wire.VECTOR_PATHS:
            await self._embed(call, questions, fault)
        else:
            await self._generate(call, questions[0], fault)

    async def _embed(self, call: EngineCall, questions: list[Question], fault: str) -> None:
        await asyncio.sleep(SECONDS_PER_WORD)
        await self._break_off(call, fault)
        vectors = [[next(self._ledger.serials) + 0.5] for _ in questions]
        for question, vector in zip(questions, vectors, strict=True):
            self._ledger.whole[question].add(str(vector))
        data = [{"index": index, "embedding": vector} for index, vector in enumerate(vectors)]
        await call.respond({"data": data} if call.path == wire.EMBEDDINGS else {"embeddings": vectors})

    async def _generate(self, call: EngineCall, question: Question, fault: str) -> None:
        path, stream, name, text = call.path, call.json["stream"], f"call-{next(self._ledger.serials)}", ""
        if stream:
            await call.start(content_type="application/x-ndjson" if self._kind == "ollama" else "text/event-stream")
            await call.write(wire.opening(path, name))
        hides = HIDES_ABORTS.get(self._kind) == path
        if hides and fault == "abort":  # of a single request on a healthy engine, which nothing could show
            fault = "none"
        for number in range({"none": WORDS, "empty": 0}.get(fault, WORDS // 2)):
            if number and self._shutting_down:
                fault = "hidden abort" if hides else "abort"
                break
            text += (word := f"{name}/{number} ")
            if stream:
                await call.write(wire.piece(path, name, word))
            await asyncio.sleep(SECONDS_PER_WORD)
        await self._break_off(call, fault)
        if fault == "none":
            self._ledger.whole[question].add(text)
        else:
            self._ledger.faults[fault] += 1
        await _finish(call, name, text, fault)

    async def _break_off(self, call: EngineCall, fault: str) -> None:
        if fault in ("drop", "stall"):
            self._ledger.faults[fault] += 1
            await (call.drop() if fault == "drop" else asyncio.Event().wait())


async def _finish(call: EngineCall, name: str, text: str, fault: str) -> None:
    path = call.path
    ending = ABORT_ENDINGS.get(path, "abort") if fault == "abort" else wire.normal_ending(path)
    error = {"error": {"message": "out of memory"}} if fault == "error event" else {}
    if call.json["stream"]:
        await call.write(wire.framed(path, error) if error else b"", wire.closing(path, name, text, ending))
    else:
        await call.respond(wire.document(path, name, text, ending) | error)


def _pages(kind: str) -> dict[str, object]:
    if kind != "ollama":
        listing = {"object": "list", "data": [{"id": wire.MODEL, "owned_by": kind}]}
        return {"/v1/models": listing, "/server_info": {"page_size": 1}, "/health": {}, "/ready": {}}
    models = {"models": [{"name": wire.OLLAMA_MODEL, "digest": "abc", "context_length": 4096}]}
    listing = {"object": "list", "data": [{"id": wire.OLLAMA_MODEL}]}
    return {"/v1/models": listing, "/api/version": {"version": "0.24.0"}, "/api/tags": models, "/api/ps": models}
