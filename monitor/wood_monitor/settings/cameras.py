"""The values of `mask` and `schedule`."""

import itertools
import math
import re
from datetime import datetime, timedelta
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, field_validator

Box = tuple[float, float, float, float]
Day = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
DAYS: tuple[Day, ...] = get_args(Day)
MOST_MASKED = 0.75
CELLS = 28  # Along one side of a view's maps.


def masked_cells(boxes: tuple[Box, ...]) -> set[tuple[int, int]]:
    """The row and the column of each cell that a box touches."""
    edges = [[CELLS * edge for edge in box] for box in boxes]
    spans = (
        (range(int(top), math.ceil(bottom)), range(int(left), math.ceil(right))) for left, top, right, bottom in edges
    )
    return {cell for rows, columns in spans for cell in itertools.product(rows, columns)}


def _one_box_or_many(value: Any) -> Any:
    return [value] if isinstance(value, list) and value and isinstance(value[0], int | float) else value


def _check_boxes(boxes: tuple[Box, ...]) -> tuple[Box, ...]:
    if not all(0 <= left < right <= 1 and 0 <= top < bottom <= 1 for left, top, right, bottom in boxes):
        raise ValueError("should be boxes of [left, top, right, bottom], in shares of the picture from 0 to 1")
    if len(masked_cells(boxes)) > MOST_MASKED * CELLS**2:
        raise ValueError(f"should leave at least {1 - MOST_MASKED:.0%} of the picture")
    return boxes


Mask = tuple[Box, ...]
CheckedMask = Annotated[Mask, BeforeValidator(_one_box_or_many), AfterValidator(_check_boxes)]


class Period(BaseModel, frozen=True, extra="allow"):
    """Some hours of some days. Its other fields are the settings that hold then."""

    hours: str = "00:00-24:00"
    days: tuple[Annotated[Day, BeforeValidator(lambda day: str(day).lower())], ...] = DAYS

    @field_validator("hours", mode="before")
    @classmethod
    def _from_and_to(cls, value: Any) -> Any:
        time = r"(([01]?\d|2[0-3]):[0-5]\d|24:00)"
        if not re.fullmatch(rf"{time} *- *{time}", str(value)):
            raise ValueError("should be two times, as in 22:00-06:00")
        return value

    def includes(self, local: datetime) -> bool:
        """Hours that run past midnight belong to the day on which they begin."""
        start, end = (60 * int(hour) + int(minute) for hour, minute in re.findall(r"(\d+):(\d+)", self.hours))
        shifted = local.replace(tzinfo=None) - timedelta(minutes=start)
        return DAYS[shifted.weekday()] in self.days and 60 * shifted.hour + shifted.minute <= (end - start - 1) % 1440
