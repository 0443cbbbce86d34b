"""The probe's results and the templates' shapes in the store, where replicas and restarts find them."""

import secrets

from proxy.engines.engine import Engine
from proxy.prompt.template import TemplateShape
from proxy.store.base import PREFIX, Store, digest
from proxy.store.records import Record, RecordDecoder, encode
from proxy.telemetry.metrics import Metrics
from proxy.traits.probe import Probe, ProbeScore, Verdict
from proxy.traits.questions import EDITION

RESULT_SECONDS = 30 * 24 * 3600
CLAIM_SECONDS = 90  # longer than one question may take


class ProbeResult(Record, tag=1, frozen=True):
    verdict: Verdict
    scores: tuple[ProbeScore, ...]


class TemplateRecord(Record, tag=1, frozen=True):
    shape: TemplateShape


def template_key(engine: Engine, model: str, revision: str) -> str:
    return f"{PREFIX}:template:{digest(repr([engine.options.configured_url, model, revision]))}"


def result_key(engine: Engine, model: str) -> str:
    """Engines of one kind that serve one revision share a result. One that shows no revision has its own."""
    facts = engine.info.model(model)
    name, revision = (facts.name, facts.revision) if facts else (model, "")
    source = revision or engine.options.configured_url
    return f"{PREFIX}:probe:{digest(repr([EDITION, engine.info.profile.kind, name, source]))}"


class ProbeResults:
    def __init__(self, store: Store, metrics: Metrics) -> None:
        self._store = store
        self._decoder = RecordDecoder(ProbeResult, metrics)
        self._templates = RecordDecoder(TemplateRecord, metrics)
        self._claimant = secrets.token_bytes(8)

    async def load(self, key: str) -> ProbeResult | None:
        return self._decoder.open(await self._store.get(key))

    async def save(self, key: str, probe: Probe) -> ProbeResult:
        """Store the result of a probe that has ended."""
        result = ProbeResult(probe.verdict(), probe.scores())
        await self._store.replace(key, await self._store.get(key), encode(result), RESULT_SECONDS)
        return result

    async def load_template(self, key: str) -> TemplateShape | None:
        record = self._templates.open(await self._store.get(key))
        return record.shape if record else None

    def save_template(self, key: str, shape: TemplateShape) -> None:
        self._store.put(key, encode(TemplateRecord(shape)), RESULT_SECONDS)

    async def claim(self, key: str) -> bool:
        """Whether this process may ask the next question. While the store is down, each may."""
        key = f"{key}:claim"
        holder = await self._store.get(key)
        if holder not in (None, self._claimant):
            return False
        return await self._store.replace(key, holder, self._claimant, CLAIM_SECONDS) or not self._store.healthy
