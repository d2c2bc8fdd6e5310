"""A copy of each labelled pair, in a compacted topic, so that it outlasts the retention of frames and reports."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kafka import KafkaProducer

from wood_monitor.errors import WoodError
from wood_monitor.kafka import clients
from wood_monitor.kafka.history import History
from wood_monitor.kafka.label_log import key_of
from wood_monitor.messages import Label, Position
from wood_monitor.settings import Settings

FORMAT_HEADER, FORMAT_VERSION, TEXT_HEADER = "format", b"1", "text"


class KeptPair(NamedTuple):
    """An image's file, and its text if it had one."""

    image: bytes
    text: str | None


class PairKeeper:
    """Connects when it is first used."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._producer: KafkaProducer | None = None

    def keep(self, label: Label, pair: KeptPair) -> Position:
        """Write the copy and return where it is, or raise WoodError."""
        headers = [(FORMAT_HEADER, FORMAT_VERSION), *([] if pair.text is None else [(TEXT_HEADER, pair.text.encode())])]
        with clients.explained(self._settings):
            if self._producer is None:
                clients.ensure_labelled_pairs_topic(self._settings)
                self._producer = clients.new_producer(self._settings)
            sent = self._producer.send(self._settings.labelled_pairs, pair.image, key_of(label), headers).get()
        return Position(topic=sent.topic, partition=sent.partition, offset=sent.offset)

    def close(self) -> None:
        if self._producer:
            clients.close_producer(self._producer)


def read_kept_pairs(history: History, labels: Sequence[Label]) -> Iterator[tuple[Label, KeptPair]]:
    """Yield the copies that these labels have, in no set order."""
    by_position = {label.pair: label for label in labels if label.pair}
    for record in history.at(list(by_position)):
        label = by_position[record.position]
        if record.key != key_of(label) or record.problem or not record.value:  # The topic may have been made anew.
            continue
        if record.headers.get(FORMAT_HEADER) != FORMAT_VERSION:
            raise WoodError(f"{record.position} is a labelled pair of a later format; upgrade")
        text = record.headers.get(TEXT_HEADER)
        yield label, KeptPair(record.value, None if text is None else text.decode())
