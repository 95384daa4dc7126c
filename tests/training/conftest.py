"""Datasets of a drawn object, a dark letter F on a light card, and a model trained on them."""

import numpy as np
import pytest
from PIL import Image

from facedetect import train
from tests.helpers.reference import make_texture
from tests.training.synthetic import QUICK_OPTIONS, draw_card, draw_card_image


@pytest.fixture(scope="session")
def card_directories(tmp_path_factory):
    """Untidy directories of 100 crops, and of 30 images without the object."""
    root = tmp_path_factory.mktemp("données d'entraînement")
    rng = np.random.default_rng(0)
    for name in "cards/a", "cards/b", "others":
        (root / name).mkdir(parents=True)
    for index in range(100):
        name = f"cards/{'ab'[index % 2]}/{index}.{('png', 'JPG', 'bmp')[index % 3]}"
        draw_card(rng, int(rng.integers(20, 90))).save(root / name)
    for index in range(15):
        Image.fromarray(make_texture(rng, 120, 160)).save(root / f"others/{index}.png")
        Image.fromarray(make_texture(rng, 20, 30)).save(root / f"others/crop {index}.png")
    (root / "cards/.DS_Store").write_bytes(b"\0\0\0\1Bud1")
    (root / "cards/broken.png").write_bytes(b"\x89PNG")
    return root / "cards", root / "others"


@pytest.fixture(scope="session")
def card_annotations(tmp_path_factory):
    """An OpenCV info.dat for 60 images with one card each."""
    root = tmp_path_factory.mktemp("annotated")
    rng = np.random.default_rng(1)
    lines = []
    for index in range(60):
        image, box = draw_card_image(rng, int(rng.integers(30, 64)))
        image.save(root / f"{index}.png")
        lines.append(f"{index}.png 1 {' '.join(map(str, box))}")
    (root / "info.dat").write_text("\r\n".join(lines))
    return root / "info.dat"


@pytest.fixture(scope="session")
def card_model_path(card_directories, tmp_path_factory):
    """The output of an uninterrupted run on one thread."""
    path = tmp_path_factory.mktemp("model") / "cards.npz"
    train(*card_directories, path, threads=1, **QUICK_OPTIONS)
    return path
