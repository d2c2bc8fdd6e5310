"""Prints the public interface, one name on each line. A release saves that in tests/data/interface."""

import inspect
from unittest.mock import MagicMock

import typer.main
from prometheus_client.metrics import MetricWrapperBase
from pydantic import SecretStr

import wood_monitor
import wood_monitor.cli
import wood_trainer.cli
from wood_monitor import messages, metrics
from wood_monitor.console.guard import Guard
from wood_monitor.console.routes import console_routes
from wood_monitor.console.server import _new_app
from wood_monitor.settings import Settings


def interface():
    return sorted({*_flags(), *_settings(), *_fields(), *_metrics(), *_routes(), *_python()})


def _flags():
    for program, module in (("wood-monitor", wood_monitor.cli), ("wood-trainer", wood_trainer.cli)):
        for name, command in typer.main.get_command(module.app).commands.items():
            yield f"command {program} {name}"
            for parameter in command.params:
                for flag in (*parameter.opts, *parameter.secondary_opts):
                    yield f"command {program} {name} {flag}"


def _settings():
    for name, field in Settings.model_fields.items():
        default = field.default.get_secret_value() if isinstance(field.default, SecretStr) else field.default
        yield f"setting {name} = {default}"


def _fields():
    for name in ("Verdict", "Alert", "DeadLetter", "Label", "Rebaseline", "Diagnosis", "Shadow", "Region", "Position"):
        yield from (f"field {name}.{field}" for field in getattr(messages, name).model_fields)


def _metrics():
    for metric in vars(metrics).values():
        if isinstance(metric, MetricWrapperBase):
            yield " ".join(["metric", metric._name, metric._type, *metric._labelnames])


def _routes():
    router = console_routes(Settings(), MagicMock(), MagicMock(), MagicMock())
    app = _new_app(router, {}, None, Guard(None, True), lambda: None)
    for route in (*router.routes, *(each for each in app.routes if hasattr(each, "methods"))):
        yield from (f"route {method} {route.path}" for method in route.methods)


def _python():
    yield from (f"python {name}" for name in wood_monitor.__all__)
    for name in ("__init__", "score", "score_many"):
        parameters = inspect.signature(getattr(wood_monitor.Detector, name)).parameters
        yield from (f"python Detector.{name} {place} {parameter}" for place, parameter in enumerate(parameters))


if __name__ == "__main__":
    print(*interface(), sep="\n")
