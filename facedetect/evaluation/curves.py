"""Plots of recall against false positives, and of precision against recall."""

from collections.abc import Mapping

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from facedetect.evaluation.scoring import Evaluation
from facedetect.visualization.plots import make_figure, use_integer_x_ticks

_MIN_FALSE_POSITIVE_AXIS_LIMIT = 10


def draw_recall(
    axes: Axes, evaluations: Mapping[str, Evaluation], *, max_false_positives: int
) -> None:
    """Plot recall against false positives.

    Args:
        axes: The axes to draw on.
        evaluations: One evaluation for each line, by its label in the legend.
        max_false_positives: The upper limit of the false positive axis.
    """
    for label, evaluation in evaluations.items():
        curve = evaluation.curve
        axes.step(
            np.r_[0, curve.false_positives], np.r_[0, curve.recall], where="post", label=label
        )
    x_limits = -max_false_positives / 100, max_false_positives
    axes.set(xlabel="false positives", ylabel="recall", xlim=x_limits, ylim=(0, 1.02))
    use_integer_x_ticks(axes)
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")


def plot_curves(evaluation: Evaluation) -> Figure:
    """Return a figure of the recall curve beside the precision-recall curve."""
    figure = make_figure(columns=2)
    recall_axes, precision_axes = figure.axes

    label = f"min score {evaluation.min_score:.2f}"
    recall_axes.plot(evaluation.false_positives, evaluation.recall, "ko", label=label, zorder=3)
    axis_limit = max(2 * evaluation.false_positives, len(evaluation.paths) // 2)
    axis_limit = min(axis_limit, len(evaluation.false_detections.scores))
    axis_limit = max(axis_limit, _MIN_FALSE_POSITIVE_AXIS_LIMIT)
    draw_recall(recall_axes, {"every threshold": evaluation}, max_false_positives=axis_limit)

    curve = evaluation.curve
    precision_axes.step(np.r_[0, curve.recall], np.r_[1, curve.precision])
    precision_axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1.02), ylim=(0, 1.02))
    precision_axes.set_title(f"average precision {evaluation.average_precision:.3f}")
    precision_axes.grid(alpha=0.3)
    return figure
