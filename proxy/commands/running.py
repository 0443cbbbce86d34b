"""Calls the admin routes of a running Warmfront."""

from pathlib import Path
from typing import Annotated, NoReturn
from urllib.parse import urlsplit

import typer

from proxy.config.settings import Settings, load_settings
from proxy.store.folder import admin_token, is_loopback, kept_token

SECONDS = 30

Url = Annotated[
    str | None, typer.Option(metavar="URL", help="The running Warmfront.", show_default="its host and port")
]
Config = Annotated[
    Path | None, typer.Option(metavar="FILE.yaml", envvar="WARMFRONT_CONFIG", help="A file of settings.")
]


def ask(method: str, path: str, url: str | None, config: Path | None, body: object = None) -> bytes:
    """Returns the answer's body, or exits with 2 and says why there is none."""
    import httpx

    settings = load_settings(config)
    url = (url or _own_url(settings)).rstrip("/").removesuffix("/v1")
    # The token that was made for this machine goes to no other.
    token = admin_token(settings) if settings.admin_token else kept_token(settings) if _is_local(url) else None
    if token is None:
        _fail("This needs the admin token. Set WARMFRONT_ADMIN_TOKEN here and for `warmfront serve`, or give --config.")
    headers = {"authorization": f"Bearer {token}"}
    try:
        response = httpx.request(
            method, f"{url}/admin/{path}", json=body, headers=headers, timeout=SECONDS, trust_env=False
        )
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        _fail(f"No Warmfront answers at {url} ({type(error).__name__}). Start it, or name it with --url.")
    if not response.is_success or response.headers.get("content-type") != "application/json":
        try:
            _fail(str(response.json()["error"]["message"]))
        except (ValueError, LookupError, TypeError):
            _fail(f"{url} answers {response.status_code}, and does not seem to be Warmfront.")
    return response.content


def status_link(settings: Settings) -> str | None:
    """The status page's address, or None if it is off. A token that Warmfront made stands in its fragment."""
    if (token := admin_token(settings)) is None:
        return None
    return f"{_own_url(settings)}/admin/" + ("" if settings.admin_token else f"#token={token}")


def _is_local(url: str) -> bool:
    try:
        return is_loopback(urlsplit(url).hostname or "")
    except ValueError:
        return False


def _own_url(settings: Settings) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
    return f"http://[{host}]:{settings.port}" if ":" in host else f"http://{host}:{settings.port}"


def _fail(message: str) -> NoReturn:
    typer.echo(message, err=True)
    raise typer.Exit(2)
