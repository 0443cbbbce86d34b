"""Installs the Helm chart on a real API server, and runs its pods' own commands and variables as plain processes."""

import argparse
import base64
import json
import re
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import httpx
import yaml

from loadtests.cluster.network import private_network
from scripts.testbed.programs import ensure
from scripts.testbed.servers import running
from testkit.engine import ScriptedEngine
from testkit.proxy import Proxy
from testkit.serving import eventually

CHECKOUT = Path(__file__).parents[2]
CHART = CHECKOUT / "config/helm/warmfront"
FULLEST = CHECKOUT / "tests/deployment/fullest_values.yaml"
OWN_SECRET = {"admin-token": "t0ken", "redis-password": "passw0rd", "engine-key": "k3y", "support-keys": '["client"]'}
ANY_SERVICE_MONITOR = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: servicemonitors.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: {plural: servicemonitors, kind: ServiceMonitor}
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
"""


class Namespace:
    def __init__(self, kubeconfig: Path, name: str) -> None:
        self.name = name
        self._flags = ["--kubeconfig", kubeconfig, "--namespace", name]

    def run(self, program: str, *arguments: object, text: str | None = None) -> str:
        """A warning is an error: that is how the API server tells of unknown fields and of an insecure pod."""
        command = [str(part) for part in (ensure(program), *self._flags, *arguments)]
        result = subprocess.run(command, input=text, capture_output=True, text=True)
        if result.returncode or "warning" in result.stderr.lower():
            raise SystemExit(f"{program} {arguments[0]}:\n{result.stdout}{result.stderr}")
        return result.stdout

    def get(self, kind: str, name: str) -> Any:
        return json.loads(self.run("kubectl", "get", kind, name, "--output", "json"))


@contextmanager
def api_server(folder: Path) -> Iterator[Path]:
    """Yields the path of a kubeconfig."""
    key, tokens, kubeconfig = folder / "accounts.key", folder / "tokens.csv", folder / "kubeconfig"
    subprocess.run(["openssl", "genrsa", "-out", key], check=True, capture_output=True)
    tokens.write_text("test,test,1,system:masters\n")
    cluster = {"server": "https://127.0.0.1:6443", "certificate-authority": str(folder / "apiserver.crt")}
    config = {
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": "test"}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    kubeconfig.touch(0o600)
    kubeconfig.write_text(yaml.safe_dump(config))
    command = [ensure("kube-apiserver"), "--etcd-servers=http://127.0.0.1:2379", f"--cert-dir={folder}"]
    command += ["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"]
    command += [f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"]
    command += ["--service-account-issuer=test", f"--token-auth-file={tokens}"]
    ready = [ensure("kubectl"), "--kubeconfig", kubeconfig, "get", "--raw", "/readyz"]
    with running([ensure("etcd"), "--data-dir", folder / "etcd"], 2379, "/health"), running(command, 6443):
        eventually(lambda: subprocess.run(ready, capture_output=True).returncode == 0, 100)
        yield kubeconfig


def container_of(namespace: Namespace, workload: Any, folder: Path) -> tuple[list[str], dict[str, str]]:
    """The command and the variables, as a kubelet gives them. Each volume is a folder under `folder`."""
    pod = workload["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    for path in mounts.values():
        Path(f"{folder}{path}").mkdir(parents=True)
    for volume in pod.get("volumes", []):
        if "configMap" in volume:
            for name, text in namespace.get("configmap", volume["configMap"]["name"])["data"].items():
                Path(f"{folder}{mounts[volume['name']]}/{name}").write_text(text)
    env: dict[str, str] = {}

    def expanded(text: str) -> str:
        text = re.sub(r"\$\((\w+)\)", lambda match: env[match[1]], text)
        return f"{folder}{text}" if text.startswith(tuple(mounts.values())) else text

    for variable in container["env"]:
        if source := variable.get("valueFrom", {}).get("secretKeyRef"):
            stored = namespace.get("secret", source["name"])["data"][source["key"]]
            env[variable["name"]] = base64.b64decode(stored).decode()
        else:
            env[variable["name"]] = expanded(variable["value"])
    return [expanded(part) for part in container["command"] + container.get("args", [])], env


def check_pods(namespace: Namespace, zone: dict[str, list[str]], domain: str, folder: Path) -> None:
    name, gateway = "llm-warmfront", namespace.get("deployment", "llm-warmfront")
    port = namespace.get("service", f"{name}-engines")["spec"]["ports"][0]["port"]
    with ExitStack() as stack:
        engines = [ScriptedEngine(host=f"127.0.0.{number}", port=port) for number in (2, 3)]
        for engine in engines:
            stack.callback(engine.start().stop)
        zone[f"{name}-engines.{namespace.name}.svc.{domain}"] = [engine.host for engine in engines]
        zone[f"{name}-redis"] = ["127.0.0.1"]
        command, env = container_of(namespace, namespace.get("statefulset", f"{name}-redis"), folder / "redis")
        stack.enter_context(running(command, 6379, env=env))
        command, env = container_of(namespace, gateway, folder / "gateway")
        stack.enter_context(running(command, 8400, "/healthz", env))

        proxy = Proxy(8400)
        proxy.http = stack.enter_context(httpx.Client(base_url=proxy.url, timeout=60, trust_env=False))
        (container,) = gateway["spec"]["template"]["spec"]["containers"]
        for path in [container[f"{kind}Probe"]["httpGet"]["path"] for kind in ("startup", "readiness", "liveness")]:
            proxy.http.get(path).raise_for_status()
        key, own = {"authorization": "Bearer client"}, f"{name}.{namespace.name}"
        for host in (name, own, f"{own}.svc", f"{own}.svc.{domain}"):
            proxy.chat(host, headers=key | {"host": host}).raise_for_status()
        assert proxy.chat(headers=key | {"host": "other.example.com"}).status_code == 403
        eventually(lambda: proxy.chat(name, headers=key).headers["x-cache"] == "HIT")
        stats = proxy.http.get("/admin/stats", headers={"authorization": f"Bearer {env['WARMFRONT_ADMIN_TOKEN']}"})
        assert stats.json()["store"] == {"kind": "redis", "healthy": True}
        eventually(lambda: proxy.metric("upstream_engines") == len(engines))  # a worker may still be starting
        with socket.create_connection(("127.0.0.1", 6379)) as stranger:
            stranger.sendall(b"PING\r\n")
            assert stranger.recv(100).startswith(b"-NOAUTH")


def check(namespace: Namespace, zone: dict[str, list[str]], values: Path, folder: Path) -> None:
    namespace.run("kubectl", "create", "namespace", namespace.name)
    namespace.run("kubectl", "label", "namespace", namespace.name, "pod-security.kubernetes.io/warn=restricted")
    literals = [f"--from-literal={key}={value}" for key, value in OWN_SECRET.items()]
    namespace.run("kubectl", "create", "secret", "generic", "llm", *literals)
    namespace.run("helm", "lint", "--strict", CHART, "--values", values)
    secrets = []
    for action in ("install", "upgrade"):
        namespace.run("helm", action, "llm", CHART, "--values", values)
        listed = namespace.run("kubectl", "get", "secrets", "--field-selector=type=Opaque", "--output", "json")
        secrets.append([secret["data"] for secret in json.loads(listed)["items"]])
    assert secrets[0] == secrets[1], "an upgrade changed a password"
    manifest = namespace.run("helm", "get", "manifest", "llm")
    print(f"{namespace.name}: accepted", *sorted(each["kind"] for each in yaml.safe_load_all(manifest) if each))
    check_pods(namespace, zone, yaml.safe_load(values.read_text())["clusterDomain"], folder)
    print(f"{namespace.name}: the pods' commands pass their probes, find both engines, and cache in Redis")
    namespace.run("helm", "uninstall", "llm")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--crd", type=Path, help="the Prometheus Operator's definition of ServiceMonitor")
    options = parser.parse_args()
    definition = options.crd.read_text() if options.crd else ANY_SERVICE_MONITOR
    for program in ("helm", "kubectl", "kube-apiserver", "etcd", "redis-server"):
        ensure(program)  # while there is still a network
    with private_network() as zone, tempfile.TemporaryDirectory() as name, api_server(Path(name)) as kubeconfig:
        cluster = Namespace(kubeconfig, "default")
        cluster.run("kubectl", "create", "--filename", "-", text=definition)
        eventually(lambda: "servicemonitors" in cluster.run("kubectl", "api-resources"), 60)
        for title, values in (("plain", CHART / "values.yaml"), ("fullest", FULLEST)):
            check(Namespace(kubeconfig, title), zone, values, Path(name) / title)


if __name__ == "__main__":
    main()
