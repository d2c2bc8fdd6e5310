"""Copies of the labelled pairs, without which a model would forget them when Kafka does."""

import base64
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from pydantic import BaseModel, ValidationError

from wood_monitor.data.manifest import Row
from wood_monitor.data.spool import Spool
from wood_monitor.errors import WoodError, list_problems
from wood_monitor.messages import Decision, Label, Position, Withdrawal
from wood_monitor.model.registry import write_whole
from wood_monitor.terminal import warn
from wood_trainer.retraining.selection import scrambled

NAMED_IDS = 20


class _Copy(BaseModel):
    label: Label
    text: str
    has_text: bool = True
    image: str  # In base64.
    is_withdrawn: bool = False


def keep_labelled(
    folder: Path, decisions: Sequence[Decision], fetch: Callable[[Sequence[Label]], Mapping[Position, Row]]
) -> None:
    """Copy each newly labelled pair into `folder`, and relabel those already there or mark them withdrawn.

    Nothing is ever deleted, since there may be no other copy.
    """
    for path in (_path(folder, each) for each in decisions if isinstance(each, Withdrawal)):
        if path.exists() and not (copy := _read(path)).is_withdrawn:
            write_whole(path, copy.model_copy(update={"is_withdrawn": True}).model_dump_json().encode())
    labels = [each for each in decisions if isinstance(each, Label)]
    paths = [_path(folder, label) for label in labels]
    fresh = fetch([label for label, path in zip(labels, paths, strict=True) if not path.exists()])
    folder.mkdir(exist_ok=True)
    for label, path in zip(labels, paths, strict=True):
        if path.exists():
            if (copy := _read(path)).label != label:
                write_whole(
                    path, copy.model_copy(update={"label": label, "is_withdrawn": False}).model_dump_json().encode()
                )
        elif (row := fresh.get(label.frame)) and row.id == label.id:
            image = base64.b64encode(row.read_image()).decode()
            copy = _Copy(label=label, text=row.text, has_text=row.has_text, image=image)
            write_whole(path, copy.model_dump_json().encode())
    missing = [label.id for label, path in zip(labels, paths, strict=True) if not path.exists()]
    _name_left_out(missing, "whose pairs are gone, cannot be read or have no note")


def read_labelled(folder: Path, limit: int) -> list[tuple[float, Row]]:
    """Read the latest `limit` pairs labelled `ok`, and as many `ood`, oldest first, each with its label's time."""
    spool, pairs = Spool(), []
    for copy in map(_read, folder.glob("*.json")):
        if copy.is_withdrawn:
            continue
        label, image = copy.label, spool.add(base64.b64decode(copy.image))
        row = Row(str(label.frame), label.id, image, copy.text, label.source, label=label.label, has_text=copy.has_text)
        pairs.append((label.at.timestamp(), row))
    pairs.sort(key=lambda pair: (pair[0], pair[1].place))
    latest = {pair for kind in ("ok", "ood") for pair in [each for each in pairs if each[1].label == kind][-limit:]}
    _name_left_out([pair[1].id for pair in pairs if pair not in latest], "older than the latest retrain_max_pairs")
    return [pair for pair in pairs if pair in latest]


def _name_left_out(ids: Sequence[str], which: str) -> None:
    if ids:
        rest = f" and {len(ids) - NAMED_IDS:,} more" if len(ids) > NAMED_IDS else ""
        warn(f"leaving out the labels {which}: {', '.join(ids[:NAMED_IDS])}{rest}")


def _path(folder: Path, label: Label | Withdrawal) -> Path:
    return folder / f"{scrambled(f'{label.frame}:{label.id}').hex()}.json"


def _read(path: Path) -> _Copy:
    try:
        return _Copy.model_validate_json(path.read_bytes())
    except ValidationError as error:
        raise WoodError(f"the labelled pair {path} is damaged ({list_problems(error)}); restore or delete it") from None
