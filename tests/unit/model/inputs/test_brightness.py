"""The scale of deep frames: for one frame, as `fit` finds it, and as the settings give it."""

import io
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cards import COLOUR, GREY, as_png, as_tiff, between, errors
from samples import belt_pairs, verdicts_of
from wood_monitor import Detector, WoodError
from wood_monitor.commands.score import FileScorer
from wood_monitor.daemon.worker import Worker
from wood_monitor.data.image_store import ImageStore
from wood_monitor.data.manifest import Row
from wood_monitor.model.artifact import load_model
from wood_monitor.model.backbone import Backbone
from wood_monitor.model.cache import CachedEncoder
from wood_monitor.model.hardware import choose_hardware
from wood_monitor.model.inputs.brightness import Scale, Scales
from wood_monitor.model.scorer import Scorer
from wood_monitor.settings import changed, load_settings
from wood_monitor.sources.inspection import Inspector, ServingModels
from wood_monitor.stream.join import Pair
from wood_monitor.stream.records import Frame
from wood_trainer.data.scales import find_scales
from wood_trainer.fit import fit_model
from wood_trainer.job import Job
from wood_trainer.recipe import Recipe

CPU = choose_hardware("cpu", "float32")
THERMAL = (27_000, 29_000)


@pytest.mark.parametrize(
    "data",
    [
        as_png(between(*THERMAL)),
        as_png(between(7000, 8200)),
        as_tiff(between(18, 41, np.float32)),
        as_tiff(between(-25, -5, np.float32)),
        as_tiff(between(291, 314, np.float64)),
        as_tiff(between(1900, 2300, np.int16)),
    ],
    ids=["centikelvin", "raw counts", "celsius", "frost", "kelvin", "centicelsius"],
)
def test_a_thermal_scene_runs_from_black_to_white(data):
    assert errors(data).max() <= 1


@pytest.mark.parametrize("card", [GREY, COLOUR], ids=["grey", "colour"])
@pytest.mark.parametrize("place", [np.s_[30, 30], np.s_[0, 0], np.s_[:, 33], np.s_[-1], np.s_[-2:]], ids=str)
@pytest.mark.parametrize(("scene", "stuck_at"), [((0, 4095), 65535), ((0, 1023), 1024), (THERMAL, 0)], ids=str)
def test_stuck_pixels_change_no_others(scene, stuck_at, place, card):
    values = between(*scene, card=card)
    values[place] = stuck_at
    found = errors(as_png(values), card)
    found[place] = 0
    assert found.max() <= 1


def test_a_highlight_one_count_over_a_depth_does_not_darken_the_frame():
    assert errors(as_png(between(0, 1024))).max() <= 1


def test_a_dark_frame_is_not_stretched_into_noise():
    assert errors(as_png(between(0, 9)), between(0, 9, np.uint8)).max() == 0


@pytest.mark.parametrize(
    ("value", "name"),
    [(-9999, "-9999"), (-3.4028235e38, "-3.4028234663852886e+38"), (-3.4028235e38, "-3.40282e+38"), (np.nan, "nan")],
)
def test_missing_values_are_black_and_set_no_scale(value, name):
    values, expected = between(0, 1, np.float32), GREY.copy()
    values[40:], expected[40:] = value, 0
    assert errors(as_tiff(values, extratags=[("GDAL_NODATA", "s", 0, name)]), expected).max() <= 1


def test_a_set_range_clips_deep_frames_and_leaves_8_bits_alone():
    scale = Scale((1000, 1255))
    assert errors(as_png(between(900, 1410)), (2.0 * GREY - 100).clip(0, 255), scale).max() == 0
    assert errors(as_png(GREY), GREY, scale).max() == 0


def test_an_old_model_keeps_its_rule_until_a_range_is_set():
    scales = load_model(Path(__file__).parents[3] / "data/format-4/model", CPU).backbone.scales
    values = between(0, 4095)
    values[0, 0] = 65535
    assert errors(as_png(values), np.rint(values / 257), scales.of("any")).max() == 0
    assert errors(as_png(values), GREY, scales.of("any", (0, 4095)))[1:].max() == 0
    colour = between(0, 40_000, card=COLOUR)
    assert errors(as_png(colour), colour >> 8, scales.of("any")).max() == 0


def filmed(source, *ranges):
    return [Row("", "", as_png(between(*each)), source=source) for each in ranges]


def scales_of(rows, earlier=None, **settings):
    return find_scales(rows, load_settings(**settings), earlier or Scales())


def test_like_cameras_share_a_range_that_holds_all_their_frames():
    rows = filmed("a", (27_000, 28_500), (27_200, 28_800)) + filmed("b", (27_400, 29_000))
    assert scales_of(rows) == Scales(default=THERMAL)


