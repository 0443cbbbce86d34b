"""Exchanges that were recorded from real engines."""

import json
from pathlib import Path
from typing import NamedTuple

WIRE = Path(__file__).parents[1] / "tests" / "fixtures" / "wire"


class Recording(NamedTuple):
    method: str
    path: str
    request: dict | None
    status: int
    content_type: str
    body: bytes

    @property
    def streamed(self):
        return self.content_type.startswith("text/event-stream")


def recording(name):
    sent = json.loads((WIRE / f"{name}.request.json").read_text())
    head, _, body = (WIRE / f"{name}.response.txt").read_bytes().partition(b"\r\n\r\n")
    status, *lines = head.decode().split("\r\n")
    headers = {key.lower(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    return Recording(sent["method"], sent["path"], sent.get("body"), int(status[9:12]), headers["content-type"], body)


RECORDINGS = sorted(f"{path.parent.name}/{path.name.split('.')[0]}" for path in WIRE.glob("*/*.request.json"))
