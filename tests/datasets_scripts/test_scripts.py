"""The scripts in datasets_scripts/, run as subprocesses."""

import numpy as np
import pytest
from PIL import Image

from facedetect.datasets import read_photos
from facedetect.io.image_reader import read_planes
from tests.helpers.paths import REPOSITORY_ROOT
from tests.helpers.processes import run_python

CMU_ROWS = [
    "a.b.gif 40 50 60 50 50 58 42 66 50 66 58 66<br>",
    "a.b.gif 115.0 100.0 125.0 100.0 120 110 116 120 120 120 124 120<br>",
    "rotated.gif 40 50 60 50 50 58 42 66 50 66 58 66",
]


def run_script(name, *arguments):
    return run_python(REPOSITORY_ROOT / "datasets_scripts" / f"{name}.py", *arguments)


def read_tree(directory):
    """Return the content of every file below `directory`, by relative path."""
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "output"


@pytest.fixture
def wider_directory(tmp_path):
    """The layout of WIDER FACE's download, with white faces on black and one missing image."""
    faces = {
        "a/one.png": [(800, 600, 80, 96, 0), (470, 600, 20, 18, 0), (40, 40, 50, 50, 1)],
        "b/one.png": [(100, 100, 30, 40, 0)],
        "a/none.png": [],
    }
    directory = tmp_path / "WIDER"
    lines = ["a/missing.png", "1", "1 1 30 30 0 0 0 0 0 0"]
    for name, rows in faces.items():
        pixels = np.zeros((1200, 1600), np.uint8)
        lines += [name, str(len(rows))]
        for x, y, w, h, invalid in rows:
            pixels[y : y + h, x : x + w] = 255
            lines.append(f"{x} {y} {w} {h} 2 0 0 {invalid} 0 1")
        path = directory / "WIDER_train/images" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)
    (directory / "wider_face_split").mkdir()
    (directory / "wider_face_split/wider_face_train_bbx_gt.txt").write_text("\n".join(lines))
    return directory


@pytest.fixture
def voc_directory(tmp_path):
    """Two images, each named after the class of its one difficult object."""
    directory = tmp_path / "VOC"
    directory.mkdir()
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
    for name in ("person", "cow"):
        Image.new("RGB", (500, 250), "red").save(directory / f"{name}.jpg")
        element = f"<object><name>{name}</name><difficult>1</difficult>{box}</object>"
        (directory / f"{name}.xml").write_text(f"<annotation>{element}</annotation>")
    return directory


@pytest.fixture
def cmu_list_path(tmp_path):
    for name in "test/a.b.gif", "newtest/empty.gif", "rotated/rotated.gif":
        (tmp_path / name).parent.mkdir()
        Image.new("L", (200, 200), 90).save(tmp_path / name)
    path = tmp_path / "list.html"
    path.write_text("<h2>Set A</h2>\n" + "\n".join(CMU_ROWS))
    return path


def test_make_folders_separates_faces_from_background(wider_directory, output_directory):
    result = run_script("make_folders", wider_directory, output_directory)
    assert result.returncode == 0
    assert "missing.png" in result.stderr
    faces = [read_planes(path).pixels for path in (output_directory / "faces").iterdir()]
    assert sorted(face.shape for face in faces) == [(40, 30), (96, 80)]
    assert all(face.min() == 255 for face in faces)
    backgrounds = [read_planes(path).pixels for path in (output_directory / "non-faces").iterdir()]
    assert len(backgrounds) == 2 + 2 + 1  # the other regions are too narrow
    assert all(background.max() == 0 for background in backgrounds)


def test_make_folders_changes_earlier_outputs_only_with_overwrite(
    wider_directory, output_directory
):
    run_script("make_folders", wider_directory, output_directory)
    (output_directory / "faces/unrelated_0.png").write_bytes(b"from another set")
    (output_directory / "faces/missing_0.png").write_bytes(b"its source is unreadable now")
    expected = read_tree(output_directory)
    arguments = "make_folders", wider_directory, output_directory, "--min-size", 50

    result = run_script(*arguments)
    assert result.returncode == 1
    assert "already exists; --overwrite" in result.stderr
    assert read_tree(output_directory) == expected

    assert run_script(*arguments, "--overwrite").returncode == 0
    (small_face_name,) = (name for name in expected if name.startswith("faces/one~"))
    del expected[small_face_name]
    assert read_tree(output_directory) == expected


def test_voc_backgrounds_excludes_a_difficult_person(voc_directory, output_directory):
    assert run_script("voc_backgrounds", voc_directory, output_directory).returncode == 0
    (path,) = output_directory.iterdir()
    assert (path.stem, read_planes(path).pixels.shape) == ("cow", (180, 360))


def test_voc_backgrounds_deletes_a_newly_excluded_image_only_with_overwrite(
    voc_directory, output_directory
):
    run_script("voc_backgrounds", voc_directory, output_directory, "--without", "cow")
    (output_directory / "unrelated.webp").write_bytes(b"from another set")
    assert run_script("voc_backgrounds", voc_directory, output_directory).returncode == 1
    assert read_tree(output_directory).keys() == {"person.webp", "unrelated.webp"}
    run_script("voc_backgrounds", voc_directory, output_directory, "--overwrite")
    assert read_tree(output_directory).keys() == {"cow.webp", "unrelated.webp"}


def test_cmu_mit_computes_a_box_for_each_upright_face(cmu_list_path, output_directory):
    assert "2 images, 2 faces" in run_script("cmu_mit", cmu_list_path, output_directory).stdout
    boxes = {
        annotation.path.name: annotation.boxes.tolist()
        for annotation in read_photos(output_directory)
    }
    assert boxes == {"a.b.png": [[29, 30, 42, 50], [99, 80, 42, 50]], "empty.png": []}


def test_cmu_mit_refuses_a_list_without_upright_faces(cmu_list_path, output_directory):
    cmu_list_path.write_text(CMU_ROWS[2])
    assert "lists no face" in run_script("cmu_mit", cmu_list_path, output_directory).stderr
    assert not output_directory.exists()


def test_failed_rerun_replaces_nothing(cmu_list_path, output_directory, tmp_path):
    run_script("cmu_mit", cmu_list_path, output_directory)
    expected = read_tree(output_directory)
    Image.new("L", (200, 200), 10).save(tmp_path / "newtest/empty.gif")  # is converted first
    (tmp_path / "test/a.b.gif").write_bytes(b"damaged")
    assert run_script("cmu_mit", cmu_list_path, output_directory, "--overwrite").returncode == 1
    assert read_tree(output_directory) == expected
