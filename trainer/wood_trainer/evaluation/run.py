"""One evaluation: choose the cases, score them, and measure."""

from collections.abc import Collection, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import torch

from wood_monitor.data.manifest import Row
from wood_monitor.errors import WoodError
from wood_monitor.model.artifact import Model
from wood_monitor.model.backbone import Backbone
from wood_monitor.model.cache import CachedEncoder
from wood_monitor.settings import Settings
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
from wood_trainer.evaluation.features import encode_cases
from wood_trainer.evaluation.judge import Judge, margins
from wood_trainer.evaluation.metrics import Values
from wood_trainer.evaluation.rivals import pretrained_backbone, score_baselines, score_prompt_baselines
from wood_trainer.evaluation.site import conclusion, try_site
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
    settings: Settings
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
    generate = request.generate or not any(row.label for row in request.rows)
    omitted = model.description.training.get("recipe", {}).get("omitted_categories", ())
    recorded, cases, used_rows = _choose_cases(request, model.backbone, generate, omitted)
    training_rows = [row for row in request.training_rows if row.category not in omitted]
    training_rows = readable_rows(training_rows, model.backbone, "training pairs")
    if request.training_rows:
        _check_training_rows(training_rows, cases)
    pretrained = pretrained_backbone(model)

    with closing(CachedEncoder(model.backbone, request.cache)) as encoder:
        judge = Judge(model, encoder, request.settings)
        read = [case.reading(model.description.reading_of(case.row.text)) for case in cases]
        features = encode_cases(read, model.backbone, judge.scorer, "pairs")
        verdicts, threshold = judge.verdicts(cases, "pairs"), judge.inspector.reference.threshold
        if unscored := [verdict for verdict in verdicts if verdict.score is None]:
            cause = unscored[0].detail or "a model with no factors cannot score a picture that has no note"
            raise WoodError(f"{len(unscored)} of the pairs have no score: {cause}")
        foreign = [case for case in cases if case.scenario in ("new_domain", WITHHELD)]
        sources = try_site(recorded, judge, foreign if generate else None)
    scores = {MODEL: threshold + margins(verdicts)}  # Each source has a threshold of its own.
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
        conclusion=conclusion(sources, generate),
        sources=sources,
        generated=generate,
        skipped_rows=len(request.rows) + len(request.foreign_rows) - used_rows,
        scenarios=scenarios,
        methods=methods,
    )
    return Evaluation(summary, cases, scores)


def _choose_cases(
    request: Request, backbone: Backbone, generate: bool, omitted: Collection[str]
) -> tuple[list[Case], list[Case], int]:
    """The cases as they were recorded, all those to test on, and how many rows they came from."""
    rows = readable_rows(request.rows, backbone, "pairs")
    if not rows:
        raise WoodError("none of the pairs can be read")
    foreign = [Case(row, "new_domain") for row in readable_rows(request.foreign_rows, backbone, "foreign pairs")]
    order = {(row.place, row.id): number for number, row in enumerate(rows)}
    rows = sorted(in_stretches(rows, find_footage(rows), gap_share=0), key=lambda row: order[row.place, row.id])
    if generate:
        withheld = [Case(row, WITHHELD) for row in rows if row.category in omitted]
        if not (normal := without_a_sole_category([row for row in rows if row.category not in omitted])):
            raise WoodError("every pair has a category that the model omitted, which leaves no normal one")
        notices.print(
            f"Taking {'' if withheld else 'all '}{len(normal):,} pairs as normal, and generating faults from them"
        )
        cases = generated_cases(normal) + wrong_word_cases(normal) + withheld + foreign
        return list(map(Case, normal)), cases, len(rows) + len(foreign)
    recorded = [
        Case(case.row, WITHHELD) if case.scenario == NORMAL and case.row.category in omitted else case
        for case in labelled_cases(rows)
    ]
    check_both_classes(cases := recorded + foreign)
    return recorded, cases, len(cases)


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
