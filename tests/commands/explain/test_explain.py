import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from proxy.cli import cli
from testkit.model_engine import ScriptedModel, pose_as_llamacpp
from testkit.proxy import CHAT, in_thread
from testkit.serving import eventually
from tests.rewrite.shapes import CLOCK, MEMORIES, PROFILE, PROSE
from tests.rewrite.traffic import RULES, Client, When, chat, dialogue, message, schedule
from tests.tokens import models
from tests.traits import templates

RECORDS = Path(__file__).parents[2] / "fixtures/records"
APPLICATIONS = [Client([CLOCK, RULES]), Client([PROFILE, PROSE, MEMORIES], tools=[])]
MIXED = [
    APPLICATIONS[conversation % 2].request(When(index, conversation), messages)
    for index, (conversation, messages) in enumerate(schedule(60, length=5, at_once=6))
]
SHORT = [request for _, request in Client([CLOCK, "Réponds en une phrase, s'il te plaît. " * 9], tools=[]).traffic(8)]


def lines(values, end="\n"):
    return "".join(json.dumps(value, ensure_ascii=False) + end for value in values)


@pytest.fixture
def explain(tmp_path):
    def run(content, *flags):
        path = tmp_path / "log.jsonl"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return CliRunner().invoke(cli, ["explain", str(path), *map(str, flags)])

    return run


@pytest.fixture
def report(explain):
    return lambda content, *flags: json.loads(explain(content, "--json", *flags).stdout)


def changing(family):
    return [(part["text"].split()[0], part["place"]) for part in family["parts"] if part["changes"]]


@pytest.mark.parametrize(("mode", "place"), [("system-only", "system-end"), ("full", "last-message")])
def test_each_volatile_span_of_two_mixed_applications_is_named(report, mode, place):
    found = report(lines(MIXED), "--mode", mode)
    assert [(family["requests"], changing(family)) for family in found["families"]] == [
        (30, [("Current", place)]),
        (30, [("<member>", "system-end"), ("<memories>", place)]),
    ]


@pytest.mark.usefixtures("finished_reviews")
def test_a_recording_gives_the_figure_and_the_suggestions_of_serving(report, engine, tmp_path):
    with in_thread(upstream=engine.url, record=(file := tmp_path / "recording"), admin_token="token") as proxy:
        for request in MIXED:
            assert proxy.http.post(CHAT, json=request).status_code == 200
        listed = proxy.http.get("/admin/suggestions", headers={"authorization": "Bearer token"}).json()
    sent = [call.json for call in engine.calls if "max_tokens" not in call.json]
    served, found = report(lines(sent))["before"]["prefill"], report(file.read_bytes())
    assert found["after"]["prefill"] == pytest.approx(served, rel=0.03)
    assert served < 0.7 * found["before"]["prefill"]
    ids = [suggestion["id"] for suggestion in found["suggestions"]]
    assert (len(ids), ids) == (2, [suggestion["id"] for suggestion in listed["suggestions"]])


def test_a_recording_tells_the_template_and_what_the_engine_keeps(report, engine, tmp_path):
    pose_as_llamacpp(engine)
    ScriptedModel(engine, templates.IN_PLACE)
    with in_thread(upstream=engine.url, record=(file := tmp_path / "recording"), ahead="off") as proxy:
        eventually(lambda: proxy.chat().status_code == 200 and file.exists() and b"in-place" in file.read_bytes())
    [model] = report(file.read_bytes())["models"]
    assert (model["template"]["late_system"], model["template_source"]) == ("in-place", "from the recording")
    assert (model["retention"]["slots"], model["awaits_probe"]) == (1, True)


def test_both_versions_of_a_recording_open(explain, report):
    old, new = ((RECORDS / f"recording-v{version}.jsonl").read_bytes() for version in (1, 2))
    assert (report(old)["requests"], report(old + new)["requests"]) == (2, 4)
    assert "Template: unknown" in explain(old).stdout
    output = explain(new).stdout
    assert "Cache: 4 slots and a cache in RAM, from which it resumes only at checkpoints." in output
    assert "The model has passed the probe" in output
    assert "late-system" not in report(new, "--template", "first,refused")["models"][0]["places"]
    for spoilt in (b'"slots":-1', b'"slots":"four"'):
        assert "line 1: `engine` is not" in explain(new.replace(b'"slots":4', spoilt)).stderr


