"""What a source has learned of its own normal traffic: its view, and a threshold under each recent model."""

from collections.abc import Mapping

import numpy as np
from pydantic import BaseModel

from wood_monitor.sources.observation import Observation
from wood_monitor.sources.threshold import SCORE_TYPE, RollingThreshold
from wood_monitor.views.memory import KEY_FIELD, View
from wood_monitor.views.picture import Picture

# Replicas change models at different moments, and a promotion may be rolled back.
KEPT_MODELS = 3


class Learned(BaseModel):
    """Its JSON leaves out the `arrays`, which are large and seldom change."""

    view: View = View()
    thresholds: dict[str, RollingThreshold] = {}  # By the model's version, the latest last.

    def threshold_for(self, frame: Observation, false_alarm_rate: float) -> RollingThreshold:
        """The threshold under the model that scored this frame."""
        threshold = self.thresholds.pop(frame.model_version, None) or RollingThreshold()
        self.thresholds = {**dict(list(self.thresholds.items())[1 - KEPT_MODELS :]), frame.model_version: threshold}
        threshold.calibrate(frame.reference, false_alarm_rate)
        return threshold

    def arrays(self) -> dict[str, bytes]:
        """The key frames and the scores, by name."""
        arrays = {KEY_FIELD + name: picture.pack() for name, picture in self.view.keys.pictures.items()}
        for version, threshold in self.thresholds.items():
            for name in ("window", "baseline"):
                if len(scores := getattr(threshold, name)):
                    arrays[f"{name}:{version}"] = scores.tobytes()
        return arrays

    def restore(self, arrays: Mapping[str, bytes]) -> None:
        """Take back what `arrays` gave. Raises KeyError or ValueError if a key frame is missing or damaged."""
        self.view.keys.pictures = {name: Picture.unpack(arrays[KEY_FIELD + name]) for name in self.view.keys.names()}
        for version, threshold in self.thresholds.items():
            for name in ("window", "baseline"):
                setattr(threshold, name, np.frombuffer(arrays.get(f"{name}:{version}", b""), SCORE_TYPE))
