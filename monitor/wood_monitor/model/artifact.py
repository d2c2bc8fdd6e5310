"""The model folder. docs/formats.md describes its format."""

import hashlib
import json
import shutil
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Final, Literal

import safetensors.torch
import torch
from pydantic import BaseModel, Field, ValidationError
from torch import Tensor

from wood_monitor.errors import WoodError, list_problems
from wood_monitor.model.backbone import Backbone
from wood_monitor.model.encoders.merging import KeptTokens
from wood_monitor.model.factors.damage import PatchClassifiers
from wood_monitor.model.factors.fusion import Factors
from wood_monitor.model.factors.migration import migrated
from wood_monitor.model.factors.storage import from_tensors, to_tensors
from wood_monitor.model.hardware import Hardware
from wood_monitor.model.heads import Heads, Scoring
from wood_monitor.model.inputs.brightness import Scales
from wood_monitor.model.registry import serving_folder, write_whole
from wood_monitor.notes import without_codes
from wood_monitor.stations.station import Station
from wood_monitor.views.memory import Stored

FORMAT_VERSION: Final = 6
DESCRIPTION_FILE = "model.json"
HEADS_FILE = "heads.safetensors"
REFERENCE_FILE = "reference.safetensors"
FACTORS_FILE = "factors.safetensors"
VIEWS_FILE = "views.safetensors"
STATIONS_FILE = "stations.safetensors"
BACKBONE_FOLDER = "backbone"
# bfloat16 stays well above this, and a change in pooling, padding or scaling falls well below.
MIN_PROBE_COSINE = 0.995


class Description(BaseModel):
    """The content of model.json: the model's version, backbone, options, checksums and record of training."""

    format_version: Literal[1, 2, 3, 4, 5, 6]
    version: str
    created_at: datetime
    backbone: str
    backbone_revision: str | None
    kept_tokens: KeptTokens | None = None
    temperature: float = Field(gt=0)
    without: Literal["classifier", "contrastive"] | None = None
    drops_codes: bool = False
    scales: Scales = Scales(legacy=True)
    sha256: dict[str, str]
    training: dict[str, Any]

    def reading_of(self, note: str) -> str:
        """The note as this model was trained to read it."""
        return without_codes(note) if self.drops_codes else note


@dataclass(frozen=True)
class Cameras:
    """What `fit` found out about the notes, and by source, the fixed cameras' views and the calibrations."""

    seeds: Mapping[str, Stored] = field(default_factory=dict)
    drops_codes: bool = False
    stations: Mapping[str, Station] = field(default_factory=dict)


@dataclass(frozen=True)
class Model:
    """A model in memory: its backbone, heads and factors, and the normal scores that calibrate it."""

    description: Description
    backbone: Backbone
    heads: Heads
    factors: Factors | None
    reference_scores: list[float]
    seeds: Mapping[str, Stored] = field(default_factory=dict)
    stations: Mapping[str, Station] = field(default_factory=dict)

    @property
    def patch_classifiers(self) -> PatchClassifiers | None:
        return self.factors.patch_classifiers if self.factors else None


def save_model(
    folder: Path,
    backbone: Backbone,
    heads: Heads,
    factors: Factors | None,
    scoring: Scoring,
    reference_scores: Tensor,
    training: dict[str, Any],
    cameras: Cameras,
) -> Description:
    """Write a model to `folder`, whole or not at all. The folder must be absent or empty."""
    probe_image, probe_text = backbone.probe()
    reference = {"scores": reference_scores, "probe_image": probe_image, "probe_text": probe_text}
    files = {
        HEADS_FILE: safetensors.torch.save(heads.state_dict()),
        REFERENCE_FILE: safetensors.torch.save(reference),
    }
    if factors:
        files[FACTORS_FILE] = safetensors.torch.save(to_tensors(factors))
    stations = {source: {"json": station.model_dump_json().encode()} for source, station in cameras.stations.items()}
    for name, by_source in {VIEWS_FILE: cameras.seeds, STATIONS_FILE: stations}.items():
        files |= {name: safetensors.torch.save(_as_tensors(by_source))} if by_source else {}
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    now = datetime.now(UTC)
    description = Description(
        format_version=FORMAT_VERSION,
        version=f"{now:%Y%m%d-%H%M%S}-{digests[HEADS_FILE][:8]}",
        created_at=now,
        backbone=backbone.name,
        backbone_revision=backbone.revision,
        kept_tokens=backbone.kept_tokens,
        temperature=scoring.temperature,
        without=scoring.without,
        drops_codes=cameras.drops_codes,
        scales=backbone.scales,
        sha256=digests,
        training=training,
    )
    files[DESCRIPTION_FILE] = description.model_dump_json(indent=2).encode() + b"\n"
    folder = folder.resolve()
    staging = folder.with_name(f".{folder.name}.{uuid.uuid4().hex}")
    staging.mkdir(parents=True)
    try:
        for name, content in files.items():
            write_whole(staging / name, content)
        if backbone.revision is None:
            backbone.copy_to(staging / BACKBONE_FOLDER)
        staging.replace(folder)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    return description


