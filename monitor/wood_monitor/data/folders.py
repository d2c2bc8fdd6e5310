"""Folders of pairs: Hugging Face's, with an index, and those in which each picture has a .txt file beside it."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from wood_monitor.data.cells import cell_note
from wood_monitor.data.files import is_picture, is_video
from wood_monitor.data.row import Row
from wood_monitor.errors import UnreadableError
from wood_monitor.text import as_text

INDEXES = ("metadata.jsonl", "metadata.csv", "metadata.parquet")


def index_of(folder: Path) -> Path | None:
    """The table that lists a Hugging Face folder's pairs, if it has one."""
    return next((folder / name for name in INDEXES if (folder / name).is_file()), None)


def index_of_split(folder: Path, files: Sequence[Path]) -> Path | None:
    """The index in a subfolder such as train/. Raises ValueError unless that subfolder has all the pictures."""
    splits = list(dict.fromkeys(path.parent for path in files if path.name in INDEXES))
    if not splits:
        return None
    if len(splits) == 1 and all(path.is_relative_to(splits[0]) for path in files if is_picture(path)):
        return index_of(splits[0])
    names = ", ".join(f"{split.relative_to(folder)}/" for split in splits)
    raise ValueError(f"its pairs are listed in {names}; name one such folder, so that splits are not mixed")


def find_note_files(files: Sequence[Path]) -> dict[Path, Path]:
    """The .txt file of each file that has one. That of `a.jpg` is `a.txt` or `a.jpg.txt`."""
    notes = {path.with_suffix(""): path for path in files if path.suffix.lower() == ".txt"}
    others = (path for path in files if path.suffix.lower() != ".txt")
    return {path: note for path in others if (note := notes.get(path) or notes.get(path.with_suffix("")))}


def read_note_file(path: Path) -> str | None:
    """The note in a .txt file, or None for a null. Raises UnreadableError."""
    try:
        return cell_note(path.read_bytes(), as_text(path.name))
    except OSError as error:
        raise UnreadableError("bad_row", f"{as_text(path.name)} cannot be read: {error.strerror}") from None


def read_pairs(
    folder: Path, files: Sequence[Path], notes: dict[Path, Path], needs_text: bool, notify: Callable[[str], None]
) -> Iterator[Row]:
    """A row for each picture, and for any other file that alone has a note, which may be a picture by another name."""
    taken = {note for path, note in notes.items() if is_picture(path) or is_video(path)}
    for path in files:
        if is_picture(path) or (path in notes and notes[path] not in taken):
            yield _row(as_text(path.relative_to(folder).as_posix()), path, notes.get(path), needs_text)
    used = set(notes.values())
    for what, left in (
        ("no picture has their name", [path for path in files if path.suffix.lower() == ".txt" and path not in used]),
        ("videos need a folder of their own", [path for path in files if is_video(path)]),
    ):
        if left:
            notify(f"Leaving out {len(left)} of the files in {folder}, since {what} (first: {left[0].name})")


def _row(name: str, picture: Path, note: Path | None, needs_text: bool) -> Row:
    try:
        text = read_note_file(note) if note else None
        if text is None and needs_text:
            cause = "its .txt file holds a null" if note else "it has no .txt file of the same name beside it"
            raise UnreadableError("bad_row", cause)
    except UnreadableError as problem:
        return Row(name, name, problem.bare())
    return Row(name, name, picture, text or "", has_text=text is not None)
