"""From decoded frames and their notes to what the model makes of them, for streams and files alike."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import structlog
from crc32c import crc32c

from wood_monitor.errors import UnreadableError
from wood_monitor.messages import DEFAULT_SOURCE
from wood_monitor.model.inputs.decoding import Decoded
from wood_monitor.model.scorer import Scorer
from wood_monitor.notes import without_patterns
from wood_monitor.settings import Settings
from wood_monitor.sources.full_passes import FullPasses, NotedFrame
from wood_monitor.sources.verdict import Inspection
from wood_monitor.views.view_input import ViewInput

log = structlog.get_logger(__name__)


class DecodedPair(NamedTuple):
    """A frame that is ready to inspect. `text` is None for an unpaired one, and `settings` are its source's."""

    decoded: Decoded
    text: str | None
    settings: Settings
    does_without_note: bool = False
    source: str = DEFAULT_SOURCE
    time: float = 0.0


def inspect(scorer: Scorer, pairs: Sequence[DecodedPair], passes: FullPasses | None = None) -> list[Inspection]:
    """Score a batch of pairs, and return an inspection for each, in order.

    A frame with no text is checked for damage alone, if its source has no notes or may have a fixed view.
    """
    found = [Inspection(needs_note=pair.settings.notes and not pair.does_without_note) for pair in pairs]
    images, noted, alone = {}, {}, []
    for index, (decoded, text, settings, _, source, time) in enumerate(pairs):
        if isinstance(decoded, UnreadableError):
            found[index].problem = decoded
            continue
        images[index] = decoded
        # Getting the interpreter's lock back would take longer than the sum does.
        found[index].picture_digest = f"{crc32c(decoded.data, gil_release_mode=0):08x}"
        if text is not None and settings.notes and not scorer.can_judge_notes:
            _warn_of_unjudged_notes(scorer.version)
            found[index].needs_note = False
            alone.append(index)
        elif text is not None and settings.notes:
            text = without_patterns(text, settings.ignore_patterns)
            noted[index] = NotedFrame(decoded, text, source, time, settings.skip_unchanged)
        elif not found[index].needs_note or scorer.seeds is not None or settings.fixed_view is True:
            alone.append(index)
    for index, scores in zip(noted, (passes or FullPasses()).score(scorer, list(noted.values())), strict=True):
        found[index].scores, found[index].view_input = scores, ViewInput.of(images[index], scores)
    for index, damage in zip(alone, scorer.score_pictures([images[index] for index in alone]), strict=True):
        found[index].view_input = ViewInput.of(images[index], damage)
        found[index].scores = None if found[index].needs_note else damage
    return found


@cache
def _warn_of_unjudged_notes(version: str) -> None:
    log.warning("notes_not_judged", model_version=version, remedy="fit again, since this model saw no notes")