def test_a_recorded_engine_with_one_slot_reads_more(report):
    record = json.loads((RECORDS / "recording-v2.jsonl").read_text().splitlines()[0])
    engine = {**record["engine"], "retention": {"slots": 1}, "bytes_per_token": 2}
    bodies = [chat(system, "Hi") for system in (RULES, PROSE) * 3]
    in_slot = report(lines({**record, "engine": engine, "body": body} for body in bodies))["before"]
    assert in_slot["prefill"] == pytest.approx(3 * report(lines(bodies))["before"]["prefill"], rel=0.02)
    assert (in_slot["prefill_tokens"], in_slot["avoidable"]) == (pytest.approx(in_slot["prefill"] / 2, abs=1), 0)


def test_the_checkpoints_that_serving_would_place_count(report, tmp_path):
    record = json.loads((RECORDS / "recording-v2.jsonl").read_text().splitlines()[0])
    log = lines({**record, "body": chat(RULES, f"{number} " * 1500)} for number in range(6))
    (config := tmp_path / "warmfront.yaml").write_text('ahead: "off"')
    placed, unplaced = report(log), report(log, "--config", config)
    assert placed["before"]["prefill"] == unplaced["after"]["prefill"] == placed["before"]["characters"]
    assert placed["before"]["prefill"] - placed["after"]["prefill"] == pytest.approx(5 * len(RULES), rel=0.05)


def test_the_engine_holds_its_answer_whether_or_not_the_log_has_it(report):
    first, second = chat("", "Hi"), chat("", "Hi", RULES, "Thanks")
    logged = {"path": CHAT, "body": first, "reply": message("assistant", RULES)}
    other = {**logged, "reply": message("assistant", "Something else.")}
    assert report(lines([first, second]))["before"] == report(lines([logged, second]))["before"]
    assert report(lines([first, second]))["before"]["prefill"] < 300
    assert report(lines([other, second]))["before"]["prefill"] > len(RULES)


def test_well_ordered_traffic_has_nothing_avoidable(report):
    assert report(lines(request for _, request in Client([RULES]).traffic(12)))["before"]["avoidable"] == 0


def test_a_sliding_window_gets_its_share_and_its_remedy(report):
    found = report(lines(chat("Be brief.", *turns[-7:]) for turns in dialogue(0, 14)))
    loss = found["losses"][0]
    assert (loss["cause"], loss["requests"], loss["before"]["avoidable"]) == (
        "history_edit",
        10,
        found["before"]["avoidable"],
    )
    assert loss["share"] > 0.4
    assert loss["remedies"] == ["In the client: The history is a sliding window. Drop many turns at once, and rarely."]


@pytest.mark.parametrize(("mode", "part"), [("full", ("<loan>", "message-end")), ("off", ("Loan", "stay"))])
def test_a_template_in_user_messages_is_shown_with_the_move_that_is_made(report, mode, part):
    batch = [chat("", f"<loan>\nLoan {number * 7919} is overdue.\n</loan>\n\n{RULES}") for number in range(8)]
    found = report(lines(batch), "--mode", mode)
    [family], [loss] = found["families"], found["losses"]
    assert (family["role"], changing(family), loss["cause"]) == ("user", [part], "volatile_message")
    assert loss["remedies"][0].startswith("`rewrite.mode: full` would save") == (mode == "off")


def test_a_late_system_message_waits_for_the_probe_unless_the_model_lists_it(explain, tmp_path):
    config, flags = tmp_path / "warmfront.yaml", ("--template", "after-first-system,in-place")
    config.write_text("models:\n  m:\n    places: [system-end, late-system]\n")
    waiting, listed = explain(lines(MIXED), *flags).stdout, explain(lines(MIXED), *flags, "--config", config).stdout
    assert "depends on the probe" in waiting
    assert "goes into a later system message:" not in waiting
    assert "does not depend on the probe" in listed
    assert "goes into a later system message:" in listed
    assert explain(lines(MIXED), "--template", "first,nowhere").exit_code == 2


def test_the_template_comes_from_the_engine_or_else_the_tokenizer(report, engine, tmp_path):
    pose_as_llamacpp(engine)
    ScriptedModel(engine, templates.IN_PLACE)
    folder = models.save(tmp_path / "tokenizer", models.byte_level(), chat_template=templates.IN_PLACE)
    for flags in (("--upstream", engine.url), ("--tokenizer", folder)):
        [model] = report(lines(SHORT), *flags)["models"]
        assert model["template"] == {
            "tools": "after-first-system",
            "late_system": "in-place",
            "one_system_message": False,
        }
    engine.stop()
    assert (
        "the engine did not show it" in report(lines(SHORT), "--upstream", engine.url)["models"][0]["template_source"]
    )


def test_the_report_for_people_says_where_each_part_goes_and_why(explain):
    output = explain(lines(MIXED)).stdout
    assert "Application 2: 30 requests to m" in output
    assert "changing, goes to the end of the system text: it changes in most turns" in output
    assert "To allow it: warmfront approve " in output
    assert "changing, goes to the end of the system text: it differs between conversations" in output
    assert "Template: unknown" in output
    assert "Lost to volatile_span: " in output


