"""The pairs that a challenger trains on, and the sets that it never sees."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from wood_monitor.data.groups import related_rows
from wood_monitor.data.manifest import Row
from wood_monitor.model.inputs.texts import normalise_text
from wood_trainer.retraining.selection import scrambled

HELD_OUT_SHARE = 0.2
MAX_TESTED_IMAGES = 300


@dataclass(frozen=True)
class Base:
    """The first model's training set, split into `rows` to train on and `frozen` pairs kept for the gate."""

    rows: list[Row]
    frozen: list[Row]
    digest: str

    @classmethod
    def of(cls, rows: Sequence[Row]) -> "Base":
        """Set aside up to a fifth of the images as frozen pairs, in whole families where those are small enough.

        The split depends on the images' content, and not on their names or order.
        """
        images = [row.image_identity() for row in rows]
        room = min(HELD_OUT_SHARE * len(set(images)), MAX_TESTED_IMAGES)
        frozen = _whole_families(images, [row.group for row in rows], room)
        if len(frozen) < room / 2:  # The groups are too large to spare one, as when each is a camera.
            frozen = _whole_families(images, [""] * len(rows), room)
        return cls(
            [row for row, image in zip(rows, images, strict=True) if image not in frozen],
            _one_for_each_image(row for row, image in zip(rows, images, strict=True) if image in frozen),
            digest_of(rows),
        )


@dataclass(frozen=True)
class Pools:
    """The pairs that a challenger trains on, and those held out for each of the gate's three tests."""

    training: list[Row]
    frozen: list[Row]
    recent: list[Row]
    faults: list[Row]

    @classmethod
    def of(cls, base: Base, labelled: Sequence[Row], unlabelled: Sequence[Row]) -> "Pools":
        """Sort the pairs into pools, holding out about a fifth of the new unlabelled ones as `recent`.

        A pair that is labelled faulty is in `faults` alone, and one that comes twice counts once.
        """
        latest = {_identity(row): row for row in labelled}
        faults = {identity: row for identity, row in latest.items() if row.label == "ood"}
        frozen = {row.image_identity() for row in base.frozen}
        frozen_groups = {row.group for row in base.frozen} - {"", *(row.group for row in base.rows)}
        rows: dict[tuple[str, str], Row] = {}
        for row in (*base.rows, *latest.values(), *unlabelled):
            if (
                (identity := _identity(row)) not in faults
                and identity[0] not in frozen
                and row.group not in frozen_groups
            ):
                rows.setdefault(identity, row)
        trusted = {*latest, *map(_identity, base.rows)}
        families = related_rows([image for image, _ in rows], [row.group for row in rows.values()])
        # By content, so that what one run holds out, no other run has trained on.
        trained = {
            family
            for (identity, row), family in zip(rows.items(), families, strict=True)
            if identity in trusted or scrambled(row.group or identity[0])[0] >= 256 * HELD_OUT_SHARE
        }
        training = [row for row, family in zip(rows.values(), families, strict=True) if family in trained]
        recent = [row for row, family in zip(rows.values(), families, strict=True) if family not in trained]
        sound = [row for row in base.frozen if _identity(row) not in faults]
        return cls(training, sound, _one_for_each_image(recent)[:MAX_TESTED_IMAGES], list(faults.values()))


def digest_of(rows: Iterable[Row]) -> str:
    """A SHA-256 of the rows' images, texts, categories and groups, whatever their order."""
    lines = sorted(repr((*_identity(row), row.category, row.group)) for row in rows)
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()


def _whole_families(images: Sequence[str], groups: Sequence[str], room: float) -> set[str]:
    families, chosen = defaultdict(set), set[str]()
    for image, family in zip(images, related_rows(images, groups), strict=True):
        families[family].add(image)
    for members in sorted(families.values(), key=lambda members: scrambled(min(members))):
        if len(chosen) + len(members) <= room:
            chosen |= members
    return chosen


def _identity(row: Row) -> tuple[str, str]:
    return row.image_identity(), normalise_text(row.text)


def _one_for_each_image(rows: Iterable[Row]) -> list[Row]:
    return list({row.image_identity(): row for row in sorted(rows, key=lambda row: scrambled(_identity(row)))}.values())
