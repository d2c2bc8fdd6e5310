"""Finds Java, Redis and Kafka's jars, and installs those that are missing."""

import hashlib
import os
import re
import shutil
import ssl
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import platformdirs
from cryptography import x509
from cryptography.hazmat.primitives.serialization import NoEncryption, pkcs12
from filelock import FileLock

from wood_monitor.errors import WoodError
from wood_monitor.terminal import notices

KAFKA_POM = Path(__file__).with_name("kafka-pom.xml")
COPY_JARS_GOAL = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
MIN_JAVA = 17


@dataclass(frozen=True)
class Need:
    """A required program: the commands that it may go by, and its package in each package manager."""

    commands: tuple[str, ...]
    conda: str | None
    debian: str
    homebrew: str


JAVA = Need(("java",), conda="openjdk=17", debian="default-jre-headless", homebrew="openjdk")
MAVEN = Need(("mvn",), conda="maven", debian="maven", homebrew="maven")
REDIS = Need(("valkey-server", "redis-server"), conda="valkey-server", debian="redis-server", homebrew="valkey")


@dataclass(frozen=True)
class Programs:
    """The paths of what the local stack runs."""

    java: str
    redis: str
    kafka_jars: Path


def provide_programs() -> Programs:
    """Find Java, Redis and Kafka's jars, and first install or download any that is missing."""
    jars = _cache() / f"kafka-{hashlib.sha256(KAFKA_POM.read_bytes()).hexdigest()[:12]}"
    found = provide([JAVA, REDIS] if jars.is_dir() else [JAVA, REDIS, MAVEN])
    with FileLock(_cache() / "install.lock"):
        if not jars.is_dir():
            _fetch_jars(found[MAVEN], found[JAVA], jars)
    return Programs(found[JAVA], found[REDIS], jars)


def provide(needs: Sequence[Need]) -> dict[Need, str]:
    """Return each program's path, after installing any that is missing."""
    conda_prefix = _cache() / "conda"
    with FileLock(_cache() / "install.lock"):
        for is_in_conda in (True, False):
            if missing := [need for need in needs if bool(need.conda) == is_in_conda and not _find(need, conda_prefix)]:
                _install(missing, conda_prefix)
    found = {need: _find(need, conda_prefix) for need in needs}
    for need, path in found.items():
        if not path:
            wanted = f"Java {MIN_JAVA} or later" if need is JAVA else need.commands[0]
            raise WoodError(f"{wanted} is still missing after installing; put it on PATH")
    return found


def _cache() -> Path:
    return platformdirs.user_cache_path("wood-monitor", ensure_exists=True)


def _find(need: Need, conda_prefix: Path) -> str:
    """Return the program's path, or an empty string."""
    for folders in (None, *(conda_prefix / each for each in ("bin", "sbin", "lib/jvm/bin"))):
        for command in need.commands:
            path = shutil.which(command, path=folders)
            if path and (need is not JAVA or _java_version(path) >= MIN_JAVA):
                return path
    return ""


def _java_version(java: str) -> int:
    banner = subprocess.run([java, "-version"], capture_output=True, text=True, check=False).stderr
    match = re.search(r'version "(\d+)', banner)
    return int(match[1]) if match else 0


def _install(needs: Sequence[Need], conda_prefix: Path) -> None:
    """conda-forge comes first because it needs no root."""
    names = ", ".join(need.commands[-1] for need in needs)
    debian_packages = [need.debian for need in needs]
    conda_packages = [need.conda for need in needs if need.conda]
    conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if conda and conda_packages:
        notices.print(f"Installing {names} from conda-forge into {conda_prefix}")
        verb = "install" if (conda_prefix / "conda-meta").is_dir() else "create"
        options = ["--yes", "--prefix", str(conda_prefix), "--override-channels", "--channel", "conda-forge"]
        _run([conda, verb, *options, *conda_packages])
    elif shutil.which("apt-get") and os.geteuid() == 0:
        notices.print(f"Installing {names} with apt-get")
        _run(["apt-get", "update"])
        install = ["apt-get", "install", "--yes", "--no-install-recommends", *debian_packages]
        _run(install, {"DEBIAN_FRONTEND": "noninteractive"})
    else:
        command = f"sudo apt-get install {' '.join(debian_packages)}"
        if sys.platform == "darwin":
            command = f"brew install {' '.join(need.homebrew for need in needs)}"
        raise WoodError(
            f"cannot install {names} without root{' or micromamba' if conda_packages else ''}; run: {command}"
        )


def _fetch_jars(maven: str, java: str, jars: Path) -> None:
    """Through Maven, so that the user's mirrors and proxies apply. `jars` appears whole or not at all."""
    notices.print(f"Fetching Apache Kafka from Maven Central into {jars}")
    with tempfile.TemporaryDirectory(dir=jars.parent) as staging:
        pom = shutil.copy(KAFKA_POM, Path(staging, "pom.xml"))
        options = [f"-Dmaven.repo.local={staging}/repository", f"-DoutputDirectory={staging}/jars"]
        if Path(java).is_relative_to(jars.parent):
            options += _trust_system_certificates(Path(staging, "trusted.p12"))
        _run(
            [maven, "--batch-mode", "--quiet", "--strict-checksums", "--file", str(pom), *options,
             "-DincludeScope=runtime", COPY_JARS_GOAL],
            {"JAVA_HOME": str(Path(java).resolve().parents[1])},
        )  # fmt: skip
        Path(staging, "jars").rename(jars)


def _trust_system_certificates(store: Path) -> list[str]:
    """conda-forge's Java has its own list of authorities, which lacks those of a company's proxy."""
    authorities = []
    for encoded in ssl.create_default_context().get_ca_certs(binary_form=True):
        # A few old roots break today's rules for serial numbers.
        with suppress(ValueError), warnings.catch_warnings(action="ignore"):
            authorities.append(pkcs12.PKCS12Certificate(x509.load_der_x509_certificate(encoded), None))
    if not authorities:
        return []
    store.write_bytes(pkcs12.serialize_java_truststore(authorities, NoEncryption()))
    return [f"-Djavax.net.ssl.trustStore={store}"]


def _run(command: Sequence[str], variables: Mapping[str, str] | None = None) -> None:
    result = subprocess.run(
        command,
        env={**os.environ, **(variables or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        check=False,
    )
    if result.returncode:
        notices.print(result.stdout[-3000:])
        raise WoodError(f"{Path(command[0]).name} failed with status {result.returncode}; its output is above")
