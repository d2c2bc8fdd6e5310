"""Scores the cases with the model and with each baseline that the inputs allow."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from wood_monitor.core.threshold import Reference
from wood_monitor.errors import WoodError
from wood_monitor.manifest import Row
from wood_monitor.messages import Scores
from wood_monitor.model.artifact import Model
from wood_monitor.model.backbone import Backbone
from wood_monitor.model.scorer import Scorer
from wood_monitor.model.texts import normalise_text
from wood_monitor.terminal import notices, warn
from wood_trainer.cache import CachedEncoder
from wood_trainer.evaluation import baselines
from wood_trainer.evaluation.cases import Case, check_both_classes, generated_cases, labelled_cases
from wood_trainer.evaluation.features import Features, encode_cases
from wood_trainer.evaluation.metrics import Values
from wood_trainer.evaluation.summary import MODEL, Summary, measure
from wood_trainer.examples import encode_examples, encode_texts, readable_rows, with_damaged_copies
from wood_trainer.links import Links, number

SCORING_BATCH = 1024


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


class Evaluation(NamedTuple):
    summary: Summary
    cases: list[Case]
    scores: dict[str, Values]


def evaluate(request: Request, model: Model) -> Evaluation:
    torch.manual_seed(request.seed)
    threshold = Reference.from_scores(model.reference_scores, request.false_alarm_rate).threshold
    generate = request.generate or not any(row.label for row in request.rows)
    cases, used_rows = _choose_cases(request, model.backbone, generate)
    training_rows = readable_rows(request.training_rows, model.backbone, "training pairs")
    if request.training_rows:
        _check_training_rows(training_rows, cases)
    pretrained = _pretrained_backbone(model)

    with closing(CachedEncoder(model.backbone, request.cache)) as encoder:
        features = encode_cases(cases, model.backbone, encoder, "pairs", model.judges)
    verdicts = score_cases(model, cases, features)
    own = np.array([scores.score for scores in verdicts])
    if not np.isfinite(own).all():
        raise WoodError(f"the model's output is not a finite number for {np.sum(~np.isfinite(own))} of the pairs")
    scores = {MODEL: own}
    if pretrained:
        with closing(CachedEncoder(pretrained, request.cache)) as encoder:
            if pretrained is not model.backbone:
                features = encode_cases(cases, pretrained, encoder, "pairs, before tuning")
            others = _score_baselines(features, training_rows, request, pretrained, encoder)
        scores |= {name: values.double().numpy() for name, values in others.items()}

    scenarios, methods = measure(cases, scores, [verdict.reason for verdict in verdicts], threshold, request.seed)
    summary = Summary(
        model_version=model.description.version,
        threshold=threshold,
        generated=generate,
        skipped_rows=len(request.rows) + len(request.foreign_rows) - used_rows,
        scenarios=scenarios,
        methods=methods,
    )
    return Evaluation(summary, cases, scores)


def score_cases(model: Model, cases: Sequence[Case], features: Features) -> list[Scores]:
    scorer, verdicts = Scorer(model), []
    for part in torch.arange(len(cases)).split(SCORING_BATCH):
        terms = model.backbone.find_terms([normalise_text(cases[index].row.text) for index in part])
        verdicts += scorer.score_encoded(features.looks[part], features.texts[part], terms)
    return verdicts


def _choose_cases(request: Request, backbone: Backbone, generate: bool) -> tuple[list[Case], int]:
    """Also return how many rows they came from."""
    rows = readable_rows(request.rows, backbone, "pairs")
    if not rows:
        raise WoodError("none of the pairs can be read")
    foreign = [Case(row, "new_domain") for row in readable_rows(request.foreign_rows, backbone, "foreign pairs")]
    if generate:
        notices.print(f"Taking all {len(rows):,} pairs as normal, and generating faults from them")
        return generated_cases(rows) + foreign, len(rows) + len(foreign)
    cases = labelled_cases(rows) + foreign
    check_both_classes(cases)
    return cases, len(cases)


def _check_training_rows(rows: Sequence[Row], cases: Sequence[Case]) -> None:
    images = {row.image_identity() for row in rows}
    if len(images) <= baselines.NEIGHBOURS:
        raise WoodError(f"--train needs more than {baselines.NEIGHBOURS} readable images, and has {len(images)}")
    if shared := images & {case.row.image_identity() for case in cases}:
        warn(f"{len(shared)} of the images are also in --train, which makes the figures look better than they are")


def _pretrained_backbone(model: Model) -> Backbone | None:
    training = model.description.training
    if "tuning" not in training:
        return model.backbone
    try:
        return Backbone(model.description.backbone, model.backbone.hardware, training["pretrained_revision"])
    except WoodError as error:
        warn(f"no baselines, since they need the backbone as it was before tuning: {error}")
        return None


def _score_baselines(
    pairs: Features, rows: Sequence[Row], request: Request, backbone: Backbone, encoder: CachedEncoder
) -> dict[str, Tensor]:
    scores = {"pretrained cosine": baselines.cosine(pairs)}
    if not rows:
        notices.print("The other baselines need the model's training pairs: pass --train")
        return scores
    rows = list({row.image_identity(): row for row in rows}.values())
    features = encode_cases([Case(row) for row in rows], backbone, encoder, "training pairs")
    known = baselines.Known(features, Links.of(rows).family_ids)
    scores["kNN"] = baselines.knn(pairs, known)
    scores["Mahalanobis"] = baselines.mahalanobis(pairs, known)
    scores["cosine + kNN + sharpness"] = baselines.cosine_knn_sharpness(pairs, known)

    rows = [row for row in rows if row.category]
    names = list(dict.fromkeys(row.category for row in rows))
    if len(names) < 2:
        notices.print("MCM, CLIP-Energy and CLIP-BCE need training pairs of two or more categories")
        return scores
    examples = encode_examples(rows, backbone, encoder, "pairs with a category")
    faulty = [with_damaged_copies(examples, rows, backbone, encoder, request.seed, None).damaged_images]
    if outliers := readable_rows(request.outlier_rows, backbone, "outliers"):
        faulty.append(encode_examples(outliers, backbone, encoder, "outliers").images)
    prompts = encode_texts([f"a photo of {name.replace('_', ' ')}" for name in names], encoder, "categories")
    categories = baselines.Categories(prompts, examples.images, number([row.category for row in rows]), faulty)
    scores["MCM"] = baselines.mcm(pairs, categories)
    scores["CLIP-Energy"] = baselines.clip_energy(pairs, categories)
    scores["CLIP-BCE"] = baselines.clip_bce(pairs, categories)
    return scores
