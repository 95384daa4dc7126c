"""`--any-angle` on rotated FDDB images, compared with upright detection.

Decoding is not timed. Rotation enlarges an image. The angle error includes each head's own roll.
"""

import math
from dataclasses import dataclass, field

import numpy as np
from common import (
    FDDB,
    add_every_option,
    format_model_name,
    make_parser,
    print_table,
    read_pixels,
    run_benchmark,
)
from PIL import Image
from workers import time_call

from facedetect import Detector, Face
from facedetect.datasets import Photo
from facedetect.evaluation.matching import convert_faces_to_rows, match_detections
from facedetect.evaluation.scoring import score_detections

UNROTATED = "Unrotated"
SIDEWAYS = "Rotated by 90°"
RANDOM = "Rotated at random"
# Each case is the rotation of the images, and the detector's any_angle.
CASES = (UNROTATED, False), (UNROTATED, True), (SIDEWAYS, True), (RANDOM, False), (RANDOM, True)
MIN_ANGLE_SCORE = 0.5  # the angle error is measured on true positives above this score

type Size = tuple[int, int]  # width and height


def undo_rotation(
    faces: list[Face], angle: float, rotated_size: Size, original_size: Size
) -> np.ndarray:
    """Return rows of x, y, w, h and score in the image before its rotation by `angle` degrees."""
    rows = convert_faces_to_rows(faces)
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    offsets = rows[:, :2] + rows[:, 2:4] / 2 - np.divide(rotated_size, 2)
    centers = offsets @ [[cos, sin], [-sin, cos]] + np.divide(original_size, 2)
    # A box's aspect ratio depends on the rotation, so squares of equal area are compared.
    sides = np.sqrt(rows[:, 2] * rows[:, 3])[:, None]
    return np.hstack([centers - sides / 2, sides, sides, rows[:, 4:]])


@dataclass
class Run:
    """The results of one detector in one of CASES."""

    detector: Detector
    detections: list[np.ndarray] = field(default_factory=list)
    angle_errors: list[np.ndarray] = field(default_factory=list)
    seconds: float = 0.0

    def add_image(self, pixels: np.ndarray, angle: float, original_size: Size) -> None:
        """Detect faces in an image that was rotated by `angle` degrees."""
        if not self.detections:
            self.detector.detect(pixels)  # loading the kernels is not timed
        faces, seconds = time_call(self.detector.detect, pixels)
        self.seconds += seconds
        self.detections.append(undo_rotation(faces, angle, pixels.shape[1::-1], original_size))
        angles = np.array([face.angle for face in faces])
        self.angle_errors.append(np.abs((angles - angle + 180) % 360 - 180))

    def compute_metrics(
        self, annotations: list[Photo], false_positive_count: int
    ) -> tuple[float, float]:
        """Return the recall, and the median angle error in degrees."""
        evaluation = score_detections(annotations, self.detections)
        assert evaluation.convention
        errors: list[float] = []
        for annotation, rows, image_errors in zip(
            annotations, self.detections, self.angle_errors, strict=True
        ):
            is_match = match_detections(annotation, evaluation.convention.apply(rows)) >= 0
            errors.extend(image_errors[is_match & (rows[:, 4] > MIN_ANGLE_SCORE)])
        return evaluation.recall_at(false_positive_count), float(np.median(errors))


def print_runs(
    model: str,
    runs: dict[tuple[str, bool], Run],
    annotations: list[Photo],
    false_positive_count: int,
) -> None:
    """Print one model's table."""
    metrics = {
        case: run.compute_metrics(annotations, false_positive_count) for case, run in runs.items()
    }
    baseline_recall, _ = metrics[UNROTATED, False]
    header = [
        f"{format_model_name(model)} on {len(annotations):,} images",
        "Search",
        f"Recall at {false_positive_count} false positives",
        "Relative to the first row",
        "CPU ms per image",
        "Median angle error, degrees",
    ]
    rows = [
        [
            rotation,
            "any angle" if any_angle else "upright",
            f"{recall:.3f}",
            f"{recall / baseline_recall:.1%}",
            f"{runs[rotation, any_angle].seconds / len(annotations) * 1e3:.2f}",
            f"{angle_error:.0f}",
        ]
        for (rotation, any_angle), (recall, angle_error) in metrics.items()
    ]
    print_table(header, rows)


def make_runs(model: str) -> dict[tuple[str, bool], Run]:
    """Return an empty Run for each of CASES."""
    return {
        (rotation, any_angle): Run(
            Detector(model, min_size=FDDB.min_size, min_score=0, threads=1, any_angle=any_angle)
        )
        for rotation, any_angle in CASES
    }


def main() -> None:
    parser = make_parser(__doc__, models=["default"])
    add_every_option(parser)
    args = parser.parse_args()
    annotations = FDDB.read_annotations(args.data)[:: args.every]
    runs_by_model = {model: make_runs(model) for model in args.models}
    random_angles = np.random.default_rng(0).uniform(-180, 180, len(annotations))
    for annotation, random_angle in zip(annotations, random_angles, strict=True):
        image = Image.fromarray(read_pixels(annotation.path))
        angles = {UNROTATED: 0, SIDEWAYS: 90, RANDOM: random_angle}
        rotated_pixels = {
            rotation: np.array(image.rotate(angle, Image.Resampling.BICUBIC, expand=True))
            for rotation, angle in angles.items()
        }
        for runs in runs_by_model.values():
            for (rotation, _), run in runs.items():
                run.add_image(rotated_pixels[rotation], angles[rotation], image.size)
    for model, runs in runs_by_model.items():
        print_runs(model, runs, annotations, round(FDDB.false_positive_count / args.every))


if __name__ == "__main__":
    run_benchmark(main)
