"""An evaluation's metrics as JSON values and as text."""

from collections.abc import Sequence
from typing import Any

from facedetect.evaluation.scoring import Evaluation

_DEFAULT_FALSE_POSITIVE_COUNTS = (0, 1, 3, 10, 30, 100, 300, 1000, 3000, 10000)


def make_summary(
    evaluation: Evaluation, false_positive_counts: Sequence[int] | None = None
) -> dict[str, Any]:
    """Return the object that `evaluate --json` prints.

    Args:
        evaluation: The results to summarize.
        false_positive_counts: The counts at which to report recall. By default, a logarithmic
            series that ends at the total number of false detections.
    """
    if not false_positive_counts:
        total = len(evaluation.false_detections.scores)
        smaller_counts = [count for count in _DEFAULT_FALSE_POSITIVE_COUNTS if count < total]
        false_positive_counts = [*smaller_counts, total]
    curve = evaluation.curve
    operating_points = []
    for count in false_positive_counts:
        recall = evaluation.recall_at(count)
        min_score = float(curve.thresholds[curve.recall == recall][0]) if recall else None
        operating_points.append(
            {"false_positives": count, "recall": recall, "min_score": min_score}
        )
    return {
        "images": len(evaluation.paths),
        "objects": len(evaluation.objects.scores),
        "skipped": len(evaluation.skipped),
        "min_score": evaluation.min_score,
        "recall": evaluation.recall,
        "false_positives": evaluation.false_positives,
        "accuracy": evaluation.accuracy,
        "average_precision": evaluation.average_precision,
        "box_fit": evaluation.convention._asdict() if evaluation.convention else None,
        "recall_at": operating_points,
    }


def format_summary(summary: dict[str, Any]) -> str:
    """Return the result of `make_summary` as lines of text."""
    skipped_note = f", {summary['skipped']:,} skipped" if summary["skipped"] else ""
    lines = [
        f"{summary['images']:,} images, {summary['objects']:,} objects{skipped_note}",
        f"average precision {summary['average_precision']:.3f}",
        f"at --min-score {summary['min_score']:.3g}: recall {summary['recall']:.3f}, "
        f"false positives {summary['false_positives']:,}, "
        f"images without a mistake {summary['accuracy']:.2%}",
    ]
    if box_fit := summary["box_fit"]:
        lines.append(
            f"boxes fitted to the labels: width x{box_fit['width']:.2f}, "
            f"height x{box_fit['height']:.2f}, moved down {box_fit['shift']:.0%}"
        )
    lines += ["", "false positives  recall  min score"]
    for point in summary["recall_at"]:
        min_score = _format_min_score(point["min_score"])
        lines.append(f"{point['false_positives']:15,}  {point['recall']:6.3f}  {min_score:>9}")
    return "\n".join(lines)


def _format_min_score(min_score: float | None) -> str:
    # Rounded down, so that passing the text to --min-score keeps the detection with this score.
    return "-" if min_score is None else f"{int(min_score * 1e6) / 1e6:.6f}"
