"""The sources' state in memory, for the commands that go through the daemon's rules with no Redis."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime

from wood_monitor.settings import Settings
from wood_monitor.sources.picture_incidents import PictureIncidents
from wood_monitor.sources.record import SourceRecord
from wood_monitor.sources.rules import ModelFacts, SourceRules, SourceState, Step
from wood_monitor.sources.threshold import RollingThreshold
from wood_monitor.sources.verdict import Observation
from wood_monitor.views.memory import View
from wood_monitor.views.picture import Map


class OfflineStates:
    """Holds every source's state in memory.

    As in Redis, thresholds belong to a model, and views and incidents to their source.
    """

    def __init__(self, settings: Settings) -> None:
        self.records = defaultdict[str, SourceRecord](SourceRecord)
        self.views: dict[str, View] = {}
        self.settled: set[str] = set()
        self._settings = settings
        self._pictures = defaultdict[str, PictureIncidents](PictureIncidents)
        self._scores: dict[tuple[str, str], RollingThreshold] = {}

    def step(self, model: ModelFacts, source: str, frame: Observation, now: datetime) -> Step:
        """Put one frame through its source's rules, and keep the new state."""
        settings = self._settings.of(source)
        if (model.version, source) not in self._scores:
            self._scores[model.version, source] = model.new_threshold(settings)
        if model.learns_view(settings):
            self.views[source] = model.view_of(source, self.views.get(source))
        scores = self._scores[model.version, source]
        state = SourceState(scores, self.views.get(source), self.records[source], self._pictures[source])
        rules = SourceRules(source, model.version, self._settings, lambda: self._templates(model))
        step = rules.step(state, frame, now)
        (self.settled.add if state.is_settled else self.settled.discard)(source)
        return step

    def _templates(self, model: ModelFacts) -> Mapping[str, Map]:
        live = {
            source: view.keys.template() for source, view in self.views.items() if view.is_fixed and view.keys.trusted
        }
        return model.seed_templates() | live
