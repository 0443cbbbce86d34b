"""The forms of a Redis URL: a single server, Sentinel and Cluster."""

from typing import Literal, NamedTuple
from urllib.parse import urlsplit

FORMS = (
    "must be redis://HOST[:PORT][/DB], unix://PATH, redis+sentinel://HOST:PORT[,HOST:PORT]/SERVICE[/DB] "
    "or redis+cluster://HOST:PORT[,HOST:PORT], with rediss for TLS"
)


class RedisAddress(NamedTuple):
    topology: Literal["single", "sentinel", "cluster"]
    url: str
    """The URL in the form that redis-py parses, for the credentials, TLS and database."""
    nodes: list[tuple[str, int]]
    service: str = ""


def parse_address(url: str) -> RedisAddress:
    """Parses a Redis URL. Raises `ValueError` with a message that does not quote the URL."""
    scheme, _, rest = url.strip().partition("://")
    if scheme == "unix" and rest:
        return RedisAddress("single", url.strip(), [])
    protocol, _, topology = scheme.partition("+")
    location, mark, query = rest.partition("?")
    credentials, at, location = location.rpartition("@")
    if any(mark in credentials for mark in "/#[]") or "@" in query:  # redis-py would misread it, and quote it
        raise ValueError("the user name and password must be percent-encoded")
    hosts, _, database = location.partition("/")
    service = ""
    if topology == "sentinel":
        service, _, database = database.partition("/")
    nodes = [_node(host, 26379 if topology == "sentinel" else 6379) for host in hosts.split(",")]
    database = database.rstrip("/")
    plain = f"{protocol}://{credentials}{at}{hosts.split(',')[0]}/{database}{mark}{query}"

    if protocol in ("redis", "rediss") and (not database or database.isdecimal()):
        if topology == "" and len(nodes) == 1:
            return RedisAddress("single", plain, nodes)
        if topology == "sentinel" and service:
            return RedisAddress("sentinel", plain, nodes, service)
        if topology == "cluster" and not database:
            return RedisAddress("cluster", plain, nodes)
    raise ValueError(FORMS)


def _node(text: str, default_port: int) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{text}")
        if parts.hostname:
            return parts.hostname, parts.port or default_port
    except ValueError:
        pass
    raise ValueError(FORMS)
