"""Has llama.cpp or Ollama read a piece of a rendered prompt. Unlike a chat, it can end anywhere."""

from collections import defaultdict
from dataclasses import dataclass
from time import monotonic
from typing import NamedTuple

from proxy.dialects.caps import FEWEST_TOKENS
from proxy.dialects.registry import CHAT, OLLAMA_CHAT
from proxy.dialects.shapes import as_count, as_object, decode_object
from proxy.engines.engine import Engine
from proxy.engines.idle import Needs, Turn
from proxy.engines.own_calls import Skipped, status_error
from proxy.engines.pacing import Backoff
from proxy.engines.prefix_cache import Held, PrefixCache, Sender
from proxy.engines.resuming import as_measured
from proxy.model.dialect import Dialect
from proxy.model.outcome import Usage
from proxy.prompt.parts import Json
from proxy.prompt.prefixes import Parts, common_size

# It keeps a call from being exactly what a slot holds, on which llama.cpp can abort. The checkpoint that the engine
# saves four tokens before the end then lies just inside the prefix, however the prefix's last word is split.
FILLER = "~"
MISSING = (404, 405, 501)
SLACK_TOKENS = 96  # llama.cpp saves no checkpoint within 64 tokens of another
LOSS_STRIKES = 4
SLOT_FIELDS = ("id_slot", "lora")


class NoRawPrompts(Skipped):
    """The server does not pass on the route."""


class Read(NamedTuple):
    usage: Usage
    seconds: float


@dataclass(frozen=True)
class Left:
    """What the latest call left in the engine."""

    dialect: Dialect
    held: Held
    tokens: int


class RawPrompts:
    """For one engine. It stops for an API whose requests did not reuse what was read for them."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._missing_since: float | None = None
        self._losses: defaultdict[str, Backoff] = defaultdict(Backoff)
        self._left: Left | None = None

    def can_read(self, dialect: Dialect, request: Json) -> bool:
        info = self._engine.info
        if (
            not info.profile.retention.slots
            or self._missing_since == info.since
            or request.get("cache_prompt") is False
        ):
            return False
        # Other APIs are rendered from Warmfront's own conversion, which only the engine's counts can confirm.
        is_checked = info.profile.reports_cached_tokens or dialect in (CHAT, OLLAMA_CHAT)
        return is_checked and monotonic() >= self._losses[dialect.name].until

    async def read(self, turn: Turn, request: Json, text: bytes, needs: Needs | None = None) -> Read:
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
        response, seconds = await turn.post(path, body, needs)
        if response.status in MISSING:
            self._missing_since = self._engine.info.since
            raise NoRawPrompts(f"{path} answered {response.status}")
        if response.status != 200:
            raise status_error(path, response.status)
        return Read(self._usage(decode_object(response.body) or {}), seconds)

    def record(self, cache: PrefixCache, dialect: Dialect, parts: Parts, sender: Sender, usage: Usage) -> Held:
        """A call has read these parts."""
        self.check(cache, self.left_for(cache, parts), usage)
        held, _ = cache.insert(parts, sender, filler=min(cache.retention.checkpoints, default=0))
        self._left = Left(dialect, held, usage.prompt) if usage.prompt else None
        return held

    def left_for(self, cache: PrefixCache, parts: Parts) -> Left | None:
        """The latest call, if this prompt comes right after it and has all of it."""
        left = self._left
        is_latest = left is not None and cache.slots[-1:] == [left.held]
        return left if left and is_latest and common_size(left.held.parts, parts) == left.held.size else None

    def check(self, cache: PrefixCache, left: Left | None, usage: Usage) -> bool:
        """Learn from the counts for a prompt that should have resumed from a call. False if that call was lost."""
        if left is None or usage.cached is None:
            return True
        profile, lacks = self._engine.info.profile, left.tokens - usage.cached
        if profile.places_checkpoints and lacks == profile.checkpoints[0]:
            cache.retention = as_measured(cache.retention, profile, 0, resumed=False)
        if lacks > SLACK_TOKENS:
            self._losses[left.dialect.name].fail(monotonic(), LOSS_STRIKES)
            return False
        return True

    def forget(self) -> None:
        self._left = None

    def _usage(self, answer: Json) -> Usage:
        profile = self._engine.info.profile
        if profile.kind == "ollama":
            usage = OLLAMA_CHAT.usage(answer)
            return usage if profile.reports_cached_tokens else Usage(usage.prompt)
        timings = as_object(answer.get("timings"))
        read, cached = as_count(timings.get("prompt_n")), as_count(timings.get("cache_n"))
        return Usage() if read is None or cached is None else Usage(read + cached, cached)
