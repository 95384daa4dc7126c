"""`evaluate` with a real detector."""

import threading

import numpy as np
import pytest
from PIL import Image

from facedetect.detection.detector import Detector
from facedetect.errors import FacedetectError
from facedetect.evaluation.runner import evaluate
from facedetect.training.trainer import train


def test_size_limits_and_negatives_apply_to_a_dataset(annotated_directory, crop_directories):
    result = evaluate(annotated_directory, crop_directories[1], detector=Detector(max_size=30))
    assert (len(result.paths), result.recall) == (6, 0)


def test_an_annotated_negative_is_scored_once_under_any_name(annotated_directory, tmp_path):
    (tmp_path / "negatives").mkdir()
    (tmp_path / "negatives/b.png").symlink_to(annotated_directory / "b.png")
    result = evaluate(annotated_directory, tmp_path / "negatives")
    assert (len(result.paths), result.false_positives) == (2, 1)


def test_only_the_first_page_is_scored(annotated_directory):
    image = Image.open(annotated_directory / "a.png")
    image.save(annotated_directory / "pages.tif", save_all=True, append_images=[image])
    (annotated_directory / "info.dat").write_text("pages.tif 1 78 64 94 112\n")
    result = evaluate(annotated_directory)
    assert (result.recall, result.false_positives) == (1, 0)


def test_crops_of_any_size(crop_directories):
    result = evaluate(*crop_directories)
    assert (len(result.paths), result.recall_at(0), result.false_positives) == (7, 1, 0)
    assert sorted(result.objects.boxes[:, 3]) == [19, 48, 300]


def test_a_small_face_is_a_miss_in_a_crop_and_a_false_positive_in_a_negative(
    crop_directories, astronaut
):
    image = Image.new("L", (600, 600), 180)
    image.paste(Image.open(astronaut).crop((140, 10, 320, 220)), (50, 50))
    positive_path, negative_path = (directory / "large.png" for directory in crop_directories)
    image.save(positive_path)
    image.save(negative_path)
    result = evaluate(*crop_directories)
    objects, false_detections = result.objects, result.false_detections
    assert objects.scores.min() < result.min_score <= false_detections.scores.max()
    assert result.paths[objects.image_indices[objects.scores.argmin()]] == positive_path
    worst_image_index = false_detections.image_indices[false_detections.scores.argmax()]
    assert result.paths[worst_image_index] == negative_path


def test_an_interruption_leaves_no_worker_thread(crop_directories):
    def interrupt_after_one(paths):
        yield paths[0]
        raise KeyboardInterrupt

    initial_threads = set(threading.enumerate())
    with pytest.raises(KeyboardInterrupt) as interruption:
        evaluate(*crop_directories, detector=Detector(threads=2), progress=interrupt_after_one)
    # The traceback keeps the frames alive, as it does in an interactive interpreter.
    assert interruption.traceback and set(threading.enumerate()) <= initial_threads


@pytest.mark.parametrize("options", [{"trees": 32}, {"classic": True, "stages": 4}])
def test_tiny_crops_with_a_model_trained_on_them(tmp_path, options):
    """The object is a dark cross that fills a crop of 19x19, on the same noise as the negatives."""
    rng = np.random.default_rng(0)
    for directory in ("train/positives", "train/negatives", "test/positives", "test/negatives"):
        (tmp_path / directory).mkdir(parents=True)
        for index in range(100):
            image = Image.fromarray(rng.integers(100, 256, (5, 5), np.uint8)).resize((19, 19))
            if directory.endswith("positives"):
                image.paste(30, (2, 8, 17, 11))
                image.paste(30, (8, 2, 11, 17))
            image.save(tmp_path / directory / f"{index}.png")

    def measure_recall(seed):
        training, test = tmp_path / "train", tmp_path / "test"
        model = train(training / "positives", training / "negatives", seed=seed, **options)
        result = evaluate(test / "positives", test / "negatives", detector=Detector(model))
        return result.recall_at(2)

    # A cascade of a dozen stumps has a low recall with an occasional seed.
    seed_count = 3 if "classic" in options else 1
    assert np.median([measure_recall(seed) for seed in range(seed_count)]) > 0.95


def test_input_that_cannot_be_scored(crop_directories, annotated_directory, tmp_path):
    positives, negatives = crop_directories
    (tmp_path / "empty").mkdir()
    (annotated_directory / "info.dat").write_text("a.png 0")
    for arguments, message in (
        ([positives], "also give a directory"),
        ([positives, positives / "nested"], "both the positives and the negatives"),
        ([positives, tmp_path / "empty"], "no images"),
        ([tmp_path / "missing", negatives], "No such file"),
        ([positives, tmp_path / "missing"], "no such directory"),
        ([annotated_directory], "no object to find"),
    ):
        with pytest.raises(FacedetectError, match=message):
            evaluate(*arguments)
