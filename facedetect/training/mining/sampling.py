"""What the fern scan and the forests share in sampling windows from augmented images."""

import math

import numpy as np

from facedetect.model.types import Model
from facedetect.training.augmentation.example_weights import compute_sample_weights
from facedetect.training.augmentation.images import AugmentedImage, ImageAugmenter
from facedetect.training.config import AugmentationConfig, ImageSampling
from facedetect.training.data.dataset import TrainingImage

# Expected numbers of crops in one pass.
CROPS_PER_EXAMPLE = 0.45  # of weight 1
BACKGROUND_CROPS_PER_IMAGE = 0.5
PARTIAL_IMAGE_CROP_MULTIPLIER = 8  # such an image cannot be searched whole
CROP_WEIGHT = 0.7  # of a positive in a crop, which is harder than most
IMAGES_PER_BATCH = 512  # bounds the results that wait in memory


class SampleBuffer[SamplesType: tuple[np.ndarray, ...]]:
    """Appends rows to a named tuple of preallocated arrays, and drops those beyond its length."""

    def __init__(self, storage: SamplesType) -> None:
        self._storage = storage
        self._count = 0

    @property
    def is_full(self) -> bool:
        return self._count == len(self._storage[0])

    def append(self, samples: SamplesType) -> None:
        added_count = min(len(samples[0]), len(self._storage[0]) - self._count)
        for array, values in zip(self._storage, samples, strict=True):
            array[self._count : self._count + added_count] = values[:added_count]
        self._count += added_count

    def get_samples(self) -> SamplesType:
        return type(self._storage)(*(array[: self._count] for array in self._storage))


def augment_image(
    image: TrainingImage,
    model: Model,
    augmentation: AugmentationConfig,
    sampling: ImageSampling,
    rng: np.random.Generator,
) -> list[tuple[AugmentedImage, float]]:
    """Return the augmented images of one visit to `image`, each with its positives' weight."""
    augmenter = ImageAugmenter(image, model.min_size, augmentation, rng)
    crop_counts = compute_sample_weights(image, model.min_size) * CROPS_PER_EXAMPLE
    if not image.is_fully_labeled:
        crop_counts *= PARTIAL_IMAGE_CROP_MULTIPLIER
    crops = augmenter.make_object_crops(crop_counts * sampling.object_crop_multiplier)
    weighted_images = [(crop, CROP_WEIGHT) for crop in crops]
    if not image.is_fully_labeled:
        return weighted_images
    if rng.random() < sampling.full_image_probability:
        full_images = [augmenter.make_full_image()]
        if sampling.searches_rotated_images:
            full_images += augmenter.make_rotated_images()
        weighted_images += [(each, 1 / sampling.full_image_probability) for each in full_images]
    expected_count = sampling.background_crops_per_megapixel * image.pixels.size / 1e6
    expected_count += BACKGROUND_CROPS_PER_IMAGE
    aspect_ratio = model.scan.box[2] / model.scan.box[3]
    for _ in range(int(expected_count + 1 - rng.random())):
        weighted_images.append((augmenter.make_background_crop(aspect_ratio), CROP_WEIGHT))
    return weighted_images


def compute_instance_weights(scores: np.ndarray, object_indices: np.ndarray) -> np.ndarray:
    """Return the softmax of the windows' `scores` within each object.

    An object needs only one good window, and forcing the others up too would make the trees less
    selective. This is multiple-instance boosting (Viola, Platt and Zhang, 2005).
    """
    max_scores = np.full(object_indices.max(initial=0) + 1, -np.inf)
    np.maximum.at(max_scores, object_indices, scores)
    odds = np.exp(np.maximum(scores - max_scores[object_indices], -100))
    return odds / np.bincount(object_indices, odds)[object_indices]


def find_priority_threshold(priorities: np.ndarray, count: float) -> float:
    """Return the priority from which a window is always kept, such that about `count` are kept."""
    if len(priorities) <= count:
        return -math.inf
    low = priorities.min()
    high = priorities.max() + math.log(len(priorities) / count)
    for _ in range(40):  # bisection
        threshold = (low + high) / 2
        if np.exp(np.minimum(priorities - threshold, 0)).sum() > count:
            low = threshold
        else:
            high = threshold
    return threshold
