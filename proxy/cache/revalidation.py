"""Confirms with the engines that a stored answer is what they would give this caller now, as an HTTP cache revalidates.

An engine is asked for a page that needs the caller's key and shows the model's revision. That revision is part of the
cache key. A request that finds nothing under the last known one goes on at once, and is confirmed while it is answered.
"""

import asyncio
from collections.abc import Hashable, Mapping, Sequence
from time import monotonic
from typing import NamedTuple
from weakref import WeakKeyDictionary

from msgspec import Struct

from proxy.cache.callers import Caller, Callers
from proxy.cache.marks import Marks
from proxy.engines.engine import Engine
from proxy.engines.fleet import Pool
from proxy.engines.headers import to_engine
from proxy.engines.info import Ask, EngineInfo, Profile
from proxy.engines.revisions import CallerRefused, read_revisions
from proxy.model.adapters import adapters_of
from proxy.model.errors import Failure
from proxy.model.request import ParsedRequest
from proxy.model.response import BufferedResponse
from proxy.prompt.parts import Json
from proxy.store.background import BackgroundTasks
from proxy.store.base import Purge
from proxy.telemetry.metrics import Metrics

FRESH_SECONDS = 1
RENEW_SECONDS = 0.9  # so that a busy caller's hits never wait for the engine
WAIT_SECONDS = 2
OUTAGE_SECONDS = 60  # for which a confirmation stands in while the engine gives none
MAX_CALLERS = 10_000


class Subject(Struct, frozen=True, gc=False):
    """Who asks which engines for which weights."""

    caller: Caller
    pool: Pool
    models: tuple[str, ...]
    """The model, then its adapters."""


class Confirmation(NamedTuple):
    """What an engine serves to a caller whom it has let in."""

    served: EngineInfo
    restart: str = ""
    refusal: str = ""
    """This and `restart` are as `Marks.read` gives them."""
    outages: int = 0
    """The engine's count at the time."""
    dns_pool: str = ""
    joined: float = 0
    """If the engine is one of a DNS pool: that pool, and when it joined."""


class _Standing:
    """What one engine has said to one caller."""

    __slots__ = ("accepted_at", "asking", "probe", "replied_at", "reply")

    def __init__(self) -> None:
        self.asking: asyncio.Task[Confirmation | None] | None = None
        self.reply: Confirmation | None = None
        self.replied_at = self.accepted_at = -float(OUTAGE_SECONDS)
        self.probe: EngineInfo | None = None
        """The health check before that reply. A later one may have seen a change, so it ends the reply's freshness."""

    def age(self, engine: Engine) -> float:
        return monotonic() - self.replied_at if self.probe is engine.info else FRESH_SECONDS


_NOTHING = Confirmation(EngineInfo())
_Reply = Confirmation | asyncio.Task[Confirmation | None] | None


class Revalidator:
    def __init__(self, callers: Callers, marks: Marks, background: BackgroundTasks, metrics: Metrics) -> None:
        self.callers = callers
        self.purges = 0
        """No answer that was under way at a purge is stored."""
        self._marks = marks
        self._background = background
        self._standings: dict[tuple[str, Hashable], _Standing] = {}  # a library's cache would slow each hit
        self._latest: WeakKeyDictionary[Engine, Confirmation] = WeakKeyDictionary()
        self._unanswered = metrics.degradation("revalidation", "only callers confirmed within a minute get hits")

    def forget(self, _: Purge) -> None:
        self.purges += 1

    def profile(self, engine: Engine) -> Profile:
        """The engine's profile. Behind a key or a gateway, only a caller's confirmation may have recognised Ollama."""
        confirmed = self._latest.get(engine, _NOTHING).served.profile
        return confirmed if (engine.info.profile.kind, confirmed.kind) == ("generic", "ollama") else engine.info.profile

    def subject(self, parsed: ParsedRequest, pool: Pool) -> Subject:
        return Subject(self.callers.of(parsed.head), pool, (parsed.scope.model, *adapters_of(parsed.body.fields)))

    async def begin(self, subject: Subject) -> "Revalidation":
        """Returns at once, unless an engine has not been asked since the start or since an outage."""
        revalidation = Revalidation(self, subject)
        if revalidation.is_settled:
            return revalidation
        engines = _asked(subject.pool.serving(subject.models[0]))
        latest = {engine: self._latest[engine] for engine in engines if engine in self._latest}
        if any(engine not in latest or latest[engine].outages != engine.outages for engine in engines):
            await revalidation.confirmed()
        elif any(last is _NOTHING or last.served.profile.kind != "generic" for last in latest.values()):
            revalidation.start()  # a server of no known kind shows no revision, so its misses need no call
        return revalidation

    def fresh(self, subject: Subject) -> str | None:
        """The confirmed revision, if a lone engine has given it so lately that no call is due. Most hits end here."""
        if len(engines := subject.pool.engines) == 1:
            standing = self._standings.get((engines[0].name, subject.caller.id))
            if standing and standing.reply and standing.age(engines[0]) < RENEW_SECONDS:
                return _revision(subject.models, [standing.reply])
        return None

    def expected(self, subject: Subject) -> str:
        """The revision by what the engines last said, to this caller or else to another."""
        known = []
        for engine in subject.pool.serving(subject.models[0]):
            standing, latest = self._standings.get((engine.name, subject.caller.id)), self._latest.get(engine)
            known.append((standing and standing.reply) or latest or _NOTHING)
        return _revision(subject.models, known)

    def replies(self, subject: Subject) -> list[_Reply]:
        """Each engine's fresh reply, or else the call that gets one. An engine that has left its pool is not asked."""
        engines = subject.pool.serving(subject.models[0])
        asked = _asked(engines)
        return [
            self._reply(engine, subject.caller) if engine in asked else self._latest.get(engine, _NOTHING)
            for engine in engines
        ]

    def refused(self, engine: Engine, parsed: ParsedRequest) -> None:
        """Voids a caller's answers after the engine has refused its request, unless it refuses to confirm as well."""
        caller = self.callers.of(parsed.head)
        standing = self._standings.get((engine.name, caller.id))
        if standing is None or standing.reply is not None or standing.asking is not None:
            self._marks.refused(caller)
            self._standings.pop((engine.name, caller.id), None)

    def _reply(self, engine: Engine, caller: Caller) -> _Reply:
        standing = self._standings.get((engine.name, caller.id))
        if standing is None:
            if len(self._standings) >= MAX_CALLERS:
                del self._standings[next(iter(self._standings))]
            standing = self._standings[engine.name, caller.id] = _Standing()
        age = standing.age(engine)
        if age >= RENEW_SECONDS and standing.asking is None:
            standing.asking = self._background.start(self._renew(engine, caller, standing))
        return standing.reply if age < FRESH_SECONDS else standing.asking

    async def _renew(self, engine: Engine, caller: Caller, standing: _Standing) -> Confirmation | None:
        probe = engine.info
        try:
            async with asyncio.timeout(WAIT_SECONDS):
                standing.reply = await self._ask(engine, caller)
            standing.accepted_at = monotonic()
            self._unanswered.recover()
        except CallerRefused:
            standing.reply = None
        except (Failure, TimeoutError):
            self._unanswered.report(f"{engine.name} does not answer whether its stored answers still hold")
            engine.check()
            if monotonic() - standing.accepted_at > OUTAGE_SECONDS:
                standing.reply = None
        finally:
            standing.asking = None
        self._latest.setdefault(engine, _NOTHING)
        standing.replied_at, standing.probe = monotonic(), probe
        return standing.reply

    async def _ask(self, engine: Engine, caller: Caller) -> Confirmation:
        kind, outages = engine.info.profile.kind, engine.outages
        served = await read_revisions(asking_as(caller, engine), engine.options.engine if kind == "generic" else kind)
        restart, refusal = await self._marks.read(engine, caller)
        latest = Confirmation(served, restart + engine.info.started + served.started, "", outages)
        if engine.options.address:
            joined = await self._marks.joined(engine, latest.restart)
            latest = latest._replace(dns_pool=engine.options.configured_url, joined=joined)
        self._latest[engine] = latest
        return latest._replace(refusal=refusal)


