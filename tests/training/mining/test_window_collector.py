"""The weights of a forest's positives."""

import numpy as np

from facedetect.training.mining.window_collector import compute_instance_weights


def test_an_object_has_a_total_weight_of_one_and_its_best_window_has_most():
    scores = np.array([np.log(3), 500, 0, -500], np.float32)
    weights = compute_instance_weights(scores, np.array([4, 1, 4, 2]))
    np.testing.assert_allclose(weights, [0.75, 1, 0.25, 1], rtol=1e-6)
    assert not len(compute_instance_weights(np.empty(0), np.empty(0, int)))
