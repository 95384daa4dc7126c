"""Training from two directories at default settings, compared with dlib's HOG trainer.

Models of UIUC's cars are measured on its test images, and models of CBCL's faces on FDDB. dlib gets
the same sheets of crops, but at most 100 background photographs, because it keeps the features of
all of them in memory and scans them in every iteration.
"""

import argparse
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import (
    FACEDETECT_COMMAND,
    FDDB,
    make_parser,
    measure_command,
    print_table,
    read_pixels,
    run_benchmark,
)
from PIL import Image, ImageOps
from workers import OPENCV4_PYTHON, Worker, WorkerError, time_call

from facedetect import Detector, Evaluation
from facedetect.datasets import Photo, read_photos
from facedetect.evaluation.matching import BoxConvention, convert_faces_to_rows
from facedetect.evaluation.scoring import score_detections
from facedetect.training.data.loading import load_training_set

TASK_NAMES = ("cars", "crops", "hundred", "tenfold")
DLIB_TASK_NAMES = TASK_NAMES[:3]
DLIB_MAX_BACKGROUNDS = 100
# dlib also reads a margin of one cell around its box, which must lie inside the crop, so its box is
# the center of an enlarged crop. With the whole crop as its box, it finds far fewer cars.
DLIB_IMAGE_SCALE = 1.6
DLIB_BOX_SCALE = 0.75
TIMED_IMAGE_COUNT = 150
HEADER = [
    "Training set",
    "Trainer",
    "Wall seconds",
    "CPU seconds",
    "Peak MB",
    "Recall",
    "Recall at the default threshold",
    "Detection, ms per image (ratio to `default`)",
]


class Task(NamedTuple):
    """A training set with its test set."""

    title: str
    positive_directory: Path
    negative_directory: Path
    test_annotations: list[Photo]
    false_positive_count: int | None  # at which recall is reported; None for the equal error rate

    def format_recalls(self, evaluation: Evaluation) -> list[str]:
        """Return the two recall cells of HEADER."""
        count = self.false_positive_count
        if count is None:
            curve = evaluation.curve
            recall = f"{np.minimum(curve.recall, curve.precision).max():.3f} at equal error rate"
        else:
            recall = f"{evaluation.recall_at(count):.3f} at {count} false positives"
        default = f"{evaluation.recall:.3f} with {evaluation.false_positives:,} false positives"
        return [recall, default]


