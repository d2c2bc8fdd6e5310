"""Several sources side by side, in memory. The daemon, `replay` and `budget` all step their frames through this."""

from collections.abc import Mapping
from typing import Any

import structlog

from wood_monitor.messages import Verdict
from wood_monitor.settings import Settings
from wood_monitor.sources.observation import Observation
from wood_monitor.sources.source import Outcome, Source
from wood_monitor.sources.threshold import Threshold
from wood_monitor.views.memory import Stored, View
from wood_monitor.views.picture import Map

log = structlog.get_logger(__name__)


class Sources(dict[str, Source]):
    """By name. It gives each the view that the model has of it, and tells it of the others' views."""

    def __init__(self, settings: Settings, model_version: str = "", seeds: Mapping[str, Stored] = {}) -> None:
        self.foreign_templates: Mapping[str, Map] = {}  # Of the sources that other processes own.
        self._settings, self.model_version = settings, model_version
        self._seeds = seeds
        self._seed_views: dict[str, View] = {}
        self._seed_templates: dict[str, Map] = {}
        self._templates: dict[str, tuple[list[str], Map]] = {}

    def __missing__(self, name: str) -> Source:
        return self.setdefault(name, Source(name=name))

    def use_model(self, version: str, seeds: Mapping[str, Stored]) -> None:
        """`seeds` are the views that `fit` learned, by source."""
        if version != self.model_version:
            self.model_version, self._seeds, self._seed_views, self._seed_templates = version, seeds, {}, {}

    def step(self, frame: Observation, **circumstances: Any) -> Outcome:
        """Put a frame through `Source.step`, which takes the `circumstances`."""
        if not frame.has_known_source:  # No good frame would ever resolve an incident of a source that does not exist.
            return Outcome(frame.verdict(None, Threshold(0, "reference")), [])
        source, settings = self[frame.source], self._settings.of(frame.source)
        if self.has_seed(frame.source) and source.seeded_by != self.model_version:
            seed = self._seed_view(frame.source).model_copy(deep=True)
            source.learned.view = source.learned.view.seeded(seed)
            source.seeded_by = self.model_version
        was_at_limit = source.threshold.is_at_limit
        outcome = source.step(frame, settings, self._all_templates, **circumstances)
        if source.threshold.is_at_limit and not was_at_limit:
            log.warning("calibration_at_limit", source=source.name, offset=source.threshold.offset)
        return outcome

    def first_verdict(self, frame: Observation) -> Verdict:
        """What a frame would get as the first of its source, which starts from the model's knowledge."""
        fresh = Sources(self._settings, self.model_version, self._seeds)
        fresh._seed_views = self._seed_views
        return fresh.step(frame).verdict

    def has_seed(self, name: str) -> bool:
        return name in self._seeds and self._settings.of(name).fixed_view is not False

    def is_settled(self, name: str) -> bool:
        return name in self and self[name].is_settled

    def forget(self, name: str) -> None:
        del self[name]
        self._templates.pop(name, None)

    def rolling_thresholds(self) -> list[float]:
        """Of the sources that have one of their own."""
        known = (each.threshold for each in self.values() if each.threshold.reference.max_offset)
        return [each.current.value for each in known if each.current.calibration == "rolling"]

    def template_of(self, name: str) -> Map | None:
        """The outlines of a source's fixed view. They are the same object until its key frames change."""
        view = self[name].learned.view
        if not view.is_fixed or not (keys := [key.id for key in view.keys.trusted]):
            return None
        if name not in self._templates or self._templates[name][0] != keys:
            self._templates[name] = keys, view.keys.template()
        return self._templates[name][1]

    def _seed_view(self, name: str) -> View:
        if name not in self._seed_views:
            self._seed_views[name] = View.unpack(self._seeds[name])
        return self._seed_views[name]

    def _all_templates(self) -> dict[str, Map]:
        self._seed_templates = self._seed_templates or {
            name: self._seed_view(name).keys.template() for name in self._seeds
        }
        own = {name: template for name in self if (template := self.template_of(name)) is not None}
        return {**self._seed_templates, **self.foreign_templates, **own}
