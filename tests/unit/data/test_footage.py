"""Videos and plain folders of frames, as rows and through the commands."""

import io
import json
import tracemalloc
from collections import Counter

import av
import numpy as np
import pytest
import torch
from PIL import Image

from filming import station_pairs
from samples import decoded_by, write_backbone
from videos import brightening, write_video
from wood_monitor.data.files import files_below
from wood_monitor.data.manifest import read_manifest
from wood_monitor.errors import UnreadableError, WoodError
from wood_monitor.local.demo import scenes
from wood_monitor.local.demo.script import footage_script
from wood_monitor.model.artifact import load_model
from wood_monitor.model.hardware import choose_hardware
from wood_monitor.model.scorer import Scorer
from wood_monitor.settings import load_settings
from wood_monitor.sources.inspection import DecodedPair, Inspector
from wood_trainer.data.links import Links
from wood_trainer.retraining.base_set import Manifests, read_base_set

NOON = 1_772_366_400  # 2026-03-01 12:00 UTC


def picture(row):
    return Image.open(io.BytesIO(row.read_image()))


def notes(rows):
    return [row.text if row.has_text else None for row in rows]


def noise(count, side=64):
    rng = np.random.default_rng(0)
    return [Image.fromarray(rng.integers(0, 256, (side, side, 3), np.uint8)) for _ in range(count)]


