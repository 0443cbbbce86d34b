"""Adds token ids to a request, once the engine's own tokenizer has been checked to give the same ids."""

import time
from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec
from cachetools import LRUCache, TTLCache

from proxy.dialects.shapes import as_list, as_object, decode_object
from proxy.model.dialect import Changes
from proxy.model.errors import Failure
from proxy.prompt.parts import Json
from proxy.telemetry.metrics import Metrics
from proxy.tokens.encoder import Encoder, Tokenized
from proxy.tokens.engine_call import TEMPLATE_FIELDS, EngineCall
from proxy.tokens.ids import pack, unpack
from proxy.tokens.rendering import render_chat, render_raw

if TYPE_CHECKING:
    from proxy.tokens.tokenizer import Tokenizer

FIRST_CHECKS = 3
CHECK_EVERY = 100
CHECK_EVERY_SECONDS = 60
PAUSE_SECONDS = 60
MAX_REMEMBERED = 4096
MISMATCH = "tokenizes differently from the configured tokenizer"

# What `/tokenize` takes, and so what can be checked.
PROMPT_FIELDS = frozenset(("model", "messages", "prompt", "tools", *TEMPLATE_FIELDS))
# Any other field might change the prompt in a way that no check would show.
INERT_FIELDS = frozenset((
    "cache_salt", "frequency_penalty", "ignore_eos", "logit_bias", "logprobs", "max_completion_tokens", "max_tokens",
    "metadata", "min_p", "min_tokens", "n", "parallel_tool_calls", "presence_penalty", "priority", "prompt_cache_key",
    "repetition_penalty", "return_token_ids", "safety_identifier", "seed", "stop", "stop_token_ids", "store", "stream",
    "stream_options", "temperature", "top_k", "top_logprobs", "top_p", "user",
))  # fmt: skip
# Two tokenizers can agree on plain English and differ on these.
PROBE = (
    "It's  2,048.50 €,   12345!\r\n\n\tnaïve nai\u0308ve ﬁ Ǆ ２ 你好 привет مرحبا"
    " 👩\u200d🔬 \u00a0 f(x)={'a':[1]}; I'LL \n"
)


@dataclass(slots=True)
class Checks:
    """How often and how recently the ids of prompts of one shape were compared with the engine's."""

    passed: int = 0
    last: float = 0
    sent_since: int = 0

    def is_due(self) -> bool:
        overdue = self.sent_since >= CHECK_EVERY or time.monotonic() - self.last > CHECK_EVERY_SECONDS
        return self.passed < FIRST_CHECKS or overdue


