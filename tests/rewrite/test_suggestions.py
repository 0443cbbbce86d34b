"""Suggestions, approvals and pins as users meet them: the `openai` SDK, the log, the commands and a real Redis."""

import json
import re

import pytest

from proxy.config.settings import load_settings
from testkit.commands import warmfront
from testkit.proxy import each_worker
from testkit.serving import eventually
from tests.rewrite.traffic import RULES, context_of, dialogue, message, system_of

TOKEN = "admin-token-of-the-test"
ADMIN = {"authorization": f"Bearer {TOKEN}"}
TITLE = "You help members borrow things, from the atlas on."


class Chat:
    """One conversation of an application that has a clock in its system prompt."""

    def __init__(self, number=0, rules=RULES, key="key"):
        self.rules, self.key, self.minute = rules, key, 100 * number
        self.steps = dialogue(number, 1000)

    @property
    def clock(self):
        return f"Current time: {9 + self.minute // 60}:{self.minute % 60:02}"

    def messages(self, *, ticks=True):
        self.minute += ticks
        return [message("system", f"{self.clock}\n\n{self.rules}"), *next(self.steps)]

    def turn(self, proxy, *, ticks=True, **fields):
        """Returns what was done to the request."""
        create = proxy.sdk.with_options(api_key=self.key).chat.completions.with_raw_response.create
        return create(model="m", messages=self.messages(ticks=ticks), **fields).headers["x-warmfront-rewrite"]

    def turns(self, proxy, count):
        return [self.turn(proxy) for _ in range(count)]


def command(proxy, *arguments, token=TOKEN):
    return warmfront(*arguments, "--url", proxy.url, env={"WARMFRONT_ADMIN_TOKEN": token})


def listed(proxy, kind="suggestions"):
    return proxy.http.get("/admin/suggestions", headers=ADMIN).json()[kind]


def suggested(proxy, chat):
    """Has the conversation's first turns, and returns the id of the suggestion."""
    assert "last-message" not in chat.turns(proxy, 4)
    [suggestion] = eventually(lambda: listed(proxy))
    return suggestion["id"]


def approved(proxy, chat):
    id = suggested(proxy, chat)
    assert command(proxy, "approve", id).exit_code == 0
    return id


@pytest.fixture
def start(start_proxy):
    return lambda **settings: start_proxy(admin_token=TOKEN, **settings)


@pytest.fixture
def proxy(start):
    return start()


@pytest.fixture
def replica(start, redis_server):
    return lambda: start(redis=redis_server.url, timeouts={"redis": 10})


def test_a_suggestion_is_announced_once_for_all_replicas_and_without_the_prompt(replica, caplog):
    replicas = [replica(), replica()]
    ids = {suggested(proxy, Chat(number)) for number, proxy in enumerate(replicas)}
    for number, proxy in enumerate(replicas, start=2):
        Chat(number).turns(proxy, 3)
    eventually(lambda: sum(proxy.metric("suggestions_total", move="last-message") for proxy in replicas) == 1)
    [line], [id] = [record.getMessage() for record in caplog.records if "suggest" in record.getMessage()][-1:], ids
    assert (caplog.text.count("warmfront approve"), f"`warmfront approve {id}`" in line) == (1, True)
    assert not re.search("Current time|member|atlas", caplog.text)


def test_a_suggestion_is_shown_approved_and_revoked(proxy, engine):
    chat = Chat()
    assert "No suggestion is open" in command(proxy, "suggestions").stdout
    id = suggested(proxy, chat)
    shown = command(proxy, "suggestions").stdout
    before, after = shown.split("Before:")[1].split("After:")
    assert re.search(rf"Suggestion {id}: last-message\n.*{TITLE}.*\n.*into the last message:\s+{chat.clock}", shown)
    assert re.search(r"would have saved [\d,]+ of [\d,]+ characters of prefill \(\d+%\) in 3 requests", shown)
    assert "What could go wrong: The text leaves the system role." in shown
    assert re.search(rf"system +{chat.clock}", before)
    assert re.search(rf"user +\[Context]\s+{chat.clock}", after)
    assert json.loads(command(proxy, "suggestions", "--json").stdout)["suggestions"][0]["id"] == id

    assert re.fullmatch(rf"Approved {id}\..*\n", command(proxy, "approve", id).stdout)
    assert chat.turns(proxy, 2) == ["last-message"] * 2
    assert (system_of(engine.calls[-1].json), context_of(engine.calls[-1].json)) == (RULES, chat.clock)
    assert re.match(rf"No suggestion is open.*\nApproved, {id}: ", command(proxy, "suggestions").stdout)
    assert command(proxy, "approve", id).exit_code == 0

    assert command(proxy, "revoke", id).stdout == f"Revoked {id}.\n"
    for ticks in (False, True):
        chat.turn(proxy, ticks=ticks)
        assert (chat.clock in system_of(engine.calls[-1].json), context_of(engine.calls[-1].json)) == (True, "")
    assert [own["id"] for own in listed(proxy)] == [id]


