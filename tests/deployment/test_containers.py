"""What can be told of the container files without Docker: their settings and commands, run as plain processes."""

import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import uvicorn
import yaml

from proxy import Settings
from proxy.server.runner import LAME_DUCK_SECONDS
from scripts.testbed.servers import free_port, running
from testkit.programs import require
from testkit.proxy import content_of
from testkit.serving import eventually

CHECKOUT = Path(__file__).parents[2]
DOCKERFILE = (CHECKOUT / "Dockerfile").read_text()
SERVICES = yaml.safe_load((CHECKOUT / "docker-compose.yml").read_text())["services"]
DEPLOYMENT = next(yaml.safe_load_all((CHECKOUT / "config/kubernetes.yaml").read_text()))["spec"]
POD = DEPLOYMENT["template"]["spec"]


def load(path):
    return yaml.safe_load((CHECKOUT / "config" / path).read_text())


def defaults(service):
    """A service's environment when the user sets no variable."""
    return {name: re.sub(r"\$\{\w+:-(.*)\}", r"\1", value) for name, value in SERVICES[service]["environment"].items()}


def mounts(service):
    """From each place in the container to its source."""
    return {volume.split(":")[1]: volume.split(":")[0] for volume in SERVICES[service].get("volumes", [])}


@pytest.mark.parametrize("name", SERVICES)
def test_a_service_is_pinned_on_loopback_and_finds_its_files(name):
    service = SERVICES[name]
    assert "build" in service or re.search(r":v?\d+\.\d+\.\d+", service["image"])
    assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
    assert all((CHECKOUT / source).exists() for source in mounts(name).values() if source.startswith("."))


def test_the_services_find_each_other():
    (scrape,) = load("prometheus/prometheus.yml")["scrape_configs"]
    assert scrape["static_configs"][0]["targets"] == [f"warmfront:{Settings().port}"]
    assert SERVICES["warmfront"]["ports"][0].endswith(f":{Settings().port}")
    (source,) = load("grafana/provisioning/datasources/prometheus.yml")["datasources"]
    assert source["url"] == f"http://prometheus:{SERVICES['prometheus']['ports'][0].split(':')[-1]}"
    (provider,) = load("grafana/provisioning/dashboards/warmfront.yml")["providers"]
    home = Path(defaults("grafana")["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert str(home.parent) == provider["options"]["path"]
    assert (CHECKOUT / mounts("grafana")[str(home.parent)] / home.name).is_file()


def test_the_build_context_holds_what_the_dockerfile_copies():
    copied = {name for line in re.findall(r"^COPY (?!--)(.*)", DOCKERFILE, re.M) for name in line.split()[:-1]}
    assert copied == set(re.findall(r"^!(.*)", (CHECKOUT / ".dockerignore").read_text(), re.M))
    assert all((CHECKOUT / name).exists() for name in copied)


def test_every_variable_is_a_setting_and_the_defaults_can_be_served(monkeypatch):
    names = [*defaults("warmfront"), *(variable["name"] for variable in POD["containers"][0]["env"])]
    names += re.findall(r"WARMFRONT_\w+", DOCKERFILE)
    names.remove("HF_TOKEN")  # which huggingface_hub reads
    assert {name.removeprefix("WARMFRONT_").lower() for name in names} <= set(Settings.model_fields)
    for name, value in defaults("warmfront").items():
        monkeypatch.setenv(name, value)
    settings = Settings()
    assert ([upstream.url for upstream in settings.upstream], settings.admin_token) == (["http://ollama:11434"], None)


def test_redis_is_newer_than_the_fix_of_cve_2025_49844():
    assert tuple(map(int, re.findall(r"\d+", SERVICES["redis"]["image"]))) >= (8, 2, 2)


def test_an_update_needs_no_second_gpu():
    assert DEPLOYMENT["strategy"]["rollingUpdate"] == {"maxSurge": 0, "maxUnavailable": 1}


def test_uvicorn_is_bounded_to_the_release_whose_private_parts_are_overridden():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    minor = int(uvicorn.__version__.split(".")[1])
    assert f"uvicorn>=0.{minor},<0.{minor + 1}" in project["dependencies"]


def test_a_stop_leaves_time_to_drain():
    needed = LAME_DUCK_SECONDS + Settings().timeouts.drain
    assert int(SERVICES["warmfront"]["stop_grace_period"].removesuffix("s")) > needed
    pause = POD["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"]
    assert POD["terminationGracePeriodSeconds"] > pause + needed


def test_the_probes_pass_only_while_warmfront_serves(proxy):
    _, *arguments = json.loads(re.search(r"^HEALTHCHECK .*? CMD (.*)", DOCKERFILE, re.M)[1])
    for port, status in [(proxy.port, 0), (free_port(), 1)]:
        env = os.environ | {"WARMFRONT_PORT": str(port)}
        assert subprocess.run([sys.executable, *arguments], env=env, capture_output=True).returncode == status
    for probe in ("readinessProbe", "livenessProbe"):
        assert proxy.http.get(POD["containers"][0][probe]["httpGet"]["path"]).status_code == 200


def test_redis_with_the_stacks_arguments_caches_and_evicts(start_redis, start_proxy):
    redis = start_redis(*SERVICES["redis"]["command"][1:])
    assert redis.client.config_get("maxmemory-policy") == {"maxmemory-policy": "allkeys-lru"}
    proxy = start_proxy(redis=redis.url, timeouts={"redis": 10})
    assert [proxy.chat().headers["x-cache"] for _ in range(2)] == ["MISS", "HIT"]
    eventually(lambda: redis.keys("completion"))


@pytest.fixture
def terminator(stack, engine, tmp_path):
    port = free_port()
    server = (CHECKOUT / "config/terminator.conf.template").read_text()
    server = server.replace("${TERMINATOR_ENGINE}", engine.url).replace("listen 8080", f"listen 127.0.0.1:{port}")
    folders = "".join(f"{kind}_temp_path {tmp_path};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    config = tmp_path / "nginx.conf"
    user = "user root;" if os.geteuid() == 0 else ""  # a build's default user may not exist here
    main = f"{user} daemon off; master_process off; pid {tmp_path}/pid; events {{}}"
    config.write_text(f"{main} http {{{folders}\n{server}}}")
    return stack.enter_context(running([require("nginx"), "-e", "stderr", "-c", config], port))


def test_the_terminator_speaks_http2_and_holds_nothing_back(terminator, engine, start_proxy):
    proxy = start_proxy(upstream=terminator.url, admin_token="token")
    assert content_of(proxy.chat("long " * 500_000)) == "reply 1"
    (upstream,) = proxy.http.get("/admin/stats", headers={"authorization": "Bearer token"}).json()["upstreams"]
    assert upstream["protocol"] == "HTTP/2"

    engine.hold()
    stream = proxy.open_stream()
    assert any("reply" in line for line in stream.iter_lines())
    stream.close()
    eventually(lambda: engine.calls[-1].abandoned)
