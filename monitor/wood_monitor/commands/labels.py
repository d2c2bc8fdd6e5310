"""An operator's word on what records really were."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from datetime import UTC, datetime

from wood_monitor import redis_client
from wood_monitor.alerts.history import read_sources
from wood_monitor.commands.pairs import Judged, PairFinder
from wood_monitor.data.image_store import ImageStore
from wood_monitor.errors import UnreadableError, WoodError
from wood_monitor.kafka.history import History, open_history
from wood_monitor.kafka.label_log import key_of, labels_in, read_decisions, write_decisions
from wood_monitor.kafka.labelled_pairs import KeptPair, PairKeeper
from wood_monitor.kafka.observation_log import send_commands
from wood_monitor.kafka.verdict_log import latest_verdicts
from wood_monitor.messages import Decision, Label, LabelValue, Rebaseline, Verdict, Withdrawal
from wood_monitor.model.inputs.brightness import Scales
from wood_monitor.model.inputs.decoding import VIEW_FILTER
from wood_monitor.model.inputs.images import decode_with_size, levels_of
from wood_monitor.settings import Settings
from wood_monitor.sources.source import Command
from wood_monitor.views.picture import SIDE
from wood_monitor.views.view_input import ViewInput

PAIRS_AT_ONCE = 16


def label_records(settings: Settings, ids: Collection[str], value: LabelValue, why: str) -> list[Label]:
    """Label the latest verdict for each id: all of them, or none if any id has no scored verdict."""
    with open_history(settings) as history:
        verdicts = latest_verdicts(history, settings, ids)
        if missing := [each for each in ids if each not in verdicts]:
            raise WoodError(f"{settings.topics['verdicts']} holds no verdict for {missing[0]}, so nothing was labelled")
        labels = [new_label(each, each.source, value, why) for each in map(verdicts.__getitem__, dict.fromkeys(ids))]
        try:
            earlier = read_decisions(history, settings)
        except WoodError:  # Labelling has never needed the right to read them.
            earlier = []
        return publish_labels(settings, history, labels, earlier)


def withdraw_records(settings: Settings, ids: Collection[str], why: str) -> list[Withdrawal]:
    """Withdraw the latest label with each id or position: all of them, or none if any has no label."""
    with open_history(settings) as history:
        standing = labels_in(read_decisions(history, settings)).values()
    by_name = {name: label for label in standing for name in (label.id, str(label.frame))}
    if missing := [each for each in ids if each not in by_name]:
        raise WoodError(f"{missing[0]} has no label, so nothing was withdrawn")
    return withdraw(settings, [by_name[each] for each in dict.fromkeys(ids)], why)


def new_label(judged: Judged, source: str, value: LabelValue, why: str) -> Label:
    """Raises WoodError for a frame that had no scored pair."""
    if isinstance(judged, Verdict) and (judged.score is None or judged.frame is None):
        raise WoodError(f"{judged.id} was {judged.status}, and has no pair to learn from, so nothing was labelled")
    record = judged.model_dump(include={"id", "frame", "report", "image_digest"})
    return Label(**record, source=source, label=value, at=datetime.now(UTC), why=why)


def publish_labels(
    settings: Settings, history: History, labels: Sequence[Label], earlier: Sequence[Decision]
) -> list[Label]:
    """Copy each label's pair, unless an `earlier` label has, and publish the labels with where their copies are.

    A pair that cannot be copied is labelled all the same, with its `pair_problem`.
    """
    copies = {key_of(each): each.pair for each in earlier if not isinstance(each, Rebaseline)}
    labels = [label.model_copy(update={"pair": copies.get(key_of(label))}) for label in labels]
    uncopied = [label for label in labels if not label.pair]
    with closing(PairKeeper(settings)) as keeper:
        for start in range(0, len(uncopied), PAIRS_AT_ONCE):
            _copy_pairs(uncopied[start : start + PAIRS_AT_ONCE], settings, history, keeper)
    write_decisions(settings, labels)
    _tell_views(settings, _for_their_views(labels, settings, history))
    return labels


def withdraw(settings: Settings, labels: Sequence[Label], why: str) -> list[Withdrawal]:
    """Publish a withdrawal in each label's place."""
    now, kept = datetime.now(UTC), {"id", "source", "frame", "pair"}
    withdrawals = [Withdrawal(**label.model_dump(include=kept), at=now, why=why) for label in labels]
    write_decisions(settings, withdrawals)
    _tell_views(settings, list(map(_taken_back, withdrawals)))
    return withdrawals


def what_retraining_gets(label: Label) -> str:
    """Tell the operator whether the label will be of use."""
    if label.pair:
        return "Its pair is kept, and the next retrain will use it."
    if label.pair_problem:
        return f"Its pair could not be kept ({label.pair_problem}), so a retrain may not be able to use it."
    return "A retrain can use it only if one ran while Kafka held its pair."


def _tell_views(settings: Settings, commands: Iterable[Command]) -> None:
    try:
        send_commands(settings, list(commands))
    except WoodError as error:
        raise WoodError(f"that is recorded for retraining, but has not reached the source's view: {error}") from error


def _for_their_views(labels: Sequence[Label], settings: Settings, history: History) -> Iterator[Command]:
    """A normal picture is accepted, if it can be read. Any other label takes back what an earlier one did."""
    yield from (_taken_back(label) for label in labels if label.label != "ok")
    normal = [label for label in labels if label.label == "ok"]
    try:
        finder = PairFinder(history, ImageStore(settings), settings)
        found = finder.find(normal)
    except WoodError:  # Each label's `pair_problem` says so.
        return
    for label, (frame, _) in zip(normal, found, strict=True):
        with suppress(UnreadableError):
            seen = _as_its_view_saw_it(finder.image(frame, label), label.source, settings)
            assert frame
            yield _taken_back(label).model_copy(update={"action": "accept", "frame": seen, "frame_time": frame.time})


def _as_its_view_saw_it(image: bytes, source: str, settings: Settings) -> ViewInput:
    scale = Scales().of(source, pixel_range := settings.of(source).pixel_range)
    if pixel_range == "model" and levels_of(image):  # Only the daemon knows the model's range for a deep frame.
        with redis_client.connected(settings) as client:
            scale = next((each.scale for each in read_sources(client, settings, [source]).values()), scale)
    pixels, size = decode_with_size(image, SIDE, {VIEW_FILTER}, scale)
    return ViewInput.of(pixels[VIEW_FILTER], size)


def _taken_back(label: Label | Withdrawal) -> Command:
    return Command(action="undo_accept", source=label.source, at=label.at, subject=str(label.frame))


def _copy_pairs(labels: Sequence[Label], settings: Settings, history: History, keeper: PairKeeper) -> None:
    try:
        finder = PairFinder(history, ImageStore(settings), settings)
        found = finder.find(labels)
    except WoodError as error:
        for label in labels:
            label.pair_problem = str(error)
        return
    for label, (frame, text) in zip(labels, found, strict=True):
        try:
            image = finder.image(frame, label)
            if label.report and text is None:
                raise UnreadableError("missing_text", "Kafka no longer holds the report")
            label.pair = keeper.keep(label, KeptPair(image, text))
        except (UnreadableError, WoodError) as error:
            label.pair_problem = str(error)
