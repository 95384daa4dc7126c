"""`--show`, with a mock image viewer."""

import sys

import numpy as np
import pytest
from PIL import Image, ImageShow


@pytest.fixture
def shown_images(astronaut, tmp_path, monkeypatch):
    """The images passed to the viewer. The working directory contains a.png."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DISPLAY", "unused")
    Image.open(astronaut).crop((100, 0, 356, 256)).save("a.png")
    images = []

    def show_image(image):
        images.append(image)
        return True

    monkeypatch.setattr(ImageShow, "show", show_image)
    return images


@pytest.mark.parametrize("options", [[], ["--solid"], ["--crop", "faces"]])
def test_the_shown_image_equals_the_saved_image(run_cli, shown_images, options):
    assert run_cli("a.png", "--show", *options).status == 0
    assert run_cli("a.png", "--show", "-o", "b.png", *options).status == 0
    assert [np.array_equal(image, Image.open("b.png")) for image in shown_images] == [True, True]
    assert not np.array_equal(shown_images[0], Image.open("a.png"))


@pytest.mark.parametrize("cause", ["one image", "no display", "no image viewer", "missing.png"])
def test_a_failure_to_show_names_its_cause(run_cli, shown_images, monkeypatch, cause):
    if cause == "no display":
        if sys.platform != "linux":
            pytest.skip("other systems always have a display")
        monkeypatch.delenv("DISPLAY")
        monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    elif cause == "no image viewer":
        monkeypatch.setattr(ImageShow, "show", lambda image: False)
    source = {"one image": ".", "missing.png": cause}.get(cause, "a.png")
    status, _, stderr = run_cli(source, "--show")
    assert status == 1 and cause in stderr and not shown_images
