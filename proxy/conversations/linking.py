"""Recognises which earlier request a request continues. Clients send no conversation id, so the turns must tell."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Generic, TypeVar

from cachetools import LRUCache
from msgspec import Struct

from proxy.prompt.parts import Prompt, Scope, digest_of, last_said

DISTINCTIVE = 24  # characters of turns that are unlikely to come up in another conversation
LOOK_BACK = 6  # earlier requests of a conversation that are looked for
MAX_ALIKE = 8  # requests that are kept under one key
KEPT_SYSTEMS = 4  # a replica may have seen only some requests of a conversation
MAX_NOTES = 8  # with more system messages among the turns, they are part of the history
MAX_KEYS = 60_000
MAX_TEXT_SIZE = 48_000_000  # characters


R = TypeVar("R")


class LastRequest(Struct, Generic[R], frozen=True, omit_defaults=True, gc=False):
    """What is remembered of a request: digests and offsets, and none of its text."""

    conversation: int
    history: int
    """The digest of its turns, less system messages at the end: many clients send those only once."""
    systems: tuple[int, ...]
    """The digests of the conversation's latest system texts, this request's last."""
    tools: int
    forwarded: R
    """How it was rewritten."""
    notes: tuple[int, ...] = ()
    """The turns that are system messages."""
    turns: int = 0
    """How many are in `history`."""
    changed_at: int = 0
    """The turn with which its system text or its tools came."""

    @property
    def id(self) -> int:
        """What `Link.request` was for it."""
        return self.history ^ self.systems[-1] ^ self.tools


class Link(Struct, Generic[R], frozen=True):
    """How a request follows from an earlier one."""

    request: int
    """A digest of the prompt as it was sent. The link of its next request has it as `previous.id`."""
    conversation: int
    previous: LastRequest[R] | None = None
    """None for a request that opens a conversation."""
    new_from: int = 0
    """The first turn that came after the earlier request."""
    exact: bool = False
    """True if the turns before that are all as they were."""
    certain: bool = False
    """False if other conversations have had the same turns. Then `conversation` is a new one."""
    direct: bool = False
    """False if requests in between went elsewhere."""
    same_head: bool = False
    """True if the earlier request had the same system text and tools."""
    application: str = ""
    """The name of the application that sent it, once the rewriter has found that. Empty if it has none."""
    title: str = ""
    """The start of that application's fixed text, for people."""


