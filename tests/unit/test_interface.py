from pathlib import Path

import pytest

from interface import interface


@pytest.mark.parametrize("release", ["914c2e8"])
def test_nothing_public_of_a_release_is_gone_and_the_changelog_gives_the_way_back_to_any_former_default(release):
    released = (Path(__file__).parents[1] / f"data/interface/{release}.txt").read_text().splitlines()
    changes, today = (Path(__file__).parents[2] / "CHANGELOG.md").read_text(), set(interface())
    names = {each.partition(" = ")[0] for each in today}
    for gone in set(released) - today:
        name, _, default = gone.partition(" = ")
        assert name in names
        assert f"`{name.removeprefix('setting ')}: {default}`" in changes


def test_every_command_that_uses_a_server_takes_the_same_flags():
    names = set(interface())
    commands = {name.rpartition(" ")[0] for name in names if name.endswith((" --kafka", " --redis"))}
    assert "command wood-monitor status" in commands
    assert {f"{name} --{flag}" for name in commands for flag in ("kafka", "redis", "prefix", "config")} <= names
