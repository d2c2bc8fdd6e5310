"""The first run of `retrain` on an empty registry, which has no rival to compare with."""

import shutil
import time
from dataclasses import replace

from wood_monitor.data.manifest import Row
from wood_monitor.model.artifact import load_model
from wood_monitor.model.backbone import Backbone
from wood_monitor.model.hardware import choose_hardware
from wood_monitor.model.registry import Outcome
from wood_monitor.settings import DEFAULT_BACKBONE
from wood_monitor.sources.threshold import Reference
from wood_monitor.terminal.options import read_rows
from wood_trainer.data.checks import readable_rows
from wood_trainer.fit import fit_model
from wood_trainer.job import Job
from wood_trainer.retraining.base_set import BASE_FOLDER
from wood_trainer.retraining.first_sample import sample_topics
from wood_trainer.retraining.pools import digest_of
from wood_trainer.retraining.report import Report
from wood_trainer.retraining.run import Request, read_data
from wood_trainer.retraining.saved_sample import is_saved_sample, save_sample


def start(request: Request, report: Report) -> tuple[Outcome, str]:
    """Fit a model on `--base`, or else on the traffic and `--data`, and make it the registry's current one."""
    registry, settings, manifests = request.registry, request.settings, request.manifests
    details: dict[str, object] = {}
    rows, data = list[Row](), list[Row]()
    if base := manifests.pairs:
        needs_text = False not in settings.every("notes") and not is_saved_sample(base)
        manifests = manifests.model_copy(update={"needs_text": needs_text})
        rows = read_rows(base, manifests.columns, settings, needs_text=needs_text)
        report.pairs = {"base": len(rows)}
    else:
        data = read_data(request)
        if request.reads_kafka:
            details["collected_at"] = now = time.time()
            rows, left_out = sample_topics(settings, now - 86_400 * settings.retrain_days)
            report.left_out = dict(left_out)
        report.pairs = {"traffic": len(rows), "data": len(data)}
        if not data and len(rows) < settings.retrain_min_pairs:
            return "too_little_data", (
                f"there are {len(rows)} usable pairs for a first model; "
                f"retrain_min_pairs is {settings.retrain_min_pairs}"
            )

    backbone = Backbone(request.backbone or DEFAULT_BACKBONE, choose_hardware(settings.device, settings.precision))
    data = readable_rows(data, backbone, "--data")
    rows += [replace(row, label="") for row in data if row.label != "ood"]
    outliers = read_rows(manifests.outliers, manifests.columns, settings, borrowed=True) if manifests.outliers else []
    work = registry.root / "work"
    shutil.rmtree(work, ignore_errors=True)  # What a failed first run has left.
    work.mkdir()
    job = Job(rows, outliers, work / "challenger", cache=work / "cache.db", settings=settings).checked(backbone)
    if not manifests.pairs:
        saved = save_sample(rows, registry.root / BASE_FOLDER, "pairs")
        manifests = manifests.model_copy(update={"pairs": saved})
    details |= manifests.stored() | {"data_digest": digest_of(data)}
    report.challenger = version = fit_model(replace(job, details=details), backbone).version
    report.pairs["trained on"] = len(job.rows)
    # As a replica would, so that it is known to serve.
    Reference.from_scores(load_model(job.out, backbone.hardware, backbone).reference_scores, settings.false_alarm_rate)
    reason = f"{version} is the registry's first model"
    registry.promote(job.out, version, f"retrain: {reason}", settings.kept_versions)
    return "promoted", reason
