import numpy as np
import pytest
from PIL import Image

FACE_BOX = 178, 64, 94, 112  # in the astronaut image


@pytest.fixture
def annotated_directory(tmp_path, astronaut):
    """A dataset with one labeled face, one label on background, and one unlabeled face."""
    directory = tmp_path / "annotated"
    directory.mkdir()
    for stem in "ab":
        Image.open(astronaut).crop((100, 0, 350, 230)).save(directory / f"{stem}.png")
    x, y, w, h = FACE_BOX
    (directory / "info.dat").write_text(f"a.png 2 {x - 100} {y} {w} {h} 0 0 30 30\nb.png 0\n")
    return directory


@pytest.fixture
def crop_directories(tmp_path, astronaut):
    """A directory of three face crops of different sizes, and one of four negatives."""
    positives, negatives = tmp_path / "positives", tmp_path / "negatives"
    (positives / "nested").mkdir(parents=True)
    negatives.mkdir()
    x, y, w, h = FACE_BOX
    face = Image.open(astronaut).crop((x - w // 4, y - h // 4, x + w * 5 // 4, y + h * 5 // 4))
    for height in (19, 48, 300):
        size = (height * w // h, height)
        face.resize(size).save(positives / "nested" / f"{height}.png")
        Image.linear_gradient("L").resize(size).save(negatives / f"{height}.png")
    Image.new("L", (1, 1)).save(negatives / "pixel.png")
    (positives / ".DS_Store").write_bytes(b"\0")
    return positives, negatives


@pytest.fixture
def coordinate_image(tmp_path):
    """The path of a 250x200 image whose red channel is x and whose green channel is y."""
    y, x = np.mgrid[:200, :250].astype(np.uint8)
    path = tmp_path / "coordinates.png"
    Image.fromarray(np.dstack([x, y, x])).save(path)
    return path
