"""Runs two models of each engine's cache side by side: one gets the prompts as sent, the other as forwarded."""

from msgspec import Struct

from proxy.engines.info import EngineInfo
from proxy.model.outcome import Usage
from proxy.model.prefix_index import PromptOwner
from proxy.prompt.parts import Scope
from proxy.prompt.prefixes import Parts, size_of
from proxy.tokens.engine_call import facts_of
from proxy.tokens.prediction import FEWEST_BYTES_PER_TOKEN, MOST_BYTES_PER_TOKEN, USUAL_BYTES_PER_TOKEN
from proxy.tokens.reuse import ReuseIndex

MEMORY = 32 << 20  # bytes, for each of the two models
# By how much the model may miss an engine's report, as it knows neither the tokenizer nor the template's own text.
SLACK_TOKENS, SLACK_SHARE = 48, 0.15
EVERY_TENANT = Scope("", "")


class Call(Struct, frozen=True, array_like=True):
    """An engine call that ended well."""

    upstream: str
    model: str
    label: str
    """The model's label in the metrics."""
    salt: str
    sent: Parts
    """The prompt as the client sent it."""
    forwarded: Parts | None
    """None if it is the same."""
    usage: Usage
    read_ahead: int
    wait: float | None
    """Seconds from the call to its first token, or to the whole answer if that was not streamed."""
    streamed: bool


class Effect(Struct, frozen=True):
    """In prompt tokens."""

    read: float
    """What the engine read while the client waited."""
    read_ahead: float
    saved: float | None
    """How much less it read for the rewrites. It may be negative. None if that cannot be told."""


class Comparison:
    def __init__(self) -> None:
        self._as_sent, self._as_forwarded = ReuseIndex(MEMORY), ReuseIndex(MEMORY)

    def effect(self, call: Call, info: EngineInfo) -> Effect:
        """Give it every call in turn. One that was not rewritten can still gain or lose by those before it."""
        forwarded, usage = call.forwarded or call.sent, call.usage
        size = size_of(forwarded) / usage.prompt if usage.prompt else USUAL_BYTES_PER_TOKEN
        size = min(max(size, FEWEST_BYTES_PER_TOKEN), MOST_BYTES_PER_TOKEN)
        tokens, longer = size_of(forwarded) / size, (size_of(forwarded) - size_of(call.sent)) / size
        as_sent = _held(self._as_sent, call, call.sent, size, info)
        as_forwarded = _held(self._as_forwarded, call, forwarded, size, info)
        if usage.prompt is None or usage.cached is None:
            return Effect(
                max(tokens - as_forwarded - call.read_ahead, 0), call.read_ahead, as_forwarded - as_sent - longer
            )
        read_ahead = min(call.read_ahead, usage.cached)
        gain = _gain(as_sent, as_forwarded, usage.cached - read_ahead, SLACK_TOKENS + SLACK_SHARE * tokens)
        if gain is None and call.forwarded is None:
            gain = 0
        return Effect(max(usage.prompt - usage.cached, 0), read_ahead, None if gain is None else gain - longer)


def _held(index: ReuseIndex, call: Call, prompt: Parts, bytes_per_token: float, info: EngineInfo) -> float:
    """The tokens of the prompt that the modelled engine holds."""
    # An engine shares its cache among tenants unless it takes salts, which those with slots do not.
    owner = PromptOwner(EVERY_TENANT, "" if info.profile.retention.slots else call.salt)
    match = index.see(call.upstream, info, facts_of(info, call.model), owner, prompt, bytes_per_token, as_ids=False)
    match.read.output = call.usage.output or 0
    return min(match.common / bytes_per_token + match.answered, size_of(prompt) / bytes_per_token)


def _gain(as_sent: float, as_forwarded: float, reported: float, slack: float) -> float | None:
    """How many more tokens the engine held of the forwarded prompt. Its own report corrects the models."""
    if reported > as_forwarded + slack:
        return None  # it had read a prompt that the models never saw, and that might have served as sent too
    if reported < as_forwarded - slack:
        return reported - min(as_sent, reported)  # it had lost the prefix, and would have lost the other too
    if as_forwarded > as_sent:
        return (as_forwarded - as_sent) * reported / as_forwarded
    return as_forwarded - as_sent
