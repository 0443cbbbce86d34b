"""Lists the open suggestions of all workers, and gives and revokes approvals."""

from msgspec import Struct

from proxy.cache.keys import KIND as ANSWERS
from proxy.config.rewrite import Approval
from proxy.model.errors import EndReason, Failure
from proxy.rewrite.approvals import id_of
from proxy.rewrite.service import Rewriter
from proxy.rewrite.suggestions import Suggestion
from proxy.store.base import Purge, Store
from proxy.store.workers import Workers
from proxy.tenants.auth import tenant_ids

MAX_LISTED = 200


class ApprovalView(Struct, frozen=True):
    id: str
    setting: dict[str, object]
    in_settings: bool = False
    is_stored: bool = True
    """False if it lasts only until Warmfront stops."""


class Decisions(Struct, frozen=True):
    suggestions: list[Suggestion]
    """The greatest saving comes first."""
    approvals: list[ApprovalView]


class DecisionDesk:
    def __init__(self, rewriter: Rewriter, store: Store, workers: Workers) -> None:
        self._rewriter, self._approvals, self._store = rewriter, rewriter.approvals, store
        self._open = workers.topic("suggestions", type(None), list[Suggestion], self._own_suggestions)
        self._drop_answers = workers.topic("answers", Purge, int, self._drop_own_answers)

    async def listing(self) -> Decisions:
        await self._approvals.refresh()
        found = [own for listed in (await self._open.ask_all(None))[0] for own in listed]
        by_id = {own.id: own for own in sorted(found, key=lambda own: own.saved)}
        approvals = self._approvals.configured | self._approvals.live
        suggestions = sorted(by_id.values(), key=lambda own: -own.saved)[:MAX_LISTED]
        return Decisions(suggestions, [self._view(id, approval) for id, approval in approvals.items()])

    async def approve(self, id: str) -> ApprovalView:
        listed = (await self._open.ask_all(None))[0]
        approval = next((own.approval for found in listed for own in found if own.id == id), None)
        approval = approval or self._approvals.live.get(id) or await self._rewriter.announcer.find(id)
        if approval is None:
            raise Failure(
                404, EndReason.NOT_FOUND, "No open suggestion has this id. `warmfront suggestions` lists them."
            )
        await self._approvals.change(id, approval)
        return self._view(id, approval)

    async def add(self, approval: Approval) -> ApprovalView:
        await self._approvals.change(id := id_of(approval), approval)
        if approval.move == "fixed":
            await self._forget_answers(approval)
        return self._view(id, approval)

    async def revoke(self, id: str) -> None:
        await self._approvals.refresh()
        if id in self._approvals.configured:
            raise Failure(400, EndReason.INVALID_REQUEST, "This approval stands in the settings. Remove it there.")
        if (approval := self._approvals.live.get(id)) is None:
            raise Failure(404, EndReason.NOT_FOUND, "No approval has this id. `warmfront suggestions` lists them.")
        await self._approvals.change(id, None)
        await self._forget_answers(approval)

    async def _forget_answers(self, approval: Approval) -> None:
        """Stored answers may have come from a move that is no longer allowed."""
        for tenant in tenant_ids(approval.tenant) if approval.tenant else [None]:
            purge = Purge(tenant)
            await (self._drop_own_answers(purge) if self._store.shared else self._drop_answers.ask_all(purge))

    def _view(self, id: str, approval: Approval) -> ApprovalView:
        in_settings = id in self._approvals.configured
        return ApprovalView(id, approval.setting, in_settings, in_settings or self._approvals.are_stored)

    async def _own_suggestions(self, _: None) -> list[Suggestion]:
        return self._rewriter.suggestions()

    async def _drop_own_answers(self, purge: Purge) -> int:
        return await self._store.purge(purge, [ANSWERS])
