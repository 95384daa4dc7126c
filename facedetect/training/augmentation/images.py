"""Augmented images, from which the steps after the scan get their samples.

An augmented image is searched as a user's image is, so each step is fitted to the windows that
really reach it. Whole images supply most of the negatives. Crops around an object supply the cases
that datasets lack: truncated, tightly cropped, occluded, shadowed, squeezed or printed objects.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from facedetect.detection.nms import merge_for_step
from facedetect.detection.pipeline import Pipeline
from facedetect.geometry import LANDMARK_COUNT, MIRRORED_LANDMARK_ORDER, compute_centers
from facedetect.imaging.pyramid import RESAMPLE_WIDTH, Octaves, make_octaves
from facedetect.imaging.warp import make_rotation_matrix, make_views
from facedetect.model.types import LaterStep
from facedetect.training.augmentation.example_weights import compute_sample_weights
from facedetect.training.augmentation.geometric import warp_plane
from facedetect.training.augmentation.occlusion import (
    compute_ellipse_distances,
    sample_occluder_box,
)
from facedetect.training.augmentation.photometric import (
    add_noise,
    add_side_shadow,
    adjust_chroma,
    reduce_contrast,
    render_halftone,
    render_sketch,
    sample_tone_curve,
)
from facedetect.training.config import AugmentationConfig
from facedetect.training.data.dataset import TrainingImage

MIN_VISIBLE_FRACTION = 0.33  # of an object's area, for it to be an example
MIN_CROP_OBJECT_HEIGHT = 70  # pixels, below which a crop does not downscale its object
HALFTONE_OBJECT_HEIGHT = 110  # pixels, which resolve the dots
_MIN_SIDE = 2 * RESAMPLE_WIDTH  # pixels, of an augmented image
_PLANE_STEPS = (1, 2, 2)  # image pixels per pixel of the gray plane and of the chroma planes
_NOISE = np.random.default_rng(0).standard_normal(2**18, np.float32)  # reused, for speed

# Maps gray levels, the object's height and a generator to the levels of a print or a drawing.
type _Renderer = Callable[[np.ndarray, float, np.random.Generator], np.ndarray]


class AugmentedImage(NamedTuple):
    """An image with its transformed labels.

    Attributes:
        octaves: The pixels.
        size_range: The minimum and maximum object height to search for.
        boxes: (n, 4) boxes, measured along each object's own axes as a detection's box is.
        landmarks: (n, 5, 2) landmarks, NaN for an object without them.
        weights: (n,) the sample weight of each box, 0 if it is not an example.
    """

    octaves: Octaves
    size_range: tuple[float, float]
    boxes: np.ndarray
    landmarks: np.ndarray
    weights: np.ndarray

    def run_scan(self, pipeline: Pipeline) -> tuple[np.ndarray, int]:
        """Return the windows that pass the scan, and the number of windows scanned."""
        tiles = pipeline.plan_tiles(*self.octaves.size, *self.size_range)
        return pipeline.scan_tiles(self.octaves, tiles), int(tiles["columns"] @ tiles["rows"])

    def find_step_inputs(self, pipeline: Pipeline, step: LaterStep) -> tuple[np.ndarray, int]:
        """Return the detections that `step` would get after the pipeline, and as in `run_scan`."""
        windows, window_count = self.run_scan(pipeline)
        return merge_for_step(step, pipeline.run_later_steps(self.octaves, windows)), window_count


class _Transform(NamedTuple):
    """The affine transform from a source image to an augmented one."""

    center: np.ndarray  # of the output, in the source
    size: np.ndarray  # the output's width and height
    scale: float  # source pixels per output pixel
    axes: np.ndarray  # (2, 2) the directions of the output's x and y in the source
    squeeze: float = 1.0  # the factor on the output's widths

    @property
    def is_mirrored(self) -> bool:
        return self.axes[0, 0] * self.axes[1, 1] < self.axes[0, 1] * self.axes[1, 0]

    @property
    def steps(self) -> np.ndarray:
        """(2, 2) the source vectors from an output pixel to the next one right and down."""
        return self.axes * self.scale / [[self.squeeze], [1]]

    def map_points(self, points: np.ndarray) -> np.ndarray:
        return (points - self.center) @ self.axes.T * (self.squeeze, 1) / self.scale + self.size / 2

    def map_boxes(self, boxes: np.ndarray) -> np.ndarray:
        sizes = boxes[..., 2:] * (self.squeeze, 1) / self.scale
        return np.concatenate([self.map_points(compute_centers(boxes)) - sizes / 2, sizes], axis=-1)

    def warp_planes(self, source: Octaves, plane_count: int) -> list[np.ndarray]:
        """Return the output's gray plane, and perhaps its chroma planes, as levels times 16."""
        planes = []
        for plane, step in enumerate(_PLANE_STEPS[:plane_count]):
            # A chroma plane rounds an odd side up, which moves its center.
            center = self.center + self.size % step / 2 @ self.steps
            scales = np.array([self.scale * step])
            views = make_views(center[None], self.steps * step, scales, mirror=False)
            shape = tuple((self.size[::-1] + step - 1) // step)
            planes.append(warp_plane(source, plane, views, shape)[0])
        return planes


class ImageAugmenter:
    """Makes augmented images from one training image.

    Args:
        image: The source.
        min_size: The minimum object height that the model searches for, in pixels.
        config: The distribution of the transforms.
        rng: The source of randomness.
    """

    def __init__(
        self,
        image: TrainingImage,
        min_size: float,
        config: AugmentationConfig,
        rng: np.random.Generator,
    ) -> None:
        self._image = image
        self._min_size = min_size
        self._config = config
        self._rng = rng
        self._octaves = make_octaves(image.pixels, image.chroma)
        self._size = np.array(self._octaves.size)
        self._weights = compute_sample_weights(image, min_size)

    def make_full_image(self) -> AugmentedImage:
        """Return the whole image, or an upscaled part so that blur occurs in negatives too."""
        rng = self._rng
        zoom = 2 ** rng.uniform(0.3, 1.4) if rng.random() < 0.15 else 1
        size = np.maximum(np.rint(self._size / zoom), _MIN_SIDE)
        center = np.floor(rng.random(2) * (self._size - size)) + size / 2
        min_size = self._min_size * 2 ** rng.uniform(-0.35, 0.15) / zoom
        transform = _Transform(center, size.astype(int), 1, self._sample_axes())
        return self._render_image(transform, (min_size, math.inf))

    def make_rotated_images(self) -> Iterator[AugmentedImage]:
        """Yield the image at a random angle; a large image at three angles and half its size.

        Large false positives, such as hands, are rare and costly. This finds new ones cheaply.
        The objects in these images are not examples.
        """
        rng = self._rng
        scale, count = (2, 3) if self._size.min() >= 8 * self._min_size else (1, 1)
        for angle in rng.uniform(30, 330, count):
            axes = make_rotation_matrix(angle) * [[rng.choice([-1, 1])], [1]]
            size = np.maximum(np.sqrt(axes**2 @ self._size**2) / scale, _MIN_SIDE).astype(int)
            size_range = self._min_size * 2 ** rng.uniform(-0.25, 0.25), math.inf
            image = self._render_image(_Transform(self._size / 2, size, scale, axes), size_range)
            yield image._replace(weights=np.zeros_like(image.weights))

    def make_object_crops(self, expected_counts: np.ndarray) -> Iterator[AugmentedImage]:
        """Return crops around each box, with `expected_counts` rounded up or down at random."""
        counts = (expected_counts + self._rng.random(len(expected_counts))).astype(int)
        return map(self._make_crop, np.repeat(self._image.boxes, counts, axis=0))

    def make_background_crop(self, aspect_ratio: float) -> AugmentedImage:
        """Return a crop around a random box, so that image borders occur in negatives too."""
        height = max(self._size.min() * 2 ** self._rng.uniform(-4, 0), self._min_size)
        size = np.array([aspect_ratio * height, height])
        return self._make_crop(np.append(self._rng.random(2) * (self._size - size), size))

    def _make_crop(self, box: np.ndarray) -> AugmentedImage:
        config, rng = self._config, self._rng
        axes = self._sample_axes()
        scale = 2 ** math.floor(math.log2(max(box[3] / MIN_CROP_OBJECT_HEIGHT, 1)))
        if rng.random() < 3 * config.blur_probability:  # blur by low resolution
            scale = max(box[3] / (self._min_size * 2 ** rng.uniform(-1.3, 0.6)), 1)
        renderer: _Renderer | None = None
        if self._draw_event(config.halftone_probability):
            renderer, scale = render_halftone, box[3] / HALFTONE_OBJECT_HEIGHT
        elif self._draw_event(config.sketch_probability):
            renderer = render_sketch
        squeeze = rng.uniform(0.47, 0.8) if self._draw_event(config.squeeze_probability) else 1.0
        # From the box's center: left and up, then right and down.
        extents = (self._sample_margins() + 0.5).reshape(2, 2) * box[2:]
        size = np.maximum(np.rint(extents.sum(axis=0) * (squeeze, 1) / scale), _MIN_SIDE).astype(
            int
        )
        center = compute_centers(box) + (extents[1] - extents[0]) / 2 @ axes
        center = (np.rint(center / scale - size / 2) + size / 2) * scale  # on the pixel grid
        height = box[3] / scale
        size_range = height / 1.45 * 2 ** rng.uniform(-0.2, 0.2), height * 1.3
        transform = _Transform(center, size, scale, axes, squeeze)
        return self._render_image(transform, size_range, box, renderer)

    def _draw_event(self, probability: float) -> bool:
        """Draw an event. A disabled one uses no random number, so it changes no other draw."""
        return probability > 0 and self._rng.random() < probability

    def _sample_margins(self) -> np.ndarray:
        """Return a crop's left, top, right and bottom margins, as fractions of the box's size."""
        rng = self._rng
        case = rng.random() / max(self._config.truncation_probability, 1e-9)
        margins = rng.uniform(0.35, 0.7, 4)
        if case < 2:  # truncated by one border, or by two at a corner
            edge = rng.integers(4)
            margins[edge] = rng.uniform(-0.42, 0)
            margins[edge - 1] = rng.uniform(-0.2, 0.7)
        elif case < 3.1:  # cropped to about the box
            margins = rng.uniform(-0.06, 0.06, 4) + rng.exponential(0.05)
        elif case < 4.3:  # a close-up, from about the brow to the lip
            margins = rng.uniform((-0.2, -0.33, -0.2, -0.2), (0.05, -0.14, 0.05, -0.05))
        return margins

    def _sample_axes(self) -> np.ndarray:
        """Return a random rotation and flip. Rotation blurs, so most images have none."""
        rng = self._rng
        angle = rng.normal(0, 2.2 * self._config.roll_std) if rng.random() < 0.3 else 0
        flip = -1 if self._config.mirror and rng.random() < 0.5 else 1
        return make_rotation_matrix(angle) * [[flip], [1]]

    def _render_image(
        self,
        transform: _Transform,
        size_range: tuple[float, float],
        subject_box: np.ndarray | None = None,
        renderer: _Renderer | None = None,
    ) -> AugmentedImage:
        """Warp, occlude and relight the source. `subject_box` is what a crop is centered on."""
        image, config, rng = self._image, self._config, self._rng
        use_color = image.chroma is not None and rng.random() >= config.color_loss_probability
        planes = transform.warp_planes(self._octaves, 3 if use_color else 1)
        occluder_boxes = np.empty((0, 4))
        if subject_box is not None:
            if rng.random() < 3.5 * config.occlusion_probability:
                occluder_boxes = self._occlude_subject(planes, transform, subject_box)
            box = transform.map_boxes(subject_box)
            if rng.random() < config.gamma_std / 2:  # backlit
                shadow = np.exp(-(compute_ellipse_distances(planes[0].shape, box) ** 2) / 2)
                planes[0] = (planes[0] * (1 - rng.uniform(0.3, 0.75) * shadow)).astype(np.int16)
            if self._draw_event(config.side_light_probability):
                planes[0] = add_side_shadow(planes[0], box, rng)
            if renderer:
                planes = [renderer(planes[0], float(box[3]), rng)]
        if self._draw_event(config.low_contrast_probability):
            planes[0] = reduce_contrast(planes[0], rng)
        exposure = rng.uniform(0.1, 0.4) if rng.random() < config.noise_probability else 1
        gray = self._randomize_gray(planes[0], exposure)
        chroma = self._randomize_chroma(planes[1:], exposure) if planes[1:] else None
        labels = self._map_labels(transform, occluder_boxes)
        return AugmentedImage(make_octaves(gray, chroma), size_range, *labels)

    def _occlude_subject(
        self, planes: list[np.ndarray], transform: _Transform, subject_box: np.ndarray
    ) -> np.ndarray:
        """Paste an ellipse over one side of the subject, in place.

        Returns:
            The (1, 4) box of the ellipse if it shows a copy of the subject, and otherwise (0, 4).
        """
        rng = self._rng
        box = sample_occluder_box(transform.map_boxes(subject_box), rng)
        case = rng.random()
        source = transform._replace(center=rng.random(2) * self._size)
        is_copy = case < 0.25  # as in a crowd
        if is_copy:
            offset = (transform.size / 2 - compute_centers(box)) @ transform.steps
            source = source._replace(center=compute_centers(subject_box) + offset)
        elif case > 0.65:  # a magnified part of the image is as uniform as a mask
            source = source._replace(scale=transform.scale / 12)
        occluders = source.warp_planes(self._octaves, len(planes))
        for step, plane, occluder in zip(_PLANE_STEPS, planes, occluders, strict=False):
            np.copyto(plane, occluder, where=compute_ellipse_distances(plane.shape, box, step) < 1)
        return box[None] if is_copy else np.empty((0, 4))

    def _randomize_gray(self, levels: np.ndarray, exposure: float) -> np.ndarray:
        """Return uint8 gray levels with a random tone curve, and sometimes with noise."""
        config, rng = self._config, self._rng
        table = sample_tone_curve(config.gamma_std, rng)
        if rng.random() < config.noise_probability / 2:  # the high contrast of a photocopy
            pivot = table[int(levels[::4, ::4].mean())] * rng.uniform(0.7, 1.1)
            table = np.clip((table - pivot) * rng.uniform(1.5, 4) + 0.6, 0, 1)
        table = 255 * exposure * table + 0.5
        if rng.random() >= config.noise_probability:
            return table.astype(np.uint8).take(levels)
        noise = np.resize(_NOISE[rng.integers(len(_NOISE) // 2) :][: levels.size], levels.shape)
        noise_std = exposure * rng.uniform(2, 12)
        return add_noise(table.take(levels), noise, noise_std, 255).astype(np.uint8)

    def _randomize_chroma(self, planes: list[np.ndarray], exposure: float) -> np.ndarray:
        """Return uint8 chroma with a random saturation, and sometimes with a color cast."""
        config, rng = self._config, self._rng
        saturation = math.exp(rng.normal(0, config.gamma_std))
        cast = np.zeros(2)
        if rng.random() < config.color_loss_probability:  # colored light, or a toned print
            saturation *= rng.uniform(-0.4, 1)
            cast = rng.normal(0, (50, 30))
        return adjust_chroma(planes, saturation, exposure, cast)

    def _map_labels(
        self, transform: _Transform, occluder_boxes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the boxes, landmarks and weights of the visible objects and of the occluders."""
        boxes = transform.map_boxes(self._image.boxes)
        top_left = np.maximum(boxes[:, :2], 0)
        bottom_right = np.minimum(boxes[:, :2] + boxes[:, 2:], transform.size)
        visible_fractions = (bottom_right - top_left).clip(0).prod(1) / boxes[:, 2:].prod(1)
        weights = self._weights * (visible_fractions >= MIN_VISIBLE_FRACTION)
        landmarks = self._image.landmarks
        if landmarks is None:
            landmarks = np.full((len(boxes), LANDMARK_COUNT, 2), np.nan)
        elif transform.is_mirrored:
            landmarks = landmarks[:, MIRRORED_LANDMARK_ORDER]
        is_visible = visible_fractions > 0
        occluder_landmarks = np.full((len(occluder_boxes), LANDMARK_COUNT, 2), np.nan)
        return (
            np.vstack([boxes[is_visible], occluder_boxes]),
            np.vstack([transform.map_points(landmarks)[is_visible], occluder_landmarks]),
            np.append(weights[is_visible], np.zeros(len(occluder_boxes))),
        )