class IdSender:
    def __init__(self, encoder: Encoder, metrics: Metrics) -> None:
        self._encoder = encoder
        self._sent = metrics.counter("token_id_requests", "Requests that an engine accepted with token ids.", "model")
        self._mismatch = metrics.degradation("token_ids", "its prompts go as text")
        self._unchecked = metrics.degradation("token_id_check", "prompts go as text for a while")
        self._checks: LRUCache[Hashable, Checks] = LRUCache(MAX_REMEMBERED)
        self._probed: LRUCache[Hashable, Tokenizer] = LRUCache(MAX_REMEMBERED)
        """For each served model, the variant of the tokenizer that matched the engine's."""
        self._barred: LRUCache[Hashable, bool] = LRUCache(MAX_REMEMBERED)
        self._paused: TTLCache[Hashable, bool] = TTLCache(MAX_REMEMBERED, PAUSE_SECONDS)

    def variant_for(self, engine_call: EngineCall, tokenizer: "Tokenizer") -> "Tokenizer":
        """Return the variant of the tokenizer that this engine is known or expected to use."""
        usual = tokenizer.rebuilt if engine_call.model.info.profile.rendering_rules.rebuilds_tokenizer else tokenizer
        return self._probed.get(engine_call.served, usual)

    def applies(self, engine_call: EngineCall, tokenizer: "Tokenizer") -> bool:
        """True if the engine takes ids, and `/tokenize` can check all that shapes this request's prompt."""
        request = engine_call.request
        if not engine_call.model.info.profile.ids_field or engine_call.dialect.name not in ("chat", "completions"):
            return False
        if engine_call.served in self._barred or (engine_call.served, engine_call.scope.tenant) in self._paused:
            return False
        others = {name for name, value in request.items() if value is not None} - PROMPT_FIELDS - INERT_FIELDS
        if others and (others != {"tool_choice"} or request["tool_choice"] != "auto"):
            return False
        if "prompt" in request and "messages" in request:  # /tokenize may read the one that this route ignores
            return False
        if engine_call.raw_prompt is not None:
            return True
        if any(request.get(name) is not None for name in engine_call.model.info.profile.rendering_rules.ignored_fields):
            return False
        # vLLM reads `reasoning_content` on the chat route and not on /tokenize. A template's date may differ too.
        reasons = any(as_object(message).get("reasoning_content") for message in as_list(request.get("messages")))
        return not reasons and not tokenizer.template(tools=bool(request.get("tools"))).reads_clock

    async def changes(self, engine_call: EngineCall, tokenized: Tokenized) -> Changes:
        """Return the field that carries the ids. Empty if they are inexact, or fail a check that is due."""
        if not tokenized.exact or not tokenized.ids:
            return {}
        checks = self._checks.setdefault((engine_call.served, engine_call.shape()), Checks())
        if checks.is_due():
            theirs = await self._engines_ids(engine_call, engine_call.request)
            if theirs != tokenized.ids:
                if theirs is not None:
                    self.bar(engine_call, MISMATCH)
                return {}
            checks.passed, checks.last, checks.sent_since = checks.passed + 1, time.monotonic(), 0
        checks.sent_since += 1
        ids: Any = await self._encoder.in_thread(
            lambda: msgspec.Raw(msgspec.json.encode(unpack(tokenized.ids).tolist()))
        )
        field, *inner = ("prompt",) if engine_call.raw_prompt is not None else engine_call.model.info.profile.ids_field
        for name in reversed(inner):
            ids = {name: ids}
        # Another request's check may have failed meanwhile.
        return {} if engine_call.served in self._barred else {field: ids}

    def accepted(self, engine_call: EngineCall) -> None:
        self._sent.labels(engine_call.model.label).inc()

    def bar(self, engine_call: EngineCall, cause: str) -> None:
        """Stop sending ids to this engine until it restarts or serves other weights."""
        self._barred[engine_call.served] = True
        self._mismatch.report(f"{engine_call.model.upstream} {cause}")

    async def probe(self, engine_call: EngineCall, tokenizer: "Tokenizer") -> bool:
        """True if a variant of the tokenizer matches the engine's. Which one depends on its `transformers` version."""
        if engine_call.served in self._probed:
            return True
        raw = engine_call.raw_prompt is not None
        request: Json = {"prompt": PROBE} if raw else {"messages": [{"role": "user", "content": PROBE}]}
        theirs = await self._engines_ids(engine_call, {"model": engine_call.request.get("model"), **request})
        if theirs is None:
            return False
        rendering_rules = engine_call.model.info.profile.rendering_rules
        for variant in (self.variant_for(engine_call, tokenizer), tokenizer.rebuilt, tokenizer):
            render = partial(render_raw, request) if raw else partial(render_chat, variant, request, rendering_rules)
            if (await self._encoder.encode(engine_call.scope, variant, render)).ids == theirs:
                self._probed[engine_call.served] = variant
                return True
        self.bar(engine_call, MISMATCH)
        return False

    async def _engines_ids(self, engine_call: EngineCall, request: Json) -> bytes | None:
        body = {name: value for name, value in request.items() if name in PROMPT_FIELDS and value is not None}
        # Set first, so that a check that outlasts its request's deadline also ends in a pause. It holds for one
        # tenant, whose bad key or bad request must not cost the others their ids.
        pause = (engine_call.served, engine_call.scope.tenant)
        self._paused[pause] = True
        try:
            response = await engine_call.model.ask("/tokenize", body, engine_call.model.headers)
        except Failure:
            self._unchecked.report(f"{engine_call.model.upstream} did not answer /tokenize")
            return None
        theirs = await self._encoder.in_thread(lambda: _ids_in(response.body)) if response.status == 200 else None
        if theirs is None:
            self._unchecked.report(f"{engine_call.model.upstream} answered /tokenize with {response.status} and no ids")
            return None
        self._paused.pop(pause, None)
        self._unchecked.recover()
        return theirs


def _ids_in(body: bytes) -> bytes | None:
    ids = (decode_object(body) or {}).get("tokens")
    return pack(ids) if type(ids) is list and all(type(id) is int and 0 <= id < 2**32 for id in ids) else None
