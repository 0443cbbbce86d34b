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
    url = _root(settings, url)
    token = _token_for(settings, url)
    headers = {"authorization": f"Bearer {token}"} if token else {}
    try:
        response = httpx.request(
            method, f"{url}/admin/{path}", json=body, headers=headers, timeout=SECONDS, trust_env=False
        )
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        _fail(f"No Warmfront answers at {url} ({type(error).__name__}). Start it, or name it with --url.")
    if response.status_code == 401:
        _fail(f"{url} wants its admin token. Set WARMFRONT_ADMIN_TOKEN to it, or give the --config that it runs with.")
    if not response.is_success or response.headers.get("content-type") != "application/json":
        try:
            _fail(str(response.json()["error"]["message"]))
        except (ValueError, LookupError, TypeError):
            _fail(f"{url} answers {response.status_code}, and does not seem to be Warmfront.")
    return response.content


def status_link(settings: Settings, url: str | None = None) -> str | None:
    """The status page's address, or None if it is off. A token that Warmfront made stands in its fragment."""
    token = _token_for(settings, _root(settings, url)) if url else admin_token(settings)
    if token is None:
        return None
    return f"{_root(settings, url)}/admin/" + ("" if settings.admin_token else f"#token={token}")


def _root(settings: Settings, url: str | None) -> str:
    url = (url or settings.own_url).rstrip("/").removesuffix("/v1")
    return url if "://" in url else f"http://{url}"


def _token_for(settings: Settings, url: str) -> str | None:
    """The token that was made for this machine goes to no other."""
    if settings.admin_token:
        return settings.admin_token.get_secret_value()
    try:
        return kept_token(settings) if is_loopback(urlsplit(url).hostname or "") else None
    except ValueError:
        return None


def _fail(message: str) -> NoReturn:
    typer.echo(message, err=True)
    raise typer.Exit(2)