def write_rotated_copies(paths: list[Path], directory: Path, copy_count: int) -> None:
    """Create `directory` with `copy_count` copies of each image, rotated in steps of one degree."""
    directory.mkdir()
    for index in range(copy_count):
        for path in paths:
            rotated = Image.open(path).rotate(index - copy_count // 2, Image.Resampling.BILINEAR)
            rotated.save(directory / f"{index}-{path.stem}.png")


def prepare_task(name: str, data_directory: Path, temporary_directory: Path) -> Task:
    """Extract the files of one of TASK_NAMES into the empty `temporary_directory`."""
    archive_name = "uiuc_cars.tar.xz" if name == "cars" else "cbcl_train.tar.xz"
    with tarfile.open(data_directory / archive_name) as archive:
        archive.extractall(temporary_directory, filter="data")
    (root,) = temporary_directory.iterdir()
    if name == "cars":
        title = "550 cars, 500 other crops"
        return Task(title, root / "car", root / "other", read_photos(root / "test"), None)
    test_set = FDDB.read_annotations(data_directory), FDDB.false_positive_count
    if name == "crops":
        return Task("2,429 faces, 4,548 other crops", root / "face", root / "non-face", *test_set)
    paths = sorted((root / "face").iterdir())
    copy_count = 10
    if name == "hundred":
        paths = paths[::24][:100]
        copy_count = 1
    positive_directory = temporary_directory / "positives"
    write_rotated_copies(paths, positive_directory, copy_count)
    title = f"{len(paths) * copy_count:,} faces, photographs"
    return Task(title, positive_directory, data_directory / "backgrounds", *test_set)


def measure_detection(model: str | Path, images: list[np.ndarray], min_size: float) -> float:
    """Return the mean CPU seconds per image, in the fastest of three passes."""
    detector = Detector(model, min_size=min_size, threads=1)
    pass_seconds = [time_call(list, map(detector.detect, images))[1] for _ in range(3)]
    return min(pass_seconds) / len(images)


def measure_facedetect(task: Task, model_path: Path, job_count: int) -> list[str]:
    """Train a model to `model_path`, and return its row of HEADER."""
    command = [FACEDETECT_COMMAND, "train", task.positive_directory, task.negative_directory]
    options = "-o", model_path, "--jobs", job_count
    usage = measure_command(*command, *options, stderr=subprocess.DEVNULL)
    detector = Detector(model_path, min_score=0)
    paths = [annotation.path for annotation in task.test_annotations]
    detections = [convert_faces_to_rows(detector.detect(path)) for path in paths]
    evaluation = score_detections(task.test_annotations, detections)
    images = [read_pixels(path) for path in paths[:TIMED_IMAGE_COUNT]]
    seconds = measure_detection(model_path, images, detector.model.min_size)
    default_seconds = measure_detection("default", images, detector.model.min_size)
    return [
        task.title,
        "facedetect",
        *(f"{value:,.0f}" for value in usage),
        *task.format_recalls(replace(evaluation, min_score=detector.model.min_score)),
        f"{seconds * 1e3:.1f} ({seconds / default_seconds:.2f})",
    ]


def measure_dlib(task: Task) -> list[str]:
    """Train dlib's detector, and return its row of HEADER."""
    training_set = load_training_set(
        task.positive_directory, task.negative_directory, threads=1, warn=print
    )
    positives = [image for image in training_set.images if len(image.boxes)]
    negatives = [image for image in training_set.images if not len(image.boxes)]
    if task.negative_directory.name == "backgrounds":
        negatives = negatives[:DLIB_MAX_BACKGROUNDS]
    shrink = BoxConvention(DLIB_BOX_SCALE, DLIB_BOX_SCALE)
    images = []
    boxes = []
    for image in positives + negatives:
        images.append(np.array(ImageOps.scale(Image.fromarray(image.pixels), DLIB_IMAGE_SCALE)))
        boxes.append(shrink.apply(image.boxes) * DLIB_IMAGE_SCALE)
    test_images = [
        np.array(Image.open(annotation.path).convert("L")) for annotation in task.test_annotations
    ]
    with Worker(OPENCV4_PYTHON, "dlib_trainer_worker.py") as worker:
        training_seconds, detection_seconds, detections = worker.call(images, boxes, test_images)
    enlarge = BoxConvention(1 / DLIB_BOX_SCALE, 1 / DLIB_BOX_SCALE)
    # The evaluation's default threshold of 0 is also dlib's.
    evaluation = score_detections(task.test_annotations, list(map(enlarge.apply, detections)))
    usage_cells = ["", f"{training_seconds:,.0f}", ""]
    recall_cells = task.format_recalls(evaluation)
    return [task.title, "dlib HOG", *usage_cells, *recall_cells, f"{detection_seconds * 1e3:.1f}"]


def iterate_rows(args: argparse.Namespace) -> Iterator[list[str]]:
    """Yield a row for each selected task and trainer."""
    for name in (name for name in TASK_NAMES if name in (*args.ours, *args.dlib)):
        with tempfile.TemporaryDirectory() as directory:
            task = prepare_task(name, args.data, Path(directory))
            if name in args.ours:
                yield measure_facedetect(task, Path(directory, "model.npz"), args.jobs)
            if name in args.dlib:
                try:
                    yield measure_dlib(task)
                except WorkerError as error:
                    print(f"skipped dlib: {error}", file=sys.stderr)


def main() -> None:
    parser = make_parser(__doc__, models=())
    parser.add_argument(
        "--ours", nargs="*", choices=TASK_NAMES, default=TASK_NAMES, help="facedetect's tasks"
    )
    parser.add_argument(
        "--dlib", nargs="*", choices=DLIB_TASK_NAMES, default=DLIB_TASK_NAMES, help="dlib's tasks"
    )
    parser.add_argument("--jobs", type=int, default=2, help="the cores that facedetect trains on")
    print_table(HEADER, iterate_rows(parser.parse_args()))


if __name__ == "__main__":
    run_benchmark(main)
