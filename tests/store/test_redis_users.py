"""Redis, Cluster and Sentinel with a user who has only the permissions that `check` advises."""

import pytest

from proxy.commands.check.redis import PERMISSIONS
from scripts.testbed.servers import free_port
from testkit.commands import warmfront
from testkit.serving import eventually


def restrict(server, rules):
    server.client.execute_command("ACL SETUSER", "u", "on", ">sesame", *rules.split())
    server.client.execute_command("ACL SETUSER", "default", "off")  # the connection that is open stays so


@pytest.fixture
def cluster(start_redis):
    node = start_redis("--cluster-enabled", "yes", "--cluster-port", free_port(), "--cluster-announce-ip", "127.0.0.1")
    node.client.execute_command("CLUSTER ADDSLOTSRANGE", 0, 16383)
    eventually(lambda: node.client.cluster("INFO")["cluster_state"] == "ok")
    return node, f"redis+cluster://u:sesame@127.0.0.1:{node.port}"


@pytest.fixture
def sentinel(start_redis, tmp_path):
    primary, config = start_redis(), tmp_path / "sentinel.conf"
    config.write_text(f"sentinel monitor main 127.0.0.1 {primary.port} 1\n")
    watcher = start_redis(config=(config, "--sentinel"))
    watcher.client.execute_command("ACL SETUSER", "w", "on", ">other", "+@all")
    watcher.client.execute_command("ACL SETUSER", "default", "off")
    login = "sentinel_username=w&sentinel_password=other"
    return primary, f"redis+sentinel://u:sesame@127.0.0.1:{watcher.port}/main?{login}"


@pytest.mark.parametrize("topology", ["cluster", "sentinel"])
def test_the_advised_permissions_are_enough(request, start_proxy, topology):
    server, url = request.getfixturevalue(topology)
    restrict(server, PERMISSIONS)
    proxy = start_proxy(redis=url, admin_token="t", timeouts={"redis": 10})
    proxy.chat()
    eventually(lambda: server.keys("completion"))
    assert proxy.chat().headers["x-cache"] == "HIT"
    purged = proxy.http.post("/admin/purge", json={"everything": True}, headers={"authorization": "Bearer t"})
    assert (purged.status_code, server.keys("completion")) == (200, [])
    assert server.client.acl_log() == []


def test_a_redis_without_resp3_works_unless_the_url_demands_it(start_redis, start_proxy, engine):
    server = start_redis("--rename-command", "HELLO", "")  # as before Redis 6
    proxy = start_proxy(redis=server.url, timeouts={"redis": 10})
    proxy.chat()
    eventually(lambda: server.keys("completion"))
    assert proxy.chat().headers["x-cache"] == "HIT"
    checked = warmfront("check", "--upstream", engine.url, "--redis", f"{server.url}?protocol=3")
    assert "Redis 6 or newer" in checked.output
