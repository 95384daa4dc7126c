import io
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from PIL import Image

from facedetect.detection.detector import Detector, SearchConfig
from facedetect.detection.result import detect_all_frames
from facedetect.processing.batch import detect_many


def make_spawned_pool():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


@pytest.mark.parametrize("make_executor", [lambda: None, make_spawned_pool])
def test_every_kind_of_image_works_on_any_executor(astronaut, tmp_path, make_executor):
    (tmp_path / "a.jpg").write_bytes(b"broken")
    (tmp_path / "b.jpg").write_bytes(astronaut.read_bytes())
    image = Image.open(astronaut).copy()
    images = [tmp_path, astronaut.read_bytes(), image, np.asarray(image), np.zeros(3)]
    executor = make_executor()
    broken, file, *in_memory, one_dimensional = detect_many(iter(images), executor=executor)
    if executor:
        assert executor.submit(abs, -1).result() == 1  # still open
        executor.shutdown()
    assert broken.file == str(tmp_path / "a.jpg") and "not an image" in broken.error
    assert (file.width, file.height, file.error) == (512, 512, None)
    assert file.faces == Detector().detect(astronaut) == in_memory[0].faces != []
    assert [(result.file, bool(result.faces)) for result in in_memory] == [(None, True)] * 3
    assert "dimensions" in one_dimensional.error


def test_a_single_image_gives_one_result(astronaut):
    data = astronaut.read_bytes()
    image = Image.open(astronaut)
    rgb = np.asarray(image)
    arrays = rgb, rgb[..., 1], rgb.transpose(2, 0, 1), rgb[np.newaxis]
    for source in astronaut, data, bytearray(data), io.BytesIO(data), image, *arrays:
        [result] = detect_many(source)
        assert (result.width, result.height, len(result.faces)) == (512, 512, 1)


@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_a_stack_of_images_gives_a_result_for_each(astronaut, mode):
    stack = np.stack([Image.open(astronaut).convert(mode)] * 5)
    assert [len(result.faces) for result in detect_many(stack)] == [1] * 5


def test_an_array_of_paths_gives_a_result_for_each(astronaut):
    paths = np.array([str(astronaut)] * 2)
    assert [len(result.faces) for result in detect_many(paths)] == [1, 1]


def test_a_worker_in_another_directory_resolves_a_relative_path(astronaut, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    search = SearchConfig.from_detector(Detector())
    result = detect_all_frames(search, os.fspath(astronaut.parent), astronaut.name)
    assert result.file == astronaut.name and result.faces
