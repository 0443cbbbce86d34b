"""Real servers in each arrangement that `--redis` takes."""

import tempfile
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path

import trustme

from scripts.testbed.servers import free_port
from testkit.redis_server import RedisServer
from testkit.serving import eventually

SLOTS = 16384


@contextmanager
def redis_server(*arguments, **options):
    with tempfile.TemporaryDirectory() as folder:
        server = RedisServer(folder, *arguments, **options).start()
        try:
            yield server
        finally:
            server.stop()


@contextmanager
def single(program="redis-server"):
    with redis_server(program=program) as server:
        yield server.url


@contextmanager
def secured():
    """A server that requires a password and TLS."""
    authority, port = trustme.CA(), free_port()
    with (
        authority.cert_pem.tempfile() as ca,
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.tempfile() as pem,
    ):
        tls = ["--tls-port", port, "--tls-cert-file", pem, "--tls-key-file", pem, "--tls-auth-clients", "no"]
        with redis_server(*tls, "--requirepass", "p@ss/word"):
            yield f"rediss://:p%40ss%2Fword@127.0.0.1:{port}/2?ssl_ca_certs={ca}"


@contextmanager
def cluster():
    with ExitStack() as stack:
        buses = [free_port() for _ in range(3)]
        nodes = [stack.enter_context(redis_server("--cluster-enabled", "yes", "--cluster-port", bus)) for bus in buses]
        for index, node in enumerate(nodes):
            node.client.execute_command("CLUSTER ADDSLOTSRANGE", SLOTS * index // 3, SLOTS * (index + 1) // 3 - 1)
            node.client.execute_command("CLUSTER MEET", "127.0.0.1", nodes[0].port, buses[0])
        eventually(lambda: all(node.client.cluster("INFO")["cluster_state"] == "ok" for node in nodes), 40)
        yield "redis+cluster://" + ",".join(f"127.0.0.1:{node.port}" for node in nodes[:2])


@contextmanager
def sentinel():
    """Yields the URL, the primary and its replica."""
    with ExitStack() as stack:
        primary = stack.enter_context(redis_server("--repl-diskless-sync-delay", 0))
        replica = stack.enter_context(redis_server("--replicaof", "127.0.0.1", primary.port))
        eventually(lambda: replica.client.info("replication")["master_link_status"] == "up")
        config = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "sentinel.conf"
        config.write_text(
            f"sentinel monitor main 127.0.0.1 {primary.port} 1\n"
            "sentinel down-after-milliseconds main 500\n"
            "sentinel failover-timeout main 3000\n"
        )
        watcher = stack.enter_context(redis_server(config=(config, "--sentinel")))
        eventually(lambda: [r for r in watcher.client.sentinel_slaves("main") if r["master-link-status"] == "ok"], 40)
        yield f"redis+sentinel://127.0.0.1:{free_port()},127.0.0.1:{watcher.port}/main", primary, replica


STORES = {
    "memory": nullcontext,
    "redis": single,
    "valkey": lambda: single("valkey-server"),
    "tls": secured,
    "cluster": cluster,
}
