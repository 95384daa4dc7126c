"""The training set in memory: images, with boxes around the objects in them."""

import hashlib
from typing import NamedTuple

import numpy as np

from facedetect.geometry import LANDMARK_COUNT

AMPLE_BACKGROUND_PIXELS = 3e7


class TrainingImage(NamedTuple):
    """An annotated image, a background image, or a sheet of crops.

    Attributes:
        pixels: (height, width) uint8 gray levels.
        boxes: (n, 4) x, y, w, h. No negative is sampled near any of them.
        is_example: (n,) bool, true for the boxes that may be positives.
        is_held_out: Whether the image is used for thresholds and validation, and not for fitting.
        chroma: (2, height / 2, width / 2) uint8, or None for a grayscale image.
        landmarks: (n, 5, 2) x and y, NaN for an object without them.
        is_fully_labeled: Whether every object has a box, so that the rest is background.
        has_true_boxes: False if the boxes are estimated from the landmarks. Then only the
            landmarks are learned.
    """

    pixels: np.ndarray
    boxes: np.ndarray
    is_example: np.ndarray
    is_held_out: bool
    chroma: np.ndarray | None = None
    landmarks: np.ndarray | None = None
    is_fully_labeled: bool = True
    has_true_boxes: bool = True

    @property
    def example_boxes(self) -> np.ndarray:
        return self.boxes[self.is_example]


def make_background_image(
    pixels: np.ndarray, chroma: np.ndarray | None, is_held_out: bool
) -> TrainingImage:
    """Return an image without objects."""
    return TrainingImage(pixels, np.empty((0, 4)), np.empty(0, bool), is_held_out, chroma)


def count_examples(images: list[TrainingImage]) -> int:
    """Return the number of examples with a true box."""
    return sum(int(image.is_example.sum()) for image in images if image.has_true_boxes)


class TrainingSet(NamedTuple):
    """All images of a training run.

    Attributes:
        images: The images to fit to, and the held-out ones.
        aspect_ratio: The examples' median width over height.
        median_height: The examples' median height in pixels.
        has_context: Whether the objects' surroundings are real, which they are not around crops.
        warnings: A message for each likely mistake in the data.
    """

    images: list[TrainingImage]
    aspect_ratio: float
    median_height: float
    has_context: bool
    warnings: tuple[str, ...] = ()

    @property
    def example_count(self) -> int:
        return count_examples(self.images)

    @property
    def has_chroma(self) -> bool:
        """Whether most images with examples have chroma planes."""
        flags = [image.chroma is not None for image in self.images if image.is_example.any()]
        return 2 * sum(flags) > len(flags)

    @property
    def has_ample_background(self) -> bool:
        return self.count_background_pixels(self.images) >= AMPLE_BACKGROUND_PIXELS

    def get_split(self, *, held_out: bool) -> list[TrainingImage]:
        """Return the held-out images, or the others."""
        return [image for image in self.images if image.is_held_out == held_out]

    def count_background_pixels(self, images: list[TrainingImage]) -> int:
        """Return the area of the `images` with real background, which a sheet of objects lacks."""
        return sum(
            image.pixels.size
            for image in images
            if image.is_fully_labeled and (self.has_context or not len(image.boxes))
        )

    def get_example_landmarks(self) -> np.ndarray:
        """Return the (n, 5, 2) landmarks of the examples that have all of them."""
        arrays = [
            image.landmarks[image.is_example]
            for image in self.images
            if image.landmarks is not None
        ]
        landmarks = np.concatenate([np.empty((0, LANDMARK_COUNT, 2)), *arrays])
        return landmarks[np.isfinite(landmarks).all(axis=(1, 2))]

    def crop_examples(self) -> list[np.ndarray]:
        """Return a view of the gray pixels of each example that lies in its image."""
        crops = (
            image.pixels[max(y, 0) : max(y + h, 0), max(x, 0) : max(x + w, 0)]
            for image in self.images
            for x, y, w, h in image.example_boxes.astype(int)
        )
        return [crop for crop in crops if crop.size]

    def compute_sha256(self) -> str:
        """Return a digest of everything that training reads."""
        digest = hashlib.sha256()
        for image in self.images:
            for field in np.array(image.pixels.shape), *image:
                if field is not None:
                    digest.update(np.ascontiguousarray(field).data)
        return digest.hexdigest()
