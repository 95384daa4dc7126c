"""The worker that runs YuNet in onnxruntime for frontier.py, on Python 3.14 and one thread.

It does the same work as cv2.FaceDetectorYN: padding, inference, decoding of boxes and landmarks,
and non-maximum suppression. It times itself, so interprocess communication is not counted.
"""

from functools import cache

import cv2
import numpy as np
import onnxruntime
from workers import serve_requests, time_call

STRIDES = (8, 16, 32)  # pixels between the anchors of each output level
OUTPUT_KINDS = ("cls", "obj", "bbox", "kps")
OUTPUT_NAMES = [f"{kind}_{stride}" for kind in OUTPUT_KINDS for stride in STRIDES]
NMS_IOU_THRESHOLD = 0.3  # the default of cv2.FaceDetectorYN


class YuNet:
    """The network in `weights_path`, run on images that are resized by `scale`."""

    def __init__(self, weights_path: str, scale: float, min_score: float) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.inter_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(
            weights_path, options, ["CPUExecutionProvider"]
        )
        self._scale = scale
        self._min_score = min_score
        self._set_input_size(0, 0)

    def detect(self, bgr: np.ndarray) -> np.ndarray:
        """Return (n, 15) rows of x, y, w, h, score and five landmarks, in the pixels of `bgr`."""
        if self._scale != 1:
            bgr = cv2.resize(bgr, None, fx=self._scale, fy=self._scale)
        height, width = bgr.shape[:2]
        if self._input_size != (width, height):
            self._set_input_size(width, height)
        for plane, channel in zip(self._input[0], cv2.split(bgr), strict=True):
            plane[:height, :width] = channel
        outputs = self._session.run(OUTPUT_NAMES, {"input": self._input})
        class_scores, objectness, box_offsets, landmark_offsets = (
            np.concatenate(outputs[start : start + len(STRIDES)], axis=1)[0]
            for start in range(0, len(outputs), len(STRIDES))
        )
        scores = np.sqrt(class_scores * objectness).ravel()
        (indices,) = np.nonzero(scores >= self._min_score)
        if not len(indices):
            return np.empty((0, 15))

        anchors = self._anchors[indices]
        positions, strides = anchors[:, :2], anchors[:, 2:]
        box_offsets, scores = box_offsets[indices], scores[indices]
        sizes = np.exp(box_offsets[:, 2:]) * strides
        corners = positions + box_offsets[:, :2] * strides - sizes / 2
        boxes = np.concatenate([corners, sizes], axis=1)
        # cv2.FaceDetectorYN also truncates the boxes for this step.
        kept = cv2.dnn.NMSBoxes(boxes.astype(int).tolist(), scores.tolist(), 0, NMS_IOU_THRESHOLD)
        landmarks = landmark_offsets[indices].reshape(-1, 5, 2) * strides[:, None]
        landmarks = (landmarks + positions[:, None]).reshape(-1, 10)
        columns = [boxes / self._scale, scores[:, None], landmarks / self._scale]
        return np.concatenate(columns, axis=1, dtype=float)[kept]

    def _set_input_size(self, width: int, height: int) -> None:
        """Allocate the zero-padded input, and the x, y and stride of each anchor."""
        self._input_size = width, height
        padded_width = width + -width % STRIDES[-1]
        padded_height = height + -height % STRIDES[-1]
        self._input = np.zeros((1, 3, padded_height, padded_width), np.float32)
        levels = []
        for stride in STRIDES:
            y, x = np.mgrid[:padded_height:stride, :padded_width:stride]
            levels.append(np.column_stack([x.ravel(), y.ravel(), np.full(x.size, stride)]))
        self._anchors = np.concatenate(levels, dtype=np.float32)


get_network = cache(YuNet)


def time_detections(
    weights_path: str, scale: float, min_score: float, images: list[np.ndarray]
) -> list[tuple[np.ndarray, float]]:
    """Return the detections and the CPU seconds for each BGR image."""
    network = get_network(weights_path, scale, min_score)
    return [time_call(network.detect, bgr) for bgr in images]


if __name__ == "__main__":
    cv2.setNumThreads(1)
    serve_requests(time_detections)
