"""A folder of immutable model versions, and a pointer to the one that serves. docs/formats.md has its format."""

import fcntl
import filecmp
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Final, Literal

from filelock import FileLock
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from wood_monitor.errors import WoodError, list_problems
from wood_monitor.output_files import replacing

FORMAT_VERSION: Final = 1
POINTER_FILE = "registry.json"
IN_DATA_FOLDER = "models"
REMEMBERED_CHANGES = 200
REMEMBERED_REPORTS = 200

Version = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,199}$")]
Action = Literal["promote", "rollback", "shadow", "end_shadow"]
Outcome = Literal["promoted", "shadowed", "refused", "too_little_data", "failed"]


class Change(BaseModel):
    """One entry in the registry's history: what was done with which version, when and why."""

    at: datetime
    action: Action
    version: str
    why: str


class Pointer(BaseModel):
    """The content of registry.json: the current and shadow versions, and the latest changes.

    `earlier` is what rollbacks return to, the latest first.
    """

    format_version: Literal[1] = FORMAT_VERSION
    current: Version | None = None
    earlier: list[Version] = []
    shadow: Version | None = None
    changes: list[Change] = []

    def named(self) -> set[str]:
        """The versions that must stay on disk."""
        return {version for version in (self.current, self.shadow, *self.earlier) if version}

    def note(self, action: Action, version: str, why: str) -> None:
        """Add a change to the history, which keeps the latest REMEMBERED_CHANGES."""
        change = Change(at=datetime.now(UTC), action=action, version=version, why=why)
        self.changes = [*self.changes, change][-REMEMBERED_CHANGES:]


class Retraining(BaseModel):
    """The head of a retraining's report."""

    started_at: datetime
    outcome: str
    reason: str = ""