def frames(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(name.encode())
    return folder


def test_a_title_in_latin_1_harms_no_frame(tmp_path):
    video = write_video(tmp_path / "dock.mkv", brightening(3))
    video.write_bytes(video.read_bytes().replace(b"Lavf", b"L\xe4vf"))
    assert [row.time for row in read_manifest(video)] == [0, 1, 2]


@pytest.mark.parametrize(
    ("suffix", "codec"),
    [("mp4", "libx264"), ("MKV", "libx264"), ("avi", "mpeg4"), ("ts", "libx264"), ("h264", "libx264")],
)
def test_a_video_gives_the_frame_of_each_moment_under_its_own_name(tmp_path, suffix, codec):
    rows = read_manifest(write_video(tmp_path / f"dock.{suffix}", brightening(50), 25, codec=codec), fps=2.5)
    assert [row.time for row in rows] == pytest.approx([0, 0.4, 0.8, 1.2, 1.6])
    assert [picture(row).getpixel((9, 9))[0] for row in rows] == pytest.approx([0, 40, 80, 120, 160], abs=3)
    assert (rows[1].id, rows[1].source, rows[1].has_text) == (f"dock.{suffix}@0:00:00.4", "dock", False)


def test_with_no_rate_a_short_video_is_sampled_densely_and_a_long_one_thinly(tmp_path, monkeypatch):
    monkeypatch.setattr("wood_monitor.data.footage.FEWEST_FRAMES", 10)
    monkeypatch.setattr("wood_monitor.data.footage.MOST_FRAMES", 30)
    counts = [len(read_manifest(write_video(tmp_path / "a.mp4", brightening(60), fps))) for fps in (30, 3, 1)]
    assert counts == [10, 20, 30]


def test_a_rotated_video_is_turned_upright(tmp_path):
    stored = Image.new("RGB", (64, 32))
    stored.paste("white", (48, 0, 64, 32))
    (row,) = read_manifest(write_video(tmp_path / "phone.mp4", [stored], rotation=90))
    assert picture(row).size == (32, 64)
    assert picture(row).getpixel((16, 4))[0] > 200


def test_a_videos_frames_are_not_kept_in_memory(tmp_path):
    read_manifest(video := write_video(tmp_path / "long.avi", noise(60, 256)), fps=0.01)
    tracemalloc.start()
    rows = read_manifest(video, fps=1)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < sum(len(row.read_image()) for row in rows) / 5


def test_clips_take_their_source_from_their_folder_or_name_and_follow_one_another(tmp_path):
    for name in ("dock/10.mp4", "dock/9.mp4", "gate_2026-03-01_12-00-00.mp4"):
        write_video(tmp_path / name, brightening(2))
    write_video(tmp_path / "yard.mov", brightening(1), created_at="2026-03-01T12:01:00Z")
    assert [(row.source, row.id.partition("@")[0][:8], row.time) for row in read_manifest(tmp_path, fps=1)] == [
        *[("dock", name, time) for time, name in enumerate(["dock/9.m"] * 2 + ["dock/10."] * 2)],
        ("gate", "gate_202", NOON),
        ("gate", "gate_202", NOON + 1),
        ("yard", "yard.mov", NOON + 60),
    ]
    assert {row.source for row in read_manifest(tmp_path, source="all")} == {"all"}


def test_plain_frames_go_in_natural_order_or_by_the_times_in_their_names(tmp_path):
    frames(tmp_path / "site", "f10.png", "f9.png", "gate/20260301/120500.jpg", f"gate/b{NOON}000.jpg")
    assert [(row.id, row.source, row.time) for row in read_manifest(tmp_path / "site", fps=0.5)] == [
        ("f9.png", "site", 0),
        ("f10.png", "site", 2),
        (f"gate/b{NOON}000.jpg", "gate", NOON),
        ("gate/20260301/120500.jpg", "gate", NOON + 300),
    ]


@pytest.mark.parametrize(
    "names",
    [
        ["2.jpg", "009.jpg", "10.jpg", "a.jpg", "B.jpg", "c.jpg"],
        ["f01.jpg", "f1.JPG", "f1.jpg", "f1.png", "f1_2.jpg", "f1_10.jpg", "f2.jpg"],
        ["dock2.mp4", "dock (2).mp4", "dock (10).mp4", "dock-2.mp4", "dock-10.mp4", "dock.mp4", "dock_1.mp4"],
        ["t1.5.jpg", "t1.25.jpg", "t1.jpg"],
        ["cam/9.jpg", "cam01/2.jpg", "cam1/1.jpg", "cam1/3.jpg", "cam1.jpg", "cam2/1.jpg", "cam10/1.jpg"],
        ["f²", "fa", "oz", "öl", "p", "ßa", "ssb", "z"],
    ],
)
def test_a_folders_files_go_by_their_numbers_in_any_case_and_folder_by_folder(tmp_path, names):
    assert files_below(frames(tmp_path, *names)) == [tmp_path / name for name in names]


def test_files_that_share_their_recordings_time_follow_one_another(tmp_path):
    frames(tmp_path, "a/20260301_120000/1.jpg", "a/20260301_120000/2.jpg")
    for name in ("1.mp4", "2.mp4"):
        write_video(tmp_path / "b/20260301_120000" / name, brightening(2))
    assert [row.time for row in read_manifest(tmp_path, fps=1)] == [0, 1, *range(NOON, NOON + 4)]


def test_a_frame_with_no_note_is_never_part_of_a_wrong_pairing(tmp_path):
    (frames(tmp_path, "0.jpg", "1.jpg", "2.jpg") / "notes.csv").write_text("start,text\n1,gear\n2,bolt\n")
    rows = torch.arange(3)
    assert (~Links.of(read_manifest(tmp_path)).fits(rows[:, None], rows)).nonzero().tolist() == [[1, 2], [2, 1]]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("dock.txt", "gear\n", ["gear"] * 5),
        ("dock.csv", "start,end,text\n0,2,gear\n0:03,0:00:04,bolt\n", ["gear", "gear", None, "bolt", None]),
        ("dock.csv", "start,text\n3,bolt\n1,gear\n4,NaN\n", [None, "gear", "gear", "bolt", None]),
        ("dock.tsv", "start\tend\ttext\n0\t9\tgear\n1\t2\tbolt\n", ["gear", "bolt", "gear", "gear", "gear"]),
        (
            "notes.csv",
            "source,start,text\ndock,2026-03-01T13:00:03+01:00,gear\ngate,0,lorry\n",
            [None, None, None, "gear", "gear"],
        ),
    ],
)
def test_a_frame_gets_the_note_that_holds_at_its_time(tmp_path, name, content, expected):
    video = write_video(tmp_path / "dock.mp4", brightening(5), created_at="2026-03-01T12:00:00Z")
    (tmp_path / name).write_text(content)
    assert notes(read_manifest(video, fps=1)) == notes(read_manifest(tmp_path, fps=1)) == expected


