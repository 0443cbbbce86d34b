"""Warmfront as a user installs it: in a new environment outside the checkout, with only its own dependencies."""

import random
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from proxy.server.status import MEDIA_TYPES
from testkit import prose
from testkit.programs import require
from testkit.proxy import content_of
from testkit.serving import eventually

CHECKOUT = Path(__file__).parents[1]
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"


def run(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture
def source(tmp_path):
    """A copy of the checkout as it is now, without what git ignores."""
    copy = tmp_path / "source"
    names = run(require("git"), "-C", CHECKOUT, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    for name in names.split("\0"):
        if (CHECKOUT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, copy / name)
    return copy


def wheel(source):
    run(sys.executable, "-m", "build", "--outdir", source.parent / "dist", source)
    (built,) = source.parent.glob("dist/*.whl")
    return built


def git_url(source):
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    run(*git, "init")
    run(*git, "add", ".")
    run(*git, "commit", "--no-gpg-sign", "--no-verify", "--message", "Snapshot")
    return f"git+{source.as_uri()}"


@pytest.fixture(params=[wheel, git_url])
def installed(request, source, tmp_path, monkeypatch):
    """The `warmfront` command of a new environment, whose source is gone."""
    folder = tmp_path / "environment"
    venv.create(folder, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin" / "python"]
    run(*pip, "install", "--no-compile", "--constraint", CHECKOUT / "constraints.txt", request.param(source))
    shutil.rmtree(source)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    return folder / "bin" / "warmfront"


@pytest.mark.timeout(600)
def test_an_installed_warmfront_caches_in_redis_and_has_its_page(installed, engine, redis_server, start_command):
    flags = ["--upstream", engine.url, "--redis", redis_server.url, "--tokenizer", TOKENIZER]
    env = {"WARMFRONT_TIMEOUTS__REDIS": "10"}  # so that a busy machine does not turn a hit into a miss
    env["WARMFRONT_ADMIN_TOKEN"] = "token"
    first, second = (start_command(*flags, env=env, command=[installed]) for _ in range(2))
    system = {"role": "system", "content": prose.system_prompt(random.Random(1), 4000)}

    def ask(proxy, question, stream):
        response = proxy.chat(messages=[system, {"role": "user", "content": question}], stream=stream)
        return response.headers["X-Cache"], content_of(response)

    assert ask(first, "One?", stream=False) == ("MISS", "reply 1")
    assert ask(first, "Two?", stream=True) == ("MISS", "reply 2")
    eventually(lambda: len(redis_server.keys("completion")) == 2)
    for proxy in (first, second):
        for stream in (False, True):
            assert ask(proxy, "One?", stream) == ("HIT", "reply 1")
            assert ask(proxy, "Two?", stream) == ("HIT", "reply 2")
    assert len(engine.calls) == 2

    eventually(lambda: redis_server.keys("tokens"))
    assert all(redis_server.client.ttl(key) > 0 for key in redis_server.client.scan_iter())

    for file in (CHECKOUT / "proxy/server/status").iterdir():
        if file.suffix in MEDIA_TYPES:
            assert first.http.get(f"/admin/{file.name.removesuffix('index.html')}").content == file.read_bytes()
    stats = first.http.get("/admin/stats", headers={"authorization": "Bearer token"}).json()
    assert [upstream["url"] for upstream in stats["upstreams"]] == [engine.url]
