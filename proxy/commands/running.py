"""Calls the admin routes of a running Warmfront."""

from pathlib import Path
from typing import Annotated, NoReturn

import typer

from proxy.config.settings import Settings, load_settings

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
    if settings.admin_token is None:
        _fail("This needs the admin token. Set WARMFRONT_ADMIN_TOKEN here and for `warmfront serve`, or give --config.")
    headers = {"authorization": f"Bearer {settings.admin_token.get_secret_value()}"}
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


def _own_url(settings: Settings) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
    return f"http://[{host}]:{settings.port}" if ":" in host else f"http://{host}:{settings.port}"


def _fail(message: str) -> NoReturn:
    typer.echo(message, err=True)
    raise typer.Exit(2)
