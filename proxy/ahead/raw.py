"""Has llama.cpp or Ollama read a piece of a rendered prompt. Unlike a chat, it can end anywhere."""

from collections import defaultdict
from time import monotonic
from typing import NamedTuple

from proxy.dialects.as_chat import is_converted
from proxy.dialects.caps import FEWEST_TOKENS
from proxy.dialects.registry import OLLAMA_CHAT
from proxy.dialects.shapes import as_count, as_list, as_object, decode_object
from proxy.engines.engine import Engine
from proxy.engines.idle import Needs, Reply, WorkTurn
from proxy.engines.own_calls import Skipped, status_error
from proxy.engines.pacing import Backoff
from proxy.model.dialect import Dialect
from proxy.model.outcome import Usage
from proxy.prompt.parts import Json

# It keeps a call from being exactly what a slot holds, on which llama.cpp can abort. The checkpoint that the engine
# saves four tokens before the end then lies just inside the prefix, however the prefix's last word is split.
FILLER = "~"
MISSING = (404, 405, 501)
LOSS_STRIKES = 4
SLOT_FIELDS = ("id_slot", "lora")


class NoRawPrompts(Skipped):
    """The server does not pass on the route."""


class Read(NamedTuple):
    usage: Usage
    seconds: float


class RawPrompts:
    """For one engine. It stops for an API whose requests did not reuse what was read for them."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._missing_since: float | None = None
        self._losses: defaultdict[str, Backoff] = defaultdict(Backoff)

    def can_read(self, dialect: Dialect, request: Json) -> bool:
        info = self._engine.info
        if (
            not info.profile.retention.slots
            or self._missing_since == info.since
            or request.get("cache_prompt") is False
        ):
            return False
        # Other APIs are rendered from Warmfront's own conversion, which only the engine's counts can confirm.
        is_checked = info.profile.reports_cached_tokens or not is_converted(dialect)
        return is_checked and monotonic() >= self._losses[dialect.name].until

    async def read(self, turn: WorkTurn, request: Json, text: bytes, needs: Needs | None = None) -> Read:
        """`text` is the start of the request's rendering. Raises `Unavailable` or `Failure`."""
        profile, prompt = self._engine.info.profile, text.decode(errors="ignore")
        body: Json = {"model": request.get("model"), "prompt": prompt + FILLER, "stream": False}
        if profile.kind == "llamacpp":
            own = {name: request[name] for name in SLOT_FIELDS if name in request}
            # Left to itself, the model might stop at once, or write half a character, for which the engine answers 500.
            options = {"n_predict": FEWEST_TOKENS, "logit_bias": [[FILLER, 100]], "response_fields": ["timings"]}
            path, body = "/completion", {**body, **options, **own}
        elif profile.places_checkpoints:
            path, body = "/api/generate", {**body, "raw": True, "options": {"num_predict": FEWEST_TOKENS}}
        else:  # Ollama's own runner resumes from the end of what it has read, and does not read its last token
            path, body = "/api/generate", {**body, "prompt": prompt, "raw": True, "options": {"num_predict": 1}}
        response, seconds = await self._post(turn, path, body, needs)
        return Read(self._usage(decode_object(response.body) or {}), seconds)

    async def park(self, turn: WorkTurn) -> None:
        """Have llama.cpp move its idle slots to its RAM cache, as any task does. One with no tokens reads nothing."""
        await self._post(turn, "/completion", {"model": turn.work.model, "prompt": [[]], "n_predict": FEWEST_TOKENS})

    async def count(self, turn: WorkTurn, text: bytes) -> int | None:
        """The tokens of a rendering, if the engine tells."""
        if self._engine.info.profile.kind != "llamacpp":
            return None
        body = {"model": turn.work.model, "content": text.decode(errors="ignore"), "add_special": True}
        response, _ = await turn.post("/tokenize", body)
        return len(as_list((decode_object(response.body) or {}).get("tokens"))) or None

    def count_reuse(self, dialect: Dialect, was_reused: bool) -> None:
        if not was_reused:
            self._losses[dialect.name].fail(monotonic(), LOSS_STRIKES)

    async def _post(self, turn: WorkTurn, path: str, body: Json, needs: Needs | None = None) -> Reply:
        reply = await turn.post(path, body, needs)
        if (status := reply.response.status) in MISSING:
            self._missing_since = self._engine.info.since
            raise NoRawPrompts(f"{path} answered {status}")
        if status != 200:
            raise status_error(path, status)
        return reply

    def _usage(self, answer: Json) -> Usage:
        profile = self._engine.info.profile
        if profile.kind == "ollama":
            usage = OLLAMA_CHAT.usage(answer)
            return usage if profile.reports_cached_tokens else Usage(usage.prompt)
        timings = as_object(answer.get("timings"))
        read, cached = as_count(timings.get("prompt_n")), as_count(timings.get("cache_n"))
        return Usage() if read is None or cached is None else Usage(read + cached, cached)
