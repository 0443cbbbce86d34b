"""Reads the requests to send from a log that the user gives with `--log`."""

from itertools import islice
from pathlib import Path

from proxy.commands.bench.errors import CommandError, printable
from proxy.commands.bench.exchange import ApiRequest
from proxy.commands.explain.log import BadLog, read_log


def logged_queries(path: Path, most: int) -> list[ApiRequest]:
    """Returns the first `most` requests that have a prompt to rewrite. The rest of the log is not parsed."""
    try:
        with path.open("rb") as file:
            usable = (ApiRequest(api, request) for request, api, *_ in read_log(file) if api and api.prompt(request))
            queries = list(islice(usable, most))
    except OSError as error:
        raise CommandError(f"{path}: {error.strerror}") from None
    except BadLog as error:
        raise CommandError(f"{path}: {printable(str(error))}") from None
    if not queries:
        raise CommandError(f"{path}: holds no chat, Responses or Messages request")
    return queries
