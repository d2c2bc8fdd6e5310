"""Rows from videos and plain folders of frames, each with a source, a time and any note that holds then."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

from wood_monitor.data.files import is_picture, is_video
from wood_monitor.data.folders import find_note_files, read_note_file
from wood_monitor.data.footage_names import Named, read_names
from wood_monitor.data.row import Row
from wood_monitor.data.spans import Moment, Note, placed, read_notes, spans_at
from wood_monitor.data.spool import Spool
from wood_monitor.data.times import DAY_S, LAST_SECOND, as_clock
from wood_monitor.errors import UnreadableError, WoodError
from wood_monitor.settings.capture import MAX_SIDE
from wood_monitor.settings.files import FileSettings
from wood_monitor.text import as_text

USUAL_FPS, FASTEST_FPS = 1.0, 60
# To learn from, each source gives at least the first, and all together give at most the second.
FEWEST_FRAMES, MOST_FRAMES = 120, 2000
SHARED_NOTES, HEADER_BYTES = "notes", 4096
# So many pictures with no time, or this share, may lie among timed ones, as a recorder's latest snapshot does.
FEW_STRAYS, STRAY_SHARE = 2, 0.05
TABLE_SUFFIXES, WORKBOOK_SUFFIXES = (".csv", ".tsv"), (".xlsx", ".xls", ".ods", ".numbers")
NOTE_SUFFIXES = (".txt", *TABLE_SUFFIXES, *WORKBOOK_SUFFIXES)


@dataclass
class _Reel:
    """One source's videos, as far as they have been read."""

    fps: float
    start: float = 0.0  # Of the latest, as is `end`.
    end: float = 0.0
    claimed: set[float] = field(default_factory=set)

    def start_of_next(self, claim: float | None) -> float:
        """The parts of one recording may all claim its start, and then follow one another."""
        if claim is None or claim in self.claimed:
            return self.end
        self.claimed.add(claim)
        return claim


