"""How the normal images and their texts vary together."""

import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from torch.nn import functional

from wood_monitor.model.factors.alignment import Alignment, Projection, Side, TermAlignment, TfIdf
from wood_trainer.data.categories import common_categories
from wood_trainer.data.examples import Examples
from wood_trainer.factors.details import fit_details
from wood_trainer.factors.gaussians import count_terms, fit_gaussian, sample_of

SHRINKAGE = 1.0
DIRECTIONS = 128
MAX_TERMS = 1024
# scikit-learn's C. A text says less about its category than a picture does, and overfits sooner.
IMAGE_FREEDOM, TEXT_FREEDOM = 30.0, 5.0


def fit_alignment(examples: Examples) -> Alignment:
    """Fit the `misaligned` factor: canonical correlations and category classifiers, on vectors and on TF-IDF."""
    classes = common_categories(examples.links.category_ids)

    def side(vectors: Tensor, projection: Projection, freedom: float) -> Side:
        classifier = _fit_classifier(vectors - projection.centre, classes, freedom)
        return Side(sample_of(vectors), projection.centre, projection.axes, *classifier)

    image, text = _correlate(examples.images, examples.texts)
    return Alignment(
        side(examples.images, image, IMAGE_FREEDOM),
        side(examples.texts, text, TEXT_FREEDOM),
        _fit_term_alignment(examples, classes),
        classes.bincount() / len(classes),
        fit_details(examples),
    )


def _fit_term_alignment(examples: Examples, classes: Tensor) -> TermAlignment:
    tf_idf = _fit_tf_idf(examples.one_for_each_text().terms)
    weighed = tf_idf.weigh(examples.terms)
    image, text = _correlate(examples.images, weighed)
    classifier = _fit_classifier(weighed - text.centre, classes, TEXT_FREEDOM)
    return TermAlignment(tf_idf, image, text, text(sample_of(weighed)), *classifier)


def _fit_tf_idf(terms: Tensor) -> TfIdf:
    """From distinct texts. A term that only one of them has would be learned by heart."""
    counts, buckets = count_terms(terms).sort(descending=True, stable=True)
    size = int((counts > 1).sum().clamp(1, MAX_TERMS))
    return TfIdf(buckets[:size], 1 + ((1 + len(terms)) / (1 + counts[:size])).log())


def _correlate(image_values: Tensor, text_values: Tensor) -> tuple[Projection, Projection]:
    """Regularised canonical correlation, with each direction weighted by its squared correlation."""
    images, texts = fit_gaussian(image_values, SHRINKAGE), fit_gaussian(text_values, SHRINKAGE)
    together = images.whiten(image_values).T @ texts.whiten(text_values) / len(image_values)
    image_axes, correlations, text_axes = torch.linalg.svd(together, full_matrices=False)
    return (
        Projection(images.centre, images.whitening @ (image_axes * correlations.square())[:, :DIRECTIONS]),
        Projection(texts.centre, texts.whitening @ (text_axes.T * correlations.square())[:, :DIRECTIONS]),
    )


def _fit_classifier(centred: Tensor, classes: Tensor, freedom: float) -> tuple[Tensor, Tensor]:
    """(C, D) weights and (C,) biases. scikit-learn refuses one class, and leaves out the first of two."""
    count = int(classes.max()) + 1
    weights, bias = torch.zeros(count, centred.shape[1]), torch.zeros(count)
    if count > 1:
        fitted = LogisticRegression(max_iter=1000).fit(
            functional.normalize(centred).numpy(), classes.numpy(), sample_weight=freedom
        )
        first = count - len(fitted.coef_)
        weights[first:], bias[first:] = torch.tensor(fitted.coef_), torch.tensor(fitted.intercept_)
    return weights, bias
