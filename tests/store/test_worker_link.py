import asyncio
import socket
import tempfile
from pathlib import Path

import pytest

from proxy.store import workers as link
from proxy.store.workers import Workers
from proxy.telemetry.metrics import Metrics
from testkit.serving import until


@pytest.fixture
def folder():
    with tempfile.TemporaryDirectory() as short:  # pytest's own folders are too long for a socket's path
        yield Path(short)


def worker(folder, factor):
    async def multiply(number):
        return factor * number

    metrics = Metrics()
    workers = Workers(str(folder), metrics)
    return workers, workers.topic("multiply", int, int, multiply), metrics


def faults(metrics):
    return metrics.registry.get_sample_value("warmfront_degraded_total", {"mode": "worker_link"})


async def test_a_stuck_worker_is_reported_and_a_dead_one_forgotten(folder, monkeypatch, caplog):
    (oldest, _, _), (_, topic, metrics) = worker(folder, 2), worker(folder, 3)
    listening = asyncio.create_task(oldest.run())
    await until(lambda: list(folder.glob("*.sock")))
    assert [path.stat().st_mode & 0o777 for path in folder.iterdir()] == [0o600]
    assert (await topic.ask_all(5), await topic.ask_oldest(5)) == (([10, 15], 0), 10)
    listening.cancel()
    await until(lambda: not list(folder.iterdir()))

    monkeypatch.setattr(link, "ASK_SECONDS", 0.05)
    with socket.create_server(str(folder / "0.sock"), family=socket.AF_UNIX):
        assert [await topic.ask_all(5) for _ in range(2)] == [([15], 1)] * 2
    assert await topic.ask_all(5) == ([15], 0)
    assert await topic.ask_oldest(5) == 15
    assert (faults(metrics), caplog.text.count("worker_link")) == (2, 1)


async def test_a_worker_that_cannot_listen_still_answers_itself(folder):
    workers, topic, metrics = worker(folder / ("long" * 40), 2)
    await workers.run()
    assert (await topic.ask_all(5), faults(metrics)) == (([10], 0), 1)
