"""Plots of a model's features, stages and training history.

Each `plot_` function returns None if the model lacks the data that it needs.
"""

import math
from collections.abc import Callable

import numpy as np
lazy from matplotlib.figure import Figure

from facedetect.model.history import StageRecord, TrainingHistory
from facedetect.model.types import Model
from facedetect.visualization.plots import make_figure, use_integer_x_ticks
from facedetect.visualization.scan_features import draw_first_features

_MAX_FEATURE_COUNT = 12
_MAX_FEATURE_COLUMNS = 6


def get_stage_sizes(model: Model) -> np.ndarray:
    """Return the number of weak learners in each stage of the scan and of the forests."""
    return np.concatenate([cascade.stage_sizes for cascade in model.cascades])


def plot_features(model: Model) -> Figure | None:
    """Plot the scan's first features over the mean object."""
    if not (features := draw_first_features(model, _MAX_FEATURE_COUNT)):
        return None
    window_width, window_height = model.scan.window
    column_count = min(len(features), _MAX_FEATURE_COLUMNS)
    figure = make_figure(
        rows=math.ceil(len(features) / column_count),
        columns=column_count,
        panel_inches=(1.5, 0.4 + 1.4 * min(window_height / window_width, 2)),
    )
    for axes in figure.axes:
        axes.set_axis_off()
    for index, (image, caption) in enumerate(features):
        figure.axes[index].imshow(image)
        figure.axes[index].set_title(f"{index + 1}. {caption}", fontsize=9)
    return figure


def plot_rounds(model: Model) -> Figure | None:
    """Plot the weighted error and the vote weight of each boosting round."""
    stages = _get_stage_records(model)
    errors = [error for stage in stages for error in stage.round_errors]
    alphas = [alpha for stage in stages for alpha in stage.round_alphas]
    if not errors or not len(errors) == len(alphas) == model.tree_count:
        return None
    round_numbers = np.arange(1, len(errors) + 1)
    figure = make_figure(columns=2)
    error_axes, alpha_axes = figure.axes
    error_axes.plot(round_numbers, errors, ".", markersize=3)
    error_axes.axhline(0.5, color="gray", linestyle=":", label="chance")
    error_axes.set(ylabel="weighted error ε", ylim=(0, 0.55))
    error_axes.legend(loc="lower right")
    alpha_axes.plot(round_numbers, alphas, ".", markersize=3)
    alpha_axes.set(ylabel="vote weight α", ylim=(0, None))
    for axes in figure.axes:
        axes.set(xlabel="round", xscale="log")
        axes.grid(alpha=0.3)
    return figure


def plot_errors(model: Model) -> Figure | None:
    """Plot the training and held-out errors after each stage, with AdaBoost's bound."""
    stages = _get_stage_records(model)
    training_errors = [stage.training_error for stage in stages]
    if np.isnan(training_errors).all():
        return None
    # A bound of 1 or more is uninformative, and weight clipping lets it grow without limit.
    bounds = [stage.error_bound if stage.error_bound < 1 else math.nan for stage in stages]
    series_by_label = {
        "bound, where it is below 1": bounds,
        "held-out error": [stage.held_out_error for stage in stages],
        "training error": training_errors,
    }
    figure = make_figure(panel_inches=(6.5, 3.6))
    (axes,) = figure.axes
    for label, values in series_by_label.items():
        axes.plot(np.cumsum(get_stage_sizes(model)), values, ".-", label=label)
    axes.set(xlabel="weak learners", ylabel="error on the remaining windows", xscale="log")
    axes.set_ylim(0, None)
    axes.grid(alpha=0.3)
    axes.legend()
    return figure


def plot_stage_sizes(model: Model) -> Figure:
    """Plot the number of weak learners in each stage."""
    stage_sizes = get_stage_sizes(model)
    figure = make_figure()
    (axes,) = figure.axes
    axes.bar(np.arange(1, len(stage_sizes) + 1), stage_sizes)
    axes.set(xlabel="stage", ylabel="weak learners")
    use_integer_x_ticks(axes)
    return figure


def plot_survival(model: Model) -> Figure | None:
    """Plot the fractions of background and object windows that survive each stage of the scan."""
    stages = _get_scan_stage_records(model)
    hit_rates = [stage.hit_rate for stage in stages]
    false_positive_rates = [stage.false_positive_rate for stage in stages]
    if np.isnan(hit_rates).all() or np.isnan(false_positive_rates).all():
        return None
    figure = make_figure(columns=2)
    background_axes, object_axes = figure.axes
    background_axes.plot([1, *false_positive_rates], ".-")
    background_axes.set_yscale("log", nonpositive="mask")
    background_axes.set(ylabel="background survival rate")
    object_axes.plot([1, *hit_rates], ".-")
    object_axes.set(ylabel="object survival rate", ylim=(0, 1.02))
    for axes in figure.axes:
        axes.set(xlabel="stage of the scan")
        use_integer_x_ticks(axes)
        axes.grid(alpha=0.3)
    return figure


# By the stem of the output file.
MODEL_PLOTS: frozendict[str, Callable[[Model], Figure | None]] = frozendict(
    features=plot_features,
    rounds=plot_rounds,
    errors=plot_errors,
    stages=plot_stage_sizes,
    survival=plot_survival,
)


def _get_stage_records(model: Model) -> tuple[StageRecord, ...]:
    """Return the history of each stage, or () unless it has one record for every stage."""
    stages = TrainingHistory.from_json(model.training).stages
    return stages if len(stages) == len(get_stage_sizes(model)) else ()


def _get_scan_stage_records(model: Model) -> tuple[StageRecord, ...]:
    """Return the history of the scan's rejection stages.

    A forest's thresholds are set after its history is recorded, so its rates show no rejection.
    """
    return _get_stage_records(model)[: len(model.scan.stage_sizes)]
