"""The values of `allowed_hosts` and `allowed_origins`."""

import json
import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator
from pydantic_settings import NoDecode

_NAME = r"(?:\*\.)?[\w-]+(?:\.[\w-]+)*"
_HOST = re.compile(rf"\*|{_NAME}", re.ASCII)
_ORIGIN = re.compile(rf"\*|[a-z][a-z0-9+.-]*://(?:{_NAME}|\[[0-9a-f:]+\])(?::(?:\d+|\*))?", re.ASCII)


def one_or_many(value: Any) -> Any:
    """Reads text as a JSON list, or as entries that commas or spaces separate."""
    if isinstance(value, str):
        return json.loads(value) if value.lstrip().startswith("[") else value.replace(",", " ").split()
    return value


def _host(text: str) -> str:
    if not _HOST.fullmatch(host := text.strip().lower().removesuffix(".")):
        raise ValueError("must be a name with no scheme and no port, such as llm.example.com or *.example.com")
    return host


def _origin(text: str) -> str:
    """Spells it as a browser does: in lower case, and without the scheme's usual port."""
    if not _ORIGIN.fullmatch(origin := text.strip().lower().removesuffix("/")):
        raise ValueError("must be a scheme and a host with no path, such as https://chat.example.com")
    return re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", origin)


Hosts = Annotated[tuple[Annotated[str, AfterValidator(_host)], ...], BeforeValidator(one_or_many), NoDecode]
Origins = Annotated[tuple[Annotated[str, AfterValidator(_origin)], ...] | None, BeforeValidator(one_or_many), NoDecode]
