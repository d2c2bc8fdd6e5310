"""Which pairs must stay on the same side of a split."""

from collections.abc import Sequence

from scipy.cluster.hierarchy import DisjointSet


def related_rows(identities: Sequence[str], groups: Sequence[str]) -> list[int]:
    """Number the rows so that those linked by an image or a group, however indirectly, share a number."""
    families = DisjointSet(range(len(identities)))
    for links in (identities, groups):
        first: dict[str, int] = {}
        for index, link in enumerate(links):
            if link:
                families.merge(index, first.setdefault(link, index))
    return [families[index] for index in range(len(identities))]
