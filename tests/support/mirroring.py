"""A rig whose sources and alerts reach a real Redis, as a replica's do, with no Kafka and no thread."""

from types import SimpleNamespace

from scores import Rig
from wood_monitor.alerts.diagnoser import Diagnoser
from wood_monitor.alerts.outbox import Outbox
from wood_monitor.daemon.mirror import Mirror, Snapshot

FAULT, REPAIR = [9.0] * 60, [0.0] * 400


class MirroredRig(Rig):
    def __init__(self, client, **changes):
        super().__init__(**changes)
        self.outbox, self.diagnoser = Outbox(client, self.settings), Diagnoser(client, self.settings)
        self._mirror = Mirror(client, SimpleNamespace(owe=lambda job: job()), self.settings)

    def mirror(self, frames=()):
        """Write every source, and add these judged frames to the history."""
        sources = self.sources
        snapshots = {name: Snapshot.of(each, each.pack(), sources.template_of(name)) for name, each in sources.items()}
        self._mirror.note(snapshots, frames)
        self._mirror.flush()

    def publish(self, scores=(), source="cam", **fields):
        """Step through the scores, and return the alerts that had not been published."""
        self.score(scores, source, **fields)
        self.mirror()
        alerts, self.alerts = self.diagnoser.diagnosed(self.alerts), []
        self.outbox.add(alerts)
        return alerts
