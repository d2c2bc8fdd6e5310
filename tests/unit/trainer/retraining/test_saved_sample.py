"""The copy of a first model's traffic."""

import pyarrow
import pyarrow.parquet
import pytest

from wood_monitor.data.manifest import Row
from wood_monitor.errors import WoodError
from wood_trainer.retraining.base_set import Manifests, read_base_set
from wood_trainer.retraining.saved_sample import save_sample


def base_rows(path):
    rows = read_base_set(Manifests(), Manifests(pairs=path).stored(), path.parent).rows
    return [(row.id, row.read_image(), row.text if row.has_text else None, row.source, row.time) for row in rows]


def write_sample(path, version):
    cells = {"image": [b"pixels"], "text": [None], "time": [1.5], "id": ["a"], "source": ["cam"]}
    pyarrow.parquet.write_table(pyarrow.table(cells, metadata={"wood_format_version": version}), path)
    return path


def test_a_sample_comes_back_with_its_times_and_tells_an_empty_note_from_none(tmp_path):
    rows = [Row("", "a", b"1", "", "cam", time=1767600000.25), Row("", "b", b"2", source="gate", has_text=False)]
    assert base_rows(save_sample(rows, tmp_path, "pairs")) == [
        ("a", b"1", "", "cam", 1767600000.25),
        ("b", b"2", None, "gate", None),
    ]


def test_format_1_is_read_and_a_later_one_refused(tmp_path):
    assert base_rows(write_sample(tmp_path / "1.parquet", "1")) == [("a", b"pixels", None, "cam", 1.5)]
    with pytest.raises(WoodError, match="has format 2; upgrade"):
        base_rows(write_sample(tmp_path / "2.parquet", "2"))
