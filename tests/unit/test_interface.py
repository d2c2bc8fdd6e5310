from pathlib import Path

import pytest

from interface import interface


@pytest.mark.parametrize("release", ["914c2e8"])
def test_nothing_public_of_a_release_is_gone_or_has_another_default(release):
    released = (Path(__file__).parents[1] / f"data/interface/{release}.txt").read_text().splitlines()
    assert set(released) - set(interface()) == set()


def test_every_command_that_uses_a_server_takes_the_same_flags():
    names = set(interface())
    commands = {name.rpartition(" ")[0] for name in names if name.endswith((" --kafka", " --redis"))}
    assert "command wood-monitor status" in commands
    assert {f"{name} --{flag}" for name in commands for flag in ("kafka", "redis", "prefix", "config")} <= names
