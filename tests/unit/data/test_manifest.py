import json
import random
import tracemalloc

import pyarrow
import pyarrow.parquet
import pytest

from wood_monitor.data.groups import related_rows
from wood_monitor.data.manifest import read_manifest
from wood_monitor.errors import UnreadableError, WoodError

EXPECTED = [("1", b"A", "crack, 3 mm"), ("2", b"B", "Größe ok")]
RECORDS = [{"id": 1, "image": "in/a.jpg", "text": "crack, 3 mm"}, {"id": 2, "image": "in/b.jpg", "text": "Größe ok"}]
SAME_PAIRS = {
    "plain.jsonl": '{"id":1,"image":"in/a.jpg","text":"crack, 3 mm"}\n{"id":2,"image":"in/b.jpg","text":"Größe ok"}',
    "windows.jsonl": '\ufeff{"ID":"1","Image":"in\\\\a.jpg","Text":"crack, 3 mm"}\r\n\r\n'
    '{"ID":"2","Image":"in\\\\b.jpg","Text":"Gr\\u00f6\\u00dfe ok"}\r\n',
    "plain.csv": 'id,image,text\n1,in/a.jpg,"crack, 3 mm"\n2,in/b.jpg,Größe ok\n',
    "excel.CSV": "\ufeffLine 4, March;;\r\n;;\r\nID;Image ;TEXT\r\n1;in\\a.jpg;crack, 3 mm\r\n;;\r\n"
    "2;in\\b.jpg;Größe ok;\r\n",
    "spaced.csv": 'id, image, text\n1, in/a.jpg, "crack, 3 mm"\n2, in/b.jpg, Größe ok\n',
    "array.json": json.dumps(RECORDS, indent=1),
    "array.jsonl": json.dumps(RECORDS),
    "tasks.json": json.dumps([{"id": each["id"], "data": each | {"id": 0}} for each in RECORDS]),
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
        ("m.json", '[\n{"image":"a.jpg","text":"x"}\n{"image"', "not valid JSON .*line 3"),
        ("m.json", '["a.jpg"]', "item 1: it is not a JSON object"),
        ("m.json", '{"image":{"0":"a.jpg"},"text":{"0":"x"}}', "one JSON object that holds a table"),
        ("m.json", '{"version":2,"data":[{"image":"a.jpg","text":"x"}]}', "one JSON object that holds a table"),
        ("m.json", '{"images":[],"annotations":[{"bbox":[]}]}', "COCO file whose annotations have no captions"),
        ("m.jsonl", '{"image":"a.jpg","text":"x"}'.encode("utf-16-le"), "UTF-16"),
        ("m.csv", "image,text\na.jpg,x\n".encode("utf-16-le"), "UTF-16"),
        ("m.csv", "image,text,Text\na.jpg,x,y\n", "two columns called 'text'"),
        ("m.tsv", 'image\ttext\na.jpg\t"bent\nb.jpg\tok\nc.jpg\tpipe 3"\n', "line 2: a quote .* up to line 4"),
        ("m.csv", 'text,image\nok,a.jpg\n"bent,b.jpg\npipe 3",c.jpg\n', "line 3: a quote .* up to line 4"),
        ("m.parquet", "not parquet", "cannot read the manifest"),
        ("m.xlsx", "PK", r"expected a \.jsonl"),
    ],
)
def test_an_unreadable_manifest_names_the_cause(folder, name, content, message):
    with pytest.raises(WoodError, match=message):
        read_manifest(written(folder, name, content))


@pytest.mark.parametrize("cell", ["NaN", "-Infinity", "null", '"nan"', '"NULL"', "false", '["a"]', r'"a\u0000b"'])
def test_what_is_no_note_makes_a_bad_row(folder, cell):
    lines = f'{{"image":"in/a.jpg","text":{cell}}}\n{{"image":"in/b.jpg","text":"none"}}'
    bad, good = read_manifest(written(folder, "m.jsonl", lines))
    assert (bad.image.cause, bad.text, good.text) == ("bad_row", "", "none")


def test_a_source_keeps_a_name_that_differs_from_a_null_only_in_case(folder):
    lines = "".join(f"in/a.jpg,gear,{source}\n" for source in ("NAT", "Nan", "NaT", "NULL"))
    rows = read_manifest(written(folder, "m.csv", f"image,text,source\n{lines}"))
    assert [row.source for row in rows] == ["NAT", "Nan", "", ""]


