"""One run: collect, fit, compare, and promote or refuse."""

import time
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from wood_monitor.data.manifest import Row
from wood_monitor.errors import WoodError
from wood_monitor.model.artifact import load_model
from wood_monitor.model.cache import forget_unused
from wood_monitor.model.hardware import choose_hardware
from wood_monitor.model.registry import Outcome, Registry
from wood_monitor.settings import Settings
from wood_monitor.settings.files import FileSettings
from wood_monitor.sources.threshold import scores_needed
from wood_monitor.terminal.options import read_rows
from wood_trainer.data.checks import MIN_PAIRS, readable_rows, without_a_sole_category
from wood_trainer.data.footage import find_footage, in_stretches
from wood_trainer.evaluation.cases import NORMAL_LABELS
from wood_trainer.retraining.base_set import Manifests, read_base_set
from wood_trainer.retraining.contest import Contest
from wood_trainer.retraining.gate import conclusion
from wood_trainer.retraining.labelled import read_labelled
from wood_trainer.retraining.pools import Base, Pools, digest_of
from wood_trainer.retraining.report import Report, print_counts
from wood_trainer.retraining.traffic import Traffic, collect

MIN_FROZEN_PAIRS = 5


@dataclass(frozen=True)
class Request:
    """What the user asked `retrain` for."""

    registry: Registry
    settings: Settings
    manifests: Manifests
    data: Path | None
    as_shadow: bool
    backbone: str | None = None  # For the first model.

    @property
    def reads_kafka(self) -> bool:
        return bool({"kafka", "prefix"} & self.settings.model_fields_set) or not self.data


def retrain(request: Request, report: Report) -> tuple[Outcome, str]:
    """Fit a challenger if there is enough new data, promote it unless it is worse, and return the outcome and why.

    `report` is filled in on the way, so that it also tells of a failure.
    """
    registry, settings, started = request.registry, request.settings, time.time()
    report.current = registry.current()
    current = load_model(registry.folder_of(report.current), choose_hardware(settings.device, settings.precision))
    backbone, before = current.backbone, current.description.training
    base_set = read_base_set(request.manifests, before, registry.root)
    data, reads_kafka = readable_rows(read_data(request), backbone, "--data"), request.reads_kafka
    without_notes = not all(row.has_text for row in base_set.rows)
    sample, left_out = (
        collect(settings, registry.root / "labelled", without_notes) if reads_kafka else Traffic([], Counter())
    )
    labelled = read_labelled(registry.root / "labelled", settings.retrain_max_pairs)
    report.pairs = {"traffic": len(sample), "labelled": len(labelled), "data": len(data)}
    report.left_out = dict(left_out)
    print_counts("Pairs", report.pairs)
    print_counts("Left out", report.left_out)

    data_digest, since = digest_of(data), before.get("collected_at", 0)
    fresh = sum(when > since for when, _ in sample)
    has_news = any(when > since for when, _ in labelled) or (data and data_digest != before.get("data_digest"))
    if fresh < settings.retrain_min_pairs and not has_news:
        return "too_little_data", (
            f"there are {fresh} new usable pairs, no new label and no new --data; "
            f"retrain_min_pairs is {settings.retrain_min_pairs}"
        )

    base_rows = readable_rows(base_set.rows, backbone, "base pairs")
    rows = without_a_sole_category(base_rows, data)
    base, data = Base.of(_split_by_time(rows[: len(base_rows)])), rows[len(base_rows) :]
    needed = max(MIN_PAIRS, scores_needed(settings.false_alarm_rate))
    if len(base.frozen) < MIN_FROZEN_PAIRS or len(base.rows) < needed:
        raise WoodError(f"the base set is too small: it must spare {MIN_FROZEN_PAIRS} images, and keep {needed} pairs")
    pools = Pools.of(
        base,
        [row for _, row in labelled] + [row for row in data if row.label],
        _split_by_time([row for row in data if not row.label] + [row for _, row in sample]),
    )
    report.pairs |= {"trained on": len(pools.training), "frozen": len(pools.frozen), "recent": len(pools.recent)}

    outliers = readable_rows(base_set.outlier_rows, backbone, "outliers")
    contest = Contest(current, base, outliers, registry.root / "work", settings)
    details = base_set.manifests.stored() | {
        "retrained_from": report.current,
        "collected_at": started if reads_kafka else since,
        "data_digest": data_digest,
    }
    if "tuning" in before:  # The challenger keeps those encoders.
        details |= {name: before[name] for name in ("tuning", "pretrained_revision")}
        details["pretrained_backbone"] = before.get("pretrained_backbone", current.description.backbone)
    challenger = contest.fit_challenger(pools.training, details)
    report.challenger = version = challenger.description.version
    report.comparisons = list(contest.comparisons(challenger, pools))
    forget_unused(contest.cache, since=started)
    if losses := [str(each) for each in report.comparisons if each.is_worse]:
        return "refused", "; ".join(losses)
    reason = conclusion(version, report.comparisons)
    why = f"retrain: {reason}"
    registry.promote(contest.challenger_folder, version, why, settings.kept_versions, request.as_shadow, report.current)
    return "shadowed" if request.as_shadow else "promoted", reason


def _split_by_time(rows: list[Row]) -> list[Row]:
    """So that no held-out frame of a fixed camera has its neighbours among those trained on."""
    return in_stretches(rows, find_footage(rows))


def read_data(request: Request) -> list[Row]:
    """The rows of `--data`. Any label but a normal one marks a fault, as it does for `evaluate`."""
    rows = (
        read_rows(request.data, request.manifests.columns, FileSettings(**request.manifests.settings), borrowed=True)
        if request.data
        else []
    )
    labelled = [
        replace(row, label=row.label and ("ok" if row.label.lower() in NORMAL_LABELS else "ood")) for row in rows
    ]
    if labelled and all(row.label == "ood" for row in labelled):
        raise WoodError(
            f"--data {request.data} labels every pair as a fault; the normal labels are {', '.join(NORMAL_LABELS)}"
        )
    return labelled
