"""The first release's code, from the repository's history."""

import hashlib
import json
import os
import shutil
import subprocess
from pathlib import Path

import safetensors.torch

COMMIT = "081c9e3"
# Which of today's features it has, for a text, a new domain and damage.
FEATURES = [*range(16), *range(23, 30), *range(32, 44)]


def check_out(folder):
    """Return the environment in which Python imports that code in place of today's."""
    archive = subprocess.check_output(["git", "archive", COMMIT, "monitor", "trainer"], cwd=Path(__file__).parents[2])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return os.environ | {"PYTHONPATH": f"{folder}/monitor:{folder}/trainer"}


def readable_copy(model, folder):
    """Copy a model as format 3, without the calibrators that need later features. Its views are left unread."""
    shutil.copytree(model, folder)
    description, file = json.loads((folder / "model.json").read_text()), folder / "factors.safetensors"
    if description["format_version"] >= 5 and file.exists():
        file.write_bytes(safetensors.torch.save(_without_later_features(safetensors.torch.load(file.read_bytes()))))
        description["sha256"][file.name] = hashlib.sha256(file.read_bytes()).hexdigest()
    version = min(description["format_version"], 3)
    (folder / "model.json").write_text(json.dumps(description | {"format_version": version}))
    return folder


def _without_later_features(tensors):
    weights = tensors["experts.weights"]
    kept = weights[FEATURES].count_nonzero(0) == weights.count_nonzero(0)
    tensors["experts.weights"] = weights[FEATURES]
    for name in ("weights", "bias", "knees", "reasons", "specific"):
        tensors[f"experts.{name}"] = tensors[f"experts.{name}"][..., kept]
    return tensors