def test_a_null_is_absent_in_every_format_and_column(folder):
    values = {name: [float("nan")] for name in ("text", "id", "source", "group", "time")}
    pyarrow.parquet.write_table(pyarrow.table({"image": ["in/a.jpg"], **values}), folder / "m.parquet")
    written(folder, "m.csv", "image,text,id,source,group,time\nin/a.jpg,\\N,NULL,nan,<NA>,NaT\n")
    written(folder, "in/a.txt", "null\n")
    for path in (folder / "m.parquet", folder / "m.csv", folder):
        row = read_manifest(path, needs_text=False)[0]
        assert (row.id, row.has_text, row.source, row.group, row.time_problem) == ("in/a.jpg", False, "", "", "")
        assert read_manifest(path)[0].image.cause == "bad_row"


def test_a_quoted_note_may_have_several_lines_and_be_long(folder):
    note = "see b.jpg, left\nbent, " + "very " * 30_000
    assert pairs(written(folder, "m.csv", f'text,image\n"{note}",in/a.jpg\n')) == [("in/a.jpg", b"A", note)]


def test_coco_gives_a_row_for_each_caption_and_names_what_has_no_partner(folder):
    images = [{"id": 7, "file_name": "in/a.jpg"}, {"id": 8, "file_name": "in/b.jpg"}]
    notes = [{"image_id": number, "caption": text} for number, text in ((7, "gear"), (7, "a cog"), (9, "bolt"))]
    *good, lost, bare = read_manifest(written(folder, "m.json", json.dumps({"images": images, "annotations": notes})))
    assert [(row.read_image(), row.text) for row in good] == [(b"A", "gear"), (b"A", "a cog")]
    assert [(row.place, row.image.cause) for row in (lost, bare)] == [
        ("annotation 3", "bad_row"),
        ("image 2", "bad_row"),
    ]


def test_a_lone_split_is_read_and_several_are_never_mixed(folder):
    written(folder, "in/metadata.csv", "file_name,text\na.jpg,gear\n")
    assert pairs(folder) == [("a.jpg", b"A", "gear")]
    (folder / "test").mkdir()
    written(folder, "test/metadata.jsonl", "")
    with pytest.raises(WoodError, match="listed in in/, test/"):
        read_manifest(folder)


def test_no_file_with_a_note_vanishes_from_a_folder(tmp_path):
    (tmp_path / "pairs").mkdir()
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "pairs/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "pairs/loop").symlink_to(tmp_path / "pairs")
    notes = {
        "2.jfif": "2.txt",
        "3.JPE": "3.TXT",
        "4.pgm": "4.pgm.txt",
        "10.cr2": "10.txt",
        "linked/5.gif": "linked/5.txt",
    }
    for name in (*notes, *notes.values(), "2.xmp", "lost.txt"):
        written(tmp_path / "pairs", name, name)
    told = []
    assert [(row.id, row.text) for row in read_manifest(tmp_path / "pairs", notify=told.append)] == list(notes.items())
    assert ["lost.txt" in line for line in told] == [True]


def test_a_folder_points_to_the_table_that_it_holds(folder):
    written(folder, "pairs.csv", "image,text\n")
    told = []
    assert [row.has_text for row in read_manifest(folder, notify=told.append)] == [False, False]
    assert "pairs.csv lists the pairs" in told[-1]


@pytest.mark.parametrize(("image", "cause"), [("s3://bucket/a.jpg", "is a URL"), ("a.mp4", "is a video")])
def test_a_row_whose_image_is_no_picture_file_says_what_it_is(folder, image, cause):
    (row,) = read_manifest(written(folder, "m.csv", f"image,text\n{image},gear\n"))
    assert cause in row.image.detail


def test_rows_are_related_through_any_chain_of_images_and_groups():
    families = related_rows(["a", "a", "b", "c", "d"], ["", "x", "x", "", ""])
    assert families[0] == families[1] == families[2]
    assert len(set(families)) == 3


def test_a_stray_quote_swallows_no_rows_that_lack_their_last_cell(tmp_path):
    (tmp_path / "pairs.csv").write_text('image,text,label\n0.jpg,"odd gear\n1.jpg,gear\n2.jpg,gear of 2"\n')
    with pytest.raises(WoodError, match="line 2: a quote opens there and swallows the rows up to line 4"):
        read_manifest(tmp_path / "pairs.csv")
