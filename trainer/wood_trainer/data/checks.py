"""What `fit` refuses in a set of pairs, and what it warns of."""

from collections.abc import Sequence
from dataclasses import replace

from wood_monitor.data.manifest import Row
from wood_monitor.data.row import Loaded
from wood_monitor.data.spool import Spool
from wood_monitor.errors import UnreadableError, WoodError
from wood_monitor.messages import DEFAULT_SOURCE
from wood_monitor.model.backbone import Backbone
from wood_monitor.terminal import notices, progress, warn
from wood_trainer.data.links import Links
from wood_trainer.heads.crossfit import FOLDS

# The fewest from which the default false-alarm rate of 5% can be set.
MIN_PAIRS = 20
FEW_PAIRS = 500
MANY_ROWS = 1000
FEW_FAMILIES = 12
MAX_SHARE_OF_ONE_TEXT = 0.7
MIN_MISALIGNED_AUROC = 0.7


def readable_rows(rows: Sequence[Row], backbone: Backbone, label: str) -> list[Row]:
    """Return the rows whose images decode, with their pixels set aside, and warn of each other one."""
    usable, spool, loaded = [], Spool(), dict[object, Loaded]()
    for row in progress(rows, len(rows), f"Checking the {label}") if len(rows) >= MANY_ROWS else rows:
        try:
            if (key := (row.image, row.source)) not in loaded:
                loaded[key] = row.loaded or backbone.decoder.load(row, spool)
        except UnreadableError as error:
            warn(f"skipping {row.place} of the {label}: {error.detail}")
        else:
            usable.append(replace(row, loaded=loaded[key]))
    return usable


def without_a_sole_category(rows: list[Row], more: Sequence[Row] = ()) -> list[Row]:
    """Return `rows` and then `more`. If all of `rows` have one category, clear it from both, with a warning.

    With a single category every text would fit every image, which leaves no wrong pairing.
    """
    if len({row.category for row in rows}) != 1 or not rows[0].category:
        return [*rows, *more]
    warn("every pair has the same category, so it is ignored")
    return [replace(row, category="") if row.category == rows[0].category else row for row in (*rows, *more)]


def check_pairs(rows: Sequence[Row]) -> None:
    """Refuse too few pairs or families to fit on, and warn of whatever would make the model unreliable."""
    if len(rows) < MIN_PAIRS:
        advice = "; give more footage, or a higher --fps" if any(row.is_footage for row in rows) else ""
        raise WoodError(f"fit needs at least {MIN_PAIRS} readable pairs, and the manifest has {len(rows)}{advice}")
    links = Links.of(rows)
    sizes = links.family_ids.bincount()
    if (families := len(sizes)) < FOLDS:
        raise WoodError(f"fit needs at least {FOLDS} different images or groups, and the manifest has {families}")
    outcome = "the threshold will be unreliable; use smaller groups, or none"
    if 2 * sizes.max() > len(rows):
        largest = f"{int(sizes.max())} of the {len(rows)} pairs"
        warn(f"{largest} share a group or an image, and are held out together, so {outcome}")
    elif families < FEW_FAMILIES:
        warn(f"there are only {families} different images or groups, and each is held out whole, so {outcome}")
    _check_texts(rows, links)
    if len(rows) < FEW_PAIRS:
        warn(f"with only {len(rows)} pairs the false-alarm rate will be rough; 2,000 or more are best")


def check_pairing(misaligned_auroc: float | None) -> None:
    """Warn if held-out pairs with swapped texts were hard to tell from right ones, or none could be made."""
    if misaligned_auroc is None:
        _warn_of_texts("no two pairs that were held out together differ in both text and category")
    elif misaligned_auroc < MIN_MISALIGNED_AUROC:
        _warn_of_texts(f"swapped ones were told from right ones with an AUROC of only {100 * misaligned_auroc:.0f}")


def _check_texts(rows: Sequence[Row], links: Links) -> None:
    noted = {row.source for row in rows if row.has_text}
    if not noted:
        advice = "Unless the frames come from `capture`, run the monitor with WOOD_NOTES=false."
        notices.print(f"There are no notes, so the model checks pictures alone. {advice}")
        return
    if unnoted := sorted({row.source or DEFAULT_SOURCE for row in rows if row.source not in noted}):
        warn(f"{', '.join(unnoted)}: no notes, so give each `notes: false` under `sources` in the monitor's settings")
    if blank := [row.place for row in rows if row.source in noted and not row.text.strip()]:
        warn(f"{len(blank)} pairs have an empty text (first: {blank[0]}), and the model will learn that as normal")
    texts = links.text_ids[[index for index, row in enumerate(rows) if row.has_text]]
    if (commonest := int(texts.bincount().max()) / len(texts)) > MAX_SHARE_OF_ONE_TEXT:
        _warn_of_texts(f"{commonest:.0%} of them are the same, and another wording may be flagged")


def _warn_of_texts(cause: str) -> None:
    warn(f"the texts say too little to check a pairing: {cause}")