def test_a_prompt_cannot_command_the_terminal(explain):
    output = explain(lines([{"messages": [message("system", "\x1b]0;hi\x07 [bold]x[/nothing] :smile:")]}])).stdout
    assert "�]0;hi� [bold]x[/nothing] :smile:" in output


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(SHORT),
        json.dumps(SHORT, indent=2),
        "\n".join(json.dumps(request, indent=1) for request in SHORT),
        lines(SHORT, "\r\n\r\n"),
        lines(SHORT).encode("utf-8-sig"),
        lines(SHORT).encode("utf-16"),
        lines({"custom_id": "a", "method": "POST", "url": "/v1/chat/completions", "body": body} for body in SHORT),
    ],
    ids=["array", "indented array", "indented bodies", "CRLF and blank lines", "BOM", "UTF-16", "batch"],
)
def test_a_log_reads_the_same_however_it_was_saved(report, content):
    assert report(content) == report(lines(SHORT))


@pytest.mark.parametrize(("system", "turns"), [("system", "messages"), ("instructions", "input")])
def test_bodies_of_the_other_apis_are_known_by_their_shape(report, system, turns):
    bodies = [{"model": "m", system: body["messages"][0]["content"], turns: body["messages"][1:]} for body in SHORT]
    assert report(lines(bodies)) == report(lines(SHORT))


def test_requests_without_such_a_prompt_are_counted_apart(report):
    others = [{"url": "/v1/embeddings", "body": {"input": "a"}}, {"input": ["a"]}, {"prompt": "Once"}]
    others += [{"input": "a", "encoding_format": "base64"}, {"input": "a", "dimensions": 8}]
    assert report(lines(SHORT + others)) == {**report(lines(SHORT)), "skipped": 5}


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (lines(SHORT[:2]) + '{"messages": [\n' + lines(SHORT), "line 3: not valid JSON"),
        (lines(SHORT[:1]) + "\n7\n", "line 3: The body must be a JSON object"),
        (lines([*SHORT, {"level": "info"}]), "line 9: not a request"),
        (lines([{"messages": "Hi"}]), "line 1: `messages` is not a list"),
        (lines([{"url": "/v1/responses", "body": 1}]), "line 1: `body` is not a JSON object"),
        (lines(SHORT).encode("latin-1"), "line 1: not UTF-8"),
        ('{"messages":' * 100_000, "line 1: nested too deeply"),
        (json.dumps(SHORT)[:-1], "line 1: the array is not closed"),
        ("", "holds no chat"),
    ],
    ids=range(9),
)
def test_a_bad_line_is_named_by_its_number(explain, content, complaint):
    result = explain(content)
    assert (result.exit_code, result.stdout) == (2, "")
    assert complaint in result.stderr


@pytest.mark.parametrize(
    ("flags", "status"), [((0.3,), 0), ((0.99,), 1), ((0.3, "--mode", "off"), 1), ((80,), 2)], ids=range(4)
)
def test_the_exit_status_tells_whether_reuse_is_under_a_threshold(explain, flags, status):
    assert explain(lines(SHORT), "--min-reuse", *flags).exit_code == status


@pytest.mark.parametrize(
    ("usual", "models", "tenants", "expected"),
    [("full", None, "off", "off"), ("off", None, "full", "full"), ("full", "system-only", "full", "system-only")],
)
def test_a_tenant_of_a_recording_gets_its_own_mode(explain, report, tmp_path, usual, models, tenants, expected):
    settings = {"rewrite": {"mode": usual}, "models": {"m": {"rewrite": models}}}
    (config := tmp_path / "warmfront.yaml").write_text(
        json.dumps(settings | {"tenants": {"own": {"keys": ["k"], "rewrite": tenants}}})
    )
    own, other = (
        lines({"warmfront_record": 1, "tenant": tenant, "path": CHAT, "body": body} for body in SHORT)
        for tenant in ("own", "other")
    )
    assert report(own, "--config", config)["after"] == report(own, "--mode", expected)["after"]
    modes = [(model["tenant"], model["mode"]) for model in report(own + other, "--config", config)["models"]]
    assert modes == [("own", expected), ("", models or usual)]
    assert "Model: m, for the tenant own" in explain(own, "--config", config).stdout


def test_the_settings_count(report, tmp_path):
    config = tmp_path / "warmfront.yaml"
    config.write_text("rewrite:\n  fixed: [Current time]\n")
    assert changing(report(lines(SHORT), "--config", config)["families"][0]) == [("Current", "stay")]
