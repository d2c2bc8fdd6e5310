"""The kinds of picture in a training set: the user's categories, or else clusters."""

import warnings
from dataclasses import replace

import torch
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from torch import Tensor

from wood_trainer.data.examples import Examples

MAX_CATEGORIES = 100
MIN_CATEGORY_SIZE = 8
MIN_CLUSTERS, MAX_CLUSTERS = 4, 16
IMAGES_PER_CLUSTER = 2 * MIN_CATEGORY_SIZE


def common_categories(category_ids: Tensor) -> Tensor:
    """Number the classes from 0. The rare categories, and the rows without one, make up one class."""
    counts, commonest = category_ids.bincount().sort(descending=True, stable=True)
    is_common = torch.isin(category_ids, commonest[counts >= MIN_CATEGORY_SIZE][:MAX_CATEGORIES])
    classes: Tensor = category_ids.where(is_common, -1).unique(return_inverse=True)[1]
    return classes


def in_kinds(examples: Examples) -> Examples:
    """The examples as they are if they have two common categories or more, and else with clusters in their place.

    Even two are better than clusters, which differ in their pictures alone and so teach that the texts say nothing.
    """
    pictured = examples.one_for_each_image()
    if (pictured.links.category_ids.bincount() >= MIN_CATEGORY_SIZE).sum() > 1:
        return examples
    count = len(pictured) // IMAGES_PER_CLUSTER
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # Of pictures that are all alike.
        clusters = KMeans(min(count, MAX_CLUSTERS) if count >= MIN_CLUSTERS else 1, random_state=0)
        kinds = clusters.fit(pictured.images.numpy()).predict(examples.images.numpy())
    return replace(examples, links=replace(examples.links, category_ids=torch.from_numpy(kinds).long()))
