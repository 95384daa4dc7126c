"""Augmented images keep their labels on their objects."""

from dataclasses import replace

import numpy as np
import pytest

from facedetect.geometry import compute_centers, compute_head_pose
from facedetect.imaging.color import NEUTRAL_CHROMA
from facedetect.training.augmentation.images import MIN_VISIBLE_FRACTION, ImageAugmenter
from facedetect.training.config import NO_AUGMENTATION, AugmentationConfig
from facedetect.training.data.dataset import TrainingImage, make_background_image

GEOMETRY_ONLY = replace(
    NO_AUGMENTATION, mirror=True, roll_std=15, blur_probability=0.1, truncation_probability=0.1
)
LANDMARKS = np.array([(-0.25, -0.2), (0.25, -0.2), (0.06, 0.03), (-0.2, 0.26), (0.2, 0.26)])


def draw_blobs(side, step, centers, sigma):
    y, x = (np.indices((side, side)) + 0.5) * step
    levels = sum(np.exp(-((x - a) ** 2 + (y - b) ** 2) / (2 * sigma**2)) for a, b in centers)
    return np.rint(200 * levels).astype(np.uint8)


def make_image(object_height):
    """Return a black image with a gray blob at each landmark and a chroma blob at the center."""
    box = np.array([0.55, 0.45, 0.8, 1]) * object_height + (0.3, 0.6, 0, 0)
    landmarks = compute_centers(box) + LANDMARKS * object_height
    gray = draw_blobs(2 * object_height + 1, 1, landmarks, object_height / 28)
    chroma = draw_blobs(object_height + 1, 2, [compute_centers(box)], object_height / 14)
    return TrainingImage(
        gray, box[None], np.ones(1, bool), False, np.array([chroma] * 2), landmarks[None]
    )


def get_plane(image, plane):
    width, height, *offsets = image.octaves.table[min(plane, 1)]
    return image.octaves.pixels[offsets[plane] :][: width * height].reshape(height, width)


def measure_blob(image, plane, point, radius):
    """Return the center and sigma of the blob near `point`, or None if a border is too near."""
    if (point < radius).any() or (point + radius > image.octaves.size).any():
        return None
    levels = get_plane(image, plane)
    positions = (np.indices(levels.shape)[::-1].reshape(2, -1).T + 0.5) * (2 if plane else 1)
    distances = np.linalg.norm(positions - point, axis=1)
    weights = levels.ravel() * (distances < radius)
    return np.average(positions, 0, weights), np.sqrt(np.average(distances**2, 0, weights) / 2)


def augment_image(source, config, crop_count):
    augmenter = ImageAugmenter(source, 40, config, np.random.default_rng(0))
    crops = list(augmenter.make_object_crops(np.array([crop_count])))
    return crops + [augmenter.make_full_image() for _ in range(crop_count // 4)]


@pytest.mark.parametrize("object_height", [60, 170])
def test_labels_stay_on_the_object_in_gray_and_in_chroma(object_height):
    checked_counts, poses = np.zeros(3), []
    for image in augment_image(make_image(object_height), GEOMETRY_ONLY, 80):
        (box,), (landmarks,) = image.boxes, image.landmarks
        assert box[2] / box[3] == pytest.approx(0.8)
        expected_blobs = [(0, point) for point in landmarks]
        expected_blobs += [(plane, compute_centers(box)) for plane in (1, 2)]
        for plane, point in expected_blobs:
            if blob := measure_blob(image, plane, point, box[3] * (0.25 if plane else 0.13)):
                center, sigma = blob
                assert center == pytest.approx(point, abs=0.2)
                assert plane == 0 or sigma == pytest.approx(box[3] / 14, abs=0.5)
                checked_counts[plane] += 1
        poses.append(compute_head_pose(landmarks))
        # Mirrored or not, the first eye is on the left of the upright face.
        right, down = landmarks[1] - landmarks[0], landmarks[3] - landmarks[0]
        assert right[0] * down[1] > right[1] * down[0]
        assert right @ (landmarks[4] - landmarks[3]) > 0
    rolls, yaws = np.transpose(poses)
    assert checked_counts.min() > 50 and rolls.min() < -20 and rolls.max() > 20
    assert 0.3 < np.mean(yaws < 0) < 0.7  # the source's nose points right


def test_nothing_is_mirrored_if_mirroring_is_disabled():
    images = augment_image(make_image(60), replace(GEOMETRY_ONLY, mirror=False), 40)
    assert all(compute_head_pose(image.landmarks[0])[1] > 0 for image in images)


def test_crops_are_searched_at_the_object_size_and_some_truncate_it():
    config = AugmentationConfig(
        truncation_probability=0.25, blur_probability=0.1, occlusion_probability=0
    )
    visible_fractions = []
    for image in augment_image(make_image(170), config, 200)[:200]:
        (box,) = image.boxes
        visible_size = np.minimum(box[:2] + box[2:], image.octaves.size) - box[:2].clip(0)
        visible_fractions.append(visible_size.prod() / box[2:].prod())
        assert image.size_range[0] < box[3] < image.size_range[1]
        assert (image.weights > 0).tolist() == [visible_fractions[-1] >= MIN_VISIBLE_FRACTION]
    assert min(visible_fractions) < 0.6 and max(visible_fractions) == pytest.approx(1)


def test_an_object_is_an_example_only_if_enough_of_it_is_visible():
    boxes = np.array([(36.0, 30, 48, 60), (110, 30, 48, 60), (-10, 30, 48, 60), (200, 0, 9, 9)])
    source = TrainingImage(make_image(60).pixels, boxes, np.ones(4, bool), False)
    config = replace(GEOMETRY_ONLY, roll_std=0)
    image = ImageAugmenter(source, 24, config, np.random.default_rng(0)).make_full_image()
    assert image.octaves.size == (121, 121) and np.sign(image.weights).tolist() == [1, 0, 1]


def test_a_gray_background_gives_gray_images_without_examples():
    source = make_background_image(make_image(60).pixels[:9], None, False)
    config = AugmentationConfig(occlusion_probability=0.3)
    augmenter = ImageAugmenter(source, 24, config, np.random.default_rng(0))
    for _ in range(20):
        for image in augmenter.make_full_image(), augmenter.make_background_crop(0.8):
            assert not image.weights.any() and (image.octaves.table[:, 3:] == -1).all()


def test_neutral_chroma_stays_neutral_without_a_color_cast():
    source = make_image(60)
    source.chroma.T[:] = NEUTRAL_CHROMA
    config = AugmentationConfig(color_loss_probability=0, occlusion_probability=0.2)
    for image in augment_image(source, config, 20):
        for plane, neutral in enumerate(NEUTRAL_CHROMA, 1):
            assert (get_plane(image, plane) == neutral).all()


def test_labels_stay_on_a_squeezed_object():
    config = replace(NO_AUGMENTATION, mirror=True, roll_std=15, squeeze_probability=1)
    augmenter = ImageAugmenter(make_image(120), 40, config, np.random.default_rng(0))
    checked_count = 0
    for image in augmenter.make_object_crops(np.array([30])):
        (box,), (landmarks,) = image.boxes, image.landmarks
        assert 0.47 <= box[2] / box[3] / 0.8 <= 0.8
        for point in landmarks:
            if blob := measure_blob(image, 0, point, box[3] * 0.11):
                assert blob[0] == pytest.approx(point, abs=0.3)
                checked_count += 1
    assert checked_count > 100