def test_a_note_that_reaches_no_frame_is_named(tmp_path):
    (frames(tmp_path, "1.jpg", "2.jpg") / "notes.csv").write_text("start,remark\n1,gear\n60,bolt\n")
    told = []
    assert notes(read_manifest(tmp_path, {"text": "remark"}, notify=told.append)) == [None, "gear"]
    assert told[1:] == ["No frame has the time and source of 1 of the notes (first: notes.csv, line 3)"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("start,text\nnoon,gear\n", "line 2: its time, noon"),
        ("start,end,text\n5,2,gear\n", "line 2.: its end is not after"),
        ("from,text\n5,gear\n", "needs a 'start'"),
        ('start,text\n0,"gear\n5,bolt of 2"\n', "line 2: a quote opens"),
    ],
)
def test_notes_that_cannot_be_placed_are_refused(tmp_path, content, message):
    (frames(tmp_path, "1.jpg") / "notes.csv").write_text(content)
    with pytest.raises(WoodError, match=f"notes.csv.*{message}"):
        read_manifest(tmp_path)


@pytest.mark.parametrize(("share", "message"), [(0, "it is empty"), (0.5, "the file is damaged, cut short or no")])
def test_a_video_that_gives_no_frame_is_an_error_alone_and_a_bad_row_among_others(tmp_path, share, message):
    whole = write_video(tmp_path / "a.mp4", noise(4)).read_bytes()
    (tmp_path / "b.mp4").write_bytes(whole[: int(share * len(whole))])
    with pytest.raises(WoodError, match=f"cannot read the video .*b.mp4: {message}"):
        read_manifest(tmp_path / "b.mp4")
    *good, bad = read_manifest(tmp_path)
    assert (len(good), bad.place, bad.image.cause) == (4, "b.mp4", "damaged_image")