def test_an_approval_waits_for_a_turn_that_loses_its_prefix_anyway(proxy, engine):
    chat = Chat()
    approved(proxy, chat)
    earlier = engine.calls[-1].json["messages"]
    chat.turn(proxy, ticks=False)
    assert engine.calls[-1].json["messages"][: len(earlier)] == earlier
    assert chat.turn(proxy) == "last-message"


def test_an_approval_reaches_other_replicas_and_outlives_a_purge_a_restart_and_an_edit(replica, redis_server):
    first, second, chat = replica(), replica(), Chat()
    id = suggested(first, chat)
    eventually(lambda: first.metric("suggestions_total"))
    assert "lasts until" not in eventually(lambda: command(second, "approve", id).stdout)  # it has had no request
    eventually(lambda: chat.turn(first) == "last-message")
    assert chat.turn(second) == "last-message"

    assert first.http.post("/admin/purge", json={"everything": True}, headers=ADMIN).status_code == 200
    edited = RULES.replace(TITLE, "You assist the members of the club.").replace("two weeks", "ten days", 2)
    assert Chat(1, edited).turns(third := replica(), 5)[-1] == "last-message"
    assert listed(third) == []

    assert command(third, "revoke", id).exit_code == 0
    eventually(lambda: chat.turn(first) != "last-message")


def test_a_redis_that_was_flushed_gets_the_approvals_back_and_one_that_is_down_takes_none(replica, redis_server):
    proxy, chat = replica(), Chat()
    id = approved(proxy, chat)
    redis_server.client.flushall()
    assert [own["id"] for own in listed(proxy, "approvals")] == [id]
    assert [own["id"] for own in eventually(lambda: listed(replica(), "approvals"))] == [id]
    redis_server.stop()
    result = command(proxy, "revoke", id)
    assert (result.exit_code, result.stderr) == (2, "Redis did not take the change, so nothing has changed.\n")
    assert chat.turn(proxy) == "last-message"


def test_an_approval_reaches_every_worker(start_command, engine, stack):
    proxy = start_command("--upstream", engine.url, "--workers", 2, env={"WARMFRONT_ADMIN_TOKEN": TOKEN})
    workers, chats = each_worker(proxy, stack), [Chat(0), Chat(1)]

    def turn(at):
        return workers[at].chat(messages=chats[at].messages()).headers["x-warmfront-rewrite"]

    def announced():
        assert "last-message" not in (turn(0), turn(1))
        return re.findall(r"warmfront approve (\w+)", "".join(line["event"] for line in proxy.log()))

    [id] = eventually(announced)
    assert command(proxy, "approve", id).exit_code == 0
    eventually(lambda: (turn(0), turn(1)) == ("last-message",) * 2)
    assert command(proxy, "revoke", id).exit_code == 0
    assert announced() == [id]


def test_an_approval_is_for_one_application_of_one_tenant(proxy):
    id = approved(proxy, Chat())
    kitchen = "\n".join(f"Stir the soup of day {day} for a long time, and taste it with care." for day in range(40))
    assert "last-message" not in Chat(1, key="other").turns(proxy, 4) + Chat(2, kitchen).turns(proxy, 4)
    assert len({id, *(own["id"] for own in listed(proxy))}) == 3


