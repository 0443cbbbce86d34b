"""Refuses settings that limit access and were left blank, as when their last entry is commented out."""

from typing import Any

from pydantic_settings import SettingsError

IF_BLANK = {
    "allowed_origins": "Warmfront might refuse no web page (`[]` allows only local ones)",
    "pass_through": "the default paths would be passed on (`[]` passes none)",
    "salt_secret": "tenants would share the engine's prefix cache",
}
IF_BLANK_IN_TENANT = {
    "models": "this tenant could use every model",
    "max_output_tokens": "this tenant would have no such limit",
    "requests_per_minute": "this tenant would have no such limit",
    "tokens_per_minute": "this tenant would have no such limit",
}


def check_not_blank(values: dict[str, Any]) -> None:
    """Raise `SettingsError` if a blank setting would allow more than a filled one."""
    tenants = values.get("tenants")
    if "tenants" in values and not tenants:
        raise _blank("tenants", "any key would be accepted")
    if "tenant_header" in values and not values["tenant_header"] and not tenants:
        raise _blank("tenant_header", "clients that send one key would share their answers")
    _check_section(values, "", IF_BLANK)
    for name, tenant in tenants.items() if isinstance(tenants, dict) else ():
        if isinstance(tenant, dict):
            _check_section(tenant, f"tenants.{name}.", IF_BLANK_IN_TENANT)


def _check_section(section: dict[str, Any], prefix: str, consequences: dict[str, str]) -> None:
    for name, consequence in consequences.items():
        if name in section and section[name] is None:
            raise _blank(prefix + name, consequence)


def _blank(name: str, consequence: str) -> SettingsError:
    return SettingsError(f"{name}: is empty, so {consequence}. If that is meant, remove the setting.")
