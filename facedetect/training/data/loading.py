"""Building a training set from annotated images, crops and background images."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial

import numpy as np

from facedetect.datasets import Photo, has_annotations, is_held_out, read_photos
from facedetect.datasets.annotation import MIN_EXAMPLE_SIZE
from facedetect.datasets.format_detection import ALL_CLASSES
from facedetect.errors import FacedetectError
from facedetect.io.discovery import find_images
from facedetect.io.paths import StrPath
from facedetect.training.data.dataset import TrainingImage, TrainingSet, make_background_image
from facedetect.training.data.inspection import collect_dataset_warnings
from facedetect.training.data.sheets import compute_cell_size, get_tile_margin, make_crop_sheets
from facedetect.training.data.sources import (
    SourceFile,
    check_classes_disjoint,
    find_negative_images,
    list_unique_paths,
    read_source_files,
)

MIN_EXAMPLE_COUNT = 20
MAX_ELONGATION = 24  # long side over short side; a thinner object covers too few window pixels

# Limits on the resolution in memory. No window resolves more detail than they keep.
MAX_CROP_SIDE = 64  # pixels, the shorter side of a crop
MIN_OBJECT_SIDE = 36  # pixels, the shorter side of the smallest example in a downscaled image
SOURCE_PIXEL_BUDGET = 1e9  # divided among the images of one source
IMAGE_PIXEL_BUDGET_RANGE = (1e5, 1e6)

HELD_OUT_FRACTION = 0.1
RESERVED_FRACTION = 0.1
HELD_OUT_FRACTION_WITH_RESERVE = 0.06

_WIDER_HEAVY_OCCLUSION = 2


def load_training_set(
    positive_paths: StrPath | Sequence[StrPath],
    negative_paths: StrPath | Sequence[StrPath] | None,
    *,
    image_directory: StrPath | None = None,
    labels: Collection[str] | None = None,
    format: str | None = None,
    partial_paths: Sequence[StrPath] = (),
    reserve: bool = False,
    threads: int,
    warn: Callable[[str], None],
) -> TrainingSet:
    """Read the sources that `train` documents. `warn` is called for each unreadable image."""
    positive_paths = list_unique_paths(positive_paths)
    negative_paths = list_unique_paths(negative_paths)
    partial_paths = list_unique_paths(partial_paths)
    if not positive_paths:
        raise FacedetectError("faces is empty: training needs a directory of examples")
    source_names = ", ".join(map(str, positive_paths))
    annotation_sets = _read_annotation_sets(positive_paths, image_directory, labels, format)
    if not (any(annotation_sets) or negative_paths):
        raise FacedetectError(
            f"{source_names}: crops need a second directory, of images without the object"
        )

    def read_source(
        path: StrPath, entries: Iterable[str | Photo], get_reduction: Callable[..., float]
    ) -> list[SourceFile]:
        entries = list(dict.fromkeys(entries))
        held_out_fraction = HELD_OUT_FRACTION
        if reserve:
            entries = [entry for entry in entries if not _is_reserved(entry)]
            held_out_fraction = RESERVED_FRACTION + HELD_OUT_FRACTION_WITH_RESERVE
        pixel_budget = np.clip(
            SOURCE_PIXEL_BUDGET / max(len(entries), 1), *IMAGE_PIXEL_BUDGET_RANGE
        )
        if path in partial_paths:  # no background is used, so only the objects need resolution
            pixel_budget = 1
        get_reduction = partial(get_reduction, pixel_budget)
        return read_source_files(path, entries, get_reduction, held_out_fraction, threads, warn)

    positives, negatives = [], []
    for path, annotations in zip(positive_paths, annotation_sets, strict=True):
        if annotations:
            positives += read_source(path, annotations, _get_image_reduction)
        else:
            positives += read_source(path, find_images(path), _get_crop_reduction)
    for path in negative_paths:
        negatives += read_source(path, find_negative_images(path), _get_image_reduction)
    check_classes_disjoint(positives, negatives)

    images = [_convert_file(file) for file in positives if file.annotation]
    crops = [file for file in positives if not file.annotation]
    sizes = [(file.planes.width, file.planes.height) for file in crops]
    sizes += [box[2:] for image in images if image.has_true_boxes for box in image.example_boxes]
    aspect_ratio, median_height = _measure_examples(np.array(sizes), source_names)
    has_context = 2 * len(crops) <= len(sizes)
    cell_size = compute_cell_size(aspect_ratio)
    images += _make_sheets(crops, cell_size, get_tile_margin(has_context), has_objects=True)
    if len({image.is_held_out for image in images if image.is_example.any()}) < 2:
        raise FacedetectError(f"{source_names}: too few images have boxes to hold some of them out")
    images += _make_backgrounds(negatives, cell_size, has_context)
    for path in partial_paths:
        files = read_source(path, read_photos(path, labels=ALL_CLASSES), _get_image_reduction)
        images += [_convert_file(file)._replace(is_fully_labeled=False) for file in files]
    warnings = collect_dataset_warnings(positives, negatives, cell_size)
    return TrainingSet(images, aspect_ratio, median_height, has_context, warnings)


def _read_annotation_sets(
    paths: list[StrPath],
    image_directory: StrPath | None,
    labels: Collection[str] | None,
    format: str | None,
) -> list[list[Photo]]:
    """Return the annotations of each path, or [] for crops.

    `image_directory` and `format` apply to the first path only.
    """
    # With several sources, `labels` does not imply that a particular one is annotated.
    implied_labels = labels if len(paths) == 1 else None
    annotation_sets = []
    for path in paths:
        annotations = []
        if has_annotations(path, labels=implied_labels, format=format):
            annotations = read_photos(path, images=image_directory, labels=labels, format=format)
        annotation_sets.append(annotations)
        image_directory = format = None
    return annotation_sets


def _is_reserved(entry: str | Photo) -> bool:
    return is_held_out(entry.path if isinstance(entry, Photo) else entry, RESERVED_FRACTION)


def _measure_examples(sizes: np.ndarray, source_names: str) -> tuple[float, float]:
    """Return the median aspect ratio and height of examples with (n, 2) widths and heights."""
    if len(sizes) < MIN_EXAMPLE_COUNT:
        raise FacedetectError(
            f"{source_names}: {len(sizes)} usable examples; training needs at least "
            f"{MIN_EXAMPLE_COUNT}, and 100 or more are recommended"
        )
    aspect_ratio = float(np.median(sizes[:, 0] / sizes[:, 1]))
    elongation = max(aspect_ratio, 1 / aspect_ratio)
    if elongation > MAX_ELONGATION:
        raise FacedetectError(
            f"{source_names}: the objects' aspect ratio is {elongation:.0f}:1, and the maximum is "
            f"{MAX_ELONGATION}:1; include some background along their long sides"
        )
    return aspect_ratio, float(np.median(sizes[:, 1]))


def _get_crop_reduction(pixel_budget: float, annotation: None, width: int, height: int) -> float:
    return min(width, height) / (MAX_CROP_SIDE / 1.5)


def _get_image_reduction(
    pixel_budget: float, annotation: Photo | None, width: int, height: int
) -> float:
    """Return the downscaling factor that meets `pixel_budget`, or less if an example needs it."""
    reduction = math.sqrt(width * height / pixel_budget)
    if annotation is None:
        return reduction
    shortest_side = annotation.boxes[_get_example_mask(annotation), 2:].min(initial=np.inf)
    return min(reduction, shortest_side / MIN_OBJECT_SIDE)


def _get_example_mask(annotation: Photo) -> np.ndarray:
    is_occluded = annotation.attributes.get("occlusion", 0) == _WIDER_HEAVY_OCCLUSION
    is_large = annotation.boxes[:, 2:].max(axis=1) >= MIN_EXAMPLE_SIZE
    return is_large & ~(annotation.ignored | is_occluded)


def _convert_file(file: SourceFile) -> TrainingImage:
    planes, annotation = file.planes, file.annotation
    if annotation is None:
        return make_background_image(planes.pixels, planes.chroma, file.is_held_out)
    scale = np.divide(planes.pixels.shape[::-1], (planes.width, planes.height))
    return TrainingImage(
        pixels=planes.pixels,
        boxes=annotation.boxes * np.tile(scale, 2),
        is_example=_get_example_mask(annotation),
        is_held_out=file.is_held_out,
        chroma=planes.chroma,
        landmarks=annotation.attributes["landmarks"] * scale,
        has_true_boxes=bool(np.all(annotation.attributes.get("box_known", True))),
    )


def _make_backgrounds(
    files: list[SourceFile], cell_size: tuple[int, int], has_context: bool
) -> list[TrainingImage]:
    """Return the negative images. Small ones share sheets, because each image has a fixed cost."""
    max_tiled_side = MAX_CROP_SIDE if has_context else 2 * MAX_CROP_SIDE
    files_by_cell_size = defaultdict(list)
    large_images = []
    for file in files:
        height, width = file.planes.pixels.shape
        if width <= cell_size[0] and height <= cell_size[1]:  # upscaled, as the examples are
            files_by_cell_size[cell_size].append(file)
        elif max(width, height) <= max_tiled_side:
            files_by_cell_size[math.ceil(width / 20) * 20, math.ceil(height / 20) * 20].append(file)
        else:
            large_images.append(_convert_file(file))
    sheets = []
    for size, crops in files_by_cell_size.items():
        sheets += _make_sheets(crops, size, 0, has_objects=False)
    return sheets + large_images


def _make_sheets(
    files: list[SourceFile], cell_size: tuple[int, int], margin: float, *, has_objects: bool
) -> list[TrainingImage]:
    """Return sheets of the crops, with the held-out ones on separate sheets."""
    images = []
    for held_out in False, True:
        crops = [file.planes for file in files if file.is_held_out == held_out]
        for sheet in make_crop_sheets(crops, cell_size, margin):
            images.append(sheet.to_image(is_held_out=held_out, has_objects=has_objects))
    return images
