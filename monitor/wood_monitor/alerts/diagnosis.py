"""Why a source's notes do not fit its frames. Each usual cause pairs the notes anew, and is tested on how they fit.

With random mismatches, any other pairing is as bad as the one that came, so no cause is named.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from wood_monitor.messages import Alert, Diagnosis, NoteCause
from wood_monitor.packed_embeddings import Vectors, unpack

MAX_LAG = 5
MIN_RECORDS = 12
# An incident may fire on fewer. A new pairing of so few must win by more standard errors.
FEWEST_RECORDS = 8
# A cause must win back this share of the fit that was lost, and be this many standard errors from winning none.
MIN_RECOVERY = 0.5
MIN_STANDARD_ERRORS = 4
# Of the lost fit too. Cameras that show the same thing cannot be told apart.
MIN_LEAD = 0.15
# Stands in for a source that has sent too few normal pairs. Those may be wrong ones that passed.
LOW_USUAL_FIT = 0.3
SAME_NOTE, STUCK_SHARE, USUAL_REPEATS = 0.995, 0.8, 0.7

Places = NDArray[np.intp]


class RecentEmbeddings(NamedTuple):
    """The times and the unit vectors of a source's latest pairs, the oldest first."""

    times: NDArray[np.float64]
    images: Vectors
    texts: Vectors

    def latest(self, count: int) -> "RecentEmbeddings":
        return RecentEmbeddings(self.times[-count:], self.images[-count:], self.texts[-count:])


def diagnose(
    source: str, own: RecentEmbeddings, normal: Sequence[bytes], others: Callable[[], Mapping[str, RecentEmbeddings]]
) -> Diagnosis | None:
    """Test for a stuck note, for notes that lag or lead, and for another source's notes. None if no cause fits.

    `normal` holds packed embeddings of the source's pairs from before the fault.
    """
    images, texts = unpack(normal)
    usual_fit = float(_fits(images, texts).mean()) if len(normal) >= MIN_RECORDS else LOW_USUAL_FIT
    compared = {name: other for name, other in others().items() if name != source and len(other.times) >= MIN_RECORDS}
    recoveries = {name: _recovery_from(own, other, usual_fit) for name, other in compared.items()}
    fitting = sorted(
        (name for name in compared if recoveries[name] >= MIN_RECOVERY), key=lambda name: -recoveries[name]
    )
    # In a swap, the other's notes also fit our frames.
    partner = next((name for name in fitting if _recovery_from(compared[name], own, usual_fit) >= MIN_RECOVERY), None)
    if _is_one_note(own.texts) and _changed_with_most_frames(texts) and not partner:
        return Diagnosis(cause="stuck", summary="every frame comes with the same note")
    if lag := _find_lag(own, usual_fit):
        return _with_rival(lag, source, partner or fitting[0], bool(partner)) if fitting else lag
    best, second, *_ = *sorted(recoveries.values(), reverse=True), 0.0, 0.0
    if not fitting or best - second < MIN_LEAD:
        return None
    return Diagnosis(cause="other_source", other_source=fitting[0], summary=f"{source}'s notes fit {fitting[0]}")


def traced_cause(alert: Alert) -> Diagnosis | None:
    """The alert's diagnosis, if it is one of those here. They say more than that of single frames."""
    return alert.diagnosis if alert.diagnosis and alert.diagnosis.cause in get_args(NoteCause) else None


def _with_rival(lag: Diagnosis, source: str, other: str, is_swap: bool) -> Diagnosis:
    """Along a belt, the next camera's notes are one's own, a little later."""
    if is_swap:
        summary = f"{source}'s notes fit {other}, or else the {lag.summary}"
        return Diagnosis(cause="other_source", other_source=other, lag=lag.lag, summary=summary)
    return Diagnosis(cause="lag", other_source=other, lag=lag.lag, summary=f"{lag.summary}, or else are {other}'s")


def _changed_with_most_frames(texts: Vectors) -> bool:
    """Where one note usually serves many frames, a run of the same note shows nothing."""
    return len(texts) >= MIN_RECORDS and bool((_fits(texts[1:], texts[:-1]) > SAME_NOTE).mean() < USUAL_REPEATS)


def _is_one_note(texts: Vectors) -> bool:
    """Most of them, since an incident's first records may be from before the fault."""
    return len(texts) >= MIN_RECORDS and bool((texts @ texts[-1] > SAME_NOTE).mean() > STUCK_SHARE)


def _find_lag(own: RecentEmbeddings, usual_fit: float) -> Diagnosis | None:
    recoveries, places = {}, np.arange(len(own.times))
    for lag in (*range(1, MAX_LAG + 1), *range(-1, -MAX_LAG - 1, -1)):
        notes = places[np.isin(places - lag, places)]
        recoveries[lag] = _recovery(own, notes, own.images[notes - lag], usual_fit)
    lag = max(recoveries, key=recoveries.__getitem__)
    if recoveries[lag] < MIN_RECOVERY:
        return None
    distance = "one record" if abs(lag) == 1 else f"{abs(lag)} records"
    return Diagnosis(cause="lag", lag=lag, summary=f"notes run {distance} {'behind' if lag > 0 else 'ahead'}")


def _recovery_from(own: RecentEmbeddings, other: RecentEmbeddings, usual_fit: float) -> float:
    return max(_recovery(own, notes, other.images[frames], usual_fit) for notes, frames in _in_step(own, other))


def _in_step(own: RecentEmbeddings, other: RecentEmbeddings) -> Iterator[tuple[Places, Places]]:
    """Each note with the other source's frame before it, after it, or nearest to it, since cameras fire apart."""
    gap = np.median(np.diff(other.times))
    (notes,) = np.nonzero((own.times >= other.times[0] - gap) & (own.times <= other.times[-1] + gap))
    times, last = own.times[notes], len(other.times) - 1
    before = (np.searchsorted(other.times, times, "right") - 1).clip(0, last)
    after = np.searchsorted(other.times, times).clip(0, last)
    nearest = np.where(times - other.times[before] <= other.times[after] - times, before, after)
    return ((notes, frames) for frames in (before, after, nearest))


def _recovery(own: RecentEmbeddings, notes: Places, images: Vectors, usual_fit: float) -> float:
    """The share of their lost fit that `notes` get back from `images`, or 0 if chance could explain it."""
    if len(notes) < FEWEST_RECORDS:
        return 0
    texts = own.texts[notes]
    # Notes that are always wrong fit worse than chance, and so any other pairing would seem to mend them.
    present = max(_fits(own.images[notes], texts), texts @ own.images[notes].mean(0), key=lambda fits: fits.mean())
    gains, lost = _fits(images, texts) - present, usual_fit - present.mean()
    needed = MIN_STANDARD_ERRORS * max(MIN_RECORDS / len(notes), 1)
    if lost <= 0 or gains.mean() <= needed * gains.std(ddof=1) / np.sqrt(len(gains)):
        return 0
    return float(gains.mean() / lost)


def _fits(images: Vectors, texts: Vectors) -> Vectors:
    cosines: Vectors = np.einsum("nk,nk->n", images, texts)
    return cosines
