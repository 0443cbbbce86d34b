"""The Locust scenarios, run briefly through Warmfront."""

import csv
import re
import subprocess
import sys
from pathlib import Path

import pytest

from testkit.engine import chunk, event
from testkit.serving import eventually

CHECKOUT = Path(__file__).parents[1]


@pytest.fixture
def run_locust(proxy, tmp_path):
    def run(*arguments, until):
        """Stops on a condition rather than after a time, which a busy machine would cut short."""
        command = [sys.executable, "-m", "locust", "-f", "loadtests/locustfile.py", "--headless", "--only-summary"]
        command += ["--host", f"{proxy.url}/v1", "--model", "m", "--embedding-model", "m", "--think-seconds", "0.02"]
        command += ["--spawn-rate", "10", "--run-time", "60", "--csv", tmp_path / "run", *arguments]
        with (tmp_path / "output").open("w") as output:
            locust = subprocess.Popen(command, cwd=CHECKOUT, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        try:
            eventually(lambda: locust.poll() is not None or until(read_rows()), seconds=60)
        finally:
            locust.terminate()
            locust.wait()
        return locust.returncode, (tmp_path / "output").read_text()

    def read_rows():
        """The type and name of each row of the statistics, which Locust writes every second."""
        stats = tmp_path / "run_stats.csv"
        return {tuple(row[:2]) for row in csv.reader(stats.read_text().splitlines())} if stats.exists() else set()

    return run


async def chats_and_embeddings(call):
    if call.path != "/v1/embeddings":
        return await call.reply()
    data = [{"object": "embedding", "index": index, "embedding": [0.5]} for index in range(len(call.json["input"]))]
    usage = {"prompt_tokens": len(data), "total_tokens": len(data)}
    return await call.respond({"object": "list", "model": "m", "data": data, "usage": usage})


def test_the_mix_runs_every_scenario_and_reports_ttft_and_hit_rates(engine, run_locust):
    engine.script = chats_and_embeddings
    wanted = {("TTFT", name) for name in ("Chat BYPASS", "Agent BYPASS", "RepeatedQuestions HIT")}
    wanted.add(("POST", "Embeddings MISS"))

    def roles_sent():
        return {tuple(message["role"] for message in call.json.get("messages", [])) for call in list(engine.calls)}

    later_turns = {("system", "user", "assistant", "user"), ("system", "user", "assistant", "tool")}
    status, output = run_locust("--users", "10", until=lambda rows: wanted <= rows and later_turns <= roles_sent())

    assert status == 0, output
    hits = dict(re.findall(r"Hit rate of (\w+): \d+% \((\d+) of", output))
    assert hits.keys() == {"Chat", "Agent", "RepeatedQuestions", "Embeddings"}
    assert hits["Chat"] == hits["Agent"] == "0"
    assert int(hits["RepeatedQuestions"]) > 0


def test_a_stream_that_ends_in_an_error_is_a_failure(engine, run_locust):
    engine.script = lambda call: call.write(chunk({"content": "Half"}), event({"error": {"message": "out of memory"}}))

    status, output = run_locust("--users", "1", "Chat", until=lambda rows: ("POST", "Chat") in rows)

    assert status == 1
    assert "out of memory" in output
    assert "TTFT" not in output
