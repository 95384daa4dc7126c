"""Models at their default settings, on the images that are held out of training.

    python benchmarks/held_out.py --model default fast yunet
    python benchmarks/held_out.py --model new.npz --only wider portraits --min-score 0.5 0.8
    python benchmarks/held_out.py --only tones

--data holds wider, mtfl, masks and backgrounds, as datasets_scripts/README.md describes. A face is
found if a box's IoU with its visible part exceeds 0.5. Boxes are matched unchanged, except for the
masked faces, whose labels follow another convention. "yunet" is accepted as a model. It filtered
the backgrounds, so its false positive rate on them is biased low.
"""

import argparse
import csv
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import views
from common import (
    TEST_DATA_DIRECTORY,
    TRAINING_DATA_DIRECTORY,
    add_every_option,
    format_mean,
    make_bin_masks,
    make_parser,
    print_calibration,
    print_table,
    read_pixels,
    run_benchmark,
)
from detectors import YUNET, NamedDetector, add_peer_options, make_detector

from facedetect import Evaluation, Face
from facedetect.datasets import Photo, is_held_out, read_photos
from facedetect.datasets.format_detection import ALL_CLASSES
from facedetect.evaluation.matching import convert_faces_to_rows, match_detections
from facedetect.evaluation.scoring import score_detections
from facedetect.io.discovery import find_images

DEFAULT_PARTS = (
    "wider",
    "dark",
    "degraded",
    "edges",
    "portraits",
    "masks",
    "backgrounds",
    "kinds",
    "scores",
)
MASK_LABELS = ("face_mask", "HaveMask")  # the class's name depends on the edition of the set
MAX_THUMBNAIL_SIZE = 150  # pixels on the longer side
YUNET_SCORE_FLOOR = 0.3  # below this YuNet reports so many boxes in crowds that matching is slow
ATTRIBUTE_LABELS = {
    "pose": ("typical", "atypical"),
    "blur": ("none", "some", "heavy"),
    "occlusion": ("none", "partial", "heavy"),
}
HEIGHT_BIN_EDGES = (views.MIN_FACE_SIZE, 32, 48, 96, np.inf)
LEVEL_BIN_EDGES = (0, 60, 100, 140, 180, 256)
YAW_LABELS = {-60: "left profile", -30: "left", 0: "frontal", 30: "right", 60: "right profile"}
SKIN_TONES = ("I", "II", "III", "IV", "V", "VI")
DEGRADATION_LABELS = {
    "side light": f"side light, half of the face at {views.SHADOW_GAIN:.0%} brightness",
    "squeezed": "squeezed to half width",
    **{
        name: f"halftone print, {low} to {high} dots down the face"
        for name, (low, high) in views.HALFTONE_DOT_RANGES.items()
    },
}
# The landmark error is relative to the interocular distance. The other fields are in degrees.
POSE_ERROR_DTYPE = np.dtype(
    [("landmark_error", float), ("roll_error", float), ("yaw", float), ("labeled_yaw", float)]
)

type Transform = Callable[[Photo, np.ndarray], Iterator[views.View]]
type Row = list[str]


class Column(NamedTuple):
    """A table column: one detector at one threshold."""

    title: str
    detector: NamedDetector
    min_score: float


@dataclass
class ViewResults:
    """Each detector's faces in one view of a set of images."""

    faces: dict[NamedDetector, list[list[Face]]]
    annotations: list[Photo] = field(default_factory=list)
    longer_sides: list[int] = field(default_factory=list)  # of each image, in pixels
    fit_boxes: bool = False

    @cached_property
    def evaluations(self) -> dict[NamedDetector, Evaluation]:
        return {
            detector: score_detections(
                self.annotations, list(map(convert_faces_to_rows, faces)), fit_boxes=self.fit_boxes
            )
            for detector, faces in self.faces.items()
        }

    @property
    def face_count(self) -> int:
        return sum(int(np.sum(~annotation.ignored)) for annotation in self.annotations)

    def get_evaluation(self, column: Column) -> Evaluation:
        """Return the evaluation at the threshold of `column`."""
        return replace(self.evaluations[column.detector], min_score=column.min_score)

    def get_found_mask(self, column: Column) -> np.ndarray:
        """Return whether each labeled face that is not ignored is detected."""
        return self.evaluations[column.detector].objects.scores >= column.min_score

    def get_face_values(self, get_values: Callable[[Photo], np.ndarray]) -> np.ndarray:
        """Return a function's value for each face, in the order of `get_found_mask`."""
        return np.concatenate(
            [get_values(annotation)[~annotation.ignored] for annotation in self.annotations]
        )

    def get_attribute(self, name: str) -> np.ndarray:
        """Return an attribute of each face, in the order of `get_found_mask`."""
        return self.get_face_values(lambda annotation: annotation.attributes[name])


