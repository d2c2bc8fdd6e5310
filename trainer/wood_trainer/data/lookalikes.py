"""Finds the thumbnails that show one picture, without comparing every two."""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree
from sklearn.neighbors import NearestNeighbors

from wood_monitor.model.inputs.images import Pixels

# In grey levels of a thumbnail. Saving again or resizing stays below both, and a small moved part exceeds the second.
TYPICAL_DIFFERENCE, LARGEST_DIFFERENCE = 2, 12
NEAREST = 5
BLOCK = 4


def earlier_lookalikes(thumbnails: Pixels) -> list[tuple[int, list[int]]]:
    """Each of (N, S, S, 3) thumbnails that looks like earlier ones among its NEAREST, with those, the nearest first.

    Only one that is in a crowd of more than NEAREST is compared with all the others.
    """
    count, side = thumbnails.shape[:2]
    values = thumbnails.reshape(count, -1).astype(np.float32)
    # Blocks' means never differ by more than their pixels do, so a search among them misses nothing.
    means = thumbnails.reshape(count, side // BLOCK, BLOCK, side // BLOCK, BLOCK, 3).mean((2, 4)).reshape(count, -1)
    tree = KDTree(means)
    _, closest = tree.query(means, k=NEAREST + 2, p=np.inf, distance_upper_bound=LARGEST_DIFFERENCE)
    found, crowded = {}, []
    for index, close in enumerate(closest):
        if close[-1] < count:  # The tree fills the places that it has no thumbnail for with `count`.
            crowded.append(index)
        elif alike := _earlier_and_alike(values, index, np.sort(close)):
            distances = np.linalg.norm(values[alike] - values[index], axis=1)
            # Others may be nearer still, though a small part of them differs.
            if tree.query_ball_point(means[index], distances.max() / BLOCK + 0.01, return_length=True) > NEAREST + 1:
                crowded.append(index)
            else:
                found[index] = [alike[place] for place in distances.argsort(kind="stable")]
    if crowded:
        search = NearestNeighbors(n_neighbors=NEAREST + 1).fit(values)
        for index, nearest in zip(crowded, search.kneighbors(values[crowded], return_distance=False), strict=True):
            found[index] = _earlier_and_alike(values, index, nearest[nearest != index][-NEAREST:])
    return sorted((index, alike) for index, alike in found.items() if alike)


def _earlier_and_alike(values: NDArray[np.float32], index: int, others: NDArray[np.intp]) -> list[int]:
    earlier = others[others < index]
    differences = np.abs(values[earlier] - values[index])
    is_alike = (differences.mean(1) < TYPICAL_DIFFERENCE) & (differences.max(1) < LARGEST_DIFFERENCE)
    return list(map(int, earlier[is_alike]))
