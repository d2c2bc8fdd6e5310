"""The one folder in which a machine's Kafka and Redis keep their data, and the cap on its size."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import platformdirs
from filelock import FileLock, Timeout
from kafka.admin import ConfigResource

from wood_monitor.errors import WoodError
from wood_monitor.kafka import clients
from wood_monitor.settings import Settings

MARK_FILE, LOCK_FILE = "wood-monitor-data", "lock"
# Of `max_disk_gb`, with room left for the segments being written. Labels and views are in compacted topics.
SHARES = {"frames": 0.6, "observations": 0.08, "verdicts": 0.06, "reports": 0.02, "alerts": 0.01, "dead-letters": 0.01}
SEGMENTS = 8


@contextmanager
def own_data_folder(settings: Settings) -> Iterator[Path]:
    """Make the folder private, and keep other programs of ours out of it. Raises WoodError if it is not ours alone."""
    folder = (settings.data or platformdirs.user_data_path("wood-monitor")).expanduser().absolute()
    folder.mkdir(0o700, parents=True, exist_ok=True)
    if not (folder / MARK_FILE).exists() and any(each.name != "lost+found" for each in folder.iterdir()):
        raise WoodError(f"{folder} holds other files; give --data a new or empty folder")
    (folder / MARK_FILE).touch()
    folder.chmod(0o700)
    try:
        lock = FileLock(folder / LOCK_FILE).acquire(blocking=False)
    except Timeout:
        raise WoodError(f"another `watch` or `stack` is using {folder}") from None
    with lock:
        yield folder


def cap_topics(client_settings: Settings, settings: Settings) -> bool:
    """Share `max_disk_gb` among the topics that grow. Return whether all of them exist yet."""
    shares = {settings.topics[role]: share for role, share in SHARES.items()}
    with clients.explained(client_settings), closing(clients.new_admin(client_settings)) as admin:
        for name in (found := shares.keys() & set(admin.list_topics())):
            (topic,) = admin.describe_topics([name])
            limit = int(1e9 * settings.max_disk_gb * shares[name] / max(len(topic["partitions"]), 1))
            segment = min(max(limit // SEGMENTS, settings.max_message_bytes), 2**30)  # It must hold any record.
            configs = {"retention.bytes": str(limit), "segment.bytes": str(segment)}
            admin.alter_configs([ConfigResource("topic", name, configs)])
    return found == shares.keys()
