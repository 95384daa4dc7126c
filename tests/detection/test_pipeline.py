"""Pyramid planning, and tracing a search stage by stage."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from facedetect.detection.pipeline import Pipeline
from facedetect.imaging.pyramid import make_octaves
from facedetect.model.serialization import load_model
from facedetect.model.types import Model, Regression
from tests.helpers import reference
from tests.helpers.paths import TEST_DATA_DIRECTORY
from tests.helpers.windows import OCTAVES


def test_coarse_pyramid_has_half_steps_for_large_faces_or_on_request():
    scan = reference.make_random_cascade(np.random.default_rng(0), (24, 24), [1])
    assert scan.box[3] == 20

    def plan_heights(scale_step, use_half_steps=False):
        pipeline = Pipeline(Model((scan,), scale_step=scale_step))
        scales = pipeline.plan_scales(400, 300, 20, 400, use_half_steps)
        return [round(20 * scale) for scale in scales]

    assert plan_heights(2) == [20, 40, 80, 160, 226, 320]
    assert plan_heights(2, use_half_steps=True) == [20, 28, 40, 57, 80, 113, 160, 226, 320, 453]
    assert plan_heights(1.2, use_half_steps=True) == plan_heights(1.2)


@pytest.mark.parametrize("model_name", ["format-2.npz", "format-3.npz", "random-haar.xml"])
@pytest.mark.parametrize("options", [{}, {"any_angle": True, "use_half_steps": True, "threads": 2}])
def test_trace_covers_every_stage_and_ends_with_the_search_result(astronaut, model_name, options):
    model = load_model(TEST_DATA_DIRECTORY / model_name)
    octaves = make_octaves(np.asarray(Image.open(astronaut).convert("L").crop((96, 0, 352, 256))))
    results = list(Pipeline(model).trace_search(octaves, 60, np.inf, **options))

    expected_stages = [(model.scan, 0)]
    for step in model.steps:
        counts = [0] if isinstance(step, Regression) else range(1, len(step.stage_sizes) + 1)
        expected_stages += [(step, count) for count in counts]
    assert [(result.step, result.stage_count) for result in results] == expected_stages

    # A pipeline without later steps only merges, filters and calibrates.
    final_merge = Pipeline(replace(model, steps=(model.scan,))).classify_windows
    expected = Pipeline(model).search_image(octaves, 60, np.inf, **options)
    assert len(expected)
    assert final_merge(octaves, results[-1].detections).tobytes() == expected.tobytes()


def test_trace_keeps_early_accepted_detections():
    rng = np.random.default_rng(0)
    scan = reference.make_random_cascade(rng, (24, 24), [1])
    forest = reference.make_random_forest(rng, 2, stage_count=3, threshold=99)
    forest = replace(forest, early_accept_threshold=1.0)
    results = list(Pipeline(Model((scan, forest))).trace_search(OCTAVES, 20, np.inf))
    scanned, first, second, third = (result.detections for result in results[1:])
    assert 0 < len(first) < len(scanned)
    assert first.tobytes() == second.tobytes() == third.tobytes()


def test_later_results_do_not_overwrite_earlier_ones():
    pipeline = Pipeline(reference.make_random_model(np.random.default_rng(0)))
    snapshots = [
        (result.detections, result.detections.tobytes())
        for result in pipeline.trace_search(OCTAVES, 36, np.inf)
    ]
    assert len(snapshots[-1][0])
    assert all(detections.tobytes() == snapshot for detections, snapshot in snapshots)
