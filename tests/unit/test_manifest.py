import random
import tracemalloc

import pyarrow
import pyarrow.parquet
import pytest

from wood_monitor.data.groups import related_rows
from wood_monitor.data.manifest import read_manifest
from wood_monitor.errors import UnreadableError, WoodError

EXPECTED = [("1", b"A", "crack, 3 mm"), ("2", b"B", "Größe ok")]
SAME_PAIRS = {
    "plain.jsonl": '{"id":1,"image":"in/a.jpg","text":"crack, 3 mm"}\n{"id":2,"image":"in/b.jpg","text":"Größe ok"}',
    "windows.jsonl": '\ufeff{"ID":"1","Image":"in\\\\a.jpg","Text":"crack, 3 mm"}\r\n\r\n'
    '{"ID":"2","Image":"in\\\\b.jpg","Text":"Gr\\u00f6\\u00dfe ok"}\r\n',
    "plain.csv": 'id,image,text\n1,in/a.jpg,"crack, 3 mm"\n2,in/b.jpg,Größe ok\n',
    "excel.CSV": "\ufeffLine 4, March;;\r\n;;\r\nID;Image ;TEXT\r\n1;in\\a.jpg;crack, 3 mm\r\n;;\r\n"
    "2;in\\b.jpg;Größe ok;\r\n",
    "spaced.csv": 'id, image, text\n1, in/a.jpg, "crack, 3 mm"\n2, in/b.jpg, Größe ok\n',
    "tabs.tsv": "text\tid\timage\ncrack, 3 mm\t1\tin/a.jpg\nGröße ok\t2\tin/b.jpg\n",
}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.jpg").write_bytes(b"A")
    (tmp_path / "in/b.jpg").write_bytes(b"B")
    return tmp_path


def written(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


def pairs(path, columns=None):
    return [(row.id, row.read_image(), row.text) for row in read_manifest(path, columns)]


@pytest.mark.parametrize("name", SAME_PAIRS)
def test_files_as_people_save_them_give_the_same_pairs(folder, name):
    assert pairs(written(folder, name, SAME_PAIRS[name])) == EXPECTED


@pytest.mark.parametrize("images", [["in/a.jpg", "in/b.jpg"], [{"bytes": b"A"}, {"bytes": b"B"}], [b"A", b"B"]])
def test_parquet_may_name_or_hold_its_images(folder, images):
    table = pyarrow.table({"id": [1, 2], "image": images, "text": ["crack, 3 mm", "Größe ok"]})
    pyarrow.parquet.write_table(table, folder / "pairs.parquet")
    assert pairs(folder / "pairs.parquet") == EXPECTED


def test_a_parquet_files_images_are_not_kept_in_memory(folder):
    images = [random.Random(number % 50).randbytes(100_000) for number in range(60)]
    pyarrow.parquet.write_table(pyarrow.table({"image": images, "text": ["Größe".encode()] * 60}), folder / "m.parquet")
    tracemalloc.start()
    rows = read_manifest(folder / "m.parquet")
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < sum(map(len, images)) / 10
    assert [(row.read_image(), row.text) for row in rows] == [(image, "Größe") for image in images]


def test_binary_ids_in_parquet_stay_distinct(folder):
    table = pyarrow.table({"id": [b"\xfe", b"\xff"], "image": [b"A", b"B"], "text": ["gear", "bolt"]})
    pyarrow.parquet.write_table(table, folder / "m.parquet")
    assert [row.id for row in read_manifest(folder / "m.parquet")] == [r"\xfe", r"\xff"]


def test_columns_named_for_another_manifest_apply_where_they_exist(folder):
    path = written(folder, "m.csv", "Line 4\npicture;text\nin/a.jpg;gear\n")
    columns = {"image": "picture", "text": "caption", "group": "patient"}
    (row,) = read_manifest(path, columns, borrowed=True)
    assert (row.read_image(), row.text, row.group) == (b"A", "gear", "")
    with pytest.raises(WoodError, match="no column 'caption'"):
        read_manifest(path, columns)


def test_a_hugging_face_image_folder_with_a_mapped_column(folder):
    written(folder, "metadata.csv", "file_name,Caption\nin/a.jpg,gear\n")
    assert pairs(folder, {"text": "caption"}) == [("in/a.jpg", b"A", "gear")]


def test_a_folder_pairs_images_with_the_text_files_beside_them(folder):
    written(folder, "in/a.txt", "\ufeffgear")
    written(folder, "in/._a.jpg", "left by macOS")
    first, second = read_manifest(folder)
    assert (first.id, first.read_image(), first.text) == ("in/a.jpg", b"A", "gear")
    with pytest.raises(UnreadableError, match=r"\.txt"):
        second.read_image()


def test_bad_rows_keep_their_line_numbers_and_spare_the_rest(folder):
    lines = ['{"image":"in/a.jpg","text":""}', "", "{oops", '{"image":"in/a.jpg"}', '{"image":"c.jpg","text":"x"}']
    good, *bad = read_manifest(written(folder, "m.jsonl", "\n".join(lines)))
    assert (good.read_image(), good.text) == (b"A", "")
    causes = {}
    for row in bad:
        with pytest.raises(UnreadableError) as problem:
            row.read_image()
        causes[row.place] = problem.value.cause
    assert causes == {"line 3": "bad_row", "line 4": "bad_row", "line 5": "missing_image"}


def test_an_unquoted_comma_does_not_silently_cut_a_text(folder):
    (row,) = read_manifest(written(folder, "m.csv", "image,text\nin/a.jpg,crack, 3 mm\nin/b.jpg,ok\n"))[:1]
    with pytest.raises(UnreadableError, match="more cells than the header"):
        row.read_image()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.csv", "image,caption\na.jpg,x\n", "no column 'text', only caption, image.*--column text=NAME"),
        ("m.csv", "image,text\na.jpg,Größe\n".encode("cp1252"), "not UTF-8"),
        ("m.csv", 'image,text\na.jpg,"3 inch\nb.jpg,ok\n', "line 2.*quotes"),
        ("m.csv", "image,text\n", "no pairs"),
        ("m.jsonl", "", "no pairs"),
        ("m.json", '[\n{"image":\n"a.jpg"}]', "line 1: it is not a JSON object"),
        ("m.parquet", "not parquet", "cannot read the manifest"),
        ("m.xlsx", "PK", r"expected a \.jsonl"),
    ],
)
def test_an_unreadable_manifest_names_the_cause(folder, name, content, message):
    with pytest.raises(WoodError, match=message):
        read_manifest(written(folder, name, content))


def test_rows_are_related_through_any_chain_of_images_and_groups():
    families = related_rows(["a", "a", "b", "c", "d"], ["", "x", "x", "", ""])
    assert families[0] == families[1] == families[2]
    assert len(set(families)) == 3