@dataclass
class Footage:
    """Reads footage. `source` names all of it, and `text_column` is that of its notes.

    `fps` is how many frames to take from each second of video, and how many pictures with no time make a second.
    Without it, videos give about as many frames as `fit` needs.
    """

    fps: float | None
    source: str | None
    text_column: str
    notify: Callable[[str], None]
    settings: FileSettings
    _places: list[str] = field(default_factory=list, init=False)
    _used: set[str] = field(default_factory=set, init=False)
    _unread: set[Path] = field(default_factory=set, init=False)  # The files that may hold notes.
    _tables: dict[tuple[Path, str], list[Path]] = field(default_factory=lambda: defaultdict(list), init=False)

    def read_video(self, path: Path) -> list[Row]:
        """Raises ValueError if it gives no frame at all."""
        notes = [each for each in path.parent.iterdir() if each.suffix.lower() in NOTE_SUFFIXES]
        own = [each for each in notes if (stem := each.stem.lower()) in path.name.lower() or stem == SHARED_NOTES]
        rows = self.read_folder(path.parent, [path, *own])
        if isinstance(rows[0].image, UnreadableError):
            raise ValueError(rows[0].image.detail)
        return rows

    def read_folder(self, folder: Path, files: Sequence[Path]) -> list[Row]:
        """The rows of the pictures and videos among `files`, source by source. A damaged video adds a bad row."""
        media, by_source = [path for path in files if is_video(path) or is_picture(path)], defaultdict(list)
        for each in (named := read_names(folder, media, self.settings, self.source)):
            by_source[each.source].append(each)
        note_files = find_note_files(files)
        self._unread = {path for path in files if path.suffix.lower() in NOTE_SUFFIXES}
        for path in (each for each in files if each.suffix.lower() in TABLE_SUFFIXES):
            self._tables[path.parent, path.stem.lower()].append(path)
        self._leave_out(folder, set(files) - {*media, *self._unread}, "neither pictures nor videos by name")
        self._leave_out(folder, set(media) - {each.path for each in named}, "they do not fit `footage_pattern`")
        shared, spool, rows = self._table(folder / SHARED_NOTES), Spool(), []
        for source, own in by_source.items():
            videos, frames = [each for each in own if is_video(each.path)], []
            reel = _Reel(self.fps or _fps_to_learn_from(videos, len(by_source)))
            for video in videos:
                notes = [*self._whole(note_files.get(video.path)), *self._table(video.path.with_suffix(""))]
                frames += self._with_notes(self._clip(video, reel, spool), notes, reel.start)
            frames += self._pictures(folder, own, reel.end)
            frames = [replace(row, source=source, is_footage=True) for row in frames]
            for notes in (self._table(folder / source, is_optional=True), shared):
                frames = self._with_notes(frames, [note for note in notes if note.source in ("", source)])
            self._describe(source, frames)
            rows += frames
        if rows:
            self._leave_out(
                folder, self._unread, "notes are read only from a CSV file named after a video, a source or `notes`"
            )
        if unused := [place for place in self._places if place not in self._used]:
            self.notify(f"No frame has the time and source of {len(unused)} of the notes (first: {unused[0]})")
        return rows

    def _leave_out(self, folder: Path, paths: Collection[Path], why: str) -> None:
        if paths:
            first = as_text(min(paths).relative_to(folder).as_posix())
            self.notify(f"Leaving out {len(paths)} of the files, as {why} (first: {first})")

    def _describe(self, source: str, rows: Sequence[Row]) -> None:
        if times := [f"{datetime.fromtimestamp(row.time, UTC):%F %T}" for row in rows if row.time is not None]:
            noted = sum(row.has_text for row in rows)
            self.notify(
                f"Source {source}: {len(times):,} frames, {noted:,} with notes, from {times[0]} to {times[-1]} UTC"
            )

    def _pictures(self, folder: Path, files: Sequence[Named], start: float) -> list[Row]:
        """If they have no times of their own, they follow one another from `start`."""
        pictures = [each for each in files if not is_video(each.path)]
        filmed = {each.path.parent for each in files if is_video(each.path)}
        counts = Counter(each.time for each in pictures if each.time is not None)
        untimed = [each for each in pictures if each.time is None]
        are_timed = len(untimed) <= min(max(FEW_STRAYS, STRAY_SHARE * len(pictures)), counts.total() - 1)
        # If a name of the same form has no time, the others hold counts that only look like times.
        forms = {_form_of(each.name) for each in pictures if each.time is not None}
        are_timed &= not any(_form_of(each.name) in forms for each in untimed)
        # A time that many share is that of their recording, as in `run_20260301_120000/0001.jpg`.
        are_timed &= max(counts.values(), default=0) <= min(FASTEST_FPS, max(1, counts.total() - 1))
        strays = {each.path for each in pictures if each.time is None and (are_timed or each.path.parent in filmed)}
        self._leave_out(folder, strays, "they have no time, unlike their source's other frames")
        kept, step_s = [each for each in pictures if each.path not in strays], 1 / (self.fps or USUAL_FPS)
        times = [each.time if are_timed else start + number * step_s for number, each in enumerate(kept)]
        return [
            Row(each.name, each.name, each.path, time=time, has_text=False)
            for each, time in zip(kept, times, strict=True)
        ]

    def _clip(self, video: Named, reel: _Reel, spool: Spool) -> list[Row]:
        from wood_monitor.data.video import open_recording, read_facts, sample_frames  # FFmpeg is slow to load.

        rows, name = [], video.name
        try:
            created_at = read_facts(video.path).created_at
            if video.is_day and created_at and abs(created_at - (video.time or 0) - DAY_S / 2) < DAY_S:
                video = video._replace(time=created_at)
            start = reel.start_of_next(video.time or created_at)
            self.notify(f"Reading {name} at {reel.fps:.3g} frames a second")
            with open_recording(video.path) as container:
                for offset_s, image in sample_frames(container, reel.fps, MAX_SIDE):
                    place = f"{name}@{as_clock(offset_s)}"
                    rows.append(Row(place, place, spool.add(image), time=start + offset_s, has_text=False))
                    reel.start, reel.end = start, start + offset_s + 1 / reel.fps
        except UnreadableError as problem:
            rows.append(Row(name, name, problem.bare(), has_text=False))
            if len(rows) > 1:
                self.notify(f"Reading {name}: {problem.detail}")
        return rows

    def _table(self, stem: Path, is_optional: bool = False) -> list[Note]:
        """The notes of the table of that name, unless it has been read. One that `is_optional` may hold no notes."""
        notes = []
        for path in self._tables.pop((stem.parent, stem.name.lower()), ()):
            if not is_optional or b"start" in path.read_bytes()[:HEADER_BYTES].lower():
                self._unread.remove(path)
                notes += read_notes(path, self.text_column, self.settings, self.notify)
        self._places += [note.place for note in notes]
        return notes

    def _whole(self, note_file: Path | None) -> list[Note]:
        """A video's .txt file holds for all of it."""
        if not note_file:
            return []
        self._unread.discard(note_file)
        try:
            text = (read_note_file(note_file) or "").strip()
        except UnreadableError as problem:
            raise WoodError(f"cannot read the notes {note_file}: {problem.detail}") from None
        return [Note(note_file.name, "", Moment(0), Moment(LAST_SECOND), text)]

    def _with_notes(self, rows: Sequence[Row], notes: Sequence[Note], start: float | None = None) -> list[Row]:
        """The rows in the order of time, and then the bad ones. A row that has a note keeps it."""
        timed = sorted((row for row in rows if row.time is not None), key=_time_of)
        times = list(map(_time_of, timed))
        found = (
            spans_at(times, placed(notes, times[0] if start is None else start, times[-1], self.settings))
            if times
            else []
        )
        self._used |= {span.place for span in found if span}
        noted = [
            replace(row, text=span.text, has_text=True) if span and span.text and not row.has_text else row
            for row, span in zip(timed, found, strict=True)
        ]
        return noted + [row for row in rows if row.time is None]


def sources_without_notes(rows: Sequence[Row]) -> list[str]:
    """The sources of footage in which no frame has a note."""
    filmed = {row.source for row in rows if row.is_footage and row.time is not None}
    return sorted(filmed - {row.source for row in rows if row.has_text})


def _form_of(name: str) -> str:
    return re.sub(r"\d", "0", name)


def _time_of(row: Row) -> float:
    return row.time or 0.0


def _fps_to_learn_from(videos: Sequence[Named], sources: int) -> float:
    from wood_monitor.data.video import read_facts

    length_s = 0.0
    for video in videos:
        with suppress(UnreadableError):  # Reading its frames will name it.
            length_s += read_facts(video.path).length_s or 0
    if not length_s:
        return USUAL_FPS
    return max(FEWEST_FRAMES, min(USUAL_FPS * length_s, MOST_FRAMES / sources)) / length_s
