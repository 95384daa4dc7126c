"""The worker that runs deface for hiding.py, on Python 3.14."""

from functools import cache, partial

import cv2
import numpy as np
import onnxruntime
from deface.centerface import CenterFace
from deface.deface import anonymize_frame
from workers import serve_requests

# The defaults of deface's command.
THRESHOLD = 0.2
MASK_SCALE = 1.3


@cache
def get_network() -> CenterFace:
    """Return deface's detector, limited to one thread."""
    cv2.setNumThreads(1)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # CenterFace has no parameter for session options.
    onnxruntime.InferenceSession = partial(onnxruntime.InferenceSession, sess_options=options)
    return CenterFace(override_execution_provider="CPUExecutionProvider")


def blur_pattern(pixels: np.ndarray, pattern: np.ndarray) -> np.ndarray:
    """Return `pattern`, blurred where deface detects a face in `pixels`."""
    detections, _ = get_network()(pixels, threshold=THRESHOLD)
    anonymize_frame(
        detections,
        pattern,
        mask_scale=MASK_SCALE,
        replacewith="blur",
        ellipse=True,
        draw_scores=False,
        replaceimg=None,
        mosaicsize=20,
    )
    return pattern


if __name__ == "__main__":
    serve_requests(blur_pattern)
