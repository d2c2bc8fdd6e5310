"""The monitoring daemon and its tools. The commands and these names are public, and every module is internal."""

from wood_monitor.api import Detector
from wood_monitor.errors import WoodError
from wood_monitor.messages import Verdict

__all__ = ["Detector", "Verdict", "WoodError"]
