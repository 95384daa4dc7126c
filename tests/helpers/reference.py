"""Naive reference implementations of the channel-feature kernels, and random inputs for them.

Points are complex numbers, x + yj, where that simplifies rotation.
"""

from dataclasses import replace

import numpy as np

from facedetect.features.channels import CHROMA_CHANNEL
from facedetect.features.patches import BORDER_PLANE, Patch
from facedetect.geometry import make_detections
from facedetect.model.types import Cascade, Forest, Model, Regression
from facedetect.training.fitting.feature_pool import sample_features

# Gray, both chroma planes, gray around an eye and the nose, and the image border. The patches have
# gaps between them, and the window is wider than one vector of cells.
WINDOW = (74, 30)
PATCHES = (
    Patch(0, 0, 36, 18, 16),
    Patch(40, 0, 12, 14, 9, plane=1),
    Patch(56, 0, 18, 12, 6, plane=2),
    Patch(0, 20, 14, 10, 30, anchor=0),
    Patch(16, 22, 6, 8, 40, anchor=2),
    Patch(24, 22, 6, 6, 5, plane=BORDER_PLANE),
)


def split_gray_and_chroma(image):
    """Return the gray plane and the two unrounded half-size chroma planes of an RGB image."""
    padded = np.pad(image, [(0, side % 2) for side in image.shape[:2]] + [(0, 0)], "edge")
    block_means = padded.reshape(len(padded) // 2, 2, -1, 2, 3).mean(axis=(1, 3))
    red, green, blue = np.moveaxis(block_means, 2, 0)
    chroma = 400 * np.array([abs(red - blue), 2 * green - red - blue]) / (red + green + blue + 30)
    return (image @ (77, 150, 29) + 128) // 256, (chroma + [[[0]], [[128]]]).clip(0, 255)


def halve_image(image):
    """Return the rounded means of 2x2 blocks. An odd side repeats its last pixel."""
    padded = np.pad(image.astype(int), [(0, side % 2) for side in image.shape], "edge")
    return (padded[::2, ::2] + padded[1::2, ::2] + padded[::2, 1::2] + padded[1::2, 1::2] + 2) // 4


def extract_padded_patch(image, x, y, window):
    """Return the window at (x, y) with a one-pixel border, as gray levels times 16."""
    width, height = window
    rows = reflect_positions(np.arange(y - 1, y + height + 1), image.shape[0] - 1)
    columns = reflect_positions(np.arange(x - 1, x + width + 1), image.shape[1] - 1)
    return image[np.ix_(rows, columns)].astype(np.int16) * 16


def compute_channels(pixels):
    """Return the (6, rows, columns) cells of a window that has a one-pixel border."""
    pixels = pixels.astype(int)
    height, width = pixels.shape[0] - 2, pixels.shape[1] - 2
    sums = np.zeros((5, height // 2, width // 2), int)
    for y, x in np.ndindex(height, width):
        dx = pixels[y + 1, x + 2] - pixels[y + 1, x]
        dy = pixels[y + 2, x + 1] - pixels[y, x + 1]
        diagonal = min(abs(dx), abs(dy))
        cell = sums[:, y // 2, x // 2]
        cell[:3] += pixels[y + 1, x + 1], abs(dx) - diagonal, abs(dy) - diagonal
        cell[4 if dx * dy < 0 else 3] += diagonal
    sums[3:] = sums[3:] * 3 // 2
    gradients = np.sqrt([sums[1:].sum(axis=0), *sums[1:]]).astype(int)
    return np.concatenate([(sums[:1] + 16) // 32, gradients])


def compute_contrast(cells, channel):
    """Return the divisor of the features on `channel`."""
    if channel == CHROMA_CHANNEL:
        return 32767
    y, x = (max(2, (side - 19) // 2) for side in cells.shape[1:])
    magnitudes = cells[1, y:-y, x:-x]
    mean = max(np.float32(magnitudes.sum()) * np.float32(1 / magnitudes.size), np.float32(4))
    return int(min(mean * mean * 4 if channel == 0 else mean * 256, 32767))


def get_patch_cells(cells, patch):
    """Return the view of a window's `cells` that `patch` covers."""
    return cells[:, patch.y // 2 :, patch.x // 2 :][:, : patch.h // 2, : patch.w // 2]


def compute_response(cells, features, index, layout):
    """Return the contrast-normalized value of feature `index`."""
    total = sum(
        int(weight) * int(cells[channel % CHROMA_CHANNEL, y : y + h, x : x + w].sum())
        for (x, y, w, h), weight, channel in zip(*features.select(index), strict=True)
    )
    contrast = compute_contrast(get_patch_cells(cells, layout[0]), features.channels[index, 0])
    return total * 65536 / contrast


def compute_stage_scores(cells, cascade):
    """Return a window's score after each stage of `cascade`, without rejection."""
    roots = np.cumsum(cascade.tree_sizes) - cascade.tree_sizes
    votes = []
    for root in roots:
        node = root
        while True:
            value = compute_response(cells, cascade.features, node, cascade.layout)
            branch = int(value > cascade.thresholds[node])
            if not cascade.children[node, branch]:
                break
            node = root + int(cascade.children[node, branch])
        votes.append(cascade.votes[node, branch])
    return np.cumsum(votes, dtype=np.float32)[np.cumsum(cascade.stage_sizes) - 1]


def compute_forest_scores(cells, forest, prior_score):
    """Return a window's score after each stage of `forest`, without rejection."""
    values = [
        compute_response(cells, forest.features, index, forest.layout)
        for index in range(len(forest.bin_origins))
    ]
    bins = ((values - forest.bin_origins) // forest.bin_widths).clip(0, 63)
    votes = []
    for features, split_bins, leaf_votes in zip(
        forest.feature_indices, forest.split_bins, forest.votes, strict=True
    ):
        node = 0
        while node < len(features):
            node = 2 * node + 1 + int(bins[features[node]] > split_bins[node])
        votes.append(float(leaf_votes[node - len(features)]))
    vote_sums = np.cumsum(votes)[np.cumsum(forest.stage_sizes) - 1]
    return forest.prior_score_weight * prior_score + vote_sums


def reflect_positions(positions, last_index):
    """Mirror `positions` once at 0 and at `last_index`."""
    distances = abs(positions)
    return np.where(distances > last_index, 2 * last_index - distances, distances).clip(0)


def sample_bilinear(image, xs, ys):
    """Sample `image`, mirrored once at each border. Pixel centers are at half-integers."""
    height, width = image.shape
    xs = reflect_positions(xs - 0.5, width - 1)
    ys = reflect_positions(ys - 0.5, height - 1)
    x, y = xs.astype(int), ys.astype(int)
    padded = np.pad(image.astype(float), (0, 1), "edge")
    top = padded[y, x] + (padded[y, x + 1] - padded[y, x]) * (xs - x)
    bottom = padded[y + 1, x] + (padded[y + 1, x + 1] - padded[y + 1, x]) * (xs - x)
    return top + (bottom - top) * (ys - y)


def sample_plane(planes, plane, points, scale):
    """Sample gray or half-size chroma at complex `points`, in the coarsest octave up to `scale`."""
    image = planes[plane]
    octave_scale = 2 if plane else 1
    while 2 * octave_scale <= scale:
        image = halve_image(image)
        octave_scale *= 2
    return sample_bilinear(image, points.real / octave_scale, points.imag / octave_scale)


def transform_to_image(detection, offsets):
    """Convert complex `offsets` in a detection's upright patches to offsets in the image."""
    unmirrored = -np.conj(offsets) if detection["side"] < 0 else offsets
    return unmirrored * np.exp(-1j * np.radians(detection["angle"]))


def get_anchors(detection):
    """Return a detection's landmarks in its patches' order, and then its center, all complex."""
    x, y, w, h = detection["box"]
    center = complex(x + w / 2, y + h / 2)
    points = detection["landmarks"] @ (1, 1j)
    points_by_side = {0: [center] * 5, 1: points, -1: points[[1, 0, 2, 4, 3]]}
    return np.append(points_by_side[detection["side"]], center)


def extract_patches(planes, detection, window, layout):
    """Return a window's levels with a one-pixel border. Pixels outside every patch are 0."""
    pixels = np.zeros((window[1] + 2, window[0] + 2))
    height, width = planes[0].shape
    for x, y, w, h, object_height, plane, anchor in layout:
        grid = np.arange(w + 2) - (w + 1) / 2 + 1j * (np.arange(h + 2)[:, None] - (h + 1) / 2)
        scale = detection["box"][3] / object_height
        points = get_anchors(detection)[anchor] + transform_to_image(detection, grid) * scale
        if plane == BORDER_PLANE:
            overhangs = [-points.real, -points.imag, points.real - width, points.imag - height]
            levels = 64 * np.max(overhangs, axis=0) / scale
        else:
            levels = sample_plane(planes, plane, points, scale)
        pixels[y : y + h + 2, x : x + w + 2] = levels.clip(0, 255)
    return pixels


def make_random_planes(rng):
    """Return a gray plane of 81x70 pixels and its two chroma planes."""
    return make_texture(rng, 70, 81), make_texture(rng, 35, 41), make_texture(rng, 35, 41)


def make_random_detections(rng, count):
    """Return rotated detections of every `side`. Some extend past `make_random_planes`."""
    corners = rng.uniform(-20, 60, (count, 2))
    sizes = rng.uniform(10, 70, (count, 2))
    detections = make_detections(np.hstack([corners, sizes]), rng.normal(size=count))
    detections["angle"] = rng.uniform(-180, 180, count)
    detections["side"] = np.arange(count) % 3 - 1
    relative_landmarks = rng.uniform(0.3, 0.7, (count, 5, 2))
    detections["landmarks"] = corners[:, None] + sizes[:, None] * relative_landmarks
    return detections


def make_random_regression(rng, output_count, weight_std=0.001, **fields):
    """Return a regression on PATCHES with normally distributed weights."""
    regression = Regression(WINDOW, (2, 2, 70, 26), patches=PATCHES, **fields)
    weights = rng.normal(0, weight_std, (output_count, regression.input_count))
    return replace(regression, weights=weights.astype(np.float32))


def _select_balanced_features(rng, features, count):
    """Return a random sample of the `features` whose weights sum to zero."""
    balanced_indices = np.flatnonzero(features.weights.sum(axis=1) == 0)
    return features.select(rng.permutation(balanced_indices)[:count])


def make_random_cascade(rng, window, depths, *, thresholds=-1.0, margins=np.inf, patches=()):
    """Return a cascade with a stage of three full trees for each of `depths`."""
    tree_sizes = np.repeat([2**depth - 1 for depth in depths], 3).astype(np.int32)
    children = np.concatenate([np.arange(1, 2 * size + 1) for size in tree_sizes]).reshape(-1, 2)
    children[children >= np.repeat(tree_sizes, tree_sizes)[:, None]] = 0
    node_count = len(children)
    features = sample_features(8 * node_count, patches or (Patch(0, 0, *window, 1),), rng)
    return Cascade(
        "channels",
        window,
        (2, 2, window[0] - 4, window[1] - 4),
        *_select_balanced_features(rng, features, node_count),
        thresholds=rng.integers(-300, 300, node_count).astype(np.float32),
        children=children.astype(np.uint16),
        # Multiples of 1/256 have exact sums.
        votes=np.rint(rng.normal(0, 256, children.shape)).astype(np.float32) / 256,
        tree_sizes=tree_sizes,
        stage_sizes=np.full(len(depths), 3, np.int32),
        stage_thresholds=np.full(len(depths), thresholds, np.float32),
        stage_margins=np.full(len(depths), margins, np.float32),
        patches=patches,
    )


def make_random_forest(rng, depth, stage_count=3, threshold=-2):
    """Return stages of five trees on 40 features. The votes quantize to 8 bits exactly."""
    features = sample_features(400, PATCHES, rng)
    node_shape = 5 * stage_count, 2**depth - 1
    votes = rng.integers(-127, 128, (5 * stage_count, 2**depth)) / 128
    votes[::5, 0] = 127 / 128
    return Forest(
        WINDOW,
        (2, 2, 70, 26),
        prior_score_weight=0.5,
        **_select_balanced_features(rng, features, 40)._asdict(),
        bin_origins=rng.integers(-3000, -1000, 40).astype(np.float32) + np.float32(0.3),
        bin_widths=np.full(40, 64, np.float32),
        feature_indices=rng.integers(40, size=node_shape).astype(np.uint32),
        split_bins=rng.integers(20, 44, node_shape).astype(np.uint8),
        votes=votes.astype(np.float16),
        stage_sizes=np.full(stage_count, 5, np.int32),
        stage_thresholds=np.full(stage_count, threshold, np.float32),
        patches=PATCHES,
    )


def make_random_model(rng):
    """Return a model with every type of step and of patch, and no default model setting."""
    steps = (
        make_random_cascade(rng, (40, 40), [1, 2], thresholds=0),
        make_random_regression(rng, 14, merge_iou_threshold=0.5),
        make_random_forest(rng, 2),
        make_random_regression(rng, 4),
    )
    return Model(
        steps,
        default_min_size=40,
        scale_step=1.5,
        small_level_score_bias=0.25,
        calibration=(0.5, -1),
        min_score=0.7,
        training={"a": [1]},
    )


def make_texture(rng, height, width):
    """Return a uint8 noise image with both flat and high-contrast regions."""
    blocks = rng.integers(256, size=(height // 5 + 1, width // 5 + 1))
    noise = rng.integers(-40, 40, (height, width)) * (rng.random((height, 1)) < 0.6)
    return (np.kron(blocks, np.ones((5, 5)))[:height, :width] + noise).clip(0, 255).astype(np.uint8)
