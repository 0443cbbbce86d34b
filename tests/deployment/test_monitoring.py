"""The Prometheus files and the Grafana dashboard, against a real Prometheus."""

import json
import math
import re
import subprocess
import time
from pathlib import Path

import httpx
import pytest
import yaml

from scripts.testbed.servers import free_port, running
from testkit.engine import DONE, chunk
from testkit.programs import require

CONFIG = Path(__file__).parents[2] / "config"
DASHBOARD = json.loads((CONFIG / "grafana/dashboards/warmfront.json").read_text())
RULES = CONFIG / "prometheus/rules.yml"
VARIABLES = {"$job": "warmfront", "$model": "m", "$__rate_interval": "1m", "$__range": "1h"}
USAGE = {"prompt_tokens": 500, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 400}}
POLICY = "".join(f"Platform {number} serves trains to the coast.\n" for number in range(60))


@pytest.mark.parametrize(
    "arguments",
    [
        ("check", "config", CONFIG / "prometheus/prometheus.yml"),
        ("test", "rules", Path(__file__).with_name("rules_test.yml")),
    ],
    ids=["check", "test"],
)
def test_promtool_is_content(arguments):
    result = subprocess.run([require("promtool"), *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_every_alert_has_a_unit_test():
    tested = re.findall(r"alertname: (\w+)", Path(__file__).with_name("rules_test.yml").read_text())
    assert set(re.findall(r"alert: (\w+)", RULES.read_text())) == set(tested)


@pytest.fixture
def start_prometheus(stack, tmp_path):
    """Starts Prometheus with the project's own files, changing only the target and the intervals."""

    def start(proxy):
        config = yaml.safe_load((CONFIG / "prometheus/prometheus.yml").read_text())
        config["global"] = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
        config["rule_files"] = [str(CONFIG / "prometheus" / name) for name in config["rule_files"]]
        config["scrape_configs"][0]["static_configs"] = [{"targets": [f"127.0.0.1:{proxy.port}"]}]
        (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
        port = free_port()
        command = [require("prometheus"), f"--config.file={tmp_path}/prometheus.yml"]
        command += [f"--storage.tsdb.path={tmp_path}/data", f"--web.listen-address=127.0.0.1:{port}"]
        server = stack.enter_context(running(command, port, "/-/ready"))
        return stack.enter_context(httpx.Client(base_url=f"{server.url}/api/v1", trust_env=False, timeout=30))

    return start


async def answer_with_usage(call):
    await call.write(chunk({"content": "one"}))
    await call.write(chunk({"content": " two"}), chunk(finish="stop"), chunk(choices=[], usage=USAGE), DONE)


def send_some_of_everything(proxy, number):
    system = {"role": "system", "content": f"Current time: {number // 60:02}:{number % 60:02}\n\n{POLICY}"}
    for temperature in (0, 0, 1):
        messages = [system, {"role": "user", "content": f"Question {number}"}]
        assert proxy.chat(messages=messages, stream=True, temperature=temperature).status_code == 200
    assert proxy.http.post("/v1/chat/completions", content=b"{").status_code == 400


def has_data(prometheus, query):
    for name, value in VARIABLES.items():
        query = query.replace(name, value)
    response = prometheus.post("/query", data={"query": query})
    assert response.status_code == 200, f"{query}: {response.text}"
    return any(math.isfinite(float(series["value"][1])) for series in response.json()["data"]["result"])


def test_every_query_of_the_dashboard_and_the_rules_returns_data(start_proxy, start_engine, start_prometheus):
    engine, dead = start_engine(), start_engine()
    engine.script = answer_with_usage
    dead.stop()  # for a degraded mode
    proxy = start_proxy(upstream=[engine.url, dead.url], models={"m": {"prices": {"prompt": 1, "output": 2}}})
    prometheus = start_prometheus(proxy)

    waiting = [target["expr"] for panel in DASHBOARD["panels"] for target in panel.get("targets", [])]
    assert len(waiting) > 20
    for variable in DASHBOARD["templating"]["list"]:
        if match := re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]):
            waiting.append(f'count by ({match[2]}) ({match[1]}) and on ({match[2]}) {{{match[2]}=~".+"}}')
    waiting += re.findall(r"record: (\S+rate5m)", RULES.read_text())
    waiting += [f"count({name})" for name in re.findall(r"(?<![:\w])warmfront_\w+", RULES.read_text())]
    waiting.append('ALERTS{alertname="WarmfrontEngineDown"}')

    deadline = time.monotonic() + 60
    for number in range(24 * 60):
        send_some_of_everything(proxy, number)
        while waiting and has_data(prometheus, waiting[0]):
            waiting.pop(0)
        if not waiting or time.monotonic() > deadline:
            break
        time.sleep(0.05)
    assert waiting == []
