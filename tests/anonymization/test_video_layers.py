import numpy as np
import pytest

from facedetect import annotate_video
from tests.helpers.clips import make_scene, measure_detail, read_clip, write_clip

CENTER = 100, 120
RGB = make_scene(CENTER)
GRAY = RGB[..., 1]
WHITE = np.full_like(RGB, 255)


def write_alpha_clip(directory, frames):
    return write_clip(directory / "in.mov", frames, codec="png", pix_fmt="rgba")


@pytest.mark.parametrize(
    "rgba",
    [
        np.dstack([RGB, np.full_like(GRAY, 12)]),
        np.dstack([WHITE, GRAY]),
        np.dstack([WHITE // 16, GRAY]),
        np.dstack([WHITE, 255 - GRAY]),
    ],
    ids=["nearly transparent", "drawn in alpha", "drawn faintly in alpha", "negative in alpha"],
)
def test_a_face_that_depends_on_alpha_is_hidden(tmp_path, rgba):
    opaque = np.insert(make_scene(), 3, 255, axis=2)
    clip = write_alpha_clip(tmp_path, [opaque] * 2 + [rgba] * 3)
    annotate_video(clip, tmp_path / "out.mp4", hide="solid")
    images, _ = read_clip(tmp_path / "out.mp4")
    assert len(images) == 5
    assert max(rgb[95:145, 80:120].max() for rgb in images[2:]) <= 2


def test_a_kept_face_stays_visible_although_other_layers_have_it_too(tmp_path):
    clip = write_alpha_clip(tmp_path, [np.dstack([RGB, np.full_like(GRAY, 240)])] * 3)
    annotate_video(clip, tmp_path / "out.mp4", hide="solid", keep=[1])
    for rgb in read_clip(tmp_path / "out.mp4")[0]:
        assert measure_detail(rgb, CENTER) > 0.7 * measure_detail(RGB, CENTER)
