import numpy as np
import pytest

from facedetect import Detector
from facedetect.io.image_reader import read_planes
from facedetect.tracking.search_scheduler import SearchScheduler
from facedetect.visualization.heat_map import compute_heat_map
from tests.helpers.clips import make_scene
from tests.helpers.paths import TEST_DATA_DIRECTORY


@pytest.mark.parametrize(
    "model", [TEST_DATA_DIRECTORY / "format-3.npz", "default"], ids=["ferns", "cascade"]
)
def test_the_response_is_greatest_on_the_face(model):
    planes = read_planes(make_scene((420, 130), size=(640, 480)))
    heat = compute_heat_map(SearchScheduler(Detector(model), planes, 1), (320, 240))
    rows, columns = np.nonzero(heat == heat.max())
    assert np.hypot(np.median(columns) - 210, np.median(rows) - 65) < 6
    assert np.median(heat) < 128 < heat.max()
