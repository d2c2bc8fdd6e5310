"""`watch`: every part of the monitor on one machine, each started again if it dies."""

import json
import os
import socket
import sys
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import redis

from wood_monitor import redis_client
from wood_monitor.alerts.delivery import DeliveryError
from wood_monitor.alerts.people import people_of
from wood_monitor.alerts.replicas import Replicas
from wood_monitor.alerts.wording import what_is_wrong
from wood_monitor.commands.status import Fleet, read_fleet
from wood_monitor.errors import WoodError
from wood_monitor.local.children import Child, Children
from wood_monitor.local.data_folder import cap_topics, own_data_folder
from wood_monitor.local.servers import local_stack
from wood_monitor.messages import Problem
from wood_monitor.model.registry import IN_DATA_FOLDER, Registry
from wood_monitor.settings import ENVIRONMENT_PREFIX, Settings, changed
from wood_monitor.terminal import notices
from wood_monitor.text import printable

LOOK_S, FIRST_PAUSE_S, LONGEST_PAUSE_S, STEADY_S = 2, 1, 60, 300
# Our own lines tell of the cameras. After a crash, the monitor waits for its old session to end.
DEFAULTS = {"log_level": "error", "session_timeout_s": 6}


@dataclass
class Part:
    """A process that should keep running. One that `may_finish` is left alone once it has ended by itself."""

    start: Callable[[], Child]
    child: Child
    may_finish: bool = False
    started_at: float = 0
    due_at: float | None = None
    pause_s: float = FIRST_PAUSE_S

    def tend(self, now: float, on_relapses: Callable[[str], None]) -> None:
        if (status := self.child.process.poll()) is None or (status >= 0 and self.may_finish):
            return
        if self.due_at is None:
            if self.pause_s < LONGEST_PAUSE_S <= 2 * self.pause_s and now - self.started_at <= STEADY_S:
                on_relapses(f"{self.child.name} keeps stopping, with status {status}")
            self.pause_s = FIRST_PAUSE_S if now - self.started_at > STEADY_S else min(2 * self.pause_s, LONGEST_PAUSE_S)
            self.due_at = now + self.pause_s
            notices.print(f"{self.child.name} stopped with status {status}, and starts again in {self.pause_s:g} s")
        elif now >= self.due_at:
            self.started_at, self.due_at = now, None
            with suppress(WoodError):  # It has said why, and is tried again.
                self.child = self.start()


def watch_site(
    settings: Settings, config: Path | None, cameras: Mapping[str, object], only_files: bool, ports: tuple[int, int]
) -> None:
    """Run until a signal unwinds it. `ports` are for Kafka and Redis, unless the settings name servers."""
    if len(given := settings.model_fields_set & {"kafka", "redis"}) == 1:
        raise WoodError("set both `kafka` and `redis` to use your own servers, or neither")
    people = people_of(settings)

    def tell_people(summary: str) -> None:
        """The monitor may be in no state to."""
        for each in people:
            with suppress(DeliveryError):
                each.tell(Problem(kind="stalled", replica="watch", summary=summary, started_at=datetime.now(UTC)))

    with ExitStack() as cleanup:
        folder, parts = cleanup.enter_context(own_data_folder(settings)), []
        # The other parts read the same file, and get what differs in variables, since arguments are no secret.
        values: dict[str, object] = {
            "data": folder,
            "http_port": settings.http_port,
            "replica_id": settings.replica_id or socket.gethostname(),
        }
        values |= {name: value for name, value in DEFAULTS.items() if name not in settings.model_fields_set}
        if not given:
            notices.print(f"Starting Kafka and Redis, with their data in {folder}")
            stack = cleanup.enter_context(local_stack(*ports, kept=folder))
            parts += [Part(stack.start_kafka, stack.kafka), Part(stack.start_redis, stack.redis)]
            values |= {"kafka": stack.kafka_address, "redis": stack.redis_url}
            settings = changed(settings, values)
        client = cleanup.enter_context(redis_client.connect(settings))
        children = cleanup.enter_context(Children(is_gentle=True))
        values |= {"cameras": json.dumps(cameras)} | ({"model": settings.model} if settings.model else {})
        registry = Registry(settings.model or folder / IN_DATA_FOLDER)

        def has_model() -> bool:
            return registry.exists() and bool(registry.read().current)

        def part(name: str, program: str, *arguments: str, may_finish: bool = False) -> Part:
            def start() -> Child:
                own = values | ({"model": registry.root} if has_model() else {})
                variables = os.environ | {f"{ENVIRONMENT_PREFIX}{key.upper()}": str(own[key]) for key in own}
                command = [sys.executable, "-m", program, *arguments, *(["--config", str(config)] if config else [])]
                return children.start(name, command, variables, quiet=False)

            parts.append(Part(start, start(), may_finish, time.monotonic()))
            return parts[-1]

        if settings.model or has_model():
            notices.print("Loading the model. Its first verdicts can take a minute.")
        had_model, monitor = has_model(), part("The monitor", "wood_monitor", "run")
        _wait_until_running(monitor.child, client, settings)
        if not given:
            cap_topics(stack.client_settings(), settings)
        part("Capture", "wood_monitor", "capture", may_finish=only_files)
        if settings.retrain_every:
            flags = "--registry", str(registry.root), "--every", settings.retrain_every
            part("Retraining", "wood_trainer", "retrain", *flags)
        notices.print(f"The console is at {settings.console}/. Ctrl-C stops everything.")
        if not (settings.notify or settings.webhook_url or settings.alertmanager_url):
            notices.print("Alerts show here and in the console. Set `notify` to have them sent to someone.")
        shown: dict[str, str] = {}
        while True:
            if has_model() and not had_model:
                had_model = True
                notices.print("The monitor starts again, with its first model")
                children.stop(monitor.child)
                monitor.child = monitor.start()
            for each in parts:
                each.tend(time.monotonic(), tell_people)
            with suppress(redis.RedisError):
                states = _states(read_fleet(client, settings, time.time()), cameras)
                for name in (name for name in states if states[name] != shown.get(name)):
                    notices.print(f"{time.strftime('%H:%M:%S')} {printable(name)}: {printable(states[name])}")
                shown = states
            time.sleep(LOOK_S)


def _wait_until_running(monitor: Child, client: redis.Redis, settings: Settings) -> None:
    """A failure at the very start is a mistake that trying again would not mend."""
    started = time.time()
    while not any(each.at.timestamp() > started for each in Replicas(client, settings).running(datetime.now(UTC))):
        monitor.check_running()
        time.sleep(0.2)


def _states(fleet: Fleet, cameras: Collection[str]) -> dict[str, str]:
    """A few words for each source, which change seldom."""
    states = dict.fromkeys(cameras, "connecting")
    for each in fleet.sources:
        states[each.source] = (
            f"learning {(each.learned or 0) // 0.25 / 4:.0%}" if each.state == "learning" else each.state
        )
    # The last one written stands, which is the newest of those that are not recovering.
    for alert in sorted(fleet.incidents, key=lambda each: (each.incident_id not in fleet.recovering, each.fired_at)):
        is_unlisted = alert.reason == "silent" and alert.source not in cameras
        advice = " It is not in `cameras`. If it is gone for good, `wood-monitor retire` it."
        is_recovering = alert.incident_id in fleet.recovering
        states[alert.source] = "recovering" if is_recovering else what_is_wrong(alert) + advice * is_unlisted
    return states
