"""Names the settings that would read a sample of real records."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import product
from typing import Any

from wood_monitor.errors import UnreadableError
from wood_monitor.stream.keys import join_key, json_in
from wood_monitor.stream.records import Record, content_of
from wood_monitor.text import printable

LEAST_IMAGE_LENGTH, LONGEST_KEY, DEEPEST = 100, 256, 8
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp", ".dcm")
# A URL, or one word with a digit in it, such as a code or a time.
IS_NO_NOTE = re.compile(r"://|^[!-~]{0,64}\d[!-~]{0,64}$")
# In Debezium's envelope, these hold the row as it was, the schema, and the connector's own facts.
ENVELOPE_PARTS = ("before", "schema", "source")


def setting_for_field(role: str, records: Sequence[Record]) -> str | None:
    """The setting that names the field where these frames have their image, or these reports their text."""
    votes = Counter[str]()
    for record in records:
        for name, value in _leaves(_content(role, record)):
            if role == "reports":
                is_prose = isinstance(value, str) and not IS_NO_NOTE.search(value)
                votes[f"report_text_field: {name}"] += _letters(value) if is_prose else 0
            elif isinstance(value, str) and ("://" in value or value.lower().endswith(IMAGE_SUFFIXES)):
                votes[f"image_uri_field: {name}"] += 1
            elif isinstance(value, str | bytes) and len(value) >= LEAST_IMAGE_LENGTH:
                votes[f"image_field: {name}"] += len(value)
    return next((printable(setting) for setting, count in votes.most_common(1) if count > 0), None)


def settings_for_keys(frames: Sequence[Record], reports: Sequence[Record]) -> str | None:
    """The `frame_key` and `report_key` under which most frames have a report, and which tell most of them apart."""
    own, others = _keys_by_place("frames", frames), _keys_by_place("reports", reports)
    fits = {}
    for frame_place, report_place in product(own, others):
        shared = own[frame_place].keys() & others[report_place].keys()
        if 2 * sum(own[frame_place][key] for key in shared) > len(frames):
            fits[frame_place, report_place] = len(shared)
    if not fits:
        return None
    return printable("frame_key: {} and report_key: {}".format(*max(fits, key=fits.__getitem__)))


def _keys_by_place(role: str, records: Sequence[Record]) -> dict[str, Counter[bytes]]:
    found = defaultdict[str, Counter[bytes]](Counter)
    for record in records:
        content = _content(role, record)
        places = ["key", *(f"header:{name}" for name in record.headers)]
        places += [f"key:{name}" for name, _ in _leaves(json_in(record.key))]
        places += [f"field:{name}" for name, _ in _leaves(content)]
        for place in places:
            with suppress(UnreadableError):
                if (key := join_key(place, record.key, record.headers, content)) and len(key) <= LONGEST_KEY:
                    found[place][key] += 1
    return found


def _letters(text: str) -> int:
    """Beyond the first, so that a flag such as Debezium's `op` counts for nothing."""
    return max(sum(map(str.isalpha, text)) - 1, 0)


def _content(role: str, record: Record) -> Any:
    with suppress(UnreadableError):
        return content_of(role, record)
    return None


def _leaves(content: Any, depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Each field that is no object, under its dotted name."""
    for name, value in content.items() if isinstance(content, Mapping) and depth < DEEPEST else ():
        if isinstance(value, Mapping):
            if name in ENVELOPE_PARTS and content.keys() & {"after", "payload"}:
                continue
            yield from ((f"{name}.{inner}", leaf) for inner, leaf in _leaves(value, depth + 1))
        else:
            yield name, value
