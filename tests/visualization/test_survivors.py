"""Tracing the windows that survive each stage."""

import numpy as np
import pytest

from facedetect.detection.detector import Detector, SearchConfig
from facedetect.detection.pipeline import get_pipeline
from facedetect.imaging.pyramid import make_octaves
from facedetect.visualization.survivors import trace_survivors
from tests.helpers.paths import TEST_DATA_DIRECTORY


@pytest.mark.parametrize(
    "model", [TEST_DATA_DIRECTORY / "format-3.npz", "fast"], ids=["ferns", "cascade"]
)
def test_the_survivors_equal_the_pipelines_detections(astronaut, model):
    search = SearchConfig.from_detector(Detector(model))
    planes = search.read_planes(astronaut)
    boxes_by_stage = [survivors.boxes for survivors in trace_survivors(search, planes)]
    counts = [len(boxes) for boxes in boxes_by_stage]
    assert counts == sorted(counts, reverse=True) and counts[-1] > 0

    pipeline = get_pipeline(search.model)
    octaves = make_octaves(planes.pixels, planes.chroma)
    tiles = pipeline.plan_tiles(512, 512, *search.get_size_range(512, 512))
    assert counts[0] == tiles["rows"] @ tiles["columns"]
    windows = pipeline.scan_tiles(octaves, tiles)
    scan_stage_count = len(search.model.scan.stage_sizes)
    np.testing.assert_allclose(boxes_by_stage[scan_stage_count], windows["box"], atol=1e-3)
    assert np.array_equal(boxes_by_stage[-1], pipeline.run_later_steps(octaves, windows)["box"])
