"""Runs each baseline that the inputs allow, on the backbone as it was before any tuning."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from wood_monitor.data.grouping import grouped
from wood_monitor.data.manifest import Row
from wood_monitor.errors import WoodError
from wood_monitor.model.artifact import Model
from wood_monitor.model.backbone import Backbone
from wood_monitor.model.cache import CachedEncoder
from wood_monitor.model.inputs.texts import normalise_text
from wood_monitor.terminal import in_batches, notices, warn
from wood_trainer.data.categories import MAX_CATEGORIES
from wood_trainer.data.checks import readable_rows
from wood_trainer.data.examples import encode_examples, encode_texts, with_damaged_copies
from wood_trainer.data.links import Links, number
from wood_trainer.evaluation import baselines
from wood_trainer.evaluation.cases import Case
from wood_trainer.evaluation.features import Features, distinct_pictures, encode_cases
from wood_trainer.evaluation.prompts import BACKGROUND_WEIGHT, SHOTS, Prompted, Seen, gl_mcm

PATCHED_AT_ONCE = 16


def pretrained_backbone(model: Model) -> Backbone | None:
    """The model's backbone as it was before any tuning, or None, with a warning, if that cannot be loaded."""
    training = model.description.training
    if "tuning" not in training:
        return model.backbone
    try:
        name = training.get("pretrained_backbone", model.description.backbone)
        pretrained = Backbone(name, model.backbone.hardware, training["pretrained_revision"], lean=False)
        return pretrained.with_scales(model.backbone.scales)
    except WoodError as error:
        warn(f"no baselines, since they need the backbone as it was before tuning: {error}")
        return None


def score_baselines(
    pairs: Features,
    rows: Sequence[Row],
    outlier_rows: Sequence[Row],
    seed: int,
    backbone: Backbone,
    encoder: CachedEncoder,
) -> dict[str, Tensor]:
    """Score `pairs` with each baseline that the training `rows` allow, and return the scores by method."""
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
        notices.print("MCM, CLIP-Energy, CLIP-BCE and NPOS need training pairs of two or more categories")
        return scores
    examples = encode_examples(rows, backbone, encoder, "pairs with a category")
    faulty = [with_damaged_copies(examples, rows, backbone, encoder, seed, None).damaged_images]
    if outliers := readable_rows(outlier_rows, backbone, "outliers"):
        faulty.append(encode_examples(outliers, backbone, encoder, "outliers").images)
    prompts = encode_texts(list(map(_prompt, names)), encoder, "categories")
    categories = baselines.Categories(prompts, examples.images, number([row.category for row in rows]), faulty)
    scores["MCM"] = baselines.mcm(pairs.images, prompts)
    scores["CLIP-Energy"] = baselines.clip_energy(pairs, categories)
    scores["CLIP-BCE"] = baselines.clip_bce(pairs, categories)
    scores["NPOS"] = baselines.npos(pairs, categories)
    return scores


def score_prompt_baselines(cases: Sequence[Case], rows: Sequence[Row], backbone: Backbone) -> dict[str, Tensor]:
    """Score the cases with GL-MCM, CoOp and LoCoOp. The last two learn from a few training images of each category."""
    by_category = grouped({row.image_identity(): row for row in rows if row.category}.values(), lambda r: r.category)
    if len(by_category) < 2:
        notices.print("GL-MCM, CoOp and LoCoOp need training pairs of two or more categories")
        return {}
    if len(by_category) > MAX_CATEGORIES:
        warn(f"no GL-MCM, CoOp or LoCoOp, which take up to {MAX_CATEGORIES} categories, and not {len(by_category):,}")
        return {}
    model = Prompted(backbone, list(map(_prompt, by_category)))

    def see(cases: Sequence[Case]) -> Iterator[Seen]:
        for batch in in_batches(cases, PATCHED_AT_ONCE, "Encoding each patch"):
            yield model.see([case.pixels(backbone) for case in batch])

    shots = [own[index] for own in by_category.values() for index in torch.randperm(len(own))[:SHOTS]]
    seen = Seen(*map(torch.cat, zip(*see([Case(row) for row in shots]), strict=True)))
    ids = number([row.category for row in shots])
    plain, coop, locoop = model.prompts(), model.learn(seen, ids, 0), model.learn(seen, ids, BACKGROUND_WEIGHT)
    distinct, picture_ids = distinct_pictures(cases)
    parts = [
        torch.stack([gl_mcm(part, plain), baselines.mcm(part.whole, coop), gl_mcm(part, locoop)])
        for part in see(distinct)
    ]
    return dict(zip(("GL-MCM", "CoOp", "LoCoOp"), torch.cat(parts, 1)[:, picture_ids], strict=True))


def _prompt(category: str) -> str:
    return normalise_text(f"a photo of {category.replace('_', ' ')}")
