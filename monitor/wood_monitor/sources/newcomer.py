"""A source that the model was not fitted on: whether it is strange to the model, and what it learns by itself."""

from functools import cached_property

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from wood_monitor.messages import Sample, Scores
from wood_monitor.sources.observation import Observation
from wood_monitor.sources.threshold import Reference
from wood_monitor.stations.station import Station

# It is strange if this many of its first pairs look like a new domain.
TRIAL_PAIRS, STRANGE_PAIRS = 10, 4
LEARNING_PAIRS = 100
# What looks like a scene may be a station in its first batch, so this many of its pairs wait for another note.
PAIRS_OF_A_SCENE = 50
SAMPLE_INTERVAL_S = 1
SAMPLE = TypeAdapter(Sample, config=ConfigDict(ser_json_bytes="base64", val_json_bytes="base64"))


class Newcomer(BaseModel):
    """One source under one model. Its JSON leaves out the `samples`, which are packed."""

    is_rebaselined: bool = False
    tried: int = 0
    strange: int = 0
    sampled_at: float = 0.0
    learned: float | None = None  # From 0 to 1, once it has begun to learn.
    count: int = 0
    samples: list[bytes] = Field(default=[], exclude=True)

    @property
    def is_strange(self) -> bool:
        return self.strange >= STRANGE_PAIRS

    @property
    def is_learning(self) -> bool:
        return self.learned is not None and self.learned < 1

    @cached_property
    def station(self) -> Station:
        """Only once it has `learned` all."""
        return Station.of(list(map(SAMPLE.validate_json, self.samples)), is_self_taught=True)

    def calibrated(self, frame: Observation, false_alarm_rate: float) -> Observation:
        """The frame, as scored by what it has learned."""
        assert frame.scores
        reference = Reference.of_station(self.station, false_alarm_rate)
        scores = self.station.calibrated(frame.scores, reference.lowest_threshold)
        return frame.model_copy(update={"scores": scores, "reference": reference})

    def meet(self, scores: Scores, reference: Reference) -> None:
        """Count a pair towards its trial."""
        if self.tried < TRIAL_PAIRS:
            self.tried += 1
            self.strange += (scores.factors or {}).get("new_domain", scores.score) > reference.high_cut

    def learn(self, sample: Sample, time: float, is_another_note: bool, is_scene: bool) -> None:
        """Keep a normal pair, unless it says little that the last one did not."""
        is_due = is_another_note or abs(time - self.sampled_at) >= SAMPLE_INTERVAL_S
        if is_due and not (is_scene and self.count >= PAIRS_OF_A_SCENE):
            self.samples.append(SAMPLE.dump_json(sample))
            self.count, self.sampled_at = len(self.samples), time
            self.learned = self.count / LEARNING_PAIRS
