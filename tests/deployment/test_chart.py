"""What can be told of the Helm chart without an API server. `loadtests.cluster.chart` checks the rest."""

import subprocess
from pathlib import Path

import pytest
import yaml

from proxy.config.settings import load_settings
from proxy.server.runner import LAME_DUCK_SECONDS
from testkit.programs import require

CHART = Path(__file__).parents[2] / "config/helm/warmfront"
FULLEST = Path(__file__).with_name("fullest_values.yaml")


def helm(*arguments):
    return subprocess.run([require("helm"), *arguments], capture_output=True, text=True)


def rendered(*flags):
    result = helm("template", "warmfront", CHART, "--namespace", "llm", *flags)
    assert result.returncode == 0, result.stderr
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(result.stdout) if each}


@pytest.mark.parametrize("values", [CHART / "values.yaml", FULLEST])
def test_the_chart_passes_lint_and_gives_settings_that_load(values, tmp_path, monkeypatch):
    assert helm("lint", "--strict", CHART, "--values", values).returncode == 0
    objects, given = rendered("--values", values), yaml.safe_load(values.read_text())
    pod = objects["Deployment", "warmfront"]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    for variable in container["env"]:
        secret = '["secret"]' if variable["name"].endswith("KEYS") else "secret"
        monkeypatch.setenv(variable["name"], variable.get("value", secret).replace("$(REDIS_PASSWORD)", "secret"))
    (tmp_path / "file").write_text(objects["ConfigMap", "warmfront"]["data"]["warmfront.yaml"])
    settings = load_settings(tmp_path / "file")

    pool = f"dns+http://warmfront-engines.llm.svc.{given['clusterDomain']}.:{given['engines']['port']}"
    assert [upstream.url for upstream in settings.upstream] == [pool]
    assert objects["Service", "warmfront-engines"]["spec"]["clusterIP"] == "None"
    assert "warmfront.llm" in settings.allowed_hosts
    pause = container["lifecycle"]["preStop"]["sleep"]["seconds"]
    assert pod["terminationGracePeriodSeconds"] > pause + LAME_DUCK_SECONDS + settings.timeouts.drain


def test_the_fullest_values_leave_none_out():
    assert yaml.safe_load(FULLEST.read_text()).keys() == yaml.safe_load((CHART / "values.yaml").read_text()).keys()


def test_with_a_redis_and_an_upstream_of_your_own_the_chart_makes_neither():
    own = "secrets.WARMFRONT_REDIS.name=llm,secrets.WARMFRONT_REDIS.key=url,settings.upstream=http://engine:8000"
    objects = rendered("--set", own)
    assert {name for _, name in objects} == {"warmfront"}
    assert list(objects["Secret", "warmfront"]["data"]) == ["admin-token"]


@pytest.mark.parametrize(
    ("value", "error"),
    [
        ("settings.admin_token=hunter2", "settings.admin_token would be stored in plain text"),
        ("settings.upstream[0].key=hunter2", "settings.upstream.key would"),
        ("settings.tenants.a.keys={hunter2}", "settings.tenants.a.keys would"),
        ("env.WARMFRONT_UPSTREAM_KEY=hunter2", "env.WARMFRONT_UPSTREAM_KEY"),
        ("secrets.WARMFRONT_ADMIN_TOKEN=hunter2", "WARMFRONT_ADMIN_TOKEN"),
        ("replica=3", "replica"),
    ],
)
def test_a_plain_secret_or_an_unknown_value_is_refused(value, error):
    result = helm("template", CHART, "--set", value)
    assert result.returncode
    assert error in result.stderr
    assert "hunter2" not in result.stderr
