"""How the normal images and their texts vary together."""

import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from torch.nn import functional

from wood_monitor.model.factors.alignment import Alignment, Side
from wood_trainer.examples import Examples
from wood_trainer.factors.novelty import fit_gaussian, sample_of

SHRINKAGE = 1.0
DIRECTIONS = 128
MAX_CATEGORIES = 100
MIN_CATEGORY_PAIRS = 8
# scikit-learn's C. A text says less about its category than a picture does, and overfits sooner.
IMAGE_FREEDOM, TEXT_FREEDOM = 30.0, 5.0


def fit_alignment(examples: Examples) -> Alignment:
    """Regularised canonical correlation, with each direction weighted by its squared correlation."""
    images, texts = fit_gaussian(examples.images, SHRINKAGE), fit_gaussian(examples.texts, SHRINKAGE)
    together = images.whiten(examples.images).T @ texts.whiten(examples.texts) / len(examples)
    image_axes, correlations, text_axes = torch.linalg.svd(together)
    classes = _common_categories(examples.links.category_ids)

    def side(vectors: Tensor, centre: Tensor, axes: Tensor, freedom: float) -> Side:
        correlated = (axes * correlations.square())[:, :DIRECTIONS]
        classifier = _fit_classifier(functional.normalize(vectors - centre), classes, freedom)
        return Side(sample_of(vectors), centre, correlated, *classifier)

    return Alignment(
        side(examples.images, images.centre, images.whitening @ image_axes, IMAGE_FREEDOM),
        side(examples.texts, texts.centre, texts.whitening @ text_axes.T, TEXT_FREEDOM),
        classes.bincount() / len(classes),
    )


def _common_categories(category_ids: Tensor) -> Tensor:
    """Number the classes from 0. The rare categories, and the rows without one, make up one class."""
    counts, commonest = category_ids.bincount().sort(descending=True, stable=True)
    is_common = torch.isin(category_ids, commonest[counts >= MIN_CATEGORY_PAIRS][:MAX_CATEGORIES])
    classes: Tensor = category_ids.where(is_common, -1).unique(return_inverse=True)[1]
    return classes


def _fit_classifier(vectors: Tensor, classes: Tensor, freedom: float) -> tuple[Tensor, Tensor]:
    """(C, D) weights and (C,) biases. scikit-learn refuses one class, and leaves out the first of two."""
    count = int(classes.max()) + 1
    weights, bias = torch.zeros(count, vectors.shape[1]), torch.zeros(count)
    if count > 1:
        fitted = LogisticRegression(C=freedom, max_iter=1000).fit(vectors.numpy(), classes.numpy())
        first = count - len(fitted.coef_)
        weights[first:], bias[first:] = torch.tensor(fitted.coef_), torch.tensor(fitted.intercept_)
    return weights, bias
