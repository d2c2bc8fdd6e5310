"""What every preset does before and after training."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Self

from wood_monitor.data.manifest import Row
from wood_monitor.errors import WoodError
from wood_monitor.model.artifact import Cameras, Description, save_model
from wood_monitor.model.backbone import Backbone
from wood_monitor.model.cache import CachedEncoder
from wood_monitor.model.factors.damage import PatchClassifiers
from wood_monitor.model.factors.fusion import Factors
from wood_monitor.model.heads import Heads
from wood_monitor.model.inputs.brightness import Scales
from wood_monitor.settings import Settings
from wood_monitor.terminal import notices, warn
from wood_trainer.data.checks import check_pairing, check_pairs, readable_rows, without_a_sole_category
from wood_trainer.data.examples import Examples, encode_examples, with_damaged_copies
from wood_trainer.data.footage import GAP_SHARE, find_footage, in_stretches, with_neighbours_grouped
from wood_trainer.data.notes import as_read, note_habits
from wood_trainer.data.scales import find_scales
from wood_trainer.heads.crossfit import Calibration
from wood_trainer.recipe import Recipe
from wood_trainer.seeds import seed_views
from wood_trainer.stations import fit_stations

# The factors find damage in a quarter of the encoder. Only the paper's classifier needs whole passes.
DAMAGED_COPIES_WITH_FACTORS = 80


@dataclass(frozen=True)
class Job:
    """What the user asked `fit` for."""

    rows: Sequence[Row]
    outlier_rows: Sequence[Row]
    out: Path
    preset: str = "fast"
    recipe: Recipe = field(default_factory=Recipe)
    seed: int = 0
    cache: Path | None = None
    details: Mapping[str, object] = field(default_factory=dict)  # For model.json.
    settings: Settings = field(default_factory=Settings)
    cameras: Cameras = field(default_factory=Cameras)  # Found by `checked`.
    scales: Scales | None = None  # Likewise.

    def checked(self, backbone: Backbone, gap_share: float = GAP_SHARE) -> Self:
        """Return the job with its rows ready to train on, or raise `WoodError` if they are too few.

        Unreadable and omitted rows are dropped, deep frames get their brightness scales, fixed cameras' footage is
        grouped into stretches of time, and the texts lose what the model is to ignore.
        """
        rows = [row for row in self.rows if row.category not in self.recipe.omitted_categories]
        rows = without_a_sole_category(readable_rows(rows, backbone, "pairs"))
        if wrong := [row for row in rows if row.time_problem]:
            warn(f"ignoring the `time` of {len(wrong):,} pairs (first: {wrong[0].place}: {wrong[0].time_problem})")
        scales = find_scales(rows, self.settings, backbone.scales)
        if footage := find_footage(rows):
            notices.print(f"Fixed cameras found: {len(footage)}. Their footage is held out in stretches of time.")
        cameras = note_habits(rows, self.settings, bool(footage))
        rows = as_read(in_stretches(rows, footage, gap_share), self.settings, cameras.drops_codes)
        check_pairs(rows := with_neighbours_grouped(rows))
        outlier_rows = as_read(
            readable_rows(self.outlier_rows, backbone, "outliers"), self.settings, cameras.drops_codes
        )
        if self.outlier_rows and not outlier_rows:
            raise WoodError("none of the outliers can be read")
        if len({row.image_identity() for row in outlier_rows}) == 1:
            warn("the outliers have only one image, which is too few to learn a new domain from")
        notices.print(f"Fitting on {len(rows):,} pairs with {backbone.name} ({backbone.execution_path})")
        return replace(self, rows=rows, outlier_rows=outlier_rows, cameras=cameras, scales=scales)

    def encode(
        self,
        rows: Sequence[Row],
        backbone: Backbone,
        damaged: bool = True,
        patch_classifiers: PatchClassifiers | None = None,
    ) -> tuple[Examples, Examples | None]:
        """Encode `rows`, with damaged copies if `damaged`, and the outliers if there are any."""
        with closing(CachedEncoder(backbone, self.cache)) as encoder:
            examples = encode_examples(rows, backbone, encoder, "pairs", patch_classifiers)
            if damaged:
                limit = DAMAGED_COPIES_WITH_FACTORS if patch_classifiers else None
                examples = with_damaged_copies(examples, rows, backbone, encoder, self.seed, limit)
            if not self.outlier_rows:
                return examples, None
            return examples, encode_examples(self.outlier_rows, backbone, encoder, "outliers", patch_classifiers)

    def save(
        self,
        backbone: Backbone,
        heads: Heads,
        factors: Factors | None,
        calibration: Calibration,
        details: Mapping[str, object],
        examples: Examples | None = None,
    ) -> Description:
        """Learn each source's view and calibration, and write the model. `examples` must cover all the job's rows."""
        if has_notes := any(row.has_text for row in self.rows):
            check_pairing(calibration.auroc.get("misaligned"))
        seeds = seed_views(self.rows, examples, backbone.scales, self.settings)
        training = {
            "preset": self.preset,
            "seed": self.seed,
            "pairs": len(self.rows),
            "has_notes": has_notes,
            "outliers": len(self.outlier_rows),
            "hardware": backbone.execution_path,
            "recipe": asdict(self.recipe),
            **self.details,
            **details,
            "held_out_auroc": calibration.auroc,
            "latest_frames_flagged": seeds.flagged,
        }
        held_out = calibration.factors
        stations = fit_stations(self.rows, examples, held_out) if examples and held_out is not None else {}
        cameras = replace(self.cameras, seeds=seeds.views, stations=stations)
        return save_model(
            self.out, backbone, heads, factors, calibration.scoring, calibration.reference_scores, training, cameras
        )
