"""Checks that Redis answers in time, accepts Warmfront's commands, and evicts keys when it is full."""

import secrets
from time import perf_counter
from typing import Any

from redis.asyncio.sentinel import MasterNotFoundError
from redis.exceptions import (
    AuthenticationError,
    NoPermissionError,
    OutOfMemoryError,
    ReadOnlyError,
    RedisClusterException,
    RedisError,
    ResponseError,
)

from proxy.commands.bench.errors import printable
from proxy.commands.bench.table import duration
from proxy.commands.check.findings import Finding, Findings, fault, ok, warning
from proxy.config.redis_address import RedisAddress
from proxy.config.redis_client import connect
from proxy.store.base import PREFIX

ROUND_TRIPS = 5
PERMISSIONS = "~warmfront:* +@read +@write +@scripting +@connection +cluster|slots"
EVICT = (
    "Set `maxmemory-policy` to `volatile-lru`: all of Warmfront's keys expire, and lasting keys of others are spared."
)


def place_of(address: RedisAddress) -> str:
    """The hosts and ports of an address, without the credentials and options of its URL."""
    return ",".join(f"{host}:{port}" for host, port in address.nodes) or "a Unix socket"


async def check_redis(address: RedisAddress, deadline: float) -> Findings:
    client: Any = connect(address)
    key = f"{PREFIX}:check:{secrets.token_hex(8)}"
    try:
        fastest = min([await _round_trip(client, key) for _ in range(ROUND_TRIPS)])
        if fastest < deadline:
            yield ok(f"It answers in {duration(fastest)}.")
        else:
            late = f"It answers in {duration(fastest)}, and a request waits only {duration(deadline)} for it."
            yield fault(late, "Run Redis nearer to Warmfront, or raise `timeouts.redis`.")
        await client.set(key, b"", px=10_000)
        await client.eval("return redis.call('UNLINK', KEYS[1])", 1, key)
        yield ok("It takes writes and scripts.")
        yield await _eviction(client)
    except (RedisError, RedisClusterException, OSError) as error:
        yield _diagnosis(error)
    finally:
        await client.aclose()


async def _round_trip(client: Any, key: str) -> float:
    started = perf_counter()
    await client.execute_command("MGET", key)
    return perf_counter() - started


async def _eviction(client: Any) -> Finding:
    try:
        memory = await client.info("memory")  # hosted services that hide CONFIG still show this
    except ResponseError:
        memory = {}
    limit, policy = memory.get("maxmemory"), memory.get("maxmemory_policy")
    if limit is None or policy is None:
        return warning("It does not tell its eviction policy.", f"See that it has a memory limit. {EVICT}")
    if not limit:
        return warning("It has no memory limit, so the cache may fill the machine.", f"Set `maxmemory`. {EVICT}")
    if policy == "noeviction":
        return warning("Its eviction policy is noeviction: once it is full, nothing new is cached.", EVICT)
    return ok(f"It evicts by {printable(policy)} at {limit / 2**20:,.0f} MiB.")


def _diagnosis(error: Exception) -> Finding:
    if isinstance(error, AuthenticationError):
        return fault("It wants a password, or refused the one given.", "Write the URL as redis://USER:PASSWORD@HOST.")
    if isinstance(error, NoPermissionError):
        return fault("Its user lacks a permission.", f"Grant `{PERMISSIONS}`.")
    if isinstance(error, ReadOnlyError):
        return fault("It is a read-only replica.", "Name the primary, or use a redis+sentinel:// URL.")
    if isinstance(error, OutOfMemoryError):
        return fault("It is full and refuses writes.", f"Raise `maxmemory`. {EVICT}")
    if isinstance(error, MasterNotFoundError):  # its text spells out every connection's options
        return fault("No Sentinel names a primary.", "Start them, or correct their hosts, login and service.")
    reason = printable(str(error)).rstrip(".")
    if isinstance(error, ResponseError):
        if "unknown command" in reason and "HELLO" in reason.upper():
            return fault("It does not know HELLO.", "Use Redis 6 or newer, or Valkey, with that command enabled.")
        # An unknown command is quoted with its arguments, which for a login are the password.
        fix = "Check the database number. A cluster takes a redis+cluster:// URL, and Sentinel a redis+sentinel:// one."
        return fault(f"It refused a command: {reason.partition(', with args')[0]}.", fix)
    return fault(f"It does not answer: {reason}.", "Start Redis, or correct the URL. Without --redis, memory is used.")
