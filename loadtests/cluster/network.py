"""A network of its own for this process and its children, with only loopback and one name server."""

import os
import socket
import socketserver
import struct
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager

INSIDE = "LOADTESTS_PRIVATE_NETWORK"
A, NO_SUCH_NAME = 1, 3


@contextmanager
def private_network() -> Iterator[dict[str, list[str]]]:
    """Starts this program anew in its own namespaces. Yields the zone: from each name to its IPv4 addresses."""
    if INSIDE not in os.environ:
        command = ["unshare", "--map-root-user", "--mount", "--net", sys.executable, *sys.orig_argv[1:]]
        os.execvpe("unshare", command, os.environ | {INSIDE: "1"})
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    zone: dict[str, list[str]] = {}

    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            query, connection = self.request
            connection.sendto(_answer(query, zone), self.client_address)

    with tempfile.NamedTemporaryFile("w") as settings, socketserver.UDPServer(("127.0.0.1", 53), Handler) as server:
        print("nameserver 127.0.0.1", file=settings, flush=True)
        subprocess.run(["mount", "--bind", settings.name, "/etc/resolv.conf"], check=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield zone
        server.shutdown()


def _answer(query: bytes, zone: dict[str, list[str]]) -> bytes:
    """RFC 1035, for one question."""
    labels, at = [], 12
    while length := query[at]:
        labels.append(query[at + 1 : at + 1 + length].decode())
        at += 1 + length
    addresses = zone.get(".".join(labels).lower(), [])
    records = [
        struct.pack("!HHHIH", 0xC00C, A, 1, 0, 4) + socket.inet_aton(address)
        for address in addresses
        if int.from_bytes(query[at + 1 : at + 3]) == A
    ]
    header = struct.pack("!HHHHH", 0x8580 | (0 if addresses else NO_SUCH_NAME), 1, len(records), 0, 0)
    return query[:2] + header + query[12 : at + 5] + b"".join(records)
