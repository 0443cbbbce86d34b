import os

import pytest

from scripts.testbed.programs import find


def require(name):
    """The path of a program. Without it the test is skipped, except in CI."""
    path = find(name)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is missing: run scripts/programs {name}")
    return path
