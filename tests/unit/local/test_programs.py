"""How missing programs are installed, with shell scripts standing in for the package managers."""

import os

import pytest

from wood_monitor.errors import WoodError
from wood_monitor.local.programs import provide_programs


@pytest.fixture
def put_on_path(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(os, "geteuid", lambda: 1000)

    def put(name, script=""):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)

    return put


def test_without_an_installer_the_one_command_is_printed_and_an_old_java_does_not_count(put_on_path):
    put_on_path("java", "echo 'openjdk version \"11.0.2\"' >&2")
    put_on_path("mvn")
    with pytest.raises(WoodError, match=r"run: (sudo apt-get install default-jre-headless redis-server|brew .*)$"):
        provide_programs()


def test_conda_forge_is_asked_for_what_is_missing_and_its_failure_is_shown(put_on_path, capsys):
    put_on_path("java", "echo 'openjdk version \"21.0.1\"' >&2")
    put_on_path("micromamba", 'echo "$@"; exit 7')
    with pytest.raises(WoodError, match="micromamba failed with status 7"):
        provide_programs()
    assert "--channel conda-forge valkey-server maven\n" in capsys.readouterr().err
