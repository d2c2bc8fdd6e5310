"""One source's calibration, by `fit` or by its own first frames. docs/judging.md gives the method."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel

from wood_monitor.messages import DEFAULT_SOURCE, OOD_REASONS, Sample, Scores
from wood_monitor.stations.things import Measures, Things, Values
from wood_monitor.stations.vocabulary import FEW_WORDS, Vocabulary

MAX_SAMPLES = 256
# Where pairs have no groups, this many neighbours in time are held out together, since they are alike.
STRETCH = 10
# Rarity is counted from where this share of a measure's normal values begins, and up to a cap.
TAIL_SHARE, MAX_FACTOR = 0.1, 8
LEAST_TAIL_LENGTH = 0.3  # In standard deviations, since a few samples say little of a tail.
# Odd pictures are common in normal traffic, so their rarity counts this much less.
ODD_PICTURE_ALLOWANCE = 2
# Above this factor, damage also explains why a picture is strange and fits its note badly.
PLAIN_DAMAGE = 3


class Tail(NamedTuple):
    """The upper end of a measure's normal values, taken as exponential."""

    start: float
    length: float

    @classmethod
    def of(cls, normal: Values) -> Self:
        start = float(np.quantile(normal, 1 - TAIL_SHARE))
        length = (normal - start).clip(min=0).mean() / TAIL_SHARE
        return cls(start, max(length, LEAST_TAIL_LENGTH * normal.std(), 1e-6))

    def rarity(self, values: Values) -> Values:
        """The logarithm of how much rarer each is than the tail's start."""
        return np.minimum((values - self.start) / self.length, MAX_FACTOR)


class Tails(NamedTuple):
    """Of the measures for which there are no examples of a fault."""

    strangeness: Tail
    foreign: Tail
    damage: Tail
    unrelated: Tail


class Station(BaseModel, ser_json_bytes="base64", val_json_bytes="base64"):
    """A source's words, some of its normal pairs, and held-out `scores`.

    One that `is_self_taught` is strange to the model, whose factors then tell only of damage.
    """

    vocabulary: Vocabulary
    samples: list[Sample]
    groups: list[int]
    is_self_taught: bool
    new_note_share: float  # Of normal pairs, how many have a note that no other makes known.
    scores: list[float] = []

    @classmethod
    def of(cls, samples: Sequence[Sample], groups: Sequence[int] = (), is_self_taught: bool = False) -> Self:
        """From normal pairs in the order of time, whose factors are from a model that never saw them.

        Pairs that share a number in `groups` are held out together, unless one group is most of them.
        """
        if not groups or 2 * max(Counter(groups).values()) > len(groups):
            groups = [row // STRETCH for row in range(len(samples))]
        vocabulary = Vocabulary.of([each.note for each in samples])
        parts, usual = [set(vocabulary.parts(each.note)) for each in samples], set(vocabulary.words)
        counts = Counter(part for own in parts for part in own)
        is_new = np.array([any(counts[part] == 1 for part in own) for own in parts])
        rows = np.linspace(0, len(samples) - 1, min(len(samples), MAX_SAMPLES)).round().astype(int)
        kept = [samples[row]._replace(note=" ".join(sorted(usual & set(samples[row].note.split())))) for row in rows]
        share = (is_new.sum() + 0.5) / len(samples)
        station = cls(
            vocabulary=vocabulary,
            samples=kept,
            groups=[groups[row] for row in rows],
            is_self_taught=is_self_taught,
            new_note_share=share,
        )
        if station._has_own_scale:  # The regression is held out honestly only on its own samples.
            factors = station._factors(kept, station.things.held_out, is_new[rows])
        else:
            factors = np.array([each.factors for each in samples])
        station.scores = np.logaddexp.reduce(factors, 1).tolist()
        return station

    @cached_property
    def things(self) -> Things:
        return Things(self.samples, self.vocabulary, self.groups)

    def calibrated(self, scores: Scores, lowest_threshold: float) -> Scores:
        """The model's scores on this source's scale. One that may be flagged gets its diagnosis."""
        if not (sample := scores.sample):  # A picture alone.
            rarity = float(self._tails.damage.rarity(np.array(scores.score))) if self.is_self_taught else None
            return scores if rarity is None else scores._replace(score=rarity - ODD_PICTURE_ALLOWANCE)
        sample = sample._replace(note=self.vocabulary.mended(sample.note))
        if self._has_own_scale:
            (own,) = self._factors([sample], self.things.measure([sample]), [self.vocabulary.is_unknown(sample.note)])
            factors, score = dict(zip(OOD_REASONS, own.tolist(), strict=True)), float(np.logaddexp.reduce(own))
            scores = scores._replace(reason=OOD_REASONS[own.argmax()], score=score, factors=factors)
        if scores.score > lowest_threshold:
            return scores._replace(diagnosis=self.things.diagnosis(sample, scores))
        return scores

    @property
    def _has_own_scale(self) -> bool:
        """The model alone judges free text better than a few samples can, and under one note they add nothing."""
        return self.is_self_taught or (0 < len(self.vocabulary.words) <= FEW_WORDS and len(self.vocabulary.notes) != 1)

    def _factors(self, samples: Sequence[Sample], measures: Measures, is_unknown: ArrayLike) -> Values:
        """(N, 3) in the order of OOD_REASONS."""
        of_model = np.array([each.factors for each in samples])
        misaligned, foreign, noisy = of_model.T
        tails = self._tails
        new_domain = tails.strangeness.rarity(measures.strangeness) - ODD_PICTURE_ALLOWANCE
        if self.is_self_taught:
            unrelated = tails.unrelated.rarity(-np.array([each.cosine for each in samples]))
            misaligned = measures.misfit if self.things.can_tell_notes_apart else unrelated
            noisy = tails.damage.rarity(noisy) - ODD_PICTURE_ALLOWANCE
        else:
            misaligned = misaligned + measures.misfit
            new_domain = np.logaddexp(new_domain, tails.foreign.rarity(foreign))
        misaligned = misaligned.clip(-MAX_FACTOR, MAX_FACTOR)
        new_domain = np.where(is_unknown, new_domain.clip(min=-1) - math.log(self.new_note_share), new_domain)
        if self.vocabulary.notes:  # How well an unknown note fits cannot be told.
            misaligned = np.where(is_unknown, misaligned.clip(max=0), misaligned)
        ceiling = np.where((noisy > PLAIN_DAMAGE) & (of_model[:, -1] == of_model.max(1)), noisy - 1, np.inf)
        return np.column_stack([np.minimum(misaligned, ceiling), np.minimum(new_domain, ceiling), noisy])

    @cached_property
    def _tails(self) -> Tails:
        _, foreign, damage = np.array([each.factors for each in self.samples]).T
        unrelated = -np.array([each.cosine for each in self.samples])
        return Tails(*map(Tail.of, (self.things.held_out.strangeness, foreign, damage, unrelated)))


def station_of(source: str, stations: Mapping[str, Station]) -> Station | None:
    """A model whose pairs named no source has one station, which serves all."""
    return stations[DEFAULT_SOURCE] if stations.keys() == {DEFAULT_SOURCE} else stations.get(source)
