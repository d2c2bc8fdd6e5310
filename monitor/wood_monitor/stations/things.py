"""What passes one station: a ridge regression from its pictures to its words, on the encoder's vectors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from wood_monitor.messages import Diagnosis, Sample, Scores
from wood_monitor.stations.vocabulary import Vocabulary

VECTOR_TYPE = np.dtype("<f2")
# As a share of the pictures' mean squared distance from their centre.
RIDGE = 0.5
# A prediction counts as vague, rather than right or wrong, below this share of the notes' own spread.
VAGUE_SHARE = 0.5
LEAST_VARIANCE = 0.01  # Of an agreement, which is at most 1.
# Under a known note, a thing is new above this factor. An unknown note raises that by itself, so then the picture
# must be above a quantile of strangeness: the second one, if the note describes it as well as usual notes do.
NEW_THING_FACTOR, STRANGE_QUANTILES = 2, (0.9, 0.5)
DESCRIBING_QUANTILE = 0.25  # Of the normal pairs' cosines.

Values = NDArray[np.float64]


class Measures(NamedTuple):
    """Of N pairs. Each is higher for a worse one."""

    misfit: Values  # The log-likelihood ratio for the note of another of its pictures.
    strangeness: Values  # The logarithm of the picture's Mahalanobis distance.


class Things:
    """Fitted on a source's normal samples, which are held out together where they share a number in `groups`."""

    def __init__(self, samples: Sequence[Sample], vocabulary: Vocabulary, groups: Sequence[int]) -> None:
        self._vocabulary, self._columns = vocabulary, {word: place for place, word in enumerate(vocabulary.words)}
        vectors, bags = _vectors(samples), self._bags([each.note for each in samples])
        self._centre, self._spread = vectors.mean(0), _spread(vectors)
        self._usual_bag, self._vague = bags.mean(0), VAGUE_SHARE * _spread(bags)
        self._describing_cosine = float(np.quantile([each.cosine for each in samples], DESCRIBING_QUANTILE))
        self._known = known = (vectors - self._centre) / self._spread
        self._inverse = np.linalg.inv(known @ known.T + 1 + RIDGE * np.eye(len(known)))
        self._weights = self._inverse @ (said := bags - self._usual_bag)
        # A ridge regression's held-out errors and variances follow from blocks of its inverse, with no refitting.
        errors, variances = np.empty_like(said), np.empty(len(said))
        for group in set(groups):
            (rows,) = np.nonzero(np.equal(groups, group))
            block = np.linalg.inv(self._inverse[np.ix_(rows, rows)])
            errors[rows], variances[rows] = block @ self._weights[rows], block.diagonal() - RIDGE
        notes = np.array([each.note for each in samples])
        agreements = self._scaled(said - errors) @ _unit(said).T  # Of each picture with each note.
        right, wrong = agreements.diagonal(), agreements[notes[:, None] != notes]
        self._slope = self._midpoint = 0.0
        self.can_tell_notes_apart = bool(len(wrong))
        if self.can_tell_notes_apart:  # The ratio of two Gaussians with one variance.
            self._slope = max(right.mean() - wrong.mean(), 0) / max((right.var() + wrong.var()) / 2, LEAST_VARIANCE)
            self._midpoint = (right.mean() + wrong.mean()) / 2
        self.held_out = Measures(self._slope * (self._midpoint - right), np.log(variances))

    def measure(self, samples: Sequence[Sample]) -> Measures:
        """Of pairs that it was not fitted on."""
        predicted, strangeness = self._predict(samples)
        agreements = self._agreements(predicted, [each.note for each in samples])
        return Measures(self._slope * (self._midpoint - agreements), strangeness)

    def diagnosis(self, sample: Sample, scores: Scores) -> Diagnosis | None:
        """What is wrong with a pair that was flagged with these scores, unless its picture is damaged."""
        if scores.reason == "noisy" or not scores.factors:
            return None
        (predicted, (strangeness,)), notes = self._predict([sample]), self._vocabulary.notes
        fitting = notes[self._agreements(predicted, notes).argmax()] if notes else None
        if is_unknown := self._vocabulary.is_unknown(sample.note):
            quantile = STRANGE_QUANTILES[sample.cosine > self._describing_cosine]
            is_new = strangeness > np.quantile(self.held_out.strangeness, quantile)
        else:
            is_foreign = scores.reason == "new_domain" or scores.factors["new_domain"] > NEW_THING_FACTOR
            is_new = is_foreign or fitting == sample.note
        if is_new:
            return Diagnosis(cause="unfamiliar", summary="The picture shows something that this source has not shown.")
        what = "The note is unlike those of this source." if is_unknown else "The note does not fit the picture."
        summary = f'{what} "{fitting}" would fit.' if fitting else what
        return Diagnosis(cause="unknown_note" if is_unknown else "wrong_note", summary=summary, fitting_note=fitting)

    def _predict(self, samples: Sequence[Sample]) -> tuple[Values, Values]:
        """(N, V) each picture's words, centred, and (N,) the logarithm of that prediction's variance."""
        vectors = (_vectors(samples) - self._centre) / self._spread
        kernel = vectors @ self._known.T + 1
        return kernel @ self._weights, np.log((vectors**2).sum(1) + 1 - (kernel @ self._inverse * kernel).sum(1))

    def _bags(self, notes: Sequence[str]) -> Values:
        bags = np.zeros((len(notes), len(self._columns)))
        for row, note in enumerate(notes):
            bags[row, [self._columns[word] for word in note.split() if word in self._columns]] = 1
        return _unit(bags)

    def _agreements(self, predicted: Values, notes: Sequence[str]) -> Values:
        """About the cosine of each note's words with the predicted ones."""
        agreements: Values = (self._scaled(predicted) * _unit(self._bags(notes) - self._usual_bag)).sum(1)
        return agreements

    def _scaled(self, predicted: Values) -> Values:
        scaled: Values = predicted / np.hypot(np.linalg.norm(predicted, axis=1, keepdims=True), self._vague)
        return scaled


def _vectors(samples: Sequence[Sample]) -> Values:
    return np.stack([np.frombuffer(each.vector, VECTOR_TYPE) for each in samples]).astype(float)


def _spread(rows: Values) -> float:
    return max(float(np.sqrt(rows.var(0).sum())), 1e-6)


def _unit(rows: Values) -> Values:
    unit: Values = rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-6)
    return unit
