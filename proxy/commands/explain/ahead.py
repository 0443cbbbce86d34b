"""Estimates reading ahead, with the decisions of serving and an engine that reads all that is wanted in each pause."""

from functools import partial
from typing import Any

import msgspec

from proxy.ahead.backlog import Backlog, Job
from proxy.ahead.exchange import Answer, Exchange, answer_forms, forms_of_messages, is_harmless
from proxy.ahead.forecast import Forecast, Target
from proxy.ahead.habits import last_answer
from proxy.ahead.predict import PLACEHOLDER, Preview
from proxy.commands.explain.dry_run import ReplayedRequest, Setup, scope_of
from proxy.commands.explain.engine import EngineModel
from proxy.commands.explain.log import Logged
from proxy.commands.explain.report import AheadReport
from proxy.config.models import ModelOptions
from proxy.conversations.linking import Link
from proxy.dialects.registry import CHAT
from proxy.engines.info import Retention
from proxy.engines.prefix_cache import PrefixCache, as_read
from proxy.engines.profiles import LLAMACPP
from proxy.model.body import RequestBody
from proxy.model.dialect import Dialect
from proxy.model.request import ParsedRequest, RequestHead, Tenant
from proxy.prompt.parts import Json, Prompt, Scope
from proxy.rewrite.planner import Planner


class AheadRun:
    def __init__(self, planner: Planner) -> None:
        self._planner, self._engine = planner, EngineModel()
        self._forecast, self._backlog = Forecast(self._preview, planner.revision), Backlog(self._cache_of)
        self._caches: dict[str, PrefixCache] = {}
        """What serving would believe of the engine."""
        self._setups: dict[Scope, Setup] = {}
        self._now = 0.0
        """A request counts as a second."""
        self.report = AheadReport(waited=0, read=0)

    def pause_before(self, prompt: Prompt) -> None:
        """Call it before the rewriter sees the request. A tool's result comes without a pause."""
        backlog = self._backlog
        while job := self._forecast.outdated(backlog):
            self._forecast.update(backlog, job, self._setups[job.parsed.scope].template)
        if any(turn.role == "tool" for turn in prompt.turns[last_answer(prompt.turns)[1] :]):
            return
        done: list[Job] = []  # jobs that take each other's slot would be read without end
        while (job := backlog.next(self._now)) and job not in done:
            done.append(job)
            prefix = Logged(job.prefix.request, job.parsed.dialect)
            self.report.read += self._read(prefix, self._setups[job.parsed.scope])
            cache = self._cache_of(job.parsed.scope.model)
            held, _ = cache.insert(job.prefix.parts, filler=min(cache.retention.checkpoints, default=0))
            backlog.advance(job, held, job.size, tokens=0)

    def serve(self, logged: Logged, returned: list[Json], setup: Setup, forwarded: ReplayedRequest) -> None:
        """`returned` is the answer as a later request brings it back, if one does."""
        self.report.waited += self._read(logged._replace(request=forwarded.request), setup, forwarded.plan.link)
        self._now += 1
        if not setup.reads_ahead or (dialect := logged.dialect) is None:
            return
        scope, request = scope_of(logged, setup.model), forwarded.normalized
        head, body = RequestHead("POST", dialect.path, "", {}), RequestBody(msgspec.json.encode(request), request)
        parsed = ParsedRequest(head, body, Tenant(scope.tenant), scope, ModelOptions(), dialect=dialect)
        prompt, read = dialect.prompt(request), dialect.prompt(forwarded.request)
        if not (prompt and read and (link := forwarded.plan.link)):
            return
        if scope.model not in self._caches:  # for an unknown engine, slots are assumed: serving reads less with them
            retention = setup.engine.retention
            self._caches[scope.model] = PrefixCache(LLAMACPP.retention if retention == Retention() else retention)
        held, _ = self._cache_of(scope.model).insert(as_read(read, setup.template))
        if is_harmless(parsed) and (answers := _answers(dialect, request, logged, returned)):
            self._setups[scope] = setup
            sent, size = forwarded.request, len(body.raw)
            exchange = Exchange(scope, dialect, request, prompt, sent, read, link, answers, size=size)
            target = Target(setup.model, setup.model, setup.template, True, held)
            self._forecast.take(self._backlog, parsed, exchange, target, self._now)

    def _cache_of(self, model: str) -> PrefixCache:
        return self._caches[model]

    def _preview(self, parsed: ParsedRequest) -> Preview:
        setup = self._setups[parsed.scope]
        return partial(
            self._planner.preview, parsed.scope, policy=setup.policy, approvals=setup.approvals(parsed.scope)
        )

    def _read(self, logged: Logged, setup: Setup, link: Link[Any] | None = None) -> int:
        prompt = logged.dialect.prompt(logged.request) if logged.dialect else None
        link = link if setup.reads_ahead else None
        return self._engine.read(setup.model, prompt, setup.engine, logged.answer, link).prefill if prompt else 0


def _answers(dialect: Dialect, request: Json, logged: Logged, returned: list[Json]) -> dict[str, Answer]:
    """An answer that the log does not show gets a stand-in, since a conversation that ends counts in the scores too."""
    if logged.reply and dialect is CHAT:
        return answer_forms(dialect, request, {"choices": [{"message": logged.reply}]})
    messages = returned or [{"role": "assistant", "content": PLACEHOLDER}]
    return forms_of_messages(dialect, request, messages, messages)
