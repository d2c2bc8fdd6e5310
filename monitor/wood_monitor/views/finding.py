"""What a view made of one frame."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from wood_monitor.messages import OOD_REASONS, Diagnosis, OodReason, PictureCause, ViewState
from wood_monitor.settings import Settings
from wood_monitor.views.faults import CAUSES, Check
from wood_monitor.views.limits import LIMITS


@dataclass
class Finding:
    """Margins are above 0 for a fault, and None if nothing was checked. A source with no fixed view has no `state`."""

    state: ViewState | None
    margins: dict[OodReason, float] | None = None
    faults: tuple[Diagnosis, ...] = ()
    note_margin: float | None = None  # By its cosine alone. None if its note was not checked.
    is_repeat: bool | None = None
    is_thrifty: bool = False  # Its codec.
    ignored: PictureCause | None = None  # A cause that is no fault here, but hides the lesser ones.
    is_excused: bool = False  # Whether dim light or an accepted scene explains why it would look new to a model.

    @classmethod
    def of(cls, state: ViewState | None, checks: Sequence[Check], settings: Settings) -> Self:
        """From the checks that count."""
        margins = dict.fromkeys(OOD_REASONS, -float(LIMITS.margin_scale))
        heeded = [check for check in checks if check.cause not in settings.view_ignore]
        for check in heeded:
            reason = CAUSES[check.cause].reason
            margins[reason] = max(margins[reason], check.margin)
        ignored = next((check.cause for check in checks if check.ratio > 1 and check not in heeded), None)
        return cls(state, margins, tuple(check.diagnosis() for check in heeded if check.ratio > 1), ignored=ignored)

    @property
    def is_sound(self) -> bool:
        """Whether nothing that it found speaks against learning from the frame."""
        return not (self.faults or self.ignored or (self.note_margin or 0) > 0)
