"""A command that fails leaves its earlier output, and a full disk is named."""

import resource
import subprocess
import sys

import pytest

from videos import recording
from wood_monitor.output_files import replacing


def test_an_interrupted_file_stays_as_it_was_and_a_finished_one_keeps_its_mode_and_links(tmp_path):
    (path := tmp_path / "verdicts").write_text("earlier")
    path.chmod(0o600)
    (link := tmp_path / "latest").symlink_to(path)

    def write(is_interrupted):
        with replacing(link) as file:
            file.write(b"later")
            if is_interrupted:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write(True)
    assert (path.read_text(), sorted(tmp_path.iterdir())) == ("earlier", [link, path])
    write(False)
    assert (path.read_text(), path.stat().st_mode & 0o777, link.is_symlink()) == ("later", 0o600, True)


@pytest.mark.parametrize(("given", "place"), [("frames", "out.jsonl"), ("dock.mp4", "set TMPDIR")])
def test_with_no_room_the_place_is_named_and_the_earlier_verdicts_stay(tmp_path, given, place):
    (tmp_path / "frames").mkdir()
    for number in range(30):
        (tmp_path / f"frames/{number}.jpg").touch()
    (tmp_path / "dock.mp4").write_bytes(recording("mp4"))
    (out := tmp_path / "out.jsonl").write_text("earlier")
    done = subprocess.run(
        [sys.executable, "-B", "-m", "wood_monitor", "replay", tmp_path / given, "--out", out],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, place in done.stderr.splitlines()[-1], out.read_text()) == (1, True, "earlier")
