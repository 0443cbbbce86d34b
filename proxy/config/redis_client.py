"""Creates the redis-py client for a single server, Sentinel or Cluster."""

from typing import Any

from redis.asyncio import Redis, RedisCluster, Sentinel
from redis.asyncio.cluster import ClusterNode
from redis.asyncio.connection import parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from proxy.config.redis_address import RedisAddress

RedisClient = Redis | RedisCluster

SOCKET_SECONDS = 2.0  # far longer than a request waits; only background work waits this long
SENTINEL_SECONDS = 0.5  # a silent sentinel must leave time to ask the next


def connect(address: RedisAddress) -> RedisClient:
    """Creates the client. It connects on its first command."""
    common: dict[str, Any] = {
        "socket_timeout": SOCKET_SECONDS,
        "socket_connect_timeout": SOCKET_SECONDS,
        "retry": Retry(NoBackoff(), 1),  # one retry replaces a connection that went stale
    }
    if address.topology == "single":
        return Redis.from_url(address.url, **common)

    options: dict[str, Any] = dict(parse_url(address.url))
    options["ssl"] = options.pop("connection_class", None) is not None
    options.pop("host", None)
    options.pop("port", None)
    if address.topology == "cluster":
        nodes = [ClusterNode(host, port) for host, port in address.nodes]
        return RedisCluster(startup_nodes=nodes, require_full_coverage=False, **common | options)

    to_sentinels = {
        **common,
        **{name: value for name, value in options.items() if name.startswith("ssl")},
        "username": options.pop("sentinel_username", None),
        "password": options.pop("sentinel_password", None),
        "socket_timeout": SENTINEL_SECONDS,
        "socket_connect_timeout": SENTINEL_SECONDS,
        "retry": Retry(NoBackoff(), 0),
    }
    sentinel = Sentinel(address.nodes, sentinel_kwargs=to_sentinels)
    primary: Redis = sentinel.master_for(address.service, **common | options)
    return primary


def check_options(address: RedisAddress) -> None:
    """Raises ValueError for an option in the URL that redis-py would refuse only when it connects."""
    try:
        client = connect(address)
        if isinstance(client, Redis):
            client.connection_pool.make_connection()  # type: ignore[no-untyped-call]
    except (TypeError, RedisError) as error:
        raise ValueError(f"redis-py refuses the URL's options: {error}") from None
