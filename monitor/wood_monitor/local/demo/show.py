"""Runs the demo: the real commands, as child processes, against real servers."""

import json
import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path

from pydantic import SecretStr
from rich.console import Console
from rich.live import Live

from wood_monitor.commands.decisions import accept_incident
from wood_monitor.data.manifest import Row
from wood_monitor.errors import WoodError
from wood_monitor.kafka import clients
from wood_monitor.kafka.follower import Follower, describe
from wood_monitor.kafka.sender import Sender
from wood_monitor.local.children import free_port
from wood_monitor.local.demo.scoreboard import Scoreboard
from wood_monitor.local.demo.script import TURNED, Script, Shot, footage_script, own_script, rendered_script
from wood_monitor.local.servers import Stack, local_stack
from wood_monitor.messages import SHORT_ID, Alert, Verdict
from wood_monitor.settings import ENVIRONMENT_PREFIX, OUTPUT_ROLES, Settings

PACE = {"join_window_s": 5, "join_disorder_s": 0.5, "batch_size": 8}
# The user's pairs are dealt out as single photographs, whose incidents would take hundreds of frames.
PHOTOGRAPHS = {"fixed_view": False, "alert_limit": 4, "alert_slack": 0.3}
# A fixed camera's fault must last some seconds, so its footage cannot be played faster.
FOOTAGE_PER_S, PHOTOGRAPHS_PER_S = 4, 8
MAX_IN_FLIGHT = 24
ACCEPTED_AFTER = 0.55  # This share of the frames, so that the false alarm can be seen first.
SILENCE_TIMEOUT_S = 180
LAST_ALERTS_WAIT_S = 2
MONITOR = (sys.executable, "-m", "wood_monitor")
TRAINER = (sys.executable, "-m", "wood_trainer")

console = Console(markup=False, highlight=False)


def run_demo(rows: Sequence[Row] | None, backbone: str, stay: bool) -> None:
    """Start the servers, fit a model, and stream staged faults through the monitor. With no `rows`, render some."""
    is_footage = not rows or rows[0].is_footage
    script = rendered_script() if not rows else footage_script(rows) if is_footage else own_script(rows)
    notes = {} if script.training[0].has_text else {"notes": False}
    if rows:
        console.print(f"A sample of your pairs: {len(script.training)} to train on, and others to stream.")
    else:
        console.print("SYNTHETIC DATA: rendered workbenches. It shows the workings, and says nothing of accuracy.")
    _announce("1/4 Starting Apache Kafka and Redis")
    with local_stack() as stack:
        console.print(f"Kafka at {stack.kafka_address}, Redis at {stack.redis_url}")
        _announce("2/4 Training a small model (the backbone is downloaded once)")
        model = _fit(stack, script, backbone, notes)

        _announce("3/4 Starting the monitor")
        changes = PACE | ({} if is_footage else PHOTOGRAPHS) | notes
        defaults = {name: Settings.model_fields[name].default or "by hardware" for name in changes}
        listed = ", ".join(f"{name} {value} (default {defaults[name]})" for name, value in changes.items())
        console.print(f"To be quick, it has {listed}. All else is at its default.")
        settings = Settings.model_construct(kafka=stack.kafka_address, redis=SecretStr(stack.redis_url))
        clients.ensure_daemon_topics(settings)
        flags = [f"--model={model}", f"--kafka={stack.kafka_address}", f"--redis={stack.redis_url}"]
        port = free_port()
        daemon = stack.children.start(
            "The monitor", [*MONITOR, "run", *flags, f"--http-port={port}"], _environment(changes)
        )
        console.print(f"Its console will be at http://127.0.0.1:{port}/ until the demo ends.")

        def check_running() -> None:
            stack.check_running()
            daemon.check_running()

        _announce("4/4 Streaming five cameras: some go wrong for a while, and one is new to the model")
        with clients.explained(settings):
            board = _stream(script.shots, FOOTAGE_PER_S if is_footage else PHOTOGRAPHS_PER_S, settings, check_running)
        console.print(board.summary())
        if stay:
            console.print(f"The console stays at http://127.0.0.1:{port}/ until Ctrl-C.")
            with suppress(SystemExit):  # The signal that ends it is no failure now.
                while True:
                    check_running()
                    time.sleep(1)
        if status := stack.children.stop(daemon):
            raise daemon.failure(f"stopped with status {status}")

    if board.repeated_verdicts:
        raise WoodError(f"{board.repeated_verdicts} frames got a second verdict")
    console.print(f"Each of the {len(script.shots)} frames got one verdict.")
    if rows:
        console.print("This model saw only a sample. `wood-trainer fit` on all of your pairs will catch more.")
        if not is_footage:
            console.print("They were taken as single photographs. For fixed cameras, give videos or folders of frames.")
    elif not board.saw_a_fault_fire_and_resolve():
        raise WoodError("no staged fault made an alert fire and resolve")
    else:
        console.print("The data was synthetic. Try your own pairs: wood-monitor demo --data MANIFEST")