class Conversations(Generic[R]):
    """The recent requests of all scopes, and the system texts that they had. `R` is the rewriter's own record."""

    def __init__(self, *, sees_all: bool) -> None:
        """`sees_all` is false for one of several replicas."""
        self._sees_all = sees_all
        self._requests: LRUCache[tuple[Scope, int], tuple[LastRequest[R], ...]] = LRUCache(MAX_KEYS)
        self._texts: LRUCache[tuple[Scope, int], str] = LRUCache(MAX_TEXT_SIZE, lambda text: len(text) + 300)

    def link(self, scope: Scope, prompt: Prompt, elsewhere: LastRequest[R] | None = None) -> Link[R]:
        """`elsewhere` is what another process stored under the `stored_key` of the request before."""
        id = _history(prompt) ^ prompt.system_digest ^ prompt.tools_digest
        for step, end in enumerate(islice(request_ends(prompt), LOOK_BACK)):
            requests = self._requests.get((scope, prompt.chain[end]), ())
            if step == 0 and elsewhere and elsewhere not in requests:
                requests = (*requests, elsewhere)
            for key in _loose_keys(prompt, end) if not requests else ():
                requests = requests or self._requests.get((scope, key), ())
            if requests:
                return self._link_to(requests, id, prompt, end, direct=step == 0)
        return Link(id, id)

    def earlier_text(self, scope: Scope, link: Link[R]) -> str | None:
        """The conversation's latest system text that this process has."""
        digests = reversed(link.previous.systems) if link.previous else ()
        return next(filter(None, (self._texts.get((scope, digest)) for digest in digests)), None)

    def commit(self, scope: Scope, prompt: Prompt, link: Link[R], forwarded: R) -> LastRequest[R]:
        """Remember a request that an engine has accepted."""
        previous, turns = link.previous, len(prompt.turns) + last_said(prompt.turns) + 1
        earlier = previous.systems if previous and link.certain else ()
        systems = (
            earlier if earlier[-1:] == (prompt.system_digest,) else (*earlier[1 - KEPT_SYSTEMS :], prompt.system_digest)
        )
        changed_at = previous.changed_at if previous and link.exact and link.same_head else turns - 1
        digests = link.conversation, _history(prompt), systems, prompt.tools_digest
        request = LastRequest(*digests, forwarded, prompt.system_turns[:MAX_NOTES], turns, changed_at)
        for key in _keys(prompt, turns - 1) if turns else ():
            others = [old for old in self._requests.get((scope, key), ()) if old.id != request.id]
            self._requests[scope, key] = (*others[1 - MAX_ALIKE :], request)
        if prompt.system_text and len(prompt.system_text) < MAX_TEXT_SIZE // 16:
            self._texts[scope, prompt.system_digest] = prompt.system_text
        return request

    def forget(self, covers: Callable[[Scope], bool]) -> None:
        for cache in (self._requests, self._texts):
            for key in [key for key in cache if covers(key[0])]:
                del cache[key]

    def _link_to(
        self, requests: Sequence[LastRequest[R]], id: int, prompt: Prompt, end: int, *, direct: bool
    ) -> Link[R]:
        same = [request for request in requests if request.systems[-1] == prompt.system_digest]
        previous = (same or requests)[-1]
        exact = previous.history == prompt.chain[end]
        said = sum(len(turn.text) for turn in prompt.turns[max(end - 2, 0) : end + 1])
        is_alone = len({request.conversation for request in requests}) == 1 and (end > 0 or self._sees_all)
        # Conversations that open with the same words must not become one, whose text would seem to change.
        certain = (bool(same) and exact) or (is_alone and said >= DISTINCTIVE)
        same_head = bool(same) and previous.tools == prompt.tools_digest
        return Link(id, previous.conversation if certain else id, previous, end + 1, exact, certain, direct, same_head)


def _history(prompt: Prompt) -> int:
    return prompt.chain[last_said(prompt.turns)] if prompt.turns else 0


def _keys(prompt: Prompt, end: int) -> list[int]:
    """Those under which a request that ends at this turn is found."""
    # A user message that follows another message of the client is often a reminder, which does not come back.
    has_reminder = end > 0 and prompt.turns[end].role == "user" and prompt.turns[end - 1].role in ("user", "tool")
    return [*prompt.chain[end - has_reminder : end + 1], *_loose_keys(prompt, end)]


def request_ends(prompt: Prompt) -> Iterator[int]:
    """The turns that earlier requests ended with, the latest first: each is the last before an answer."""
    turns, answered = prompt.turns, False
    last = len(turns) - 1
    while last >= 0 and turns[last].role == "assistant":  # a prefill, which answers nothing yet
        last -= 1
    for index in range(last, -1, -1):
        role = turns[index].role
        if answered and role in ("user", "tool"):
            yield index
        answered = role == "assistant" or (answered and role == "system")


def _loose_keys(prompt: Prompt, end: int) -> Iterator[int]:
    """Keys for a request that ends at this turn, which stay the same when earlier turns are dropped or edited.

    The turn before it has one too, since the last may come back without a reminder or retrieved text that it had.
    """
    for back, turn in enumerate(reversed(prompt.turns[max(end - 1, 0) : end + 1])):
        if len(turn.text) >= DISTINCTIVE:
            yield turn.digest(back + 1)


def stored_key(prompt: Prompt, end: int) -> int:
    """The key in the store of a request that ends at this turn: a digest of the turn and the answer before it."""
    answer = next((turn for turn in reversed(prompt.turns[max(end - 4, 0) : end]) if turn.role == "assistant"), None)
    return digest_of(prompt.turns[end].text, answer.digest() if answer else 0)