class Registry:
    """Reads and changes a folder of model versions: promotions, shadows and rollbacks.

    Readers never wait, and write nothing. A version is whole on disk before the pointer names it.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self._versions = root / "versions"
        self._reports = root / "reports"
        self.retraining_lock = root / ".retrain.lock"

    def exists(self) -> bool:
        return (self.root / POINTER_FILE).exists()

    def folder_of(self, version: str) -> Path:
        return self._versions / version

    def read(self) -> Pointer:
        """Read the pointer. Raises WoodError if it is absent, damaged or of a later format."""
        try:
            values = json.loads((self.root / POINTER_FILE).read_bytes())
            found = values.get("format_version") if isinstance(values, dict) else None
            if isinstance(found, int) and found > FORMAT_VERSION:
                raise WoodError(f"the registry {self.root} has format {found}; upgrade wood-monitor")
            return Pointer.model_validate(values)
        except (FileNotFoundError, NotADirectoryError):
            raise WoodError(f"there is no registry at {self.root}; start one with `wood-trainer promote`") from None
        except ValueError as error:
            cause = list_problems(error) if isinstance(error, ValidationError) else error
            raise WoodError(f"the registry {self.root} is damaged: {POINTER_FILE}: {cause}") from error

    def current(self) -> str:
        """The version that should serve. Raises WoodError if there is none."""
        if version := self.read().current:
            return version
        raise WoodError(f"the registry {self.root} has no current model; give it one with `wood-trainer promote`")

    def promote(
        self, model: Path, version: str, why: str, kept: int, as_shadow: bool = False, replacing: str | None = None
    ) -> None:
        """Copy a model in, make it current or the shadow, and delete the versions that are no longer named.

        It keeps `kept` earlier versions. With `replacing`, it only raises unless that version is still current.
        """
        try:
            TypeAdapter(Version).validate_python(version)
        except ValidationError:
            raise WoodError(f"the model {model} has a version that cannot be a folder's name") from None
        self.create()
        with self._changing() as pointer:
            if replacing not in (None, pointer.current):
                raise WoodError(f"the current model changed from {replacing} to {pointer.current} meanwhile")
            if as_shadow and pointer.current in (None, version):
                raise WoodError("a shadow needs another model to be current; promote that one first")
            self._add(model, version)
            if as_shadow:
                pointer.shadow = version
            else:
                earlier = [each for each in (pointer.current, *pointer.earlier) if each and each != version]
                pointer.current, pointer.earlier = version, earlier[:kept]
                pointer.shadow = None if pointer.shadow == version else pointer.shadow
            pointer.note("shadow" if as_shadow else "promote", version, why)
        self._clean_up()

    def roll_back(self, why: str) -> str:
        """Make the previous version current, and return it. The other stays on disk until the next promotion."""
        with self._changing() as pointer:
            if not pointer.earlier:
                raise WoodError(f"the registry {self.root} has no earlier version to roll back to")
            pointer.current = version = pointer.earlier.pop(0)
            pointer.shadow = None if pointer.shadow == version else pointer.shadow
            pointer.note("rollback", version, why)
        return version

    def end_shadow(self, why: str) -> str:
        """Take the shadow out of the pointer, and return its version."""
        with self._changing() as pointer:
            if not (version := pointer.shadow):
                raise WoodError(f"the registry {self.root} has no shadow")
            pointer.shadow = None
            pointer.note("end_shadow", version, why)
        return version

    def add_report(self, outcome: Outcome, content: bytes) -> Path:
        """Store a retraining's report, delete all but the latest REMEMBERED_REPORTS, and return its path."""
        self._reports.mkdir(exist_ok=True)
        path = self._reports / f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}-{outcome}.json"
        write_whole(path, content)
        for old in sorted(self._reports.glob("*.json"))[:-REMEMBERED_REPORTS]:
            old.unlink()
        return path

    def retrainings(self, most: int) -> list[Retraining]:
        """The latest runs, the latest first. A report that is damaged, or has just been deleted, is left out."""
        found = []
        for path in sorted(self._reports.glob("*.json"), reverse=True)[:most]:
            with suppress(OSError, ValidationError):
                found.append(Retraining.model_validate_json(path.read_bytes()))
        return found

    def is_retraining(self) -> bool:
        """Whether a run holds its lock. This takes that for an instant."""
        try:
            with self.retraining_lock.open() as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def last_report_time(self, outcome: Outcome) -> float:
        """When a retraining last had this outcome, in seconds since 1970, or 0 if no report says so."""
        latest = max(self._reports.glob(f"*-{outcome}.json"), default=None)
        return latest.stat().st_mtime if latest else 0

    def create(self) -> None:
        """Start one if need be. Only in an empty folder, since clean-ups delete what the pointer does not name."""
        self.root.mkdir(parents=True, exist_ok=True)
        names = {path.name for path in self.root.iterdir() if not path.name.startswith(".")} - {"lost+found"}
        if names and not self.exists():
            raise WoodError(f"{self.root} is neither a registry nor empty; choose a new folder")
        with self._lock():
            if not self.exists():
                self._write(Pointer())

    @contextmanager
    def _changing(self) -> Iterator[Pointer]:
        """Yield the pointer and then write it. A change that fails leaves no new folder behind."""
        self.read()  # So that no lock file is left in a folder that is no registry.
        with self._lock():
            pointer = self.read()
            for leftover in list(self._versions.glob(".*")):  # A killed promotion may have filled the disk.
                shutil.rmtree(leftover, ignore_errors=True)
            before = set(self._versions.glob("*"))
            try:
                yield pointer
                self._write(pointer)
            except BaseException:
                named = self.read().named()  # It may have been replaced before the failure.
                for folder in set(self._versions.glob("*")) - before:
                    if folder.name not in named:
                        shutil.rmtree(folder, ignore_errors=True)
                raise

    @contextmanager
    def _lock(self) -> Iterator[None]:
        try:
            with FileLock(self.root / ".registry.lock"):
                yield
        except OSError as error:
            raise WoodError(f"cannot change the registry {self.root}: {error}") from error

    def _write(self, pointer: Pointer) -> None:
        write_whole(self.root / POINTER_FILE, pointer.model_dump_json(indent=2).encode() + b"\n")

    def _add(self, model: Path, version: str) -> None:
        target = self.folder_of(version)
        names = [path.relative_to(model) for path in model.rglob("*") if path.is_file()]
        if not names:
            raise WoodError(f"the model {model} has gone")
        names = [name for name in names if name.suffix in (".json", ".safetensors") or len(name.parts) > 1]
        if target.exists() and not any(filecmp.cmpfiles(model, target, names, shallow=False)[1:]):
            return
        staging = self._scratch()
        _copy(model, staging)
        if target.exists():  # A damaged copy.
            target.rename(self._scratch())
        staging.rename(target)
        _sync(self._versions)

    def _clean_up(self) -> None:
        with self._lock():
            named = self.read().named()
            for folder in list(self._versions.iterdir()):
                if folder.is_dir() and folder.name not in named:
                    shutil.rmtree(folder.rename(self._scratch()), ignore_errors=True)

    def _scratch(self) -> Path:
        return self._versions / f".{uuid.uuid4().hex}"


def serving_folder(model_or_registry: Path) -> Path:
    """The folder of a registry's current version, or the given folder if it is no registry."""
    registry = Registry(model_or_registry)
    return registry.folder_of(registry.current()) if registry.exists() else model_or_registry


def folder_of_version(model_or_registry: Path, version: str) -> Path:
    """Where a registry would keep that version, or the given folder if it is no registry. It may not be there."""
    registry = Registry(model_or_registry)
    return registry.folder_of(Path(version).name) if registry.exists() else model_or_registry


def write_whole(path: Path, content: bytes) -> None:
    """Readers see the old content or the new, also after a power cut."""
    with replacing(path) as file:
        file.write(content)
    _sync(path.parent)


def _copy(source: Path, target: Path) -> None:
    """Unlike `copytree`, this leaves the modes to the umask, and stops at the first failure."""
    if source.is_dir():
        target.mkdir(parents=True)
        for path in source.iterdir():
            _copy(path, target / path.name)
    else:
        shutil.copyfile(source, target)
    _sync(target)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
