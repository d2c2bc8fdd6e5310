"""The programs that check deploy/, and servers for RTSP, mail and MQTT. Those that are missing are fetched."""

import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import platformdirs
from filelock import FileLock

from wood_monitor.local.programs import Need, provide

NEEDS = [
    Need(("docker-compose",), conda="docker-compose", debian="docker-compose", homebrew="docker-compose"),
    Need(("kubectl",), conda="kubernetes-client", debian="kubernetes-client", homebrew="kubernetes-cli"),
    Need(("systemd-analyze",), conda=None, debian="systemd", homebrew="systemd"),
]
MEDIAMTX = Need(("mediamtx",), conda="mediamtx", debian="mediamtx", homebrew="mediamtx")
MAILPIT = Need(("mailpit",), conda="mailpit", debian="mailpit", homebrew="mailpit")
MOSQUITTO = Need(("mosquitto",), conda="mosquitto", debian="mosquitto", homebrew="mosquitto")
PROMETHEUS = ("prometheus", "promtool")
DEBIAN_13 = "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/debian trixie main\n"


def provide_tools():
    """Each one's path, by its name."""
    found = {need.commands[0]: path for need, path in provide(NEEDS).items()}
    return found | {name: shutil.which(name) or _unpacked_prometheus() / name for name in PROMETHEUS}


def provide_mediamtx():
    """Its path. Debian has no package of it, so without conda it must be on PATH."""
    return provide([MEDIAMTX])[MEDIAMTX]


def provide_alertmanager():
    """The command that starts it, and amtool's path. Debian 13's is the first that knows Teams."""
    if (server := shutil.which("alertmanager")) and (amtool := shutil.which("amtool")):
        return [server], amtool
    cache = platformdirs.user_cache_path("wood-monitor", ensure_exists=True)
    folder = cache / "alertmanager"
    with FileLock(cache / "alertmanager.lock"):
        if not folder.exists():
            assert shutil.which("apt-get"), "put alertmanager and amtool on PATH"
            with _unpacked("prometheus-alertmanager", cache, DEBIAN_13) as staging:
                # Debian's reads its templates from a fixed path, which needs root. This one is as long, but relative.
                server = staging / "usr/bin/prometheus-alertmanager"
                fixed = b"/usr/share/prometheus/alertmanager"
                server.write_bytes(server.read_bytes().replace(fixed, fixed.replace(b"/usr/", b"././/")))
                (staging / "usr").rename(folder)
    return ["env", f"--chdir={folder}", folder / "bin/prometheus-alertmanager"], folder / "bin/amtool"


def _unpacked_prometheus():
    """conda-forge's lacks promtool, and installing Debian's would start a server. This needs no root."""
    folder = platformdirs.user_cache_path("wood-monitor", ensure_exists=True) / "prometheus"
    if not folder.exists():
        assert shutil.which("apt-get"), "put prometheus and promtool on PATH"
        # From Debian 13 on, promtool has a package of its own.
        with _unpacked("~n^prometheus$|~n^promtool$", folder.parent) as staging:
            (staging / "usr/bin").rename(folder)
    return folder


@contextmanager
def _unpacked(packages, parent, source=None):
    """A temporary folder with their files, from the system's own sources unless `source` names another."""
    with tempfile.TemporaryDirectory(dir=parent) as staging:
        Path(staging, "lists/partial").mkdir(parents=True)
        apt = ["apt-get", "-o", f"Dir::State::Lists={staging}/lists", "-o", f"Dir::Cache={staging}"]
        if source:
            Path(staging, "sources.list").write_text(source)
            apt += ["-o", f"Dir::Etc::SourceList={staging}/sources.list", "-o", "Dir::Etc::SourceParts=-"]
        subprocess.run([*apt, "update"], check=True)
        subprocess.run([*apt, "download", packages], cwd=staging, check=True)
        for package in Path(staging).glob("*.deb"):
            subprocess.run(["dpkg-deb", "--extract", package, staging], check=True)
        yield Path(staging)
