"""Finds an engine on this machine, for `warmfront serve` without `--upstream`."""

from collections.abc import Mapping

import httpx
from pydantic_settings import SettingsError

from proxy.dialects.shapes import decode_object

USUAL_PORTS = {11434: "Ollama", 8080: "llama.cpp", 8000: "vLLM", 1234: "LM Studio", 30000: "SGLang"}
SECONDS = 2


def find_local_engine(own_port: int, ports: Mapping[int, str] = USUAL_PORTS) -> tuple[str, str]:
    """The URL of the first that lists its models, and whose usual port that is. Raises `SettingsError`."""
    with httpx.Client(timeout=SECONDS, trust_env=False) as client:
        for port, name in ports.items():
            if port != own_port and _lists_models(client, url := f"http://127.0.0.1:{port}"):
                return url, name
    tried = ", ".join(f"{port} ({name})" for port, name in ports.items())
    raise SettingsError(
        f"upstream: no engine lists its models on the ports {tried}. Start one, or name it, as in "
        "--upstream http://localhost:11434. One that wants a key must be named."
    )


def _lists_models(client: httpx.Client, url: str) -> bool:
    """Other programs use these ports too, and must not be sent prompts. Nor is another Warmfront an engine."""
    try:
        response = client.get(f"{url}/v1/models")
    except httpx.HTTPError:
        return False
    is_warmfront = "warmfront" in response.headers.get("cache-status", "").lower()
    return response.is_success and not is_warmfront and (decode_object(response.content) or {}).get("object") == "list"
