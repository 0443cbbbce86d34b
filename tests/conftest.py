import gc
import os
import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from testkit import topologies
from testkit.engine import ScriptedEngine
from testkit.proxy import in_process, in_thread


def pytest_collection_finish():
    """Spares each full collection a walk through every module."""
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def _no_state_from_outside(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(autouse=True)
def _no_settings_from_outside(monkeypatch, _no_state_from_outside):
    monkeypatch.setenv("XDG_STATE_HOME", os.path.join(os.environ["XDG_STATE_HOME"], secrets.token_hex(8)))
    for name in [name for name in os.environ if name.startswith("WARMFRONT_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def clock(monkeypatch):
    """Stops `time.time` in this process, at the start of a minute. Add to `clock.now` to move it."""
    clock = SimpleNamespace(now=1_800_000_000.0)
    monkeypatch.setattr("time.time", lambda: clock.now)
    return clock


@pytest.fixture(autouse=True)
def finished_reviews(monkeypatch):
    """A request with a new text waits for its review, however slow the machine is."""
    monkeypatch.setattr("proxy.rewrite.service.LEAST_WAIT", 60)
    monkeypatch.setattr("proxy.rewrite.service.MAX_WAIT", 60)


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start_engine(stack):
    def start(**options):
        engine = ScriptedEngine(**options).start()
        stack.callback(engine.stop)
        return engine

    return start


@pytest.fixture
def engine(start_engine):
    """A scripted engine that serves the model `m`."""
    return start_engine()


@pytest.fixture
def start_proxy(stack, request):
    """`start_proxy(**settings)` runs Warmfront in a thread, by default in front of `engine`."""

    def start(**settings):
        settings["upstream"] = settings.get("upstream") or request.getfixturevalue("engine").url
        return stack.enter_context(in_thread(**settings))

    return start


@pytest.fixture
def proxy(start_proxy):
    return start_proxy()


@pytest.fixture
def start_command(stack):
    """`start_command(*flags, env=...)` runs `warmfront serve` as a process of its own."""
    return lambda *flags, **options: stack.enter_context(in_process(*flags, **options))


@pytest.fixture
def start_redis(stack):
    return lambda *arguments, **options: stack.enter_context(topologies.redis_server(*arguments, **options))


@pytest.fixture
def redis_server(start_redis):
    return start_redis()


@pytest.fixture
def threads():
    """For requests that run side by side."""
    pool = ThreadPoolExecutor(128)
    yield pool
    pool.shutdown(wait=False, cancel_futures=True)
