"""Which pairs must stay on the same side of a split."""

from collections.abc import Sequence


def related_rows(identities: Sequence[str], groups: Sequence[str]) -> list[int]:
    """Number the rows so that those linked by an image or a group, however indirectly, share a number."""
    parents = list(range(len(identities)))

    def root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    for links in (identities, groups):
        first: dict[str, int] = {}
        for index, link in enumerate(links):
            if link:
                parents[root(index)] = root(first.setdefault(link, index))
    return [root(index) for index in range(len(parents))]
