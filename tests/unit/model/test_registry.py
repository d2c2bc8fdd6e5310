import json
import os
import resource
import stat
import subprocess
import sys
from contextlib import contextmanager

import pytest
import torch

from wood_monitor.errors import WoodError
from wood_monitor.model.cache import CachedEncoder
from wood_monitor.model.registry import REMEMBERED_REPORTS, Registry, serving_folder
from wood_trainer.tuning.checkpoint import Checkpoint

FORMAT_1 = {
    "format_version": 1,
    "current": "b",
    "earlier": ["a"],
    "shadow": "c",
    "changes": [{"at": "2026-12-27T03:00:00Z", "action": "promote", "version": "b", "why": "new lamps"}],
}
# Each child dies before one more of its calls to the system than the last did.
KILLED_AT_EVERY_CALL = """
import itertools, os, shutil, signal, sys
from pathlib import Path
from wood_monitor.model.registry import Registry

top = Path(sys.argv[1])
for fatal in itertools.count():
    registry = Registry(shutil.copytree(top / "registry", top / "killed" / str(fatal)))
    if child := os.fork():
        if os.waitpid(child, 0)[1] == 0:
            break
        continue
    calls = itertools.count()

    def count(frame, event, function):
        reaches_the_system = event == "c_call" and (function.__module__ == "posix" or function.__name__ == "write")
        if reaches_the_system and function.__name__ not in ("fspath", "stat", "getpid") and next(calls) == fatal:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.setprofile(count)
    registry.promote(top / "c", "c", "", kept=1)
    registry.roll_back("")
    os._exit(0)
"""


@pytest.fixture
def registry(tmp_path):
    return Registry(tmp_path / "registry")


@pytest.fixture
def promote(tmp_path, registry):
    def run(version, into=registry, kept=2, **options):
        (tmp_path / version / "backbone").mkdir(parents=True, exist_ok=True)
        for name in ("model.json", "backbone/weights"):
            (tmp_path / version / name).write_text(version)
        into.promote(tmp_path / version, version, f"because {version}", kept, **options)

    return run


def held(registry):
    return sorted(folder.name for folder in (registry.root / "versions").iterdir())


def test_rollbacks_walk_back_through_the_versions_that_are_kept(registry, promote):
    for version in "abcd":
        promote(version)
    assert held(registry) == ["b", "c", "d"]
    assert [registry.roll_back("bad"), registry.roll_back("bad too")] == ["c", "b"]
    with pytest.raises(WoodError, match="no earlier version"):
        registry.roll_back("")
    assert (serving_folder(registry.root) / "model.json").read_text() == "b"
    assert [(change.action, change.version, change.why) for change in registry.read().changes[3:]] == [
        ("promote", "d", "because d"),
        ("rollback", "c", "bad"),
        ("rollback", "b", "bad too"),
    ]


def test_promoting_a_version_again_mends_its_copy_and_does_not_make_it_its_own_predecessor(registry, promote):
    promote("a")
    promote("b")
    (registry.folder_of("b") / "backbone/weights").write_text("?")
    promote("b")
    assert (registry.folder_of("b") / "backbone/weights").read_text() == "b"
    assert (registry.read().earlier, held(registry)) == (["a"], ["a", "b"])


def test_a_shadow_outlasts_clean_ups_until_it_is_promoted_or_ended(registry, promote):
    promote("a")
    promote("s", as_shadow=True)
    for version in "bcd":
        promote(version, kept=1)
    assert (registry.read().shadow, held(registry)) == ("s", ["c", "d", "s"])
    promote("s")
    assert (registry.current(), registry.read().shadow) == ("s", None)
    with pytest.raises(WoodError, match="no shadow"):
        registry.end_shadow("")


def test_a_challenger_does_not_undo_what_an_operator_did_while_it_trained(registry, promote):
    promote("a")
    promote("b")
    with pytest.raises(WoodError, match="changed from a to b"):
        promote("challenger", replacing="a")
    assert (registry.current(), held(registry)) == ("b", ["a", "b"])


def test_a_folder_of_other_things_does_not_become_a_registry(registry, promote):
    (registry.root / "versions/mine").mkdir(parents=True)
    with pytest.raises(WoodError, match="neither a registry nor empty"):
        promote("a")
    assert held(registry) == ["mine"]