def _announce(step: str) -> None:
    console.print(f"\n{step}", style="bold")


def _environment(changes: Mapping[str, float]) -> dict[str, str]:
    """Leave out the user's own settings, which could name their real topics, except those for hardware."""
    kept = {f"{ENVIRONMENT_PREFIX}DEVICE", f"{ENVIRONMENT_PREFIX}PRECISION"}
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name in kept or not name.upper().startswith(ENVIRONMENT_PREFIX)
    }
    return inherited | {f"{ENVIRONMENT_PREFIX}{name.upper()}": str(value) for name, value in changes.items()}


def _fit(stack: Stack, script: Script, backbone: str, changes: Mapping[str, float]) -> Path:
    folder = stack.children.folder
    training = _write_manifest(script.training, folder / "training")
    outliers = _write_manifest(script.outliers, folder / "outliers")
    flags = [f"--outliers={outliers}", f"--backbone={backbone}", f"--out={folder / 'model'}"]
    trainer = stack.children.start(
        "The trainer", [*TRAINER, "fit", training, *flags], _environment(changes), quiet=False
    )
    if status := stack.children.wait(trainer):
        raise trainer.failure(f"failed with status {status}")
    return folder / "model"


def _write_manifest(rows: Sequence[Row], folder: Path) -> Path:
    folder.mkdir()
    with (folder / "pairs.jsonl").open("w") as manifest:
        for number, row in enumerate(rows):
            (folder / str(number)).write_bytes(row.read_image())
            fields = {"image": str(number), "text": row.text if row.has_text else None}
            fields |= {"category": row.category, "group": row.group}
            fields |= {"source": row.source, "time": "" if row.time is None else str(row.time)}
            manifest.write(json.dumps(fields) + "\n")
    return folder / "pairs.jsonl"


def _stream(shots: Sequence[Shot], per_s: float, settings: Settings, check_running: Callable[[], None]) -> Scoreboard:
    """Send no faster than the monitor answers, so that the table shows the present."""
    board, turned = Scoreboard(shots), {shot.source for shot in shots if shot.staged == TURNED}
    false_alarms: list[str] = []
    sent, next_send, last_heard = 0, 0.0, time.monotonic()
    with (
        closing(Sender(settings)) as sender,
        closing(Follower(settings, OUTPUT_ROLES, from_start=True)) as follower,
        Live(board.live(), console=console, auto_refresh=False) as view,
    ):
        while len(board.verdicts) < len(shots) or time.monotonic() - last_heard < LAST_ALERTS_WAIT_S:
            check_running()
            if time.monotonic() - last_heard > SILENCE_TIMEOUT_S:
                raise WoodError(f"no verdict came for {SILENCE_TIMEOUT_S} s, with {sent - len(board.verdicts)} due")
            if sent < min(len(shots), len(board.verdicts) + MAX_IN_FLIGHT) and time.monotonic() >= next_send:
                shot = shots[sent]
                sender.send(shot.id, shot.source, shot.image, shot.text)
                sender.confirm()
                sent, next_send = sent + 1, time.monotonic() + 1 / per_s
            if messages := follower.poll(0.25 / per_s):
                last_heard = time.monotonic()
                for message in messages:
                    board.add(message)
                    if not isinstance(message, Verdict):
                        console.print(describe(message), soft_wrap=True)
                    if isinstance(message, Alert) and message.state == "firing" and message.source in turned:
                        false_alarms.append(message.incident_id)
                view.update(board.live(), refresh=True)
            while false_alarms and len(board.verdicts) > ACCEPTED_AFTER * len(shots):
                incident = false_alarms.pop()[:SHORT_ID]
                console.print(f"That camera was turned on purpose, so: wood-monitor accept {incident}", style="bold")
                try:
                    console.print(accept_incident(settings, incident, TURNED))
                except WoodError as refusal:  # With the user's footage, it may be about the notes.
                    console.print(str(refusal))
    console.line()
    return board
