import os
import pty
import re
import socket
import subprocess
import sys
from datetime import UTC, datetime
from itertools import islice, takewhile

import pytest

from proxy import Settings
from proxy.server.greeting import greeting
from proxy.telemetry.readable import readable
from scripts.testbed.servers import free_port
from testkit.proxy import Proxy
from testkit.serving import eventually


@pytest.mark.parametrize(("host", "shown"), [("0.0.0.0", "127.0.0.1"), ("::1", "[::1]"), ("127.0.0.2", "127.0.0.2")])
def test_it_gives_an_address_that_a_client_can_use(host, shown):
    text = greeting(Settings(upstream="http://127.0.0.1:1", host=host, port=9000))
    assert f"OLLAMA_HOST=http://{shown}:9000 " in text and f"OPENAI_BASE_URL=http://{shown}:9000/v1 " in text


def test_ollamas_clients_are_left_out_for_another_engine():
    assert "OLLAMA" not in greeting(Settings(upstream={"url": "http://127.0.0.1:1", "engine": "vllm"}))


def test_in_a_terminal_serve_greets_once_and_prints_a_readable_line_for_each_request(engine):
    (ours, theirs), port = pty.openpty(), free_port()
    command = [sys.executable, "-m", "proxy", "serve", "--upstream", engine.url, "--port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=theirs) as process, open(ours) as terminal:
        os.close(theirs)
        try:
            greeted = "".join(takewhile(lambda line: "serving on" not in line, terminal))
            assert greeted.count(f"Engine: {engine.url}\n") == greeted.count("Point your clients") == 1
            proxy = Proxy(port)
            eventually(lambda: listens(port))
            [token] = re.findall(rf"Status page: http://127.0.0.1:{port}/admin/#token=(\S+)", greeted)
            assert proxy.http.get("/admin/stats", headers={"authorization": f"Bearer {token}"}).status_code == 200
            assert [proxy.chat().status_code for _ in range(2)] == [200, 200]
            miss, hit = islice((line for line in terminal if " chat " in line), 2)
        finally:
            process.kill()
    assert re.fullmatch(r"\d\d:\d\d:\d\d  200 chat  m  first token [\d.]+ m?s  .*prompt tokens.*\n", miss)
    assert "  from the cache  " in hit


def test_a_readable_line_cannot_command_the_terminal():
    line = readable({"time": datetime.now(UTC), "level": "warning", "event": "a\x1b[2J\nb"}).decode()
    assert line[8:] == "  warning: a\ufffd[2J\ufffdb"


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
