"""The Haar feature values that classic training uses."""

import numpy as np

from facedetect.features.haar import sample_haar_features
from facedetect.training.fitting.classic_features import HaarFeaturePool, compute_integrals
from tests.helpers.opencv_reference import make_rectangle_mask


def test_values_are_normalized_rectangle_sums():
    rng = np.random.default_rng(0)
    window = 30, 22
    features = sample_haar_features(300, window, rng)
    windows = rng.integers(0, 256, (37, 22, 30), np.uint8)
    kernels = np.zeros((len(features.weights), 22, 30))
    for kernel, rectangles, weights, _ in zip(kernels, *features, strict=True):
        for rectangle, weight in zip(rectangles, weights, strict=True):
            kernel += weight * make_rectangle_mask(rectangle, False, window)
    assert not kernels.sum(axis=(1, 2)).any()  # so brightness cancels
    assert len(np.unique(features.weights, axis=0)) == 3  # two, three and four rectangles

    pool, integrals = HaarFeaturePool(features, window), compute_integrals(windows)
    values = pool.compute_values(slice(None), integrals)
    sums = np.einsum("fyx,nyx->fn", kernels, windows)
    np.testing.assert_allclose(values, sums / windows[:, 1:-1, 1:-1].std((1, 2)) / 560, rtol=1e-5)
    bins, upper_edges = pool.compute_bins(integrals)
    assert np.mean(bins == (values[..., None] >= upper_edges[:, None]).sum(axis=2)) > 0.999
