"""The flags of `wood-monitor capture`."""

from typing import Annotated

import typer

from wood_monitor.capture.feeds import choose_feeds
from wood_monitor.errors import WoodError
from wood_monitor.settings import load_settings
from wood_monitor.terminal.options import ConfigOption, KafkaOption, PrefixOption, RedisOption


def capture(
    locations: Annotated[
        list[str] | None,
        typer.Argument(metavar="[URL_OR_FILE]...", help="RTSP, MJPEG, a snapshot or a video. Default: `cameras`."),
    ] = None,
    source: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="The camera's name. Give one for each URL, in order.")
    ] = None,
    fps: Annotated[float | None, typer.Option(metavar="N", help="Frames to send each second. Default: 1.")] = None,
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
