"""The files in a folder, and what their names say they are."""

import os
from functools import cache
from pathlib import Path, PurePath

from natsort import natsort_keygen, ns

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv", ".ogv", ".mxf", ".dav"}
    | {".vob", ".m2v", ".3g2"}
    | {".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg", ".y4m"}
)
# HEIC is here so that such files are refused by name, and not passed over.
SUFFIXES_BEYOND_PILLOW = frozenset({".dcm", ".dicom", ".heic", ".heif"})


def is_video(path: PurePath) -> bool:
    """Whether the suffix is a video's."""
    return path.suffix.lower() in VIDEO_SUFFIXES


def is_picture(path: PurePath) -> bool:
    """Whether the suffix is one that Pillow knows, or DICOM's."""
    return path.suffix.lower() in _picture_suffixes()


def files_below(folder: Path) -> list[Path]:
    """Every file that is not hidden, also behind links, in natural order: `2.jpg` comes before `10.jpg`."""

    def fail(error: OSError) -> None:
        raise error

    files, seen = [], set[str]()
    for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        seen.add(os.path.realpath(parent))
        folders[:] = [
            name for name in folders if not name.startswith(".") and os.path.realpath(Path(parent, name)) not in seen
        ]
        files += [Path(parent, name) for name in names if not name.startswith(".")]
    natural = natsort_keygen(alg=ns.IGNORECASE)
    # The name itself breaks a tie, so that the files of `cam1/` and `cam01/` are not interleaved.
    return sorted(files, key=lambda path: [(natural(name), name) for name in path.relative_to(folder).parts])


@cache
def _picture_suffixes() -> frozenset[str]:
    """Pillow also registers MPEG, which is a video, and formats that it only writes or only recognises."""
    from PIL import Image

    return (
        (SUFFIXES_BEYOND_PILLOW | set(Image.registered_extensions()))
        - VIDEO_SUFFIXES
        - {".pdf", ".h5", ".hdf", ".bufr", ".grib"}
    )