def load_model(folder: Path, hardware: Hardware, loaded: Backbone | None = None) -> Model:
    """Load a model, and check its checksums and that its backbone still encodes as it did in training.

    `folder` may be a registry. The `loaded` backbone is shared if it is the model's own, by its commit.
    """
    folder = serving_folder(folder)
    description = _read_description(folder)
    weights, reference = (_read_tensors(folder, name, description) for name in (HEADS_FILE, REFERENCE_FILE))
    factors = _read_factors(folder, description) if FACTORS_FILE in description.sha256 else None
    revision = description.backbone_revision
    if revision is None and not (folder / BACKBONE_FOLDER).is_dir():
        raise WoodError(f"the model {folder} is damaged: {BACKBONE_FOLDER}/ is missing")
    source = str(folder / BACKBONE_FOLDER) if revision is None else description.backbone
    if loaded and revision and (loaded.revision, loaded.kept_tokens) == (revision, description.kept_tokens):
        backbone = loaded
    else:
        backbone = Backbone(source, hardware, revision, description.kept_tokens or False)
    backbone = backbone.with_scales(description.scales)
    for name, vector in zip(("probe_image", "probe_text"), backbone.probe(), strict=True):
        if vector.shape != reference[name].shape or not (vector * reference[name]).sum() >= MIN_PROBE_COSINE:
            raise WoodError(
                f"the model {folder} would not give its own scores: the backbone's output for {name} has "
                "changed since training; restore the backbone and library versions, or fit again"
            )
    with torch.device("meta"):
        heads = Heads(reference["probe_image"].shape[1])
    heads.load_state_dict(weights, assign=True)
    heads.eval().requires_grad_(False)
    seeds, stations = _read_by_source(folder, VIEWS_FILE, description), _read_stations(folder, description)
    return Model(description, backbone, heads, factors, reference["scores"].tolist(), seeds, stations)


def read_calibration(folder: Path, version: str) -> tuple[list[float], dict[str, Station]] | None:
    """Read a model's reference scores and stations, but not its backbone. None unless `folder` holds that version."""
    if not folder.is_dir() or (description := _read_description(folder)).version != version:
        return None
    return _read_tensors(folder, REFERENCE_FILE, description)["scores"].tolist(), _read_stations(folder, description)


def _read_description(folder: Path) -> Description:
    try:
        values = json.loads((folder / DESCRIPTION_FILE).read_bytes())
        found = values.get("format_version") if isinstance(values, dict) else None
        if isinstance(found, int) and found > FORMAT_VERSION:
            raise WoodError(
                f"the model {folder} has format {found}, and this release reads up to {FORMAT_VERSION}; "
                "upgrade wood-monitor"
            )
        return Description.model_validate(values)
    except (FileNotFoundError, NotADirectoryError):
        raise WoodError(
            f"there is no model at {folder} (no {DESCRIPTION_FILE}); make one with `wood-trainer fit`"
        ) from None
    except ValueError as error:
        cause = list_problems(error) if isinstance(error, ValidationError) else error
        raise WoodError(f"the model {folder} is damaged: {DESCRIPTION_FILE}: {cause}") from error


def _read_factors(folder: Path, description: Description) -> Factors:
    tensors = _read_tensors(folder, FACTORS_FILE, description)
    try:
        return from_tensors(Factors, migrated(tensors, description.format_version))
    except KeyError as missing:
        raise WoodError(f"the model {folder} is damaged: {FACTORS_FILE} lacks {missing}") from None


def _as_tensors(seeds: Mapping[str, Stored]) -> dict[str, Tensor]:
    return {
        f"{source}/{name}": torch.frombuffer(bytearray(content), dtype=torch.uint8)
        for source, stored in seeds.items()
        for name, content in stored.items()
    }


def _read_by_source(folder: Path, file: str, description: Description) -> dict[str, dict[str, bytes]]:
    found: dict[str, dict[str, bytes]] = {}
    for path, content in (_read_tensors(folder, file, description) if file in description.sha256 else {}).items():
        source, _, name = path.rpartition("/")
        found.setdefault(source, {})[name] = content.numpy().tobytes()
    return found


def _read_stations(folder: Path, description: Description) -> dict[str, Station]:
    stored = _read_by_source(folder, STATIONS_FILE, description)
    return {source: Station.model_validate_json(parts["json"]) for source, parts in stored.items()}


def _read_tensors(folder: Path, name: str, description: Description) -> dict[str, Tensor]:
    content = (folder / name).read_bytes() if (folder / name).is_file() else b""
    if hashlib.sha256(content).hexdigest() != description.sha256.get(name):
        raise WoodError(f"the model {folder} is damaged: {name} is missing or does not match its checksum")
    return safetensors.torch.load(content)
