"""Builds the cache key of an answer.

Spacing in the JSON does not count. Neither does the order of top-level keys and message keys, nor text that the
settings remove. The order of keys inside a schema does.
"""

from hashlib import sha256

import msgspec

from proxy.cache.revalidation import Revalidation, Subject
from proxy.engines.headers import CREDENTIALS
from proxy.model.request import ParsedRequest
from proxy.prompt.parts import Json
from proxy.store.base import key_for

KIND = "completion"

# Origin is here because an engine may refuse one, and answers each with CORS headers of its own.
VARYING_HEADERS = (
    "anthropic-beta",
    "anthropic-version",
    "api-version",
    "openai-beta",
    "openai-organization",
    "openai-project",
    "openai-version",
    "origin",
)
_COUNTED_ELSEWHERE = frozenset((*VARYING_HEADERS, *CREDENTIALS))  # the credentials make the tenant
# Stored keys call the default mode "full".
_MODE_NAMES = {"system-only": "full", "full": "all"}

_encode = msgspec.json.Encoder().encode
_pack = msgspec.msgpack.Encoder().encode


def variant(parsed: ParsedRequest, subject: Subject, revision: str) -> bytes:
    """Encodes everything outside the body that an answer depends on."""
    sent, scope = subject.caller.headers, parsed.scope
    headers = list(map(sent.get, VARYING_HEADERS))
    if further := sent.keys() - _COUNTED_ELSEWHERE:
        headers += [f"{name}: {sent[name]}" for name in sorted(further)]
    return _encode(
        (
            scope.tenant,
            subject.pool.name,
            parsed.options.revision,
            revision,
            parsed.head.target,
            headers,
            _MODE_NAMES.get(parsed.mode, parsed.mode),
        )
    )


class CompletionKey:
    """A request's key under any revision of its model."""

    def __init__(self, parsed: ParsedRequest, identity: Json, revalidation: Revalidation) -> None:
        self.revalidation = revalidation
        self._parsed = parsed
        self._identity = identity
        self._keys: dict[str, str] = {}

    def under(self, revision: str) -> str:
        if revision not in self._keys:
            outside = variant(self._parsed, self.revalidation.subject, revision)
            self._keys[revision] = _completion_key(self._parsed, outside, self._identity)
        return self._keys[revision]


def _completion_key(parsed: ParsedRequest, variant: bytes, identity: Json) -> str:
    name = sha256(variant)
    try:
        name.update(_pack(identity))  # several times as fast as JSON, since text needs no escaping
    except OverflowError:  # an integer of more than 64 bits
        name.update(_encode(identity))
    return key_for(KIND, parsed.scope, name.hexdigest())
