"""What the pipeline calls. No method raises: on a fault the request goes on as it came."""

import asyncio
import heapq
import time
from collections.abc import Sequence
from functools import lru_cache, partial

from msgspec.structs import replace

from proxy.config.settings import Settings
from proxy.conversations.linking import Link
from proxy.dialects.ollama.fields import options_for
from proxy.engines.engine import Engine
from proxy.model.dialect import Changes, Dialect
from proxy.model.mode import Mode
from proxy.prompt.parts import Json, Prompt, Rewrite, Scope
from proxy.rewrite.announcing import Announcer
from proxy.rewrite.approvals import Approvals
from proxy.rewrite.learn.review import Review, ReviewResult
from proxy.rewrite.learn.reviewer import Reviewer
from proxy.rewrite.normalize import Normalizer, may_need_edits
from proxy.rewrite.observe import Observation, Text, observe, system_text_of
from proxy.rewrite.ordering import Forwarding
from proxy.rewrite.planner import Plan, Planner
from proxy.rewrite.policy import Policy, policy_for
from proxy.rewrite.prefill import ObservedPrefill
from proxy.rewrite.sharing import CONVERSATION_LIFETIME, LIFETIME, Sharing
from proxy.rewrite.suggestions import Suggestion
from proxy.rewrite.text.outline import Outline
from proxy.rewrite.views import MAX_LISTED, Listing, view
from proxy.store.background import BackgroundTasks
from proxy.store.base import Purge, Store
from proxy.store.workers import Workers
from proxy.telemetry.metrics import Metrics
from proxy.traits.service import ModelTraits

LONG_TEXT = 24_000  # characters; a longer one is parsed in a thread
LEAST_WAIT = 0.25  # seconds
WAIT_PER_CHARACTER = 1e-5  # what a fast GPU takes to read it
MAX_WAIT = 1.0
EXPIRY_ROUNDS = 24


