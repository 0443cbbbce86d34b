"""The commands beside a Warmfront that runs, or that does not."""

import os
import re
import subprocess
import sys
from pathlib import Path

from scripts.testbed.servers import free_port
from testkit.commands import warmfront
from testkit.processes import python


def test_before_the_first_start_status_says_that_nothing_runs():
    result = warmfront("status", env={"WARMFRONT_PORT": str(free_port())})
    assert (result.exit_code, result.stderr.startswith("No Warmfront answers at http://127.0.0.1:")) == (2, True)


def test_on_another_port_status_gives_a_link_that_opens_the_page(start_proxy):
    proxy = start_proxy(state_dir=None)
    link = warmfront("status", "--url", f"127.0.0.1:{proxy.port}/v1").stdout.split()[-1]
    page, _, token = link.partition("#token=")
    assert page == f"{proxy.url}/admin/"
    assert proxy.http.get("/admin/stats", headers={"authorization": f"Bearer {token}"}).status_code == 200


def test_a_second_serve_says_only_that_the_port_is_in_use(engine):
    command = python("proxy", "serve", "--upstream", engine.url, "--port", str(engine.port))
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr.splitlines()[1].split(".")[0]) == (2, f"port: {engine.port} is in use")
    assert not engine.pages_asked


def test_a_report_survives_an_output_that_cannot_encode_a_prompt():
    log = '{"model": "\\u6a21\\u578b", "messages": [{"role": "system", "content": "Be brief."}]}'
    env = os.environ | {"PYTHONIOENCODING": "cp1252"}
    result = subprocess.run(python("proxy", "explain", "-"), input=log.encode(), capture_output=True, env=env)
    assert (result.returncode, result.stdout.splitlines()[0]) == (0, rb"Model: \u6a21\u578b")


def test_the_manuals_example_of_explain_runs_in_a_plain_shell():
    page = (Path(__file__).parents[2] / "docs/reference/commands.md").read_text()
    example = re.search(r"(?ms)^rules=.*?warmfront explain -$", page)[0].replace("warmfront", '"$0" -m proxy')
    result = subprocess.run(["sh", "-c", example, sys.executable], capture_output=True, text=True)
    assert "changing, goes to the end of the system text" in result.stdout, result.stderr
