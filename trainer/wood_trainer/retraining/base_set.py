"""Finds the pairs that the first model was fitted on."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel

from wood_monitor.data.manifest import Row
from wood_monitor.errors import WoodError
from wood_monitor.settings.files import FileSettings
from wood_monitor.terminal import warn
from wood_monitor.terminal.options import read_rows
from wood_trainer.retraining.saved_sample import is_saved_sample

BASE_FOLDER = "base"


class Manifests(BaseModel):
    """The manifests that a model was fitted on, and how their columns were mapped.

    They are stored in model.json, as `training.manifests`.
    """

    pairs: Path | None = None
    outliers: Path | None = None
    columns: list[str] = []
    fps: float | None = None
    source: str | None = None
    needs_text: bool = True
    settings: dict[str, Any] = {}  # Those for reading files that were set.

    def stored(self) -> dict[str, object]:
        """The entry for model.json's `training`, with absolute paths."""
        pairs, outliers = (path and str(path.absolute()) for path in (self.pairs, self.outliers))
        return {
            "manifests": self.model_dump(exclude_defaults=True)
            | {"pairs": pairs, "outliers": outliers, "columns": self.columns}
        }


class BaseSet(NamedTuple):
    """The pairs and outliers that the first model was fitted on, and the manifests that they came from."""

    manifests: Manifests
    rows: list[Row]
    outlier_rows: list[Row]


def read_base_set(given: Manifests, training: Mapping[str, Any], registry: Path) -> BaseSet:
    """Read the base set's manifests. Those `given` by the user override those in the current model's `training`."""
    recorded = Manifests(**training.get("manifests", {}))
    pairs, outliers = given.pairs or recorded.pairs, given.outliers or recorded.outliers
    if pairs is None:
        raise WoodError("the current model does not say what it was fitted on; name that manifest with --base")
    if not given.pairs and not pairs.exists() and (kept := registry / BASE_FOLDER / pairs.name).exists():
        pairs = kept  # The registry has moved, or is mounted elsewhere.
    for flag, path in (("--base", pairs), ("--outliers", outliers)):
        if path and not path.exists():
            raise WoodError(f"the model's training set {path} is not there; name its place with {flag}")
    if training.get("outliers") and not outliers:
        warn("the current model was fitted with outliers, and the challenger has none; name them with --outliers")
    if "tuning" in training:
        warn(
            "the encoders were tuned on the base set, which flatters it and may set the challenger's threshold too low"
        )
    columns = given.columns if given.pairs and given.columns else recorded.columns
    needs_text = recorded.needs_text and not is_saved_sample(pairs)
    settings = FileSettings(
        **(recorded.settings | given.settings if given.pairs else given.settings | recorded.settings)
    )
    rows = read_rows(pairs, columns, settings, True, needs_text, recorded.fps, recorded.source)
    outlier_rows = read_rows(outliers, columns, settings, borrowed=True) if outliers else []
    found = recorded.model_copy(
        update={"pairs": pairs, "outliers": outliers, "columns": columns, "settings": settings.file_settings()}
    )
    return BaseSet(found, rows, outlier_rows)
