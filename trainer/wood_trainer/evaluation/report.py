"""An evaluation as one HTML file that loads nothing else."""

import base64
import io
from collections.abc import Mapping
from typing import NamedTuple

import jinja2
import matplotlib
import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from sklearn.metrics import roc_curve

from wood_monitor.model.backbone import Backbone
from wood_monitor.model.inputs.images import as_jpeg
from wood_trainer.evaluation.cases import NORMAL
from wood_trainer.evaluation.metrics import Mask, Values
from wood_trainer.evaluation.run import Evaluation
from wood_trainer.evaluation.site import HEADINGS
from wood_trainer.evaluation.summary import MODEL, normal_peers, scenario_masks

WORST_CASES = 6
PLOT_INCHES = (5, 3.2)


class Exhibit(NamedTuple):
    """One of the worst cases, as the report shows it. `picture` is a data URI."""

    id: str
    text: str
    score: float
    picture: str


def render_report(evaluation: Evaluation, backbone: Backbone) -> str:
    """Return an HTML page with the figures, score histograms, ROC curves and each scenario's worst cases."""
    summary, cases, scores = evaluation
    own, masks = scores[MODEL], scenario_masks(cases)
    sides = {name: (normal_peers(cases, mask), mask) for name, mask in masks.items() if name != NORMAL}

    def worst(scenario: str) -> list[Exhibit]:
        indexes = sorted(np.flatnonzero(masks[scenario]), key=own.__getitem__, reverse=scenario == NORMAL)
        return [
            Exhibit(cases[i].row.id, cases[i].row.text, own[i], _picture(Image.fromarray(cases[i].pixels(backbone))))
            for i in indexes[:WORST_CASES]
        ]

    with matplotlib.rc_context({"axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False}):
        plots = {
            name: (_histograms(own[normal], own[faulty], summary.threshold), _roc_curves(scores, normal, faulty))
            for name, (normal, faulty) in sides.items()
        }
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("wood_trainer", "evaluation"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    return templates.get_template("report.html").render(
        summary=summary, model=MODEL, headings=HEADINGS, plots=plots, worst={name: worst(name) for name in masks}
    )


def _histograms(normal: Values, faulty: Values, threshold: float) -> str:
    figure = Figure(PLOT_INCHES, layout="constrained")
    axes = figure.subplots()
    bins = np.histogram_bin_edges(np.concatenate([normal, faulty]), 40).tolist()
    for label, values in {"normal": normal, "faulty": faulty}.items():
        axes.hist(values, bins, weights=np.full(len(values), 100 / len(values)), alpha=0.6, label=label)
    axes.axvline(threshold, color="black", linestyle="--", linewidth=1, label="threshold")
    axes.set(xlabel="score", ylabel="% of pairs")
    axes.legend()
    return _drawing(figure)


def _roc_curves(scores: Mapping[str, Values], normal: Mask, faulty: Mask) -> str:
    figure = Figure(PLOT_INCHES, layout="constrained")
    axes = figure.subplots()
    for method, values in scores.items():
        false_alarms, caught, _ = roc_curve(faulty[normal | faulty], values[normal | faulty])
        axes.plot(100 * false_alarms, 100 * caught, linewidth=2.5 if method == MODEL else 1, label=method)
    axes.set(xlabel="% of normal pairs flagged", ylabel="% of faulty pairs caught")
    figure.legend(loc="outside right upper", fontsize="x-small")
    return _drawing(figure)


def _drawing(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", metadata={"Date": None})
    return _data_address("image/svg+xml", buffer.getvalue())


def _picture(image: Image.Image) -> str:
    return _data_address("image/jpeg", as_jpeg(image, 90))


def _data_address(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
