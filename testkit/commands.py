"""Runs a `warmfront` command in the test's own process."""

from typer.testing import CliRunner

from proxy.cli import cli


def warmfront(*arguments, env=None):
    """Runs a command. The result has `exit_code`, `stdout`, `stderr` and `output`, which is both."""
    return CliRunner().invoke(cli, list(map(str, arguments)), env=env, catch_exceptions=False)