@pytest.mark.parametrize(("name", "options"), [("a.mkv", {}), ("a.mp4", {"movflags": "faststart"})])
def test_a_video_that_is_cut_short_gives_its_frames_and_says_where_it_ends(tmp_path, name, options):
    video = write_video(tmp_path / name, noise(20), **options)
    video.write_bytes(video.read_bytes()[: video.stat().st_size // 2])
    *good, bad = read_manifest(video, fps=1)
    assert 7 <= len(good) <= 10
    with pytest.raises(UnreadableError, match=r"cut short at 0:00:\d\d of 0:00:20"):
        bad.read_image()


def test_frames_after_a_damaged_stretch_are_still_read(tmp_path):
    video = write_video(tmp_path / "a.mp4", noise(30))
    data = bytearray(video.read_bytes())
    data[len(data) // 3 : len(data) // 3 + 9000] = bytes(9000)
    video.write_bytes(data)
    *good, bad = read_manifest(video, fps=1)
    assert (len(good) < 30, good[-1].time) == (True, 29)
    assert "damaged frames, first near 0:00:" in bad.image.detail


def test_the_demo_streams_later_frames_than_it_trains_on_and_covers_a_lens_if_there_are_no_notes(tmp_path):
    rows = read_manifest(write_video(tmp_path / "dock.mp4", brightening(60)))
    script = footage_script(rows)
    assert max(row.time for row in script.training) == 29
    assert {shot.image for shot in script.shots if shot.staged == "normal pairs"} == {
        row.read_image() for row in rows[30:]
    }
    assert {shot.text for shot in script.shots} == {None}
    assert Counter(shot.staged for shot in script.shots)["covered lens"] == 14
    with pytest.raises(WoodError, match="a higher --fps"):
        footage_script(rows[:39])


@pytest.mark.long
def test_a_model_fitted_on_a_video_with_no_notes_reports_a_covered_lens(command, tmp_path):
    images = [image for image, _ in station_pairs(45, 0)]
    taped = [scenes.covered(Image.open(io.BytesIO(image))) for image in images[:8]]
    earlier = write_video(tmp_path / "monday.mp4", images[:40])
    later = write_video(tmp_path / "tuesday/dock.mp4", images[40:] + taped)
    backbone = write_backbone(tmp_path / "backbone", image_size=224, patch_size=56)
    model, out = tmp_path / "model", tmp_path / "out.jsonl"

    assert command("wood-trainer", "check", earlier).status == 0
    flags = ["--source", "dock", "--out", model, "--backbone", backbone]
    fitted = command("wood-trainer", "fit", earlier, *flags)
    assert (fitted.status, "WOOD_NOTES=false" in fitted.err, "texts say" in fitted.err) == (0, True, False)
    training = json.loads((model / "model.json").read_text())["training"]
    assert {row.source for row in read_base_set(Manifests(), training, tmp_path).rows} == {"dock"}

    assert command("wood-monitor", "replay", later, "--model", model, "--out", out).status == 0
    *verdicts, alert, _ = map(json.loads, out.read_text().splitlines())
    assert [verdict["status"] for verdict in verdicts] == ["ok"] * 5 + ["ood"] * 7
    assert (alert["source"], alert["diagnosis"]["cause"]) == ("dock", "covered")


@pytest.mark.parametrize("verb", ["score", "replay"])
def test_the_pictures_of_footage_that_has_no_notes_are_checked(command, model_folder, tmp_path, verb):
    video, out = write_video(tmp_path / "dock.mp4", brightening(4)), tmp_path / "out.jsonl"
    assert command("wood-monitor", verb, video, "--fps", 0.5, "--model", model_folder, "--out", out).status == 0
    verdicts = map(json.loads, out.read_text().splitlines())
    assert [(each["id"], each["source"], each["score"] is None) for each in verdicts] == [
        ("dock.mp4@0:00:00", "dock", False),
        ("dock.mp4@0:00:02", "dock", False),
    ]


def test_a_thermal_video_keeps_its_depth(tmp_path):
    counts = np.linspace(29_315, 30_815, 48 * 64).reshape(48, 64).astype(np.uint16)
    with av.open(str(tmp_path / "kiln.mkv"), "w") as container:
        stream = container.add_stream("ffv1", 1, width=64, height=48, pix_fmt="gray16le")
        container.mux([*stream.encode(av.VideoFrame.from_ndarray(counts, "gray16le")), *stream.encode()])
    assert np.array_equal(picture(read_manifest(tmp_path / "kiln.mkv")[0]), counts)


def test_files_that_are_left_out_are_named_and_the_notes_may_be_capitalised(tmp_path):
    write_video(tmp_path / "dock.mp4", brightening(2))
    (tmp_path / "calibration.h5").write_bytes(b"other")
    (tmp_path / "Notes.CSV").write_text("start,text\n0,crates\n")
    rows = read_manifest(tmp_path, fps=1, notify=(notices := []).append)
    assert [row.text for row in rows] == ["crates"] * 2
    assert "Leaving out 1 of the files, as neither pictures nor videos by name (first: calibration.h5)" in notices


def test_a_model_that_saw_no_notes_judges_the_picture_alone(model_folder):
    model, ((image, text),) = load_model(model_folder, choose_hardware("cpu", "float32")), station_pairs(1, 0)
    assert model.description.training["has_notes"]
    model.description.training["has_notes"] = False
    pixels, settings = decoded_by(scorer := Scorer(model), image), load_settings()
    pairs = [DecodedPair(pixels, "cam", 0, *note, {"id": "a"}) for note in (("present", text), ("optional", None))]
    inspector = Inspector(scorer, settings)
    assert (inspector.first_verdicts(pairs[1:])[0].checked, inspector.problem) == (["picture"], None)
    assert (inspector.first_verdicts(pairs[:1])[0].checked, "saw no notes" in inspector.problem) == (["picture"], True)
    noted, alone = inspector.inspect(pairs)
    assert (noted.scores.score, noted.scores.p_cl) == (pytest.approx(alone.scores.score, abs=0.01), None)
