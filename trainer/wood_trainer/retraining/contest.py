"""Fits a challenger, and scores it and its rivals on the gate's tests."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from pydantic import TypeAdapter

from wood_monitor.data.manifest import Row
from wood_monitor.errors import WoodError
from wood_monitor.model.artifact import Model, load_model
from wood_monitor.model.cache import CachedEncoder
from wood_monitor.settings import Settings
from wood_monitor.terminal import notices, warn
from wood_trainer.evaluation.cases import Case, generated_cases
from wood_trainer.evaluation.judge import Judge, margins
from wood_trainer.evaluation.metrics import Values
from wood_trainer.fit import fit_model
from wood_trainer.job import Job
from wood_trainer.recipe import Recipe
from wood_trainer.retraining.gate import compare
from wood_trainer.retraining.pools import Base, Pools, digest_of
from wood_trainer.retraining.report import Comparison, Rival
from wood_trainer.retraining.selection import scrambled


class Contest:
    """Fits a challenger and compares it with its rivals. Every model has the current one's backbone and recipe."""

    def __init__(self, current: Model, base: Base, outliers: Sequence[Row], folder: Path, settings: Settings) -> None:
        self.cache = folder / "cache.db"
        self.challenger_folder = folder / "challenger"
        self._current, self._base, self._outliers, self._folder = current, base, outliers, folder
        self._settings, self._rate = settings, settings.false_alarm_rate
        recipe = TypeAdapter(Recipe).validate_python(current.description.training.get("recipe", {}))
        self._recipe = replace(recipe, factors=current.factors is not None, omitted_categories=())

    def fit_challenger(self, rows: Sequence[Row], details: Mapping[str, object]) -> Model:
        """Fit a model on `rows` in `challenger_folder`, replacing the last one. `details` go into its model.json."""
        self._folder.mkdir(exist_ok=True)
        return self._fit(rows, self.challenger_folder, {**details, "held_out_of": self._base.digest})

    def comparisons(self, challenger: Model, pools: Pools) -> Iterator[Comparison]:
        """Compare the challenger with its rivals on the frozen pairs, the recent ones and the labelled faults.

        The current model is a rival on the frozen pairs only if it was fitted without them.
        """
        rivals: dict[Rival, Model] = {"original": self._original()}
        if self._current.description.training.get("held_out_of") == self._base.digest:
            rivals["current"] = self._current
        torch.manual_seed(0)
        foreign = [Case(row, "new_domain") for row in self._outliers]
        yield from self._test("frozen", generated_cases(pools.frozen) + foreign, challenger, rivals)
        rivals = {"current": self._current}
        if pools.recent:
            # A model that flags a changed scene whole would seem to catch all of its faults.
            yield from self._test("recent", generated_cases(pools.recent), challenger, rivals, catches=False)
        if pools.faults:
            yield from self._test("labelled", [Case(row, "ood") for row in pools.faults], challenger, rivals)

    def _original(self) -> Model:
        """A stand-in for the first model, which has seen the frozen pairs. It stops small losses from adding up."""
        backbone, folder = self._current.backbone, self._folder / "original"
        probe = [vectors.flatten().tolist() for vectors in backbone.probe()] if backbone.revision is None else None
        parts = self._base.digest, digest_of(self._outliers), self._recipe, backbone.kept_tokens, backbone.revision
        notes = self._settings.ignore_codes, sorted(self._settings.every("ignore_patterns"))
        scales = sorted(str(each) for each in self._settings.every("pixel_range") - {"model"})
        identity = scrambled((*parts, probe, notes, backbone.scales.legacy, *scales)).hex()
        if folder.exists():
            try:
                model = load_model(folder, backbone.hardware, backbone)
                if model.description.training.get("identity") == identity:
                    return model
            except WoodError as error:
                warn(f"fitting the original model again: {error}")
        notices.print("Fitting the original model without the frozen pairs, for this run and later ones")
        return self._fit(self._base.rows, folder, {"identity": identity})

    def _fit(self, rows: Sequence[Row], folder: Path, details: Mapping[str, object]) -> Model:
        for stale in (folder, *self._folder.glob(f".{folder.name}.*")):
            shutil.rmtree(stale, ignore_errors=True)
        backbone, seed = self._current.backbone, self._current.description.training.get("seed", 0)
        job = Job(rows, self._outliers, folder, "fast", self._recipe, seed, self.cache, details, self._settings)
        # The pools' footage has its gaps already, and no labelled pair may fall into a new one.
        fit_model(job.checked(backbone, gap_share=0), backbone)
        return load_model(folder, backbone.hardware, backbone)  # As a replica would, so that it is known to load.

    def _test(
        self, name: str, cases: Sequence[Case], challenger: Model, rivals: Mapping[Rival, Model], catches: bool = True
    ) -> Iterator[Comparison]:
        ours, scenarios = self._margins(challenger, cases, name), [case.scenario for case in cases]
        if not np.isfinite(ours).all():
            raise WoodError(f"the challenger's score is not a finite number for some of the {name} pairs")
        for rival, model in rivals.items():
            yield from compare(name, rival, scenarios, self._margins(model, cases, name), ours, self._rate, catches)

    def _margins(self, model: Model, cases: Sequence[Case], name: str) -> Values:
        with closing(CachedEncoder(model.backbone, self.cache)) as encoder:
            return margins(Judge(model, encoder, self._settings).verdicts(cases, f"{name} pairs"))
