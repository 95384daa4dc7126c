"""An evaluation's metrics as JSON values and as text."""

from facedetect.evaluation.summary import format_summary, make_summary
from tests.helpers.evaluations import BOX_A, BOX_B, BOX_C, BOX_D, BOX_E, make_evaluation


def test_each_count_has_its_recall_and_a_threshold_that_gives_it():
    detections = [(BOX_A, 0.9), (BOX_E, 0.8), (BOX_B, 0.6999999)]
    evaluation = make_evaluation("a.png", [BOX_A, BOX_B, BOX_C, BOX_D], detections)
    summary = make_summary(evaluation, [1])
    assert summary["recall_at"] == [{"false_positives": 1, "recall": 0.5, "min_score": 0.6999999}]
    text = format_summary(summary)
    assert "recall 0.500, false positives 1," in text
    assert text.splitlines()[-1].split() == ["1", "0.500", "0.699999"]


def test_no_detections_give_no_threshold():
    summary = make_summary(make_evaluation("a.png", [BOX_A]))
    assert summary["recall_at"] == [{"false_positives": 0, "recall": 0, "min_score": None}]
    assert format_summary(summary).splitlines()[-1].split() == ["0", "0.000", "-"]
