"""What the console's pages share."""

from types import SimpleNamespace

from wood_monitor.alerts.samples import Example
from wood_monitor.console import context
from wood_monitor.messages import Position
from wood_monitor.settings import load_settings


def test_a_topic_that_was_made_anew_does_not_show_its_former_notes(monkeypatch):
    finder = SimpleNamespace(find=lambda examples: [(None, f"note of {each.id}") for each in examples])
    monkeypatch.setattr(context, "KafkaLane", lambda _: SimpleNamespace(run=lambda job, _: job(None)))
    monkeypatch.setattr(context, "PairFinder", lambda *_: finder)
    shared = context.Context(load_settings(), None, None, lambda: None)
    frame = Position(topic="frames", partition=0, offset=7)
    for name in ("old", "new"):
        example = Example(id=name, at=0, reason=None, frame=frame, report=None)
        assert shared.notes([example], 1) == {frame: f"note of {name}"}
