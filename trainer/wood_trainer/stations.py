"""Each source's calibration, from its pairs' held-out factors."""

from collections.abc import Sequence

from torch import Tensor

from wood_monitor.data.grouping import grouped
from wood_monitor.data.manifest import Row
from wood_monitor.messages import DEFAULT_SOURCE, Sample
from wood_monitor.model.inputs.texts import normalise_text
from wood_monitor.stations.station import Station
from wood_monitor.stations.things import VECTOR_TYPE
from wood_trainer.data.checks import MIN_PAIRS
from wood_trainer.data.examples import Examples


def fit_stations(rows: Sequence[Row], examples: Examples, factors: Tensor) -> dict[str, Station]:
    """One for each source that has enough pairs with notes. `factors` are (N, 3), each from a fit without its row."""
    vectors, cosines = examples.images.numpy().astype(VECTOR_TYPE), (examples.images * examples.texts).sum(1).tolist()
    families = examples.links.family_ids.tolist()
    noted = sorted((index for index, row in enumerate(rows) if row.has_text), key=lambda index: rows[index].time or 0)
    by_source = grouped(noted, lambda index: rows[index].source or DEFAULT_SOURCE)

    def sample(index: int) -> Sample:
        note = normalise_text(rows[index].text)
        return Sample(vectors[index].tobytes(), note, cosines[index], tuple(factors[index].tolist()))

    return {
        source: Station.of(list(map(sample, own)), [families[index] for index in own])
        for source, own in by_source.items()
        if len(own) >= MIN_PAIRS
    }
