"""Compares a call with what the engine would have reused if it had got all prompts as they were sent."""

from msgspec import Struct

from proxy.engines.info import EngineInfo, Retention
from proxy.engines.prefix_cache import MEMORY, SLACK_SHARE, SLACK_TOKENS, PrefixCaches, Reuse, Sender, bytes_per_token
from proxy.model.outcome import Usage
from proxy.prompt.prefixes import Parts, size_of


class ComparedCall(Struct, frozen=True, array_like=True):
    """An engine call that ended well."""

    upstream: str
    sender: Sender
    label: str
    """The model's label in the metrics."""
    sent: Parts
    """The prompt as the client sent it."""
    forwarded: Parts | None
    """None if it is the same."""
    usage: Usage
    read_ahead: int
    wait: float | None
    """Seconds from the call to its first token, or to the whole answer if that was not streamed."""
    streamed: bool
    retention: Retention = Retention()
    expected: int = 0
    """The reuse that the engine's own `PrefixCache` expected. Only that one knows of Warmfront's own calls."""
    application: str = ""
    title: str = ""


class Effect(Struct, frozen=True):
    """In prompt tokens."""

    read: float
    """What the engine read while the client waited."""
    read_ahead: float
    saved: float | None
    """How much less it read for rewrites and checkpoints. It may be negative. None if that cannot be told."""


class Comparison:
    """For one engine. Both sides must see the same calls, those of all workers or a sample, so each has its caches."""

    def __init__(self) -> None:
        self._as_sent, self._as_forwarded = PrefixCaches(), PrefixCaches()

    def share_memory(self, engines: int) -> None:
        self._as_sent.memory = self._as_forwarded.memory = MEMORY // engines

    def effect(self, call: ComparedCall, info: EngineInfo) -> Effect:
        """Give it every call in turn. One that was not rewritten can still gain or lose by those before it."""
        forwarded, usage = call.forwarded or call.sent, call.usage
        size = size_of(forwarded)
        density = bytes_per_token(size, usage.prompt)
        tokens, longer = size / density, (size - size_of(call.sent)) / density
        as_sent = _read(self._as_sent, info, call, call.sent, density).size / density
        reuse = _read(self._as_forwarded, info, call, forwarded, density)
        as_forwarded = max(reuse.size, min(call.expected, reuse.shared)) / density
        if usage.prompt is None or usage.cached is None:
            read = max(tokens - as_forwarded - call.read_ahead, 0)
            return Effect(read, call.read_ahead, as_forwarded - as_sent - longer)
        read_ahead = min(call.read_ahead, usage.cached)
        gain = _gain(as_sent, as_forwarded, usage.cached - read_ahead, SLACK_TOKENS + SLACK_SHARE * tokens)
        if gain is None and call.forwarded is None:
            gain = 0
        return Effect(max(usage.prompt - usage.cached, 0), read_ahead, None if gain is None else gain - longer)


def _read(caches: PrefixCaches, info: EngineInfo, call: ComparedCall, prompt: Parts, density: float) -> Reuse:
    cache = caches.of(info, call.sender.scope.model)
    cache.retention, cache.bytes_per_token = call.retention, density
    held, reuse = cache.insert(prompt, call.sender)
    held.output = call.usage.output or 0
    return reuse


def _gain(as_sent: float, as_forwarded: float, reported: float, slack: float) -> float | None:
    """How many more tokens the engine held of the forwarded prompt. Its own report corrects the models."""
    if reported > as_forwarded + slack:
        return None  # it had read a prompt that the models never saw, and that might have served as sent too
    if reported < as_forwarded - slack:
        return reported - min(as_sent, reported)  # it had lost the prefix, and would have lost the other too
    if as_forwarded > as_sent:
        return (as_forwarded - as_sent) * reported / as_forwarded
    return as_forwarded - as_sent
