"""Each frame of a recording has its true time, and a damaged one is never given as sound."""

import io

import av
import numpy as np
import pytest
from PIL import Image

from videos import number_of, numbered, recording, write_video
from wood_monitor.data.frame_times import steps_between
from wood_monitor.data.manifest import read_manifest
from wood_monitor.data.video import as_image_file


@pytest.fixture
def read(tmp_path):
    """Gives each frame's number by its time in tenths of a second, and what is said of any damage."""

    def read(suffix, content):
        (path := tmp_path / f"dock.{suffix}").write_bytes(content)
        rows = read_manifest(path, fps=10)
        problem = rows.pop().image.detail if rows[-1].time is None else None
        return {round(10 * row.time): number_of(row.read_image()) for row in rows}, problem

    return read


def in_place(*stretches):
    return {number: number for stretch in stretches for number in stretch}


@pytest.mark.parametrize("coding", ["", "bframes=3:b-adapt=0"])
@pytest.mark.parametrize(
    ("suffix", "form", "codec"),
    [
        *((form, form, "libx264") for form in ("mp4", "avi", "h264", "flv")),
        ("ts", "mpegts", "libx264"),
        ("mkv", "matroska", "libx265"),
        ("hevc", "hevc", "libx265"),
    ],
)
def test_every_frame_is_in_its_place(read, suffix, form, codec, coding):
    assert read(suffix, recording(form, codec=codec, coding=coding)) == (in_place(range(60)), None)


@pytest.mark.parametrize("wild", [[0], [25], [25, 26, 27], [58]])
def test_a_wild_stamp_moves_no_frame(read, wild):
    content = recording("matroska", change=lambda number, data, pts: (data, pts + 36_000 * (number in wild)))
    assert read("mkv", content) == (in_place(range(60)), None)


def test_joined_recordings_follow_one_another_and_a_real_gap_stays(read):
    for count in (30, 37):
        late = recording("mpegts", count, output_ts_offset="5000")
        assert read("ts", late + recording("mpegts", count)) == (
            {place: place % count for place in range(2 * count)},
            None,
        )
    paused = recording("matroska", change=lambda number, data, pts: (data, pts + 600 * (number >= 30)))
    assert read("mkv", paused) == ({number + 600 * (number >= 30): number for number in range(60)}, None)


@pytest.mark.parametrize(
    ("stamps", "steps"),
    [
        ([0, 1, 1, 3], [0, 1, 1, 1]),
        ([50, 51, 0, 53], [0, 1, 1, 1]),
        ([0, 3, 1, 2, 6, 4, 5], [0, 1, 1, 1, 1, 1, 1]),
        ([None, None, None], [0, 1, 1]),
        ([0, 0.5, 40, 41], [0, 0.5, 39.5, 1]),
    ],
)
def test_steps(stamps, steps):
    assert [step for step, _ in steps_between(((stamp, "frame") for stamp in stamps), 1)] == steps


def test_frames_keep_their_places_after_a_start_that_cannot_be_decoded(read):
    frames, problem = read("ts", recording("mpegts", change=lambda number, data, pts: (data * (number >= 5), pts)))
    assert frames == {number - 5: number for number in range(20, 60)}
    assert problem == "the video's start cannot be decoded, up to 0:00:01.5"


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
@pytest.mark.parametrize(("suffix", "form"), [("mp4", "mp4"), ("mkv", "matroska")])
@pytest.mark.parametrize("lost", [[25], range(22, 37), [20]])
def test_after_lost_frames_none_is_given_until_the_next_key_frame(read, codec, suffix, form, lost):
    content = recording(form, codec=codec, change=lambda number, data, pts: (data * (number not in lost), pts))
    frames, problem = read(suffix, content)
    assert (frames, "damaged frames" in problem) == (in_place(range(lost[0]), range(40, 60)), True)


@pytest.mark.parametrize(("codec", "sound_again"), [("libx264", 40), ("libx265", 40), ("mjpeg", 21)])
def test_a_key_frame_that_is_cut_short_is_not_given_nor_are_those_built_on_it(read, codec, sound_again):
    def cut(number, data, pts):
        return data[: len(data) // 2] if number == 20 else data, pts

    frames, problem = read(
        "avi" if codec == "mjpeg" else "mkv",
        recording("avi" if codec == "mjpeg" else "matroska", codec=codec, change=cut),
    )
    assert (frames, problem) == (
        in_place(range(20), range(sound_again, 60)),
        "the video has damaged frames, first near 0:00:02",
    )


@pytest.mark.parametrize(("coding", "last_sound"), [("bframes=3:b-adapt=0", 24), ("slices=3", 27)])
def test_no_frame_is_given_that_builds_on_a_damaged_one_or_has_a_damaged_slice(read, coding, last_sound):
    def cut(number, data, pts):
        return data[:-12] if pts == 28 else data, pts

    frames, problem = read("mkv", recording("matroska", coding=coding, change=cut))
    assert (frames, "damaged" in problem) == (in_place(range(last_sound + 1), range(40, 60)), True)


def test_a_cameras_own_faulty_message_is_no_damage(read):
    message = b"\0\0\1\x4e\x01\x05\x40cut short\x80"
    content = recording("hevc", codec="libx265", change=lambda _, data, pts: (message + data, pts))
    assert read("hevc", content) == (in_place(range(60)), None)


def test_a_trimmed_video_starts_where_it_was_trimmed(read):
    content = recording("mp4", change=lambda _, data, pts: (data, pts - 5))
    assert read("mp4", content) == ({number - 5: number for number in range(5, 60)}, None)


def test_a_cut_file_with_sound_is_known_to_be_cut(read):
    whole = recording("matroska", sound=True)
    assert read("mkv", whole)[1] is None
    assert "cut short at 0:00:02" in read("mkv", whole[: len(whole) * 2 // 5])[1]


def test_a_cut_file_with_a_timecode_is_known_to_be_cut(read, tmp_path):
    pictures = [Image.fromarray(numbered(number)) for number in range(60)]
    whole = write_video(tmp_path / "a.mov", pictures, 10, timecode="01:00:00:00", movflags="faststart").read_bytes()
    assert "cut short" in read("mov", whole[: len(whole) * 2 // 5])[1]


def test_a_cover_picture_is_not_the_video(read):
    with av.open(io.BytesIO(recording("mp4"))) as plain, av.open(file := io.BytesIO(), "w", "matroska") as covered:
        cover = covered.add_stream("mjpeg", width=128, height=96, pix_fmt="yuvj420p")
        film = covered.add_stream_from_template(plain.streams.video[0])
        film.disposition = av.stream.Disposition.default
        covered.mux(cover.encode(av.VideoFrame.from_ndarray(numbered(99))))
        for packet in filter(lambda each: each.size, plain.demux()):
            packet.stream = film
            covered.mux(packet)
    assert read("mkv", file.getvalue()) == (in_place(range(60)), None)


def test_a_thermal_camera_of_12_bits_keeps_its_counts():
    counts = np.arange(4096, dtype=np.uint16).reshape(64, 64)
    frame = av.VideoFrame(64, 64, "gray12le")
    frame.planes[0].update(counts.tobytes())
    assert np.array_equal(Image.open(io.BytesIO(as_image_file(frame, 640))), counts)


@pytest.mark.parametrize("matrix", range(15))
def test_any_colour_matrix_gives_a_picture(matrix):
    frame = av.VideoFrame.from_ndarray(numbered(7)).reformat(format="yuv420p")
    frame.colorspace = matrix
    assert number_of(as_image_file(frame, 640)) == 7
