"""Where the monitor's group is behind, as the brokers see it."""

from collections.abc import Collection

from kafka import KafkaAdminClient, TopicPartition
from kafka.admin import OffsetSpec
from kafka.errors import KafkaError

from wood_monitor.kafka.clients import new_admin
from wood_monitor.settings import Settings
from wood_monitor.stream.offsets import Checkpoint


class GroupLag:
    """Asks through a client of its own, which it replaces after each failure."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._admin: KafkaAdminClient | None = None

    def behind(self, partitions: Collection[int]) -> dict[int, Checkpoint]:
        """What is committed for each of these frame partitions that has more to read. It may raise KafkaError."""
        topic, group = self._settings.topics["frames"], self._settings.group
        wanted = {TopicPartition(topic, number): OffsetSpec.LATEST for number in partitions}
        try:
            self._admin = self._admin or new_admin(self._settings)
            ends = self._admin.list_partition_offsets(wanted, "read_committed")
            committed = self._admin.list_group_offsets(group)[group]
        except KafkaError:
            self.close()
            raise
        checkpoints = {each: Checkpoint(at.offset, at.metadata) for each, at in committed.items()}
        return {
            each.partition: checkpoint
            for each, end in ends.items()
            if (checkpoint := checkpoints.get(each, Checkpoint(0, ""))).offset < end.offset
        }

    def close(self) -> None:
        admin, self._admin = self._admin, None
        if admin:
            admin.close()
