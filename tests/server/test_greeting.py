import os
import pty
import subprocess
import sys

import pytest

from proxy import Settings
from proxy.server.greeting import greeting
from scripts.testbed.servers import free_port


@pytest.mark.parametrize(("host", "shown"), [("0.0.0.0", "localhost"), ("::1", "[::1]"), ("127.0.0.2", "127.0.0.2")])
def test_it_gives_an_address_that_a_client_can_use(host, shown):
    text = greeting(Settings(upstream="http://127.0.0.1:1", host=host, port=9000))
    assert f"OLLAMA_HOST=http://{shown}:9000 " in text and f"OPENAI_BASE_URL=http://{shown}:9000/v1 " in text


def test_ollamas_clients_are_left_out_for_another_engine():
    assert "OLLAMA" not in greeting(Settings(upstream={"url": "http://127.0.0.1:1", "engine": "vllm"}))


def test_serve_prints_it_once_in_a_terminal(engine):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "proxy", "serve", "--upstream", engine.url, "--port", str(free_port())]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=theirs) as process, open(ours) as terminal:
        os.close(theirs)
        try:
            assert terminal.readline() == "Point your clients at Warmfront:\n"
            assert next(line for line in terminal if line.startswith(("Point", "{"))).startswith("{")
        finally:
            process.kill()
