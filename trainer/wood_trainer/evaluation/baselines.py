"""Simpler detectors on the frozen, pretrained backbone. Each returns (N,) scores; higher is more OOD."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from sklearn.covariance import LedoitWolf
from torch import Tensor, nn
from torch.nn import functional

from wood_monitor.model.heads import Tower
from wood_trainer.evaluation.features import Features

NEIGHBOURS = 5
LOGIT_SCALE = 20
ENERGY_MARGINS = (-12, -4)
STEPS = 300
BATCH_SIZE = 128
DRAWS = 20


class Known(NamedTuple):
    """The training pairs, one for each distinct image."""

    features: Features
    family_ids: Tensor  # (M,)


class Categories(NamedTuple):
    """What the baselines that use categories learn from."""

    prompts: Tensor  # (C, D) a text vector for each category
    images: Tensor  # (M, D) training images
    ids: Tensor  # (M,) each image's category
    faulty_images: list[Tensor]  # for each kind of fault, (K, D)


def cosine(pairs: Features) -> Tensor:
    """The negated cosine of each image with its own text."""
    return -(pairs.images * pairs.texts).sum(-1)


def knn(pairs: Features, known: Known, family_ids: Tensor | None = None) -> Tensor:
    """Cosine distance to the fifth nearest training image. With `family_ids`, an image's own family does not count."""
    distances = []
    for rows in torch.arange(len(pairs.images)).split(1024):
        similarity = pairs.images[rows] @ known.features.images.T
        if family_ids is not None:
            similarity.masked_fill_(family_ids[rows, None] == known.family_ids, -1)
        distances.append(1 - similarity.topk(min(NEIGHBOURS, len(known.family_ids))).values[:, -1])
    return torch.cat(distances)


def mahalanobis(pairs: Features, known: Known) -> Tensor:
    """Each image's squared Mahalanobis distance from the training images, with Ledoit-Wolf shrinkage."""
    gaussian = LedoitWolf().fit(known.features.images.double().numpy())
    return torch.from_numpy(gaussian.mahalanobis(pairs.images.double().numpy()))


def cosine_knn_sharpness(pairs: Features, known: Known) -> Tensor:
    """The largest of the cosine, kNN and blur scores, one for each scenario, standardised on the training pairs."""
    own = known.features
    usual = torch.stack([cosine(own), knn(own, known, known.family_ids), -own.sharpness])
    found = torch.stack([cosine(pairs), knn(pairs, known), -pairs.sharpness])
    return ((found - usual.mean(1, keepdim=True)) / usual.std(1, keepdim=True).clamp(min=1e-6)).amax(0)


def mcm(images: Tensor, prompts: Tensor) -> Tensor:
    """Maximum concept matching (Ming et al., 2022): how unsure the zero-shot choice of category is."""
    return -(images @ prompts.T).double().softmax(-1).amax(-1)


def clip_energy(pairs: Features, categories: Categories) -> Tensor:
    """Score by energy, having learned the categories with it low for normal images and high for faulty ones.

    The method is that of Liu et al., 2020.
    """

    def loss(normal: Tensor, ids: Tensor, faulty: Tensor) -> Tensor:
        low, high = ENERGY_MARGINS
        overshoots = (-normal.logsumexp(1) - low, high + faulty.logsumexp(1))
        return functional.cross_entropy(normal, ids) + 0.1 * sum(part.relu().square().mean() for part in overshoots)

    return -_train_on_categories(categories, loss)(pairs.images).logsumexp(1)


def clip_bce(pairs: Features, categories: Categories) -> Tensor:
    """Score by the negated best match with a category, having learned that only normal images match one.

    The method is that of Liznerski et al., 2022.
    """

    def loss(normal: Tensor, _: Tensor, faulty: Tensor) -> Tensor:
        return functional.softplus(-normal.amax(1)).mean() + functional.softplus(faulty.amax(1)).mean()

    return -_train_on_categories(categories, loss)(pairs.images).amax(1)


def npos(pairs: Features, categories: Categories) -> Tensor:
    """Score by how unsure the choice of category is, having learned the categories against synthetic outliers.

    The method is that of Tao et al., 2023. It uses no real fault: outliers are drawn around each category's edge.
    """
    tower, prompts = _adapter(categories)
    judge = nn.Sequential(nn.Linear(prompts.shape[1], 16), nn.ReLU(), nn.Linear(16, 1))
    optimiser = torch.optim.Adam([tower.adapter.weight, prompts, *judge.parameters()], 1e-3)
    for _ in range(STEPS):
        rows = torch.randint(len(categories.ids), (4 * BATCH_SIZE,)).unique()
        images, ids = tower(categories.images[rows])[0], categories.ids[rows]
        outliers = beyond_the_edge(images[ids == ids[torch.randint(len(ids), ())]].detach())
        level_set = functional.softplus(-judge(images)).mean() + functional.softplus(judge(outliers)).mean()
        optimiser.zero_grad()
        (functional.cross_entropy(_logits(images, prompts), ids) + 0.1 * level_set).backward()
        optimiser.step()
    with torch.no_grad():
        return mcm(tower(pairs.images)[0], functional.normalize(prompts))


def beyond_the_edge(members: Tensor) -> Tensor:
    """Scatter points around the quarter of (M, D) unit vectors with the farthest neighbours, and keep the farthest."""

    def farthest(points: Tensor, count: int) -> Tensor:
        cosines = (points @ members.T).topk(min(NEIGHBOURS, len(members))).values[:, -1]
        return points[cosines.topk(count, largest=False).indices]

    edge = farthest(members, max(1, len(members) // 4))
    drawn = edge.repeat(DRAWS, 1)
    return farthest(functional.normalize(drawn + torch.randn_like(drawn) / drawn.shape[1] ** 0.5), len(edge))


def _adapter(categories: Categories) -> tuple[Tower, nn.Parameter]:
    """The same adapter as the `fast` preset's, and the categories' vectors, to be trained."""
    tower = Tower(categories.images.shape[1])
    tower.standardise_on(categories.images)
    return tower, nn.Parameter(categories.prompts.clone())


def _logits(adapted: Tensor, prompts: Tensor) -> Tensor:
    return LOGIT_SCALE * adapted @ functional.normalize(prompts, dim=-1).T


def _train_on_categories(
    categories: Categories, loss: Callable[[Tensor, Tensor, Tensor], Tensor]
) -> Callable[[Tensor], Tensor]:
    """Return a function from image vectors to category logits."""
    tower, prompts = _adapter(categories)

    def logits(images: Tensor) -> Tensor:
        return _logits(tower(images)[0], prompts)

    optimiser = torch.optim.Adam([tower.adapter.weight, prompts], 1e-3)
    for _ in range(STEPS):
        rows = torch.randint(len(categories.ids), (BATCH_SIZE,))
        faulty = torch.cat([kind[torch.randint(len(kind), (BATCH_SIZE // 4,))] for kind in categories.faulty_images])
        optimiser.zero_grad()
        loss(logits(categories.images[rows]), categories.ids[rows], logits(faulty)).backward()
        optimiser.step()
    return torch.no_grad()(logits)