class Revalidation:
    """One request's confirmation. It is asked for once, so that an answer is stored under the revision of its start."""

    __slots__ = ("_purges", "_replies", "_settled", "revalidator", "subject")

    def __init__(self, revalidator: Revalidator, subject: Subject) -> None:
        self.subject = subject
        self.revalidator = revalidator
        self._purges = revalidator.purges
        self._replies: list[_Reply] | None = None
        self._settled = revalidator.fresh(subject)

    @property
    def is_settled(self) -> bool:
        return self._settled is not None

    @property
    def expected(self) -> str:
        """The revision to look under. Whatever is found there must be `confirmed`."""
        return self.revalidator.expected(self.subject) if self._settled is None else self._settled

    def start(self) -> list[_Reply]:
        if self._replies is None:
            self._replies = self.revalidator.replies(self.subject)
        return self._replies

    async def confirmed(self) -> str | None:
        """The revision that would answer this caller now. None if an engine refuses the caller, or does not say."""
        if self._settled is not None:
            return self._settled
        confirmations = []
        for reply in self.start():
            confirmation = await asyncio.shield(reply) if isinstance(reply, asyncio.Task) else reply
            if confirmation is None:
                return None
            confirmations.append(confirmation)
        return _revision(self.subject.models, confirmations)

    async def answered_by(self) -> str | None:
        """The revision to store this request's answer under. None if it is unknown, or after a change or a purge."""
        revision = self.expected if self._replies is None else await self.confirmed()
        is_current = revision == self.revalidator.expected(self.subject) and self._purges == self.revalidator.purges
        return revision if is_current else None


def asking_as(caller: Caller, engine: Engine) -> Ask:
    """Makes calls to the engine carry all by which it may know the caller."""
    own, query = to_engine(caller.headers, frozenset()), f"?{caller.query}" if caller.query else ""

    async def ask(path: str, body: Json | None = None, headers: Mapping[str, str] | None = None) -> BufferedResponse:
        return await engine.ask(path + query, body, {**own, **(headers or {})})

    return ask


def _asked(engines: Sequence[Engine]) -> Sequence[Engine]:
    return engines if len(engines) == 1 else [engine for engine in engines if engine.up] or engines


def _revision(models: Sequence[str], confirmations: Sequence[Confirmation]) -> str:
    if len(models) == len(confirmations) == 1:  # the usual case, on the path of every hit
        served, restart, refusal = confirmations[0][:3]
        return (facts.revision if (facts := served.model(models[0])) else "") + restart + refusal
    parts = []
    for model in models:
        revisions = {facts.revision for each in confirmations if (facts := each.served.model(model))}
        parts.append(" ".join(sorted(revisions)))
    # Of a DNS pool only the oldest engine's restart counts. Scaling leaves that one alone, and a rollout replaces it.
    youngest_first = sorted((each for each in confirmations if each.dns_pool), key=lambda e: (-e.joined, e.restart))
    oldest = {each.dns_pool: each.restart for each in youngest_first}
    marks = {oldest.get(each.dns_pool, each.restart) + each.refusal for each in confirmations}
    return " ".join(parts) + "".join(sorted(marks))