def test_a_version_cannot_lead_out_of_the_registry(registry, tmp_path):
    with pytest.raises(WoodError, match="cannot be a folder's name"):
        registry.promote(tmp_path, "../../elsewhere", "", 1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_format_1_opens_whole(registry, encoding):
    registry.root.mkdir()
    (registry.root / "registry.json").write_text(json.dumps(FORMAT_1), encoding)
    assert registry.read().model_dump(mode="json") == FORMAT_1
    assert serving_folder(registry.root) == registry.root / "versions/b"


@pytest.mark.parametrize(
    ("content", "message"),
    [("", "damaged"), ("[]", "damaged"), ('{"current": "../x"}', "current"), ('{"format_version": 2}', "upgrade")],
)
def test_a_pointer_that_cannot_be_read_is_named_and_left_alone(registry, promote, content, message):
    promote("a")
    (registry.root / "registry.json").write_text(content)
    with pytest.raises(WoodError, match=message):
        promote("b")
    assert held(registry) == ["a"]


def test_only_the_latest_reports_are_kept(registry, promote):
    promote("a")
    registry.add_report("failed", b"{}")
    assert registry.last_report_time("failed") > 0
    for _ in range(REMEMBERED_REPORTS):
        registry.add_report("refused", b"{}")
    assert registry.last_report_time("failed") == 0


def test_a_kill_at_any_point_leaves_whole_versions_and_a_registry_that_can_go_on(promote, tmp_path):
    promote("a")
    promote("b")
    promote("c", into=Registry(tmp_path / "other"))
    subprocess.run([sys.executable, "-c", KILLED_AT_EVERY_CALL, tmp_path], check=True)
    states = set()
    for registry in map(Registry, (tmp_path / "killed").iterdir()):
        pointer = registry.read()
        states.add("".join([pointer.current, *pointer.earlier]))
        for version in (pointer.current, *pointer.earlier):
            files = (registry.folder_of(version) / name for name in ("model.json", "backbone/weights"))
            assert [file.read_text() for file in files] == [version, version]
        promote("d", into=registry, kept=1)
        assert held(registry) == [pointer.current, "d"]
    assert states == {"ba", "cb", "b"}


@contextmanager
def room_for_files_of(size):
    """Writes then fail part of the way through, as they do on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("size", [5000, 10], ids=["no room for the model", "no room for the pointer"])
def test_a_promotion_with_no_room_says_so_and_leaves_nothing(registry, promote, tmp_path, size):
    promote("a")
    promote("b")
    (tmp_path / "c").mkdir()
    (tmp_path / "c/heads.safetensors").write_bytes(bytes(size))
    before = set(registry.root.rglob("*"))
    with pytest.raises(WoodError, match=r"^cannot change the registry .*File too large"), room_for_files_of(100):
        registry.promote(tmp_path / "c", "c", "", kept=2)
    assert set(registry.root.rglob("*")) == before
    assert registry.roll_back("") == "a"


def test_a_rollback_first_frees_the_room_that_a_killed_promotion_took(registry, promote):
    promote("a")
    promote("b")
    registry.folder_of(".0123abcd").mkdir()
    registry.roll_back("")
    assert held(registry) == ["a", "b"]


@pytest.mark.parametrize("umask", [0o002, 0o027])
def test_every_file_that_is_stored_follows_the_umask(scorer, tmp_path, umask):
    model, registry = tmp_path / "stored/model", Registry(tmp_path / "stored/registry")
    (private := tmp_path / "private").mkdir(0o700)
    (private / "model.json").touch(0o600)
    weights = torch.nn.Parameter(torch.ones(1))
    usual = os.umask(umask)
    try:
        scorer.backbone.copy_to(model / "backbone")
        Checkpoint(model / "checkpoint", "run", 1).save(1, {"w": weights}, torch.optim.SGD([weights]))
        registry.promote(private, "a", "", kept=1)
        registry.add_report("promoted", b"{}")
        CachedEncoder(scorer.backbone, registry.root / "cache.db").close()
    finally:
        os.umask(usual)
    modes = {path: stat.S_IMODE(path.stat().st_mode) for path in (tmp_path / "stored").rglob("*")}
    assert model / "backbone/model.safetensors" in modes
    assert modes == {path: (0o777 if path.is_dir() else 0o666) & ~umask for path in modes}
