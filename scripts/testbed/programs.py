"""Finds programs on PATH, and installs missing ones from conda-forge or else from Debian's packages."""

import argparse
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass

from scripts.testbed import CACHE


@dataclass(frozen=True)
class Package:
    programs: tuple[str, ...]
    conda: str | None = None
    debian: str | None = None


TOOLS = (
    Package(("redis-server", "redis-cli"), conda="redis-server", debian="redis-server"),
    Package(("valkey-server",), conda="valkey-server", debian="valkey-server"),
    Package(("nginx",), conda="nginx", debian="nginx"),
    Package(("prometheus", "promtool"), debian="prometheus"),  # conda-forge has no promtool
    Package(("chromium",), debian="chromium"),
    Package(("chromedriver",), debian="chromium-driver"),
    Package(("helm",), conda="kubernetes-helm"),
)
CLUSTER = (
    Package(("kube-apiserver",), conda="kubernetes-server"),
    Package(("kubectl",), conda="kubernetes-client"),
    Package(("etcd",), conda="etcd"),
)
ENGINES = (
    Package(("ollama",), conda="ollama[version='>=0.24',build='cpu*']"),
    Package(("llama-server", "llama-quantize"), conda="llama.cpp[version='>=9222',build='cpu*']"),
)


def find(name: str) -> str | None:
    return shutil.which(name) or shutil.which(name, path=CACHE / "bin")


def ensure(name: str) -> str:
    """The path of a program, which is installed first if it is missing."""
    package = next(package for package in TOOLS + CLUSTER + ENGINES if name in package.programs)
    for install in (_install_from_conda, _install_from_debian):
        if not find(name):
            install(package)
    if path := find(name):
        return path
    ways = ["put it on PATH yourself"]
    if package.debian:
        ways.append(f"run `sudo apt-get install {package.debian}`")
    if package.conda:
        ways.append("install micromamba, which needs no root")
    raise SystemExit(f"{name} is missing and could not be installed. Try again after you {', or '.join(ways)}.")


def _install_from_conda(package: Package) -> None:
    if not package.conda or not shutil.which("micromamba"):
        return
    prefix = CACHE / "conda" / package.programs[0]
    print(f"Installing {package.programs[0]} from conda-forge into {prefix}", file=sys.stderr)
    shutil.rmtree(prefix, ignore_errors=True)  # what an interrupted install left
    command = ["micromamba", "create", "--yes", "--quiet", "--root-prefix", CACHE / "mamba", "--prefix", prefix]
    command += ["--override-channels", "--channel", "conda-forge", package.conda]
    if subprocess.run(command, stdout=sys.stderr).returncode:
        return
    (CACHE / "bin").mkdir(exist_ok=True)
    for name in package.programs:
        link = CACHE / "bin" / name
        link.unlink(missing_ok=True)
        # nginx is in sbin. What has its name in bin is a wrapper that does not work through a link.
        link.symlink_to(prefix / ("sbin" if (prefix / "sbin" / name).exists() else "bin") / name)


def _install_from_debian(package: Package) -> None:
    if not package.debian or not shutil.which("apt-get") or os.geteuid() != 0:
        return
    print(f"Installing Debian's {package.debian}", file=sys.stderr)
    env = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    for action in (["update"], ["install", "--yes", "--no-install-recommends", package.debian]):
        subprocess.run(["apt-get", "-qq", *action], env=env, stdout=subprocess.DEVNULL)


def main() -> None:
    known = [name for package in TOOLS for name in package.programs]
    parser = argparse.ArgumentParser(prog="scripts/programs", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(known)}")
    for name in parser.parse_args().names or known:
        if name not in known:
            parser.error(f"{name} is not one of {', '.join(known)}")
        ensure(name)


if __name__ == "__main__":
    main()
