"""What a source's measures usually are, so that its limits follow it."""

from pydantic import BaseModel

from wood_monitor.views.comparison import Comparison
from wood_monitor.views.limits import LIMITS
from wood_monitor.views.picture import Picture

WEAR_FLOORS = {name: getattr(LIMITS, f"{name}_floor") for name in ("blur", "haze", "noise", "smear")}
LENS_MEASURES = ("level", "white_share", "flat_share", "sharpness")


class UsualMeasures(BaseModel):
    """The latest values of each measure, from frames with no fault."""

    values: dict[str, list[float]] = {}
    noted_s: float | None = None

    def add(self, compared: Comparison, cosine: float | None, now_s: float, is_glance: bool = False) -> None:
        """Add the measures of a fixed view's picture, and its note's cosine. Only the anchors show its shake."""
        place, anchored = compared.near.place, (compared.anchored or compared.near).place
        measures = {name: getattr(compared.near.wear, name) for name in WEAR_FLOORS}
        measures |= {"in_place": place.in_place, "shifted": place.shifted}
        if anchored.in_place > LIMITS.shifted_from_anchors and not is_glance:
            measures["shake"] = max(map(abs, anchored.shake))
        self._add(measures | ({} if cosine is None else {"cosine": cosine}), now_s)

    def add_lens(self, picture: Picture, now_s: float) -> None:
        """Add the measures that need no fixed view."""
        self._add({name: getattr(picture, name) for name in LENS_MEASURES}, now_s)

    def count(self, name: str) -> int:
        return len(self.values.get(name, []))

    def quantile(self, name: str, share: float, default: float) -> float:
        """Without the latest quarter of the values, which may be those of a fault that is creeping in."""
        values = self.values.get(name, [])
        values = sorted(values[: len(values) - len(values) // 4])
        return values[int(share * len(values))] if values else default

    def wear_limit(self, name: str) -> float:
        """Above its usual values, and 1 to 2 times the floor."""
        floor: float = WEAR_FLOORS[name]
        margin = LIMITS.smear_margin if name == "smear" else floor / 2
        return min(max(self.quantile(name, LIMITS.usual_high_quantile, 0) + margin, floor), 2 * floor)

    @property
    def reach(self) -> int:
        """How many pixels of the thumbnail the camera may shake by."""
        shake = self.quantile("shake", LIMITS.usual_high_quantile, 0)
        return min(LIMITS.shortest_reach + int(shake), LIMITS.longest_reach)

    def _add(self, measures: dict[str, float], now_s: float) -> None:
        if self.noted_s is None or now_s - self.noted_s >= LIMITS.usual_interval_s:
            self.noted_s = now_s
            for name, value in measures.items():
                self.values[name] = [*self.values.get(name, []), round(value, 3)][-LIMITS.usual_count :]
