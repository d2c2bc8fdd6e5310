"""The programs that check deploy/. Those that are missing are fetched."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import platformdirs

from wood_monitor.local.programs import Need, provide

NEEDS = [
    Need(("docker-compose",), conda="docker-compose", debian="docker-compose", homebrew="docker-compose"),
    Need(("kubectl",), conda="kubernetes-client", debian="kubernetes-client", homebrew="kubernetes-cli"),
    Need(("systemd-analyze",), conda=None, debian="systemd", homebrew="systemd"),
]
PROMETHEUS = ("prometheus", "promtool")


def provide_tools():
    """Each one's path, by its name."""
    found = {need.commands[0]: path for need, path in provide(NEEDS).items()}
    return found | {name: shutil.which(name) or _unpacked_prometheus() / name for name in PROMETHEUS}


def _unpacked_prometheus():
    """conda-forge's lacks promtool, and installing Debian's would start a server. This needs no root."""
    folder = platformdirs.user_cache_path("wood-monitor", ensure_exists=True) / "prometheus"
    if not folder.exists():
        assert shutil.which("apt-get"), "put prometheus and promtool on PATH"
        with tempfile.TemporaryDirectory(dir=folder.parent) as staging:
            Path(staging, "lists/partial").mkdir(parents=True)
            apt = ["apt-get", "-o", f"Dir::State::Lists={staging}/lists", "-o", f"Dir::Cache={staging}"]
            subprocess.run([*apt, "update"], check=True)
            # From Debian 13 on, promtool has a package of its own.
            subprocess.run([*apt, "download", "~n^prometheus$|~n^promtool$"], cwd=staging, check=True)
            for package in Path(staging).glob("*.deb"):
                subprocess.run(["dpkg-deb", "--extract", package, staging], check=True)
            Path(staging, "usr/bin").rename(folder)
    return folder
