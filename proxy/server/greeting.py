"""What `serve` prints at its start in a terminal: its engines, its status page, and the settings for clients."""

from proxy.config.settings import Settings


def greeting(settings: Settings, status_link: str | None = None) -> str:
    url = settings.own_url
    lines = [
        f"Engine: {', '.join(upstream.url for upstream in settings.upstream)}",
        f"Status page: {status_link or 'off; WARMFRONT_ADMIN_TOKEN turns it on'}",
        "Point your clients at Warmfront:",
        f"  export OPENAI_BASE_URL={url}/v1  # OpenAI's SDKs",
        f"  export ANTHROPIC_BASE_URL={url}  # Anthropic's SDKs, Claude Code",
    ]
    if any(upstream.engine in (None, "ollama") for upstream in settings.upstream):
        lines += [
            "If the engine is Ollama:",
            f"  export OLLAMA_HOST={url}  # the ollama command and Python package, LangChain",
            f"  export OLLAMA_BASE_URL={url}  # Open WebUI",
            f"  In Home Assistant and other applications, give {url} as Ollama's address.",
        ]
    return "\n".join(lines)
