"""Records of every version open. Those of earlier versions are migrated or left out, and are under the guard."""

from pathlib import Path

import pytest

from proxy.config.rewrite import Approval
from proxy.dialects.registry import CHAT
from proxy.rewrite.guard import guarded
from proxy.rewrite.ordering import arrange
from proxy.rewrite.policy import Permissions, Place, Policy
from proxy.rewrite.records import (
    ApprovalsRecord,
    ConversationRecord,
    ConversationRecordV1,
    LayoutEntry,
    LayoutEntryV1,
    LayoutEntryV2,
    LayoutEntryV3,
    LayoutIndex,
)
from proxy.rewrite.text.outline import Outline
from proxy.store.records import RecordDecoder, encode
from proxy.telemetry.metrics import Metrics
from tests.rewrite.traffic import RULES, SCOPE, Front, chat

RECORDS = Path(__file__).parents[1] / "fixtures" / "records"
OLD_TEXT = "<user>\nAda\n</user>\nTime: 10:00\nBe brief."
"""That of the records of earlier versions, which sent its time to the last message."""
BODY = "Be brief, and ask for the card of the member before you lend out the tent. " * 8 + "Lend nothing on Sundays."
TEXT = f"<user>\nAda\n</user>\n\nTime: 10:00\n\n{BODY}"
"""That of the records of today's versions."""


def opened(format, name):
    return RecordDecoder(format, Metrics()).open((RECORDS / name).read_bytes())


def under(entry, text, **options):
    front = Front(**options)
    front.planner.scopes.enter(SCOPE).systems.adopt("stored", entry.layout, entry.signature)
    return list(CHAT.prompt(front.send(chat(text, "Hi"))).system), front.rewrite.actions


def test_an_index_of_version_1():
    assert opened(LayoutIndex, "layout-index-v1.bin").entries == {"5f0c1b7e22aa": "9" * 32}


def test_a_layout_of_version_4_moves_what_it_suggests_only_with_the_approvals_of_version_1():
    entry, approvals = opened(LayoutEntry, "layout-entry-v4.bin"), opened(ApprovalsRecord, "approvals-v1.bin").opened()
    assert under(entry, TEXT) == ([f"{BODY}\n\n<user>\nAda\n</user>\n\nTime: 10:00"], ("system-end",))
    assert under(entry, TEXT, approved=list(approvals.values())) == (
        [f"{BODY}\n\n<user>\nAda\n</user>"],
        ("system-end", "last-message"),
    )
    assert approvals["5e1f00d5"] == Approval(move="fixed", text=("Refund limit",), tenant="shop", model="m")


def test_a_conversation_of_version_2():
    request = opened(ConversationRecord, "conversation-v2.bin").request
    moves = [(TEXT[own.start : own.end], own.place, own.approval) for own in request.forwarded.ordering.system.moves]
    assert moves == [("<user>\nAda\n</user>", Place.TEXT_END, ""), ("Time: 10:00", Place.LAST_MESSAGE, "all")]
    assert (request.turns, request.systems[-1]) == (1, CHAT.prompt(chat(TEXT, "Hi")).system_digest)


@pytest.mark.parametrize(("format", "name"), [(LayoutEntryV1, "v1"), (LayoutEntryV2, "v2")])
def test_a_layout_of_version_1_or_2_moves_whole_units_within_the_system_role(format, name):
    entry = opened(format, f"layout-entry-{name}.bin").upgraded()
    assert under(entry, OLD_TEXT) == ([OLD_TEXT], ())
    assert under(entry, OLD_TEXT, fixed=["Ada"]) == ([OLD_TEXT], ())


def test_a_layout_of_version_1_that_tore_a_list_now_moves_all_of_it():
    layout = {"literals": ["Files:\n- a.py\n", f"\n- z.py\n\n{RULES}"], "slots": [{"place": "last-message"}]}
    entry = RecordDecoder(LayoutEntryV1, Metrics()).open(encode({"v": 1, "layout": layout})).upgraded()
    files = "Files:\n- a.py\n- m.py\n- z.py"
    assert under(entry, f"{files}\n\n{RULES}") == ([f"{RULES}\n\n{files}"], ("system-end",))


def test_orders_of_tools_and_of_the_members_of_an_object_are_left_out():
    assert opened(LayoutEntryV1, "layout-tools-v1.bin").upgraded() is None
    assert opened(LayoutEntryV3, "layout-entry-v3.bin").upgraded() is None


@pytest.mark.parametrize(
    "fields",
    [
        {"layout": {"literals": ["Only one."], "slots": [{"place": "system-end"}]}},
        {"layout": {"literals": ["Report:", "Judge it."], "slots": [{"place": "system-end"}]}, "in_message": True},
    ],
    ids=["parts that do not add up", "a template in user messages"],
)
def test_a_layout_of_version_2_that_cannot_be_expressed_is_left_out(fields):
    assert RecordDecoder(LayoutEntryV2, Metrics()).open(encode({"v": 2, **fields})).upgraded() is None


def test_a_conversation_of_version_1_keeps_only_the_moves_that_need_no_approval():
    order = opened(ConversationRecordV1, "visit-v1.bin").upgraded().request.forwarded.ordering.system
    moves = [(OLD_TEXT[move.start : move.end], move.place) for move in order.moves]
    assert moves == [("<user>\nAda\n</user>", Place.TEXT_END), ("Time: 10:00", Place.LAST_MESSAGE)]
    policy = Policy(frozenset(Place))
    order = guarded(order, OLD_TEXT, Outline(OLD_TEXT), policy.places, Permissions(), policy)
    assert arrange(OLD_TEXT, order).text == "Time: 10:00\nBe brief.\n\n<user>\nAda\n</user>"


def test_approvals_that_are_none_count_as_damaged():
    assert RecordDecoder(ApprovalsRecord, Metrics()).open(encode({"v": 1, "approvals": {"a": {"move": "up"}}})) is None
