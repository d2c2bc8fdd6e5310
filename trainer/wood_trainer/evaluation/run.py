"""One evaluation: choose the cases, score them, and measure."""

from collections.abc import Collection, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from wood_monitor.data.manifest import Row
from wood_monitor.errors import WoodError
from wood_monitor.model.artifact import Model
from wood_monitor.model.backbone import Backbone
from wood_monitor.model.cache import CachedEncoder
from wood_monitor.sources.threshold import Reference
from wood_monitor.terminal import notices, warn
from wood_trainer.data.checks import readable_rows, without_a_sole_category
from wood_trainer.data.footage import find_footage, in_stretches, share_next_to
from wood_trainer.evaluation import baselines
from wood_trainer.evaluation.cases import (
    NORMAL,
    WITHHELD,
    WRONG_WORD,
    Case,
    check_both_classes,
    generated_cases,
    labelled_cases,
    wrong_word_cases,
)
from wood_trainer.evaluation.features import encode_and_score, encode_cases
from wood_trainer.evaluation.metrics import Values
from wood_trainer.evaluation.rivals import pretrained_backbone, score_baselines, score_prompt_baselines
from wood_trainer.evaluation.summary import MODEL, Summary, measure

# Of later footage, only the first frames follow on from the training frames.
MAX_NEIGHBOURING_SHARE = 0.4


@dataclass(frozen=True)
class Request:
    """What the user asked `evaluate` for. The training pairs and the outliers are for the baselines."""

    rows: Sequence[Row]
    foreign_rows: Sequence[Row]
    training_rows: Sequence[Row]
    outlier_rows: Sequence[Row]
    generate: bool
    false_alarm_rate: float
    seed: int
    cache: Path | None
    prompt_baselines: bool = False


class Evaluation(NamedTuple):
    """An evaluation's figures, with the cases and each method's score for each case."""

    summary: Summary
    cases: list[Case]
    scores: dict[str, Values]


def evaluate(request: Request, model: Model) -> Evaluation:
    """Score labelled or generated cases with the model and the baselines, and measure each method."""
    torch.manual_seed(request.seed)
    threshold = Reference.from_scores(model.reference_scores, request.false_alarm_rate).threshold
    generate = request.generate or not any(row.label for row in request.rows)
    omitted = model.description.training.get("recipe", {}).get("omitted_categories", ())
    cases, used_rows = _choose_cases(request, model.backbone, generate, omitted)
    training_rows = [row for row in request.training_rows if row.category not in omitted]
    training_rows = readable_rows(training_rows, model.backbone, "training pairs")
    if request.training_rows:
        _check_training_rows(training_rows, cases)
    pretrained = pretrained_backbone(model)

    features, verdicts = encode_and_score(model, cases, request.cache, "pairs")
    own = np.array([scores.score for scores in verdicts])
    if not np.isfinite(own).all():
        raise WoodError(f"the model's output is not a finite number for {np.sum(~np.isfinite(own))} of the pairs")
    scores = {MODEL: own}
    if pretrained:
        with closing(CachedEncoder(pretrained, request.cache)) as encoder:
            if pretrained is not model.backbone:
                features = encode_cases(cases, pretrained, encoder, "pairs, before tuning")
            others = score_baselines(features, training_rows, request.outlier_rows, request.seed, pretrained, encoder)
            if request.prompt_baselines:
                others |= score_prompt_baselines(cases, training_rows, pretrained)
        scores |= {name: values.double().numpy() for name, values in others.items()}

    reasons, unpooled = [verdict.reason for verdict in verdicts], [WRONG_WORD] if generate else []
    scenarios, methods = measure(cases, scores, reasons, threshold, request.seed, unpooled)
    summary = Summary(
        model_version=model.description.version,
        threshold=threshold,
        generated=generate,
        skipped_rows=len(request.rows) + len(request.foreign_rows) - used_rows,
        scenarios=scenarios,
        methods=methods,
    )
    return Evaluation(summary, cases, scores)


def _choose_cases(
    request: Request, backbone: Backbone, generate: bool, omitted: Collection[str]
) -> tuple[list[Case], int]:
    """Also return how many rows they came from."""
    rows = readable_rows(request.rows, backbone, "pairs")
    if not rows:
        raise WoodError("none of the pairs can be read")
    foreign = [Case(row, "new_domain") for row in readable_rows(request.foreign_rows, backbone, "foreign pairs")]
    if footage := find_footage(rows):
        notices.print("The daemon checks fixed cameras against their own views; `wood-monitor replay` measures that")
        rows = in_stretches(rows, footage, gap_share=0)
    if generate:
        withheld = [Case(row, WITHHELD) for row in rows if row.category in omitted]
        if not (normal := without_a_sole_category([row for row in rows if row.category not in omitted])):
            raise WoodError("every pair has a category that the model omitted, which leaves no normal one")
        notices.print(
            f"Taking {'' if withheld else 'all '}{len(normal):,} pairs as normal, and generating faults from them"
        )
        return generated_cases(normal) + wrong_word_cases(normal) + withheld + foreign, len(rows) + len(foreign)
    cases = [
        Case(case.row, WITHHELD) if case.scenario == NORMAL and case.row.category in omitted else case
        for case in labelled_cases(rows)
    ] + foreign
    check_both_classes(cases)
    return cases, len(cases)


def _check_training_rows(rows: Sequence[Row], cases: Sequence[Case]) -> None:
    images = {row.image_identity() for row in rows}
    if len(images) <= baselines.NEIGHBOURS:
        raise WoodError(f"--train needs more than {baselines.NEIGHBOURS} readable images, and has {len(images)}")
    if shared := images & {case.row.image_identity() for case in cases}:
        warn(f"{len(shared)} of the images are also in --train, which makes the figures look better than they are")
    frames = list({case.row.image_identity(): case.row for case in cases if case.row.camera}.values())
    if frames and not shared and (share := share_next_to(frames, rows)) > MAX_NEIGHBOURING_SHARE:
        warn(
            f"{share:.0%} of the cameras' frames have their nearest neighbour in --train, which makes the figures "
            "look better than they are; test on later footage"
        )
