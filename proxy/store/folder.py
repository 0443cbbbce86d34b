"""The folder in which Warmfront keeps its state, and the admin token in it. Only the user can read its files."""

import os
import secrets
import stat
import sys
import tempfile
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

from platformdirs import user_state_path

from proxy.config.settings import Settings

TOKEN_FILE = "admin-token"
TOKEN_BYTES = 24


def state_folder(settings: Settings) -> Path:
    return settings.state_dir.expanduser() if settings.state_dir else user_state_path("warmfront", appauthor=False)


def make_private(path: Path) -> None:
    """Create the file and its folder if they are missing. Raises `OSError` if the file is not this user's own."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with suppress(FileExistsError):  # opening and closing a database would drop this process's locks on it
        path.touch(0o600, exist_ok=False)
    found = path.lstat()
    if not stat.S_ISREG(found.st_mode) or (sys.platform != "win32" and found.st_uid != os.geteuid()):
        raise PermissionError(0, f"{path.name} is not a file of this user")
    if found.st_mode & 0o077:  # Kubernetes opens a volume's files to a group
        path.chmod(found.st_mode & 0o700)


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def admin_token(settings: Settings) -> str | None:
    """The token that opens `/admin/`: the configured one, or on loopback one that is made once and kept."""
    if settings.admin_token:
        return settings.admin_token.get_secret_value()
    if not is_loopback(settings.host):
        return None
    path = state_folder(settings) / TOKEN_FILE
    with suppress(OSError):  # it is there already, or the folder cannot be written
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        if path.exists() and not path.stat().st_size:  # a crash can leave it so
            path.unlink()
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
            draft.write(secrets.token_hex(TOKEN_BYTES) + "\n")
            draft.flush()
            os.link(draft.name, path)  # of workers that start together, the first wins with a whole file
    return kept_token(settings)


def kept_token(settings: Settings) -> str | None:
    """The token that `admin_token` has made, if any."""
    path = state_folder(settings) / TOKEN_FILE
    with suppress(OSError, UnicodeError):
        if path.exists():
            make_private(path)
            return path.read_text("ascii").strip() or None
    return None