def test_the_printed_entry_approves_it_in_the_settings(proxy, start, tmp_path):
    rules = "\n".join(f'Say "café ☕ 🚲" for ${{HOME}} # {n}: it is the \\ word of the day.' for n in range(40))
    suggested(proxy, Chat(rules=rules))
    entry = re.search("under rewrite.approved: (.*)", command(proxy, "suggestions").stdout)[1]
    (tmp_path / "settings.yaml").write_text(f"rewrite:\n  approved:\n    {entry}\n")
    restarted = start(rewrite=load_settings(tmp_path / "settings.yaml").rewrite)
    assert Chat(rules=rules).turns(restarted, 4)[-1] == "last-message"
    assert listed(restarted) == []
    assert "last-message" not in Chat(rules=rules, key="other").turns(restarted, 4)
    id = re.search(r"Approved in the settings, (\w+)", command(restarted, "suggestions").stdout)[1]
    assert "Remove it there" in command(restarted, "revoke", id).stderr


def test_the_mode_full_approves_all_and_suggests_nothing(start):
    proxy = start(rewrite={"mode": "full"})
    assert Chat().turns(proxy, 4)[2:] == ["last-message"] * 2
    assert (listed(proxy), proxy.metric("suggestions_total")) == ([], 0)


def test_pins_hold_at_once_settle_a_suggestion_and_are_revoked(proxy):
    def pin(*arguments):
        return re.match(r"Pinned as (\w+)\.", command(proxy, "pin", *arguments).stdout)[1]

    chat = Chat()
    suggested(proxy, chat)
    volatile = pin("volatile", "Current time:")
    assert (chat.turn(proxy), Chat(1, "Be brief.", key="third").turn(proxy)) == ("last-message",) * 2
    command(proxy, "revoke", volatile)
    tenant = re.search(r"tenant (\w+)", command(proxy, "suggestions").stdout)[1]
    fixed = pin("fixed", "Current time:", "--tenant", tenant, "--model", "m")
    assert (chat.turn(proxy), listed(proxy)) == ("none", [])
    assert Chat(2, key="other").turns(proxy, 2)[-1] == "system-end"
    command(proxy, "revoke", fixed)
    assert chat.turn(proxy) == "system-end"


def test_an_answer_that_came_from_a_revoked_move_is_no_hit(proxy):
    messages = Chat().messages()
    id = re.search(r"revoke (\w+)", command(proxy, "pin", "volatile", "Current time:").stdout)[1]
    assert [proxy.chat(messages=messages).headers["x-cache"] for _ in range(2)] == ["MISS", "HIT"]
    command(proxy, "revoke", id)
    assert proxy.chat(messages=messages).headers["x-cache"] == "MISS"


def test_each_error_of_the_commands_names_its_cause(proxy, start_proxy, engine):
    engine.script = lambda call: call.respond(b"<html></html>", content_type="text/html")
    results = {
        "No open suggestion has this id": command(proxy, "approve", "0badc0de"),
        "No approval has this id": command(proxy, "revoke", "0badc0de"),
        "text: String should have at least 1 character": command(proxy, "pin", "fixed", " "),
        "wants its admin token": command(proxy, "suggestions", token="another-token-than-its-own"),
        "does not seem to be Warmfront": command(engine, "suggestions"),
    }
    engine.stop()
    results["No Warmfront answers at"] = command(engine, "approve", "0badc0de")
    for cause, result in results.items():
        assert (result.exit_code, cause in result.stderr, result.stdout) == (2, True, ""), result.stderr


def test_verify_tries_the_suggestion_of_the_running_proxy_on_its_recording(start, engine, tmp_path):
    proxy = start(record=(recording := tmp_path / "requests.jsonl"))
    id = suggested(proxy, Chat())
    eventually(lambda: recording.exists() and recording.read_text().count("\n") == 4)
    assert id in warmfront("explain", recording).stdout

    engine.calls.clear()
    verify = "verify", recording, "--upstream", engine.url, "--json", "--suggestion"
    report = json.loads(warmfront(*verify, id).stdout)
    assert [(move["move"], move["requests"]) for move in report["moves"]] == [("last-message", 2)]
    assert sum(bool(context_of(call.json)) for call in engine.calls) == 2
    assert listed(proxy, "approvals") == []
    result = warmfront(*verify, "0badc0de")
    assert (result.exit_code, f"It gives {id}." in result.stderr) == (2, True)
