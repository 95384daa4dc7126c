"""The degradations whose recall benchmarks/held_out.py reports."""

from pathlib import Path

import numpy as np
import pytest

from benchmarks import views
from facedetect.datasets import Photo


@pytest.fixture(params=[(400, 400), (400, 400, 3)], ids=["gray", "rgb"])
def degraded_views(request):
    """The views of an 80x100 face in an image of constant value 100, by name."""
    attributes = {name: np.zeros(1) for name in ("blur", "occlusion", "pose")}
    boxes = np.array([[160.0, 150, 80, 100]])
    annotation = Photo(Path("a.jpg"), boxes, np.zeros(1, bool), attributes)
    pixels = np.full(request.param, 100, np.uint8)
    return {view.name: view for view in views.iterate_degraded(annotation, pixels)}


def test_side_light_darkens_half_of_the_face(degraded_views):
    view = degraded_views["side light"]
    x, y, w, h = view.annotation.boxes[0].astype(int)
    halves = np.split(view.pixels[y : y + h, x : x + w], 2, axis=1)
    assert sorted(np.median(half) for half in halves) == [12, 100]


def test_squeezing_halves_the_image_and_its_box(degraded_views):
    assert degraded_views["unaltered"].annotation.boxes.tolist() == [[60, 75, 80, 100]]
    assert degraded_views["squeezed"].annotation.boxes.tolist() == [[30, 75, 40, 100]]
    assert degraded_views["squeezed"].pixels.shape[:2] == (250, 100)


@pytest.mark.parametrize("dot_count", [10, 15, 30])
def test_halftone_has_the_requested_screen_frequency(degraded_views, dot_count):
    view = views.apply_halftone(degraded_views["unaltered"], dot_count)
    assert np.unique(view.pixels).tolist() == [0, 255]
    spectrum = np.abs(np.fft.fft2(view.pixels - view.pixels.mean()))
    peak = np.unravel_index(spectrum.argmax(), spectrum.shape)
    vertical_frequency = abs(np.fft.fftfreq(len(spectrum))[peak[0]])
    face_height = view.annotation.boxes[0, 3]
    assert vertical_frequency * face_height == pytest.approx(dot_count, abs=0.5)
