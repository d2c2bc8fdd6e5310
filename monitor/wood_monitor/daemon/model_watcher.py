"""The models that serve. A registry's new version is loaded and warmed on a thread, while the old one works on."""

import threading
import time
from functools import partial
from pathlib import Path
from typing import get_args

import structlog

from wood_monitor import metrics
from wood_monitor.errors import WoodError
from wood_monitor.model.loading import load_scorer
from wood_monitor.model.registry import Outcome, Registry
from wood_monitor.model.scorer import Scorer
from wood_monitor.settings import Settings
from wood_monitor.sources.inspection import Inspector, ServingModels

log = structlog.get_logger(__name__)

POLL_S = 0.5
RETRY_S = 60


class ModelWatcher:
    """Loads the serving models, and swaps them when the registry's pointer changes.

    `serving` is replaced whole, so any thread may read it.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._registry = Registry(settings.model_folder())
        self._retry_at: dict[str | None, float] = {}
        self._closed = threading.Event()
        self._watcher = threading.Thread(target=self._watch, name="models", daemon=True)
        self._is_registry = self._registry.exists()
        self._first_failures: dict[str, Exception] = {}
        self.serving = ServingModels(self._first_that_loads() if self._is_registry else self._load(self._registry.root))
        _show_in_metrics(self.serving)

    def start_watching(self) -> None:
        """Start the thread that follows the registry. For a plain model folder, do nothing."""
        if self._is_registry:
            for version, error in self._first_failures.items():
                self._note_failure(version, error)
            for outcome in get_args(Outcome):
                metrics.RETRAIN_TIME.labels(outcome).set_function(partial(self._registry.last_report_time, outcome))
            self._watcher.start()

    def close(self) -> None:
        self._closed.set()
        if self._watcher.is_alive():
            self._watcher.join()  # Python aborts if it exits under a thread that is inside torch.

    def follow_registry(self) -> None:
        """Serve what the pointer names, as far as it loads."""
        try:
            pointer = self._registry.read()
        except (WoodError, OSError) as error:
            return self._note_failure(None, error)
        if current := self._provide(pointer.current):
            self._serve(ServingModels(current, None if current is self.serving.shadow else self.serving.shadow))
        shadow = self._provide(pointer.shadow)
        self._serve(self.serving._replace(shadow=None if shadow is self.serving.current else shadow))
        metrics.MODEL_BEHIND.set(not current or bool(pointer.shadow and not shadow))
        return None

    def _watch(self) -> None:
        while not self._closed.wait(POLL_S):
            self.follow_registry()

    def _first_that_loads(self) -> Inspector:
        """So that a restart does not stop a replica which a bad version had left serving."""
        for version in (self._registry.current(), *self._registry.read().earlier):
            try:
                return self._load(self._registry.folder_of(version))
            except Exception as error:
                self._first_failures[version] = error.with_traceback(None)
        raise next(iter(self._first_failures.values()))

    def _provide(self, version: str | None) -> Inspector | None:
        for served in filter(None, self.serving):
            if served.version == version:
                return served
        if version is None or time.monotonic() < self._retry_at.get(version, 0):
            return None
        try:
            served = self._load(self._registry.folder_of(version), self.serving.current.scorer)
            if served.version != version:
                raise WoodError(f"its folder holds version {served.version}")
        except Exception as error:  # Whatever is wrong with it, the old one must keep serving.
            self._note_failure(version, error)
            return None
        return served

    def _load(self, folder: Path, beside: Scorer | None = None) -> Inspector:
        scorer = load_scorer(self._settings, folder, beside)
        inspector = Inspector(scorer, self._settings)
        scorer.warm()
        return inspector

    def _serve(self, serving: ServingModels) -> None:
        if _versions(serving) != _versions(self.serving):
            self.serving = serving
            log.info("model_changed", **_versions(serving))
            _show_in_metrics(serving)

    def _note_failure(self, version: str | None, error: Exception) -> None:
        """`version` is None where the pointer itself cannot be read."""
        metrics.MODEL_BEHIND.set(1)
        if (now := time.monotonic()) >= self._retry_at.get(version, 0):
            self._retry_at[version] = now + RETRY_S
            log.error("model_load_failed", version=version, error=str(error))


def _show_in_metrics(serving: ServingModels) -> None:
    metrics.MODEL.clear()
    for role, version in _versions(serving).items():
        metrics.MODEL.labels(role, version).set(1)


def _versions(serving: ServingModels) -> dict[str, str]:
    return {role: served.version for role, served in serving._asdict().items() if served}
