"""Reads the `WARMFRONT_*` variables. One that sets nothing is an error, since it was meant to."""

import os
import re
from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any, get_args, get_origin

from pydantic import BaseModel
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsError

from proxy.config.access import check_not_blank

PREFIX = "WARMFRONT_"
NESTING = "__"
ANY_NAME = "NAME"
BLANK = ("", "null")
# Kubernetes describes each Service in variables that start with its name, such as `warmfront` or `warmfront-redis`.
_SERVICE_LINK = re.compile(
    rf"{PREFIX}(?:[A-Z0-9]+_+)*"
    r"(?:SERVICE_HOST=.*|SERVICE_PORT\w*=\d+|PORT=(?:tcp|udp|sctp)://.*|PORT_\d+_(?:TCP|UDP|SCTP)\w*=.*)"
)


class Variables(EnvSettingsSource):
    def __init__(self, settings: type[BaseSettings]) -> None:
        super().__init__(settings)
        self._given = {
            name: value
            for name, value in os.environ.items()
            if name.upper().startswith(PREFIX)
            and name.upper() != f"{PREFIX}CONFIG"  # the commands read it
            and not _SERVICE_LINK.fullmatch(f"{name}={value}")
        }
        known = list(_names(settings))
        if faults := [fault for name in sorted(self._given) if (fault := _fault(name, known))]:
            raise SettingsError("\n".join(faults))
        self.env_vars = {name.lower(): value for name, value in self._given.items() if value.strip() not in BLANK}

    def over(self, from_file: dict[str, Any]) -> dict[str, Any]:
        """Return the file's settings, overridden. A blank variable overrides nothing, and is None where it is alone."""
        try:
            values = super().__call__()
        except SettingsError as error:
            raise SettingsError(f'{error}: a list or a mapping must be JSON, as in ["a", "b"]') from None
        _check_spelling(values, from_file)
        values = overlay(from_file, values)
        for name, value in self._given.items():
            if value.strip() in BLANK:
                _mark_blank(values, name.lower()[len(PREFIX) :].split(NESTING))
        return values

    def __call__(self) -> dict[str, Any]:
        """For `Settings(...)`, whose arguments stand in `current_state`. An argument may be empty on purpose."""
        overridden = set(self.current_state) | ({"tenant_header"} if self.current_state.get("tenants") else set())
        check_not_blank({name: value for name, value in self.over({}).items() if name not in overridden})
        return super().__call__()


def overlay(below: dict[str, Any], above: dict[str, Any]) -> dict[str, Any]:
    merged = dict(below)
    for name, value in above.items():
        both_sections = isinstance(value, dict) and isinstance(below.get(name), dict)
        merged[name] = overlay(below[name], value) if both_sections else value
    return merged


def _mark_blank(values: dict[str, Any], path: list[str]) -> None:
    """Mark only what `check_not_blank` looks at. Elsewhere a blank variable is as good as none."""
    if len(path) == 1:
        values.setdefault(path[0], None)
    elif len(path) == 3 and path[0] == "tenants" and isinstance(tenants := values.get("tenants"), dict):
        for name, tenant in tenants.items():
            if name.lower() == path[1] and isinstance(tenant, dict):
                tenant.setdefault(path[2], None)


def _check_spelling(values: dict[str, Any], from_file: dict[str, Any]) -> None:
    """A variable's name loses case and punctuation, so it would add a second model or tenant."""
    for section in ("models", "tenants"):
        named, in_file = values.get(section), from_file.get(section)
        if isinstance(named, dict) and isinstance(in_file, dict):
            for name in in_file:
                if {name.lower(), re.sub(r"\W", "_", name.lower())} & (named.keys() - in_file.keys()):
                    raise SettingsError(
                        f"{section}.{name}: a variable spells it differently. Use {PREFIX}{section.upper()}, "
                        "which takes JSON."
                    )


def _names(section: type[BaseModel], prefix: str = PREFIX) -> Iterator[str]:
    """Yield the name of every variable, with `ANY_NAME` for that of a model or a tenant."""
    for name, field in section.model_fields.items():
        yield (variable := prefix + name.upper())
        origin = get_origin(field.annotation)
        if origin is dict:
            yield (variable := f"{variable}{NESTING}{ANY_NAME}")
        for inner in (field.annotation, *get_args(field.annotation)) if origin is not tuple else ():
            if isinstance(inner, type) and get_origin(inner) is None and issubclass(inner, BaseModel):
                yield from _names(inner, variable + NESTING)


def _fault(variable: str, known: list[str]) -> str | None:
    parts = variable.split(NESTING)
    section, entry = parts[0].upper(), parts[1] if len(parts) > 1 else ""
    if entry and f"{section}{NESTING}{ANY_NAME}" in known:
        if section == f"{PREFIX}MODELS" and entry not in (entry.upper(), entry.lower()):
            return f"{variable}: the model's name would be read in lower case. Use {section}, which takes JSON."
        known = [name.replace(NESTING + ANY_NAME, NESTING + entry.upper()) for name in known]
    if variable.upper() in known:
        return None
    close = get_close_matches(variable.upper(), known, n=1, cutoff=0.85)
    return f"{variable!a}: no such setting. " + (f"Rename it to {close[0]}." if close else "Remove the variable.")