class Report:
    """Runs the parts that --only selects. A row is a title, a count and a cell for each column."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.args = args
        self.detectors = [
            make_detector(model, args, yunet_score_floor=YUNET_SCORE_FLOOR) for model in args.models
        ]
        self.columns = [
            Column(detector.title + (f" at {score:g}" if args.min_score else ""), detector, score)
            for detector in self.detectors
            for score in args.min_score or [detector.min_score]
        ]

    def detect_views(
        self, annotations: Sequence[Photo], *transforms: Transform
    ) -> dict[str, ViewResults]:
        """Decode each image once, run every detector on its views, and group by view name."""
        results_by_name: dict[str, ViewResults] = defaultdict(
            lambda: ViewResults({detector: [] for detector in self.detectors})
        )
        for annotation in annotations[:: self.args.every]:
            pixels = read_pixels(annotation.path)
            for transform in transforms:
                for view in transform(annotation, pixels):
                    results = results_by_name[view.name]
                    results.annotations.append(view.annotation)
                    results.longer_sides.append(max(view.pixels.shape[:2]))
                    for detector in self.detectors:
                        results.faces[detector].append(detector.detect(view.pixels))
        return results_by_name

    def make_row(self, title: str, count: int | None, format_cell: Callable[[Column], str]) -> Row:
        """Return a row with the result of `format_cell` for each column."""
        return [title, "" if count is None else f"{count:,}", *map(format_cell, self.columns)]

    def make_recall_row(
        self, title: str, results: ViewResults, mask: np.ndarray | None = None
    ) -> Row:
        """Return a row of the recall among the faces in `mask`, by default all."""
        if mask is None:
            mask = np.ones(results.face_count, bool)
        return self.make_row(
            title, mask.sum(), lambda column: format_mean(results.get_found_mask(column)[mask])
        )

    def make_relative_recall_row(self, title: str, name: str, baseline_name: str) -> Row:
        """Return a row of the recall in one view of WIDER, divided by that in another."""
        results, baseline = self.wider_results[name], self.wider_results[baseline_name]

        def format_cell(column: Column) -> str:
            found_masks = results.get_found_mask(column), baseline.get_found_mask(column)
            return format_ratio(*found_masks, ".1%")

        return self.make_row(title, baseline.face_count, format_cell)

    def print_rows(self, title: str, count_title: str, rows: Iterable[Row]) -> None:
        """Print a table whose first two columns have these titles."""
        print_table([title, count_title, *(column.title for column in self.columns)], rows)

    @cached_property
    def wider_annotations(self) -> list[Photo]:
        return list(map(views.ignore_small_faces, read_photos(self.args.data / "wider")))

    @cached_property
    def wider_results(self) -> dict[str, ViewResults]:
        parts_by_transform = {
            views.iterate_whole: {"wider", "dark", "kinds", "scores"},
            views.iterate_darkened: {"dark"},
            views.iterate_degraded: {"degraded"},
            views.iterate_truncated: {"edges"},
        }
        transforms = [
            transform
            for transform, parts in parts_by_transform.items()
            if not parts.isdisjoint(self.args.only)
        ]
        return self.detect_views(select_held_out(self.wider_annotations), *transforms)

    def iterate_wider_rows(self) -> Iterator[Row]:
        results = self.wider_results["whole"]
        image_count = len(results.annotations)
        yield self.make_recall_row(
            "WIDER, clear faces: from 32 px, not heavily blurred, unoccluded, typical pose",
            results,
            results.get_face_values(views.get_clear_mask),
        )
        yield self.make_recall_row(f"WIDER, all from {views.MIN_FACE_SIZE} px", results)
        yield self.make_row(
            "WIDER: false positives",
            image_count,
            lambda column: f"{results.get_evaluation(column).false_positives:,}",
        )
        yield self.make_row(
            "WIDER: average precision",
            image_count,
            lambda column: f"{results.get_evaluation(column).average_precision:.3f}",
        )

    def iterate_dark_rows(self) -> Iterator[Row]:
        title = f"WIDER: recall kept at {views.DARK_GAIN:.0%} brightness"
        yield self.make_relative_recall_row(title, "dark", "whole")

    def iterate_degraded_rows(self) -> Iterator[Row]:
        for name, label in DEGRADATION_LABELS.items():
            title = f"Clear faces, recall kept: {label}"
            yield self.make_relative_recall_row(title, name, "unaltered")

    def iterate_edge_rows(self) -> Iterator[Row]:
        for edge in views.EDGES:
            title = f"Clear faces with {views.TRUNCATED_FRACTION:.0%} past the {edge} edge"
            yield self.make_recall_row(title, self.wider_results[edge])

    def iterate_portrait_rows(self) -> Iterator[Row]:
        results = self.detect_views(
            read_photos(self.args.data / "mtfl" / "testing.txt"),
            views.iterate_whole,
            views.iterate_tight_crop,
            views.iterate_close_up,
        )
        yield self.make_recall_row("MTFL's test portraits", results["whole"])
        yield self.make_recall_row("The same cropped to the face's box", results["tight"])
        yield self.make_recall_row("The same from brow to lip", results["close-up"])
        yield from self.iterate_landmark_rows(results["whole"])

    def iterate_landmark_rows(self, results: ViewResults) -> Iterator[Row]:
        errors_by_detector = {
            detector: compute_pose_errors(results.annotations, faces)
            for detector, faces in results.faces.items()
        }

        def get_errors(column: Column) -> np.ndarray:
            errors = errors_by_detector[column.detector]
            return errors[results.get_found_mask(column) & np.isfinite(errors["landmark_error"])]

        def format_roll_error(column: Column) -> str:
            roll_errors = get_errors(column)["roll_error"]
            return f"{np.median(roll_errors):.1f}°" if len(roll_errors) else "-"

        def format_yaw(labeled_yaw: int, column: Column) -> str:
            errors = get_errors(column)
            return format_mean(errors["yaw"][errors["labeled_yaw"] == labeled_yaw], "+.1f")

        yield self.make_row(
            "Portraits found with landmarks", None, lambda column: f"{len(get_errors(column)):,}"
        )
        yield self.make_row(
            "Their landmark error, relative to the interocular distance",
            None,
            lambda column: format_mean(get_errors(column)["landmark_error"], ".1%"),
        )
        yield self.make_row("Their median roll error", None, format_roll_error)
        for yaw, label in YAW_LABELS.items():
            count = np.sum(results.get_attribute("yaw") == yaw)
            yield self.make_row(f"Mean yaw in degrees: {label}", count, partial(format_yaw, yaw))

    def iterate_mask_rows(self) -> Iterator[Row]:
        annotations = []
        for annotation in select_held_out(
            read_photos(self.args.data / "masks", labels=ALL_CLASSES)
        ):
            masked = annotation.select(np.isin(annotation.attributes["label"], MASK_LABELS))
            if len(masked.boxes):
                annotations.append(views.ignore_small_faces(masked))
        results = self.detect_views(annotations, views.iterate_whole)["whole"]
        title = f"Masked faces from {views.MIN_FACE_SIZE} px"
        yield self.make_recall_row(title, replace(results, fit_boxes=True))

    def iterate_background_rows(self) -> Iterator[Row]:
        root = self.args.data / "backgrounds"
        results = self.detect_views(read_held_out_backgrounds(root), views.iterate_whole)["whole"]
        is_thumbnail = np.array(results.longer_sides) <= MAX_THUMBNAIL_SIZE
        masks = {
            "photographs": ~is_thumbnail,
            "thumbnails": is_thumbnail,
            "all": np.ones_like(is_thumbnail),
        }
        for directory in sorted(filter(Path.is_dir, root.iterdir())):
            masks[f"`{directory.name}`"] = np.array(
                [annotation.path.is_relative_to(directory) for annotation in results.annotations]
            )

        def format_cell(mask: np.ndarray, column: Column) -> str:
            has_detection = np.array(
                [
                    any(face.score >= column.min_score for face in faces)
                    for faces in results.faces[column.detector]
                ]
            )[mask]
            return f"{format_mean(has_detection, '.1%')} ({has_detection.sum()})"

        for name, mask in masks.items():
            title = f"Face-free images with a detection: {name}"
            yield self.make_row(title, int(mask.sum()), partial(format_cell, mask))

    def iterate_attribute_rows(self) -> Iterator[Row]:
        results = self.wider_results["whole"]
        yield self.make_recall_row("All", results)
        for name, labels in ATTRIBUTE_LABELS.items():
            for value, label in enumerate(labels):
                mask = results.get_attribute(name) == value
                yield self.make_recall_row(f"{name.title()}: {label}", results, mask)
        heights = results.get_face_values(lambda annotation: annotation.boxes[:, 3])
        for label, mask in make_bin_masks(heights, HEIGHT_BIN_EDGES).items():
            yield self.make_recall_row(f"Height: {label} px", results, mask)
        for label, mask in make_bin_masks(results.get_attribute("level"), LEVEL_BIN_EDGES).items():
            yield self.make_recall_row(f"Mean grey level: {label}", results, mask)

    def iterate_skin_tone_rows(self) -> Iterator[Row]:
        annotations = attach_skin_tones(self.wider_annotations, self.args)
        results = self.detect_views(annotations, views.iterate_whole)["whole"]
        tones = results.get_attribute("tone")
        held_out_mask = results.get_face_values(
            lambda annotation: np.full(len(annotation.boxes), is_held_out(annotation.path))
        )

        def format_tone_ratio(masks: list[np.ndarray], column: Column) -> str:
            is_found = results.get_found_mask(column)
            return format_ratio(is_found[masks[-1]], is_found[masks[0]])

        splits = {
            "Held out": held_out_mask,
            "All of val, 90% used in training": np.ones_like(held_out_mask),
        }
        for name, split_mask in splits.items():
            masks = [split_mask & (tones == tone) for tone in SKIN_TONES]
            for tone, mask in zip(SKIN_TONES, masks, strict=True):
                yield self.make_recall_row(f"{name}: {tone}", results, mask)
            yield self.make_row(f"{name}: VI over I", None, partial(format_tone_ratio, masks))

    def print_tables(self) -> None:
        """Measure and print the selected parts."""
        selected = self.args.only
        summary_parts = {
            "wider": self.iterate_wider_rows,
            "dark": self.iterate_dark_rows,
            "degraded": self.iterate_degraded_rows,
            "edges": self.iterate_edge_rows,
            "portraits": self.iterate_portrait_rows,
            "masks": self.iterate_mask_rows,
            "backgrounds": self.iterate_background_rows,
        }
        rows = [
            row
            for part, iterate_rows in summary_parts.items()
            if part in selected
            for row in iterate_rows()
        ]
        if rows:
            header = self.make_row("`--min-score`", None, lambda column: f"{column.min_score:.2f}")
            self.print_rows("Held out", "Faces or images", [header, *rows])
        if "kinds" in selected:
            self.print_rows("Recall on held-out WIDER", "Faces", self.iterate_attribute_rows())
        if "scores" in selected:
            evaluations = self.wider_results["whole"].evaluations
            print_calibration(
                "held-out WIDER",
                {detector.title: evaluation for detector, evaluation in evaluations.items()},
            )
        if "tones" in selected:
            title = "Recall of clear faces by perceived skin tone"
            self.print_rows(title, "Faces", self.iterate_skin_tone_rows())


def format_ratio(values: np.ndarray, baseline: np.ndarray, format_spec: str = ".3f") -> str:
    """Return the mean of `values` over that of `baseline`, or "-" if that is undefined."""
    if not len(values) or not baseline.any():
        return "-"
    return format(values.mean() / baseline.mean(), format_spec)


def select_held_out(annotations: Iterable[Photo]) -> list[Photo]:
    """Return the images that `facedetect train --reserve` excludes."""
    return [annotation for annotation in annotations if is_held_out(annotation.path)]


def read_held_out_backgrounds(directory: Path) -> list[Photo]:
    """Return an empty annotation for each held-out image below `directory`."""
    return select_held_out(
        Photo(Path(path), np.empty((0, 4)), np.empty(0, bool)) for path in find_images(directory)
    )


def compute_pose_errors(portraits: list[Photo], detections: list[list[Face]]) -> np.ndarray:
    """Return a POSE_ERROR_DTYPE record for each portrait; NaN if it has no detected landmarks."""
    errors = np.full(len(portraits), np.nan, POSE_ERROR_DTYPE)
    for index, (annotation, faces) in enumerate(zip(portraits, detections, strict=True)):
        label_indices = match_detections(annotation, convert_faces_to_rows(faces))
        for face, label_index in zip(faces, label_indices, strict=True):
            if label_index == 0 and face.landmarks:
                landmarks = annotation.attributes["landmarks"][0]
                eye_dx, eye_dy = landmarks[1] - landmarks[0]
                mean_distance = np.linalg.norm(face.landmarks - landmarks, axis=1).mean()
                labeled_roll = np.degrees(np.arctan2(-eye_dy, eye_dx))
                errors[index] = (
                    mean_distance / np.hypot(eye_dx, eye_dy),
                    abs((face.angle - labeled_roll + 180) % 360 - 180),
                    face.yaw,
                    annotation.attributes["yaw"][0],
                )
    return errors


def attach_skin_tones(annotations: list[Photo], args: argparse.Namespace) -> list[Photo]:
    """Return the images with clear faces of a labeled tone, with all other faces ignored."""
    tones_by_stem: dict[str, dict[int, str]] = defaultdict(dict)
    with args.tones.open(newline="") as stream:
        for row in csv.DictReader(stream):
            tones_by_stem[Path(row["file"]).stem][int(row["face"])] = row["perceived_skin"]
    # The tones are indexed by WIDER's rows, so they do not fit an image that lost an empty box.
    tokens = (args.data / "wider/wider_face_split/wider_face_val_bbx_gt.txt").read_text().split()
    row_counts = {Path(name).stem: int(count) for name, count in pairwise(tokens) if ".jpg" in name}
    selected = []
    for annotation in annotations:
        stem, box_count = annotation.path.stem, len(annotation.boxes)
        if row_counts.get(stem) != box_count:
            continue
        tones = np.array([tones_by_stem[stem].get(index, "") for index in range(box_count)])
        is_counted = views.get_clear_mask(annotation) & np.isin(tones, SKIN_TONES)
        if is_counted.any():
            attributes = annotation.attributes | {"tone": tones}
            selected.append(replace(annotation, ignored=~is_counted, attributes=attributes))
    return selected


def main() -> None:
    parser = make_parser(__doc__, TRAINING_DATA_DIRECTORY, models=("default", "fast", YUNET))
    add_every_option(parser)
    add_peer_options(parser)
    parser.add_argument(
        "--only",
        nargs="+",
        choices=[*DEFAULT_PARTS, "tones"],
        default=DEFAULT_PARTS,
        help="default: all but tones",
    )
    parser.add_argument(
        "--min-score", type=float, nargs="+", metavar="P", help="a column for each threshold"
    )
    parser.add_argument(
        "--tones",
        type=Path,
        default=TEST_DATA_DIRECTORY / "labels" / "wider_val_demographics.csv",
        metavar="CSV",
        help="the skin tones of WIDER's val faces",
    )
    Report(parser.parse_args()).print_tables()


if __name__ == "__main__":
    run_benchmark(main)
