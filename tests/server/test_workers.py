"""Workers that are slow to start, stuck or killed, and a process that runs out of file descriptors."""

import os
import signal
import socket
import subprocess
import sys

import httpx
import psutil
import pytest

from scripts.testbed.servers import free_port
from testkit.proxy import Proxy, content_of
from testkit.serving import eventually

# Python imports this before anything else, in the parent and in each worker.
HOLD_WORKERS = """
import os, sys, time
while "--multiprocessing-fork" in sys.orig_argv and os.path.exists(os.environ["HOLD"]):
    time.sleep(0.02)
"""
IMPATIENT = "from proxy.server import supervisor; supervisor.SLOW_SECONDS = 0.2; from proxy.cli import main; main()"


def workers_of(pid):
    return {child.pid for child in psutil.Process(pid).children() if "--multiprocessing-fork" in child.cmdline()}


def test_slow_workers_are_awaited_and_a_killed_one_is_replaced_without_its_gauges(stack, engine, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(HOLD_WORKERS)
    hold, log, proxy = tmp_path / "hold", tmp_path / "log", Proxy(free_port())
    hold.touch()
    env = os.environ | {"HOLD": str(hold), "PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    flags = ["--upstream", engine.url, "--port", str(proxy.port), "--workers", "2"]
    engine.stop()
    with log.open("wb") as output:
        parent = subprocess.Popen([sys.executable, "-c", IMPATIENT, "serve", *flags], env=env, stderr=output)
    stack.callback(parent.wait)
    stack.callback(parent.terminate)
    stack.callback(proxy.http.close)

    eventually(lambda: "has been starting or stuck" in log.read_text(), 60)
    first = workers_of(parent.pid)
    hold.unlink()
    eventually(lambda: log.read_text().count("serving on") == 2, 60)
    assert workers_of(parent.pid) == first

    hold.touch()  # the replacement need not start
    os.kill(killed := first.pop(), signal.SIGKILL)  # it last said that the engine is down
    eventually(lambda: f"worker {killed} was killed by signal 9" in log.read_text())
    engine.start()
    eventually(lambda: proxy.metric("upstream_up") == 1)
    assert proxy.metric("degraded_total", mode="worker_died") == 1
    assert proxy.metric("degraded_total", mode="worker_slow") >= 1
    assert content_of(proxy.chat()) == "reply 1"
    eventually(lambda: len(workers_of(parent.pid) - first) == 1)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux sets the limits of another process")
def test_at_the_limit_of_descriptors_clients_are_answered_and_the_engine_stays_up(stack, start_command, engine):
    proxy = start_command("--upstream", engine.url)
    proxy.chat("kept")
    process = psutil.Process(proxy.server.process.pid)
    limit = process.num_fds() + 60
    process.rlimit(psutil.RLIMIT_NOFILE, (limit, limit))
    latch = engine.hold()

    streams = [proxy.open_stream(str(number)) for number in range(60)]
    refused = [stream for stream in streams if stream.status_code != 200]
    assert {(stream.status_code, stream.headers["retry-after"]) for stream in refused} == {(503, "1")}
    assert proxy.chat("kept").headers["x-cache"] == "HIT"

    silent = [stack.enter_context(socket.create_connection(("127.0.0.1", proxy.port), timeout=20)) for _ in range(60)]
    assert {client.recv(12) for client in silent} == {b"", b"HTTP/1.1 503"}

    latch.open()
    assert all(stream.read() and content_of(stream) for stream in streams if stream not in refused)
    assert httpx.get(f"{proxy.url}/healthz", trust_env=False, verify=False).status_code == 200
    assert proxy.metric("degraded_total", mode="descriptors") > 0
    assert proxy.metric("degraded_total", mode="engine_down") == 0
    assert any(line["event"].startswith("descriptors: ") for line in proxy.log())
