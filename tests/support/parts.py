"""Synthetic vectors of parts, and a rig that sends them past a station with no model."""

import numpy as np

from filming import CameraRig, film, seen
from wood_monitor.messages import Sample, Scores

KINDS, WIDTH = ["gear", "washer", "bolt"], 48
CENTRES = dict(zip([*KINDS, "spring"], np.random.default_rng(0).standard_normal((4, WIDTH)), strict=True))


def sample(rng, kind, note=None, cosine=0.1):
    vector = CENTRES[kind] + 0.25 * rng.standard_normal(WIDTH)
    return Sample(
        (vector / np.linalg.norm(vector)).astype("<f2").tobytes(), note or kind, cosine, (0, 0, rng.normal(-6))
    )


def scores_of_pair(own, misaligned=-5.0, new_domain=-5.0):
    factors = {"misaligned": misaligned, "new_domain": new_domain, "noisy": own.factors[-1]}
    score = float(np.logaddexp.reduce(list(factors.values())))
    return Scores(
        max(factors, key=factors.get), score, 0.5, factors=factors, sample=own._replace(factors=tuple(factors.values()))
    )


class StationRig(CameraRig):
    """By default the model finds every pair foreign, as it does a station that it has never seen."""

    def __init__(self, role="newcomer", has_view=False, **changes):
        super().__init__(**changes)
        self.role, self.has_view, self.rng = role, has_view, np.random.default_rng(1)

    def show(self, kinds, note=None, new_domain=9.0, misaligned=-5.0, cosine=0.1, lens=lambda frames: frames):
        verdicts = []
        for kind in kinds:
            scores = scores_of_pair(sample(self.rng, kind, note, cosine), misaligned, new_domain)
            view = seen(lens(film(1))[0], cosine=cosine) if self.has_view else {}
            verdicts.append(self.send(scores=scores, role=self.role, **view))
        return verdicts
