"""Rows from videos and plain folders of frames, each with a source, a time and any note that holds then."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from wood_monitor.data.files import is_picture, is_video
from wood_monitor.data.folders import find_note_files, read_note_file
from wood_monitor.data.row import Row
from wood_monitor.data.spans import FIRST_CLOCK_SECOND, Span, read_spans, spans_at
from wood_monitor.data.spool import Spool
from wood_monitor.data.times import NAMED_TIME, as_clock, time_in_name
from wood_monitor.errors import UnreadableError, WoodError
from wood_monitor.text import as_text

USUAL_FPS, FASTEST_FPS = 1.0, 60
# To learn from, each source gives at least the first, and all together give at most the second.
FEWEST_FRAMES, MOST_FRAMES = 120, 2000
SHARED_NOTES = "notes"
SPAN_SUFFIXES = (".csv", ".tsv")
NOTE_SUFFIXES = (".txt", *SPAN_SUFFIXES)


@dataclass
class _Reel:
    """One source's videos, as far as they have been read."""

    fps: float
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
    _places: list[str] = field(default_factory=list, init=False)
    _used: set[str] = field(default_factory=set, init=False)

    def read_video(self, path: Path) -> list[Row]:
        """Raises ValueError if it gives no frame at all."""
        notes = [each for each in path.parent.iterdir() if each.suffix.lower() in NOTE_SUFFIXES]
        rows = self.read_folder(path.parent, [path, *notes])
        if isinstance(rows[0].image, UnreadableError):
            raise ValueError(rows[0].image.detail)
        return rows

    def read_folder(self, folder: Path, files: Sequence[Path]) -> list[Row]:
        """The rows of the pictures and videos among `files`, source by source. A damaged video adds a bad row."""
        by_source, others = defaultdict(list), []
        for path in files:
            if is_video(path) or is_picture(path):
                by_source[self.source or _source_of(path, folder)].append(path)
            elif path.suffix.lower() not in NOTE_SUFFIXES:
                others.append(path)
        if others:
            first = _name_of(others[0], folder)
            self.notify(
                f"Leaving out {len(others)} of the files, as neither pictures nor videos by name (first: {first})"
            )
        tables = [path for path in files if path.suffix.lower() in SPAN_SUFFIXES]
        shared, spool, rows = self._spans_named(folder / SHARED_NOTES, tables), Spool(), []
        note_files = find_note_files(files)
        for source, paths in by_source.items():
            own = self._pictures(folder, [path for path in paths if is_picture(path)])
            videos = [path for path in paths if is_video(path)]
            reel = _Reel(self.fps or _fps_to_learn_from(videos, len(by_source)))
            for path in videos:
                clip = self._clip(path, _name_of(path, folder), reel, spool)
                spans = [*_whole(note_files.get(path)), *self._spans_named(path.with_suffix(""), tables)]
                own += self._with_notes(clip, spans)
            own = [replace(row, source=source, is_footage=True) for row in own]
            rows += self._with_notes(own, [span for span in shared if span.source in ("", source)])
        if unused := [place for place in self._places if place not in self._used]:
            self.notify(f"No frame has the time and source of {len(unused)} of the notes (first: {unused[0]})")
        return rows

    def _pictures(self, folder: Path, paths: Sequence[Path]) -> list[Row]:
        names = [_name_of(path, folder) for path in paths]
        times = list(map(time_in_name, names))
        # A time that many share is that of their recording, as in `run_20260301_120000/0001.jpg`.
        if None in times or any(count > min(FASTEST_FPS, max(1, len(times) - 1)) for count in Counter(times).values()):
            times = [number / (self.fps or USUAL_FPS) for number in range(len(paths))]
        return [
            Row(name, name, path, time=time, has_text=False)
            for name, path, time in zip(names, paths, times, strict=True)
        ]

    def _clip(self, path: Path, name: str, reel: _Reel, spool: Spool) -> list[Row]:
        from wood_monitor.data.video import read_facts, sample_frames  # FFmpeg is slow to load.

        rows = []
        try:
            created_at = read_facts(path).created_at
            start = reel.start_of_next(time_in_name(name) or created_at)
            self.notify(f"Reading {name} at {reel.fps:.3g} frames a second")
            for offset_s, image in sample_frames(path, reel.fps):
                place = f"{name}@{as_clock(offset_s)}"
                rows.append(Row(place, place, spool.add(image), time=start + offset_s, has_text=False))
                reel.end = start + offset_s + 1 / reel.fps
        except UnreadableError as problem:
            rows.append(Row(name, name, problem.bare(), has_text=False))
            if len(rows) > 1:
                self.notify(f"Reading {name}: {problem.detail}")
        return rows

    def _spans_named(self, stem: Path, tables: Sequence[Path]) -> list[Span]:
        paths = (path for path in tables if path.parent == stem.parent and path.stem.lower() == stem.name.lower())
        spans = [span for path in paths for span in read_spans(path, self.text_column)]
        self._places += [span.place for span in spans]
        return spans

    def _with_notes(self, rows: Sequence[Row], spans: Sequence[Span]) -> list[Row]:
        """The rows in the order of time, and then the bad ones. A row that has a note keeps it."""
        timed = sorted((row for row in rows if row.time is not None), key=_time_of)
        times = list(map(_time_of, timed))
        found = spans_at(times, [span.counted_from(times[0]) for span in spans]) if times else []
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


def _source_of(path: Path, folder: Path) -> str:
    """The first subfolder's name, or else a video's own without its time, or else the folder's."""
    first, *others = path.relative_to(folder).parts
    own = first if others else NAMED_TIME.sub("", path.stem).strip("-_. ") if is_video(path) else ""
    return as_text(own or folder.resolve().name)


def _name_of(path: Path, folder: Path) -> str:
    return as_text(path.relative_to(folder).as_posix())


def _time_of(row: Row) -> float:
    return row.time or 0.0


def _whole(note_file: Path | None) -> Iterator[Span]:
    """A video's .txt file holds for all of it."""
    if note_file:
        try:
            yield Span(note_file.name, "", 0, FIRST_CLOCK_SECOND - 1, (read_note_file(note_file) or "").strip())
        except UnreadableError as problem:
            raise WoodError(f"cannot read the notes {note_file}: {problem.detail}") from None


def _fps_to_learn_from(videos: Sequence[Path], sources: int) -> float:
    from wood_monitor.data.video import read_facts

    length_s = 0.0
    for path in videos:
        with suppress(UnreadableError):  # Reading its frames will name it.
            length_s += read_facts(path).length_s or 0
    if not length_s:
        return USUAL_FPS
    return max(FEWEST_FRAMES, min(USUAL_FPS * length_s, MOST_FRAMES / sources)) / length_s