class Rewriter:
    def __init__(
        self,
        settings: Settings,
        traits: ModelTraits,
        store: Store,
        state: Store,
        workers: Workers,
        background: BackgroundTasks,
        metrics: Metrics,
    ) -> None:
        self._settings, self._traits, self._background = settings, traits, background
        self._sees_all = not store.shared and settings.workers == 1
        self.approvals = Approvals(settings.rewrite, state, workers, metrics, has_replicas=store.shared)
        self.announcer = Announcer(store, workers, metrics)
        self._planner = Planner(sees_all=self._sees_all)
        self._reviewer = Reviewer(metrics)
        self._sharing = Sharing(state, metrics, CONVERSATION_LIFETIME if store.shared else LIFETIME)
        self._policy_for = lru_cache(256)(partial(policy_for, settings.rewrite))
        self._fault = metrics.degradation("rewrite", "prompts go on unchanged")
        self._observed = ObservedPrefill(metrics)

    def normalize(self, dialect: Dialect, request: Json, prompt: Prompt) -> tuple[Changes, tuple[str, ...]]:
        """The edits that depend on the settings alone, and their names."""
        try:
            if may_need_edits(self._settings.rewrite, prompt):
                normalizer = Normalizer(self._settings.rewrite)
                return dialect.edit_text(request, normalizer.edit), tuple(normalizer.actions)
        except Exception as error:
            self._fault.report(type(error).__name__)
        return {}, ()

    async def plan(
        self, scope: Scope, mode: Mode, prompt: Prompt, engines: Sequence[Engine], *, no_store: bool = False
    ) -> Plan:
        """In observe mode, what the default would do. Call `accepted` or `refused` with the result."""
        try:
            await self._traits.recall(engines, scope.model)
            if mode != "observe" and any(prompt.system[prompt.first_message :]):  # a template may need them joined
                await self._traits.wait_for_templates(engines, scope.model)
            policy = self._policy(scope, mode, engines)
            link = await self._link(scope, prompt)
            if len(text := system_text_of(prompt)) > LONG_TEXT:
                await _parse_aside(self._planner.parsed.text(scope, text).outline)
            self._complete_layouts(scope, prompt, policy, link)
            seen = self._planner.observe(scope, prompt, policy, self.approvals.of(scope), link, time.time())
            seen.known.mode, seen.no_store = mode, no_store
            for own in (own.application for own in seen.texts if own.application):
                self._sharing.withhold(seen.known, own.name, no_store=no_store)
            try:
                await self._review(seen, may_wait=mode != "observe")
            except asyncio.CancelledError:
                self.refused(Plan(Rewrite(), seen))
                raise
            application = seen.system.application
            if policy.awaits_probe and mode != "observe" and application and application.wants_probe:
                self._traits.want_probe(engines, scope.model)
            return replace(self._planner.plan(seen), applied=mode != "observe")
        except Exception as error:
            self._fault.report(type(error).__name__)
            return Plan(Rewrite())

    def preview(self, scope: Scope, mode: Mode, prompt: Prompt, engines: Sequence[Engine]) -> Rewrite:
        """The rewrite that a conversation's next request will get, given its last texts. Nothing is learned."""
        try:
            return self._planner.preview(scope, prompt, self._policy(scope, mode, engines), self.approvals.of(scope))
        except Exception as error:
            self._fault.report(type(error).__name__)
            return Rewrite()

    def revision(self, scope: Scope) -> int:
        """A number that changes with the scope's layouts and approvals, and so perhaps with a preview."""
        return self._planner.revision(scope) + self.approvals.revision

    def accepted(self, plan: Plan, *, as_sent: bool) -> None:
        """`as_sent` says that the engine refused the rewrite, and took the request as it came."""
        try:
            request = self._planner.accept(plan, as_sent=as_sent and plan.applied)
            if (seen := plan.seen) is None or request is None:
                return
            if not plan.applied:
                self._observed.count(seen.scope, seen.prompt, plan.rewrite, seen.policy.template)
            elif not seen.no_store:
                self._sharing.store_request(seen.scope, seen.prompt, request)
            self._tell_others(seen)
        except Exception as error:
            self._fault.report(type(error).__name__)

    def refused(self, plan: Plan) -> None:
        try:
            self._planner.refuse(plan)
        except Exception as error:
            self._fault.report(type(error).__name__)

    def forget(self, purge: Purge) -> None:
        self._planner.forget(purge.covers)
        self._observed.forget(purge)

    def suggestions(self) -> list[Suggestion]:
        """Those that are open in this process."""
        return [
            suggestion
            for scope, known in self._planner.scopes
            for application in known
            for suggestion in self._planner.suggestions(scope, application, self.approvals.of(scope))
        ]

    async def layouts(self) -> Listing:
        """A user message is shown only once it has turned out to be a template."""
        shown = [
            (scope, known, own)
            for scope, known in self._planner.scopes
            for own in known
            if own.samples and (own.layout.acts or not own.layout.in_message)
        ]
        first = heapq.nlargest(MAX_LISTED, shown, key=lambda found: (found[2].layout.acts, found[2].requests))
        views = [
            await asyncio.to_thread(view, scope, own, known.policy, self.approvals.of(scope), known.mode)
            for scope, known, own in first
            if own.samples
        ]
        return Listing(views, len(shown) - len(views))

    async def run(self) -> None:
        """Forget idle scopes, until cancelled."""
        try:
            while True:
                await asyncio.sleep(LIFETIME / EXPIRY_ROUNDS)
                self._planner.expire(time.time() - LIFETIME)
        finally:
            self._reviewer.stop()

    def _policy(self, scope: Scope, mode: Mode, engines: Sequence[Engine]) -> Policy:
        own = options_for(scope.model, self._settings.models)
        places = self._settings.rewrite.places if own is None or own.places is None else own.places
        traits = self._traits.of(engines, scope.model)
        return self._policy_for(mode, places, traits.template, passed_probe=traits.late_system_passed)

    async def _link(self, scope: Scope, prompt: Prompt) -> Link[Forwarding]:
        """Find the request before this one. The store is asked only for what this process does not know."""
        conversations = self._planner.conversations
        link = conversations.link(scope, prompt)
        if link.direct and (link.certain or self._sees_all):
            return link
        known = self._planner.scopes.enter(scope)
        if self._sharing.is_stale(known) and not any(own.layout.acts for own in known.systems):
            await self._sharing.sync(scope, known)
        elsewhere = await self._sharing.last_request(scope, prompt)
        return conversations.link(scope, prompt, elsewhere) if elsewhere else link

    def _complete_layouts(self, scope: Scope, prompt: Prompt, policy: Policy, link: Link[Forwarding]) -> None:
        if (known := self._planner.scopes.get(scope)) and self._sharing.lacks_text(known):
            for text in observe(scope, prompt, policy, {}, known, link, self._planner.parsed).texts:
                self._sharing.complete(known, text.parsed.outline)

    async def _review(self, seen: Observation, *, may_wait: bool) -> None:
        """Start the reviews that are due. A request whose prefix is lost anyway waits briefly for a new layout."""
        if not (due := self._planner.due_reviews(seen)):
            return
        self._reviewer.start(seen.scope.tenant, [review for _, review in due], partial(self._conclude, seen, due))
        size = sum(
            len(text.head.text) + len(text.head.tools.encoded) for text, _ in due if _gains_by_waiting(seen, text)
        )
        if size and may_wait and (running := self._reviewer.running(seen.scope.tenant)):
            await asyncio.wait([running], timeout=min(LEAST_WAIT + WAIT_PER_CHARACTER * size, MAX_WAIT))

    def _conclude(self, seen: Observation, due: Sequence[tuple[Text, Review]], results: Sequence[ReviewResult]) -> None:
        for (text, review), result in zip(due, results, strict=True):
            self._planner.conclude(seen, text, review, result)
        self._tell_others(seen)

    def _tell_others(self, seen: Observation) -> None:
        """Announce new suggestions, and share new layouts."""
        scope, known = seen.scope, seen.known
        if self._planner.scopes.get(scope) is not known or not known.accepted:
            return
        for application in (text.application for text in seen.texts):
            if application and application.has_news:
                application.has_news = False
                suggestions = self._planner.suggestions(scope, application, self.approvals.of(scope))
                for suggestion in filter(self.announcer.is_new, suggestions):
                    self._background.start(self.announcer.announce(suggestion, no_store=seen.no_store))
        if self._sharing.has_news(known) or self._sharing.is_stale(known):
            self._background.start(self._sharing.sync(scope, known))


def _gains_by_waiting(seen: Observation, text: Text) -> bool:
    """True for new text of an application that is still being learned, if anything in it may move."""
    may_move = text is seen.system or text.permissions.approves_all or bool(text.permissions.approvals)
    is_learning = text.application is not None and text.application.is_learning
    return may_move and is_learning and text.digest not in seen.known.orders


async def _parse_aside(outline: Outline) -> None:
    if not outline.is_parsed:
        await asyncio.to_thread(outline.parse)
