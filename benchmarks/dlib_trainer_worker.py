"""The worker that runs dlib's HOG trainer for train_crops.py. It must not import facedetect."""

import tempfile

import dlib
import numpy as np
from peers import run_dlib_detector
from workers import serve_requests, time_call

MIN_SCORE = -0.6  # below dlib's own threshold of 0, so that the recall curve is complete


def train_and_detect(
    images: list[np.ndarray], boxes: list[np.ndarray], test_images: list[np.ndarray]
) -> tuple[float, float, list[np.ndarray]]:
    """Train on `images`, each with (n, 4) `boxes`, and search `test_images` at twice their size.

    Returns:
        The CPU seconds of training, the mean CPU seconds per test image, and each test image's
        rows of x, y, w, h and score.
    """
    options = dlib.simple_object_detector_training_options()
    options.add_left_right_image_flips = True  # this and C are as in dlib's own example
    options.C = 5
    options.num_threads = 1
    options.epsilon = 0.05
    options.detection_window_size = int(np.median(np.concatenate(boxes)[:, 2:].prod(axis=1)))
    rectangles = [
        [dlib.rectangle(x, y, x + w - 1, y + h - 1) for x, y, w, h in rows.round().astype(int)]
        for rows in boxes
    ]
    trained, training_seconds = time_call(
        dlib.train_simple_object_detector, images, rectangles, options
    )
    with tempfile.NamedTemporaryFile() as file:  # only a loaded detector returns scores
        trained.save(file.name)
        detector = dlib.fhog_object_detector(file.name)
    detections, detection_seconds = time_call(
        lambda: [run_dlib_detector(detector, pixels, 1, MIN_SCORE) for pixels in test_images]
    )
    return training_seconds, detection_seconds / len(test_images), detections


if __name__ == "__main__":
    serve_requests(train_and_detect)
