"""Find a Redis server program, or say how to install one."""

import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from labsupport.backends.versions import Version

OLDEST = "7.0"
FETCHED = Path(sys.prefix, "redis")  # where `labsupport start` puts one, if there is none on PATH
COMPLETE = "complete"  # a file in that folder, written last


@dataclass(frozen=True)
class Binary:
    path: str | None
    note: str  # its name and version, or why there is none
    version: Version = Version("fakeredis", OLDEST)


def find_binary() -> Binary:
    if sys.platform == "win32":
        return Binary(None, "Redis does not run on Windows itself")
    paths = [shutil.which("redis-server"), shutil.which("valkey-server")]
    paths.append(str(FETCHED / "bin/redis-server") if (FETCHED / COMPLETE).exists() else None)
    passed_over = []
    for path in filter(None, paths):
        name = Path(path).name
        if not (version := version_of(path)):
            passed_over.append(f"the {name} that was found does not run")
        elif not version.is_at_least(OLDEST):
            passed_over.append(f"{name} {version.number} is too old: the course needs 7.0")
        else:
            name = f"{version.product.lower()}-server"
            return Binary(path, "; ".join([f"{name} {version.number}", *passed_over]), version)
    return Binary(None, " and ".join(passed_over) or "there is no redis-server on PATH")


def version_of(program: str) -> Version | None:
    try:
        banner = subprocess.run([program, "--version"], capture_output=True, timeout=10).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = re.search(rb"v=(\d+\.\d+\.\d+)", banner)
    # Valkey's program may be installed under Redis's name. Its first releases said just "Server".
    product = "Valkey" if banner.startswith((b"Valkey", b"Server")) else "Redis"
    return Version(product, found[1].decode()) if found else None


def install_advice() -> str:
    return f"To get a real server, {how_to_install()} (lesson 01 has other ways)."


def how_to_install() -> str:
    if sys.platform == "win32":
        return "run `wsl --install`, then `sudo apt install redis-server` and the course in WSL"
    if sys.platform == "darwin":
        return "run `brew install redis`"
    if shutil.which("dnf"):
        return "run `sudo dnf install valkey`"
    if shutil.which("pacman"):
        return "run `sudo pacman -S valkey`"
    return "run `sudo apt install redis-server`"
