"""What exactly is written, and what the settings change about it."""

import pytest
from pydantic import ValidationError

from proxy.config.rewrite import RewriteOptions
from proxy.rewrite.normalize import Normalizer
from tests.rewrite.shapes import CLOCK, PROFILE, PROSE, ROLE
from tests.rewrite.traffic import (
    IN_PLACE,
    RULES,
    THINGS,
    UNKNOWN,
    Client,
    Front,
    PerChat,
    PerTurn,
    When,
    full,
    handbook,
    message,
    replay,
)

NOW = When(100, 77)
TIME, MEMBER = CLOCK.text(NOW), PROFILE.text(NOW)
CONTEXT = f"[Context]\n{TIME}\n[End of context]"
ASK = message("user", "Is the tent in?")
CALL = {"id": "1", "type": "function", "function": {"name": "reserve_tent", "arguments": "{}"}}
THOUGHT = {"role": "assistant", "content": None, "reasoning_content": "Look it up.", "tool_calls": [CALL]}
RESULT = {"role": "tool", "tool_call_id": "1", "content": "in"}


def forwarded(client, messages=(ASK,), template=UNKNOWN, **options):
    """The messages that the engine gets once the client is known."""
    front = Front(template, **{"mode": "full", **options})
    for _, request in client.traffic(8, length=4, at_once=2):
        front.send(request)
    return front.send(client.request(NOW, list(messages)))["messages"]


@pytest.mark.parametrize(
    ("parts", "joiner", "left"),
    [
        ([CLOCK, RULES], "\n\n", RULES),
        ([RULES, CLOCK], "\n", RULES),
        ([ROLE, CLOCK, RULES], "\r\n\r\n", f"{ROLE}\r\n\r\n{RULES}"),
        ([CLOCK, PROFILE, RULES], "\n", f"{RULES}\n\n{MEMBER}"),
        ([PROFILE, CLOCK, RULES, "Thought:"], "\n\n", f"{RULES}\n\n{MEMBER}\n\nThought:"),
    ],
    ids=["first", "last", "between", "with a profile", "before a closing cue"],
)
def test_moved_text_leaves_no_gap(parts, joiner, left):
    assert forwarded(Client(parts, joiner)) == [
        message("system", left),
        message("user", f"{CONTEXT}\n\nIs the tent in?"),
    ]


def test_late_system_messages_go_behind_the_tools_and_beside_the_last_message():
    turns = [ASK, message("assistant", "Yes."), ASK]
    sent = forwarded(Client([PROFILE, CLOCK, RULES]), turns, IN_PLACE)
    assert sent == [message("system", RULES), message("system", MEMBER), *turns[:2], message("system", TIME), ASK]


def test_a_late_system_message_never_parts_a_call_from_its_result():
    sent = forwarded(Client([CLOCK, RULES]), [ASK, THOUGHT, RESULT], IN_PLACE, places=["system-end", "late-system"])
    assert sent[1:] == [ASK, THOUGHT, RESULT, message("system", TIME)]


def test_a_text_with_little_after_its_first_change_is_cut_in_two_and_keeps_its_order():
    sent = forwarded(Client([PROSE, PROFILE, "Close the desk at six."]), template=IN_PLACE, mode="system-only")
    assert sent == [message("system", PROSE), message("system", f"{MEMBER}\n\nClose the desk at six."), ASK]


def files(when):
    return "Files:\n" + "\n".join(f"stock/{thing}_{when.number % (at + 2)}.txt" for at, thing in enumerate(THINGS))


def paths(when):
    return f"Your notes are kept in two folders:\n\n- Shared: `/notes`\n- Own: `/notes/{when.number}`"


@pytest.mark.parametrize("block", [files, paths])
def test_a_block_moves_with_its_lead_in(block):
    client = Client([ROLE, PerTurn(block), f"You are a clerk.\n\n{RULES}"], tools=[])
    assert (
        forwarded(client, mode="system-only")[0]["content"] == f"{ROLE}\n\nYou are a clerk.\n\n{RULES}\n\n{block(NOW)}"
    )


def test_a_message_that_held_only_moved_text_is_removed_and_the_others_keep_their_bounds():
    sent = forwarded(Client([PROFILE, ROLE, CLOCK, RULES], form="messages"))
    assert sent[:-1] == [message("system", f"{ROLE}\n\n"), message("system", f"{RULES}\n\n{MEMBER}")]


def test_content_parts_stay_parts():
    system, _ = forwarded(Client([ROLE, CLOCK, RULES], form="parts"))
    assert system["content"] == [{"type": "text", "text": f"{ROLE}\n\n"}, {"type": "text", "text": RULES}]


def test_text_goes_after_a_tools_result_and_the_history_is_kept():
    sent = forwarded(Client([CLOCK, RULES]), [ASK, THOUGHT, RESULT])
    assert sent[1:] == [ASK, THOUGHT, {**RESULT, "content": f"in\n\n{CONTEXT}"}]


