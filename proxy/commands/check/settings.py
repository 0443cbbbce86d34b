"""Warns of settings that are valid but probably not what was meant."""

import errno
import os
import socket
from collections.abc import Iterator
from ipaddress import ip_address

from proxy.commands.bench.errors import printable
from proxy.commands.check.findings import Finding, Findings, fault, ok, warning
from proxy.config.settings import Settings

CACHED = {
    "repeatable": "Answers are cached if a request has temperature 0 or a seed",
    "all": "All answers are cached",
    "off": "No answers are cached",
}


async def check_settings(settings: Settings) -> Findings:
    yield ok(f"They are valid. {CACHED[settings.cache]}, and rewriting is in mode `{settings.rewrite.mode}`.")
    for finding in _address(settings):
        yield finding
    if settings.workers > 1 and settings.redis is None:
        yield warning(f"Each of the {settings.workers} workers caches and learns by itself.", "Add --redis.")
    tokens = settings.tokens
    has_tokenizer = settings.tokenizer or any(model.tokenizer for model in settings.models.values())
    if (tokens.send_ids or tokens.pad or tokens.overflow == "refuse") and not has_tokenizer:
        yield warning("The settings under `tokens` do nothing without a tokenizer.", "Add --tokenizer.")


def _address(settings: Settings) -> Iterator[Finding]:
    place = f"{printable(settings.host)}:{settings.port}"
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        with socket.socket(family) as listener:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
            listener.bind((settings.host, settings.port))
            private = ip_address(listener.getsockname()[0]).is_loopback
    except (OSError, TypeError) as error:  # a name that cannot be encoded gives a TypeError
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            yield warning(f"{place} is in use.", "Unless that is Warmfront itself, choose another --port.")
        else:
            yield fault(f"Warmfront cannot listen on {place}: {error}.", "Correct --host or --port.")
        return
    if not private and settings.guards_engines and not (settings.tenants or settings.tenant_header):
        yield warning(
            f"Anyone who can reach {place} uses the engine with the key that Warmfront holds.",
            "Configure `tenants`, or leave out the key so that clients need their own.",
        )
