"""Log lines for a person at a terminal."""

import re
from typing import Any

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def readable(line: dict[str, Any]) -> bytes:
    """Takes the fields of a JSON line."""
    if line["event"] == "request":
        words = _request(line)
    else:
        words = [
            f"{line['level']}: " * (line["level"] != "info") + line["event"],
            line.get("error"),
            *line.get("trace", [])[-1:],
        ]
    text = "  ".join([f"{line['time'].astimezone():%H:%M:%S}", *filter(None, words)])
    return _CONTROL.sub("\ufffd", text).encode(errors="replace")


def _request(line: dict[str, Any]) -> list[str | None]:
    first, prompt, cached = line["ttft_ms"], line["prompt_tokens"], line.get("cached_tokens")
    reuse = "" if cached is None else f"{cached:,} of "
    return [
        f"{line['status'] or '---'} {line['route']}",
        None if line["model"] == "other" else line["model"],
        None if line["outcome"] == "ok" else line["outcome"].replace("_", " "),
        "from the cache" if line["cache"] == "hit" else None,
        f"first token {_duration(first)}" if first else f"took {_duration(line['duration_ms'])}",
        f"{reuse}{prompt:,} prompt tokens{' reused' if reuse else ''}" if prompt else None,
        f"rewritten: {', '.join(line['rewrite'])}" if line.get("rewrite") else None,
    ]


def _duration(milliseconds: float) -> str:
    return f"{milliseconds:.0f} ms" if milliseconds < 1000 else f"{milliseconds / 1000:.1f} s"