def test_before_an_assistant_prefill_text_goes_to_the_end_of_the_system_text():
    turns = [ASK, message("assistant", "The tent is ")]
    sent = forwarded(Client([PROFILE, CLOCK, RULES]), turns)
    assert sent == [message("system", f"{RULES}\n\n{MEMBER}\n\n{TIME}"), *turns]


def test_by_default_all_text_keeps_the_system_role_and_moved_units_keep_their_order():
    sent = forwarded(Client([CLOCK, PROFILE, RULES]), mode="system-only")
    assert sent == [message("system", f"{RULES}\n\n{TIME}\n\n{MEMBER}"), ASK]


def test_by_default_a_clock_at_the_end_is_not_touched():
    front = Front()
    assert all(front.send(request) is request for _, request in Client([RULES, CLOCK], "\n").traffic(12))


def test_trailing_whitespace_that_never_varies_is_kept():
    rules = RULES.replace("\n", " \r\n") + "\n"
    assert forwarded(Client([CLOCK, rules]))[0]["content"] == rules


def test_a_value_that_quotes_the_static_text_is_moved_whole():
    quoting = PerChat(lambda w: f"<note>\n{w.number} says: {RULES[:90]}\n</note>")
    assert forwarded(Client([quoting, RULES]))[0]["content"] == f"{RULES}\n\n{quoting.text(NOW)}"


def test_system_text_with_the_character_that_parts_pieces_is_passed_on():
    direct, proxied, _ = replay(Client([CLOCK, "a\x1eb", RULES]), full(), skip=0, requests=6)
    assert proxied == direct


BILLING = "x-anthropic-billing-header: cc_version=2.1.3; cc_entrypoint=cli; cch=4f2a1;"


@pytest.mark.parametrize(
    ("options", "role", "text", "expected", "actions"),
    [
        ({}, "system", BILLING, "", ["nonce"]),
        ({}, "system", f"{BILLING}\nBe brief.", "Be brief.", ["nonce"]),
        ({}, "system", f"{BILLING}Be brief.", "Be brief.", ["nonce"]),
        ({}, "system", f"Hi.\r\n{BILLING[:-1]}\r\nBe brief.", "Hi.\r\nBe brief.", ["nonce"]),
        ({}, "system", f"Explain {BILLING}", f"Explain {BILLING}", []),
        ({}, "user", BILLING, BILLING, []),
        ({"nonces": ["Build:"]}, "system", "Build: 7 of 9\nBe brief.", "Be brief.", ["nonce"]),
        ({"nonces": ["Build:"]}, "system", "Build: 7\nBuild: 8\nBe brief.\nBuild: 9", "Be brief.\n", ["nonce"]),
        ({"nonces": []}, "system", BILLING, BILLING, []),
        ({}, "user", "Hello ", "Hello ", []),
        ({"trim": True}, "user", " Hello \n", " Hello", ["trim"]),
        ({"fold_case": ["user"]}, "user", "Große FRAGE", "große frage", ["fold-case"]),
        ({"fold_case": ["user"]}, "system", "Be BRIEF", "Be BRIEF", []),
    ],
)
def test_edits_that_depend_on_the_settings_alone(options, role, text, expected, actions):
    normalizer = Normalizer(RewriteOptions(**options))
    assert (normalizer.edit(role, text), list(normalizer.actions)) == (expected, actions)


@pytest.mark.parametrize(
    "options",
    [
        {"nonces": [" "]},
        {"fixed": ["a\nb"]},
        {"fold_case": ["assistant"]},
        {"mode": "on"},
        {"places": ["end"]},
        {"documents": "sort"},
    ],
)
def test_settings_that_could_not_work_are_refused(options):
    with pytest.raises(ValidationError):
        RewriteOptions(**options)


def in_a_tag(*before):
    def text(when):
        loans = "\n".join(f"- {thing} {when.number}" for thing in THINGS)
        parts = [*before, f"## Loans\n{loans}", f"## Holds\n{loans}"]
        return "<member_file>\n" + "\n\n".join(parts) + "\n</member_file>"

    return PerChat(text)


def test_changing_blocks_move_with_the_tag_that_frames_them():
    member = in_a_tag(PROSE[:400])
    sent = forwarded(Client([ROLE, member, RULES]), mode="system-only")
    assert sent[0]["content"] == f"{ROLE}\n\n{RULES}\n\n{member.text(NOW)}"


def test_a_text_is_cut_before_a_large_tag_and_not_inside_it():
    member = in_a_tag(handbook(THINGS[:3], "Rules for this file"))
    sent = forwarded(Client([PROSE, member]), template=IN_PLACE, mode="system-only")
    assert sent == [message("system", PROSE), message("system", member.text(NOW)), ASK]
