"""The crops of misses and false positives."""

import io

from PIL import Image

from facedetect.detection.detector import detect
from facedetect.evaluation.error_crops import encode_false_positive_crops, encode_miss_crops
from tests.helpers.evaluations import make_evaluation


def decode_crop_boxes(crops):
    """Return the (x, y, w, h) of each crop of `coordinate_image`, in the order of their names."""
    images = [Image.open(io.BytesIO(content)) for _, content in sorted(crops)]
    return [[*image.getpixel((0, 0))[:2], *image.size] for image in images]


def test_misses_are_cropped_at_their_boxes(coordinate_image):
    low_score = [10, 20, 30, 40]
    unmatched = [100, 20, 20, 25]
    detected = [150, 20, 30, 30]
    too_small = [5, 5, 6, 8]
    truncated = [235, 100, 30, 30]
    ignored = [50, 100, 30, 30]
    boxes = [ignored, low_score, unmatched, detected, too_small, truncated]
    detections = [(low_score, 0.2), (detected, 0.9)]
    evaluation = make_evaluation(coordinate_image, boxes, detections, [ignored])
    assert decode_crop_boxes(encode_miss_crops(evaluation)) == [unmatched, low_score]


def test_false_positives_have_context_but_no_labeled_object(coordinate_image):
    boxes = [[125.5, 100, 30, 30], [80, 60, 30, 30]]
    near_labels = [100, 100, 20, 20], 0.9
    isolated = [10, 170, 20, 20], 0.8
    intersecting = [150, 120, 20, 20], 0.7
    below_threshold = [200, 20, 20, 20], 0.4
    detections = [isolated, near_labels, intersecting, below_threshold]
    crops = encode_false_positive_crops(
        make_evaluation(coordinate_image, boxes, detections, ignored=boxes[1:])
    )
    assert decode_crop_boxes(crops) == [[80, 90, 45, 50], [0, 150, 50, 50]]


def test_a_false_positive_is_detected_again_in_its_crop(astronaut):
    detections = [([face.x, face.y, face.w, face.h], face.score) for face in detect(astronaut)]
    [(_, content)] = encode_false_positive_crops(make_evaluation(astronaut, [], detections))
    assert len(detect(content)) == 1