def test_unlike_cameras_each_get_their_own():
    rows = filmed("heat", THERMAL) + filmed("mono", (0, 3900), (0, 700)) + [Row("", "", as_png(GREY), source="web")]
    assert scales_of(rows) == Scales(sources={"heat": THERMAL, "mono": (0, 4095)})


def test_frames_with_no_scale_in_common_are_scaled_one_by_one(capsys):
    assert scales_of(filmed("scans", (0, 1023), (0, 4095), (0, 65535))).of("scans").range is None
    assert "one by one" in capsys.readouterr().err


def test_fit_stores_the_settings_and_warns_of_a_range_that_flattens(capsys):
    rows = filmed("heat", THERMAL) + filmed("mono", (0, 4095))
    found = scales_of(rows, pixel_range=[0, 65535], sources={"mo*": {"pixel_range": "frame"}})
    assert found == Scales(default=(0, 65535), sources={"mono": None})
    assert "nearly flat" in " ".join(capsys.readouterr().err.split())


@pytest.mark.parametrize("earlier", [Scales(default=(0, 4095)), Scales(sources={"heat": None})])
def test_retraining_keeps_the_scales(earlier):
    assert scales_of(filmed("heat", THERMAL), earlier) == earlier
    assert scales_of(filmed("heat", THERMAL), Scales(legacy=True)).of("heat") == Scale(legacy=True)


def test_the_setting_is_read_from_a_variable(monkeypatch):
    monkeypatch.setenv("WOOD_PIXEL_RANGE", "-20,150.5")
    assert load_settings().pixel_range == (-20, 150.5)


@pytest.mark.parametrize("value", [4095, [1, 2, 3], [9, 9], "auto", "0,inf", [None, 1]], ids=str)
def test_a_bad_range_is_refused(value):
    with pytest.raises(WoodError, match="pixel_range"):
        load_settings(sources={"a": {"pixel_range": value}})


@pytest.fixture(scope="module")
def thermal_model(tmp_path_factory, small_backbone):
    def heat(image):
        grey = np.array(Image.open(io.BytesIO(image)).convert("L").resize((32, 32)))
        grey[:6, :6], grey[-6:, -6:] = 0, 255
        return as_png(between(*THERMAL, card=grey))

    rows = [Row(str(n), str(n), heat(image), text) for n, (image, text) in enumerate(belt_pairs(24, seed=5))]
    backbone, folder = Backbone(str(small_backbone), CPU), tmp_path_factory.mktemp("thermal") / "model"
    fit_model(Job(rows, [], folder, recipe=Recipe(factors=False, max_steps=2)).checked(backbone), backbone)
    return folder


def test_a_model_shows_a_cooler_frame_as_darker(thermal_model):
    backbone = load_model(thermal_model, CPU).backbone
    assert backbone.scales == Scales(default=THERMAL)
    cooler, dimmed = as_png(between(27_000, 27_400)), as_png(between(0, 51, np.uint8))
    assert np.abs(backbone.decode(cooler, "a new camera").astype(int) - backbone.decode(dimmed)).max() <= 1


def test_streams_files_and_python_heed_a_sources_range(thermal_model):
    scorer, frame = Scorer(load_model(thermal_model, CPU), 2), as_png(between(0, 510))
    settings = load_settings(batch_wait_s=0, sources={"set": {"pixel_range": [0, 510]}})
    twins = [(as_png(each), "gear") for each in (GREY, 0 * GREY)]
    expected = pytest.approx([each.score for each in verdicts_of(scorer, twins, "other")], abs=1e-4)
    rows = [Row("", "", frame, "gear", source) for source in ("set", "other")]
    inspector = Inspector(scorer, settings)
    assert [each.score for each in FileScorer(changed(settings, {"model": thermal_model})).verdicts([rows])] == expected
    with closing(Worker(lambda: ServingModels(inspector), ImageStore(settings), settings)) as worker:
        worker.submit(Pair(Frame(None, 0, None, "id", row.source, frame, "gear")) for row in rows)
        assert [each.scores.score for each in worker.poll(None)] == expected
    detectors = Detector(thermal_model, pixel_range=(0, 510)), Detector(thermal_model)
    assert [detector.score(frame, "gear", source="other").score for detector in detectors] == expected


def test_one_cache_and_one_backbone_serve_two_scales(small_backbone, tmp_path):
    narrow = Backbone(str(small_backbone), CPU).with_scales(Scales(default=THERMAL))
    wide, row = narrow.with_scales(Scales(default=(0, 65535))), filmed("", THERMAL)[0]
    vectors = []
    for backbone in (narrow, wide):
        with closing(CachedEncoder(backbone, tmp_path / "cache.db")) as encoder:
            vectors.append(encoder.images([backbone.decode_row(row)]).vectors)
        assert vectors[-1].allclose(backbone.encode_images([backbone.decode_row(row)]))
    assert not vectors[0].allclose(vectors[1], atol=1e-3)
    assert narrow.decoder != wide.decoder  # So a shadow model decodes for itself.
