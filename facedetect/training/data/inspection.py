"""Statistics of the training images: likely mistakes, color, and left-right asymmetry."""

from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image

from facedetect.imaging.color import NEUTRAL_CHROMA
from facedetect.training.data.sources import SourceFile

MIN_BACKGROUND_AREA = 100  # in object areas
SWAPPED_SIMILARITY_RATIO = 2.0  # of the negatives over the examples
MIN_CHIRAL_FRACTION = 0.95  # of the examples, which must face the same way
_THUMBNAIL_SIDE = 16  # pixels
_MIN_COMPARED_IMAGES = 10
_MAX_COMPARED_IMAGES = 400
_MAX_GRAYSCALE_CHROMA = 3  # levels that compression leaves in a grayscale image


def collect_dataset_warnings(
    positives: list[SourceFile], negatives: list[SourceFile], cell_size: tuple[int, int]
) -> tuple[str, ...]:
    """Return a message for each likely mistake. `cell_size` is an object's size on a sheet."""
    warnings = []
    positive_crops = [file.planes.pixels for file in positives if not file.annotation]
    negative_images = [file.planes.pixels for file in negatives]
    if min(len(positive_crops), len(negative_images)) >= _MIN_COMPARED_IMAGES:
        max_similarity = max(SWAPPED_SIMILARITY_RATIO * _compute_similarity(positive_crops), 0.1)
        if _compute_similarity(negative_images) > max_similarity:
            warnings.append(
                "the directories look swapped, since the negatives are more similar to each other "
                "than the examples are: pass the directory with the object first"
            )
    backgrounds = [file for file in positives if file.annotation] + negatives
    object_area = cell_size[0] * cell_size[1]
    background_area = sum(max(file.planes.pixels.size // object_area, 1) for file in backgrounds)
    if background_area < MIN_BACKGROUND_AREA:
        warnings.append(
            f"there are too few negatives, with the area of about {background_area} crops: "
            "add whole photographs without the object"
        )
    return tuple(warnings)


def is_chiral(crops: Sequence[np.ndarray]) -> bool:
    """Return whether nearly all gray `crops` differ from their mirror images in the same way."""
    mirrored_crops = [crop[:, ::-1] for crop in crops]
    differences = _compute_edge_descriptors(crops) - _compute_edge_descriptors(mirrored_crops)
    return bool(np.mean(_correlate_with_others(differences) > 0) >= MIN_CHIRAL_FRACTION)


def is_mostly_color(chromas: Iterable[np.ndarray | None]) -> bool:
    """Return whether most images with these chroma planes have visible color."""
    neutral = np.reshape(NEUTRAL_CHROMA, (2, 1, 1))
    flags = [
        chroma is not None and abs(chroma[:, ::4, ::4] - neutral).mean() > _MAX_GRAYSCALE_CHROMA
        for chroma in chromas
    ]
    return 2 * sum(flags) > len(flags)


def _compute_similarity(images: Sequence[np.ndarray]) -> float:
    """Return the mean correlation between the edge descriptors of two images."""
    return float(_correlate_with_others(_compute_edge_descriptors(images)).mean())


def _correlate_with_others(rows: np.ndarray) -> np.ndarray:
    """Return each row's dot product with the mean of the other rows."""
    return (rows * (rows.sum(axis=0) - rows)).sum(axis=1) / (len(rows) - 1)


def _compute_edge_descriptors(images: Sequence[np.ndarray]) -> np.ndarray:
    """Return a unit vector of oriented edge strengths for each image of a regular subsample."""
    subsample = images[:: len(images) // _MAX_COMPARED_IMAGES + 1]
    size = _THUMBNAIL_SIDE, _THUMBNAIL_SIDE
    thumbnails = np.array(
        [Image.fromarray(image).resize(size, Image.Resampling.BILINEAR) for image in subsample],
        float,
    )
    dy, dx = np.gradient(thumbnails, axis=(1, 2))
    edges = np.sqrt(abs(np.stack([dx, dy, dx + dy, dx - dy], axis=1)))
    rows = (edges - edges.mean(axis=(2, 3), keepdims=True)).reshape(len(thumbnails), -1)
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-9)
