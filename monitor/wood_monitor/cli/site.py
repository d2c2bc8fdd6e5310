"""The commands that run a site's cameras and servers: `watch`, `capture` and `stack`."""

import signal
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from wood_monitor.capture.feeds import choose_feeds
from wood_monitor.errors import WoodError
from wood_monitor.settings import load_settings
from wood_monitor.settings.groups import LOCAL_KAFKA_PORT, LOCAL_REDIS_PORT
from wood_monitor.terminal.options import (
    ConfigOption,
    KafkaOption,
    ModelOption,
    PrefixOption,
    RedisOption,
    parse_duration,
)

USUAL_HTTP_PORT, CAP_INTERVAL_S = 9108, 5

LocationsArgument = Annotated[
    list[str] | None,
    typer.Argument(metavar="[URL_OR_FILE]...", help="RTSP, MJPEG, a snapshot or a video. Default: `cameras`."),
]
SourcesOption = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="The camera's name. Give one for each URL, in order.")
]
FpsOption = Annotated[float | None, typer.Option(metavar="N", help="Frames to send each second. Default: about 1.")]
DataOption = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Where to keep the data. Default: ~/.local/share/wood-monitor.")
]
PortOption = Annotated[int, typer.Option(min=1, max=65535)]


def watch(
    locations: LocationsArgument = None,
    source: SourcesOption = None,
    fps: FpsOption = None,
    data: DataOption = None,
    model: ModelOption = None,
    http_port: Annotated[int | None, typer.Option(help=f"For the console. Default: {USUAL_HTTP_PORT}.")] = None,
    kafka_port: PortOption = LOCAL_KAFKA_PORT,
    redis_port: PortOption = LOCAL_REDIS_PORT,
    config: ConfigOption = None,
) -> None:
    """Watch cameras with Kafka, Redis, capture, the monitor and its console, until SIGTERM or SIGINT."""
    settings = load_settings(config, data=data, model=model, http_port=http_port, capture_fps=fps)
    settings = settings.model_copy(update={"http_port": settings.http_port or USUAL_HTTP_PORT})
    feeds = choose_feeds(locations or [], source or [], fps, settings)
    if settings.retrain_every:
        parse_duration("retrain_every", settings.retrain_every)

    from wood_monitor.local.site import watch_site

    exit_on_signals(0)
    cameras = {feed.source: {"url": feed.location, "fps": feed.fps} for feed in feeds}
    watch_site(settings, config, cameras, all(feed.is_file for feed in feeds), (kafka_port, redis_port))


def capture(
    locations: LocationsArgument = None,
    source: SourcesOption = None,
    fps: FpsOption = None,
    fast: Annotated[bool, typer.Option("--fast", help="Send a file at once, as if it had just ended.")] = False,
    kafka: KafkaOption = None,
    redis: RedisOption = None,
    prefix: PrefixOption = None,
    config: ConfigOption = None,
) -> None:
    """Send frames from cameras or video files to Kafka, until the files end, or until SIGTERM or SIGINT."""
    settings = load_settings(config, kafka=kafka, redis=redis, prefix=prefix, capture_fps=fps)
    feeds = choose_feeds(locations or [], source or [], fps, settings)
    if fast and not all(feed.is_file for feed in feeds):
        raise WoodError("--fast is for files, and a camera cannot be hurried")

    from wood_monitor.capture.run import run_capture

    run_capture(feeds, settings, fast)


def stack(
    data: DataOption = None,
    temporary: Annotated[bool, typer.Option("--temporary", help="Delete the data at the end.")] = False,
    kafka_port: PortOption = LOCAL_KAFKA_PORT,
    redis_port: PortOption = LOCAL_REDIS_PORT,
    config: ConfigOption = None,
) -> None:
    """Run Apache Kafka and Redis on this machine, until SIGTERM or SIGINT."""
    from wood_monitor.local.data_folder import cap_topics, own_data_folder
    from wood_monitor.local.servers import local_stack

    if temporary and data:
        raise WoodError("--temporary keeps no data, so leave out --data")
    settings = load_settings(config, data=data)
    with ExitStack() as parts:
        kept = None if temporary else parts.enter_context(own_data_folder(settings))
        exit_on_signals(0)
        servers = parts.enter_context(local_stack(kafka_port, redis_port, kept=kept))
        print(f"Ready: Kafka at {servers.kafka_address}, Redis at {servers.redis_url}. Ctrl-C stops them.", flush=True)
        while kept and not cap_topics(servers.client_settings(), settings):  # Until the monitor has made them all.
            servers.check_running()
            time.sleep(CAP_INTERVAL_S)
        servers.wait_for_failure()


def exit_on_signals(status: int) -> None:
    """Unwind, so that child processes and temporary files are cleaned up."""
    under_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
    for stop_signal in (signal.SIGINT, signal.SIGTERM, *([] if under_nohup else [signal.SIGHUP])):
        signal.signal(stop_signal, lambda *_: sys.exit(status))
