"""Writes files so that a failure leaves what was there, and says where it happened."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

DESCRIPTORS = ("/dev", "/dev/fd", "/proc/self/fd")
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that takes the path's place once it is whole, also after a kill. There must be one writer."""
    if str(path.parent) in DESCRIPTORS or (path.exists() and not path.is_file()):
        with writing_to(path), path.open("ab") as file:
            yield file
        return
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    staging = target.with_name(f".{target.name[:50]}.partial")
    try:
        with writing_to(path), staging.open("wb") as file:
            if target.exists():
                shutil.copymode(target, staging)
            yield file
            file.flush()
            os.fsync(file.fileno())
        staging.replace(target)
    finally:
        staging.unlink(missing_ok=True)


@contextmanager
def writing_to(place: Path | str) -> Iterator[None]:
    """Name the place in the error for a full disk, which comes without one."""
    try:
        yield
    except OSError as error:
        if error.errno not in NO_ROOM or error.filename:
            raise
        raise OSError(error.errno, error.strerror, str(place)) from error
